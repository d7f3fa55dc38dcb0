"""One zoo is recorded, changed, tested, recorded again and tested again."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import openvino as ov
import pytest
from zoos import MISMATCH, PASSED, W, X, add, graph_model, node, ovaction, tensor, times, value, write, write_set

from ovaction.config.plan import Settings
from ovaction.worker.runtimes.on_openvino import device_precision

OLD, NEW = times(tensor(W, "w")), times(tensor(W + 1, "w"))
RULES = '[[model]]\nmatch = "sampled"\nsamples = "*.npz"\n[[model]]\nmatch = "native"\nprecision = "native"\n'


def with_floor(floor):
    """Only a negative input shows the floor."""
    return graph_model([node("Max", ["x", "floor"], ["y"])], weights=[tensor(np.float32(floor), "floor")])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(path):
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    root = tmp_path_factory.mktemp("record")
    zoo = root / "zoo"
    write(root / "ovaction.toml", RULES)
    for name in ("replaced", "sampled", "native", "reshaped"):
        add(zoo / name, OLD)
    add(zoo / "floor", with_floor(-0.1))
    add(zoo / "coarse", OLD)
    np.savez(zoo / "sampled/cat.npz", x=X)
    write(add(zoo / "shipped", OLD, [X], [X * W]) / "data.json", '{"model_name": "mine", "atol": 0.01}')
    write(zoo / "shipped/test_data_set_0/source.txt", "a photo")
    np.savez(add(zoo / "stacked", OLD) / "test_data_0.npz", inputs=[X], outputs=[X * W], labels=[7])
    np.savez(add(zoo / "keyed", OLD) / "io.npz", x=X, y=X * W)
    add(zoo / "unfit", OLD, [X.T], [X])
    add(zoo / "shared", OLD, [X], [X * W])
    write(zoo / "shared/other.onnx", OLD)
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/recorded", zoo / "format-1")
    recorded = ovaction(root, "record", "zoo")

    for name in ("replaced", "sampled", "native", "shipped", "stacked", "keyed", "shared"):
        write(zoo / name / "model.onnx", NEW)
    add(zoo / "floor", with_floor(-0.2))
    add(zoo / "reshaped", graph_model([node("Neg", ["x"], ["y"])], [value("x", X[0])], [value("y", X[0])]))
    write_set(zoo / "replaced/test_data_set_0", [X * 7], [])
    coarse = json.loads((zoo / "coarse/data.json").read_text())
    coarse["ovaction"]["precision"] = "bf16"
    write(zoo / "coarse/data.json", json.dumps(coarse))
    changed = ovaction(root, "run", "zoo", "--reference", "none", "--explain-budget", "0", "--out", "changed")

    before = contents(zoo)
    renewal = ovaction(root, "record", "zoo", "--overwrite")
    renewed = ovaction(root, "run", "zoo", "--reference", "none", "--explain-budget", "0")
    return SimpleNamespace(zoo=zoo, recorded=recorded, changed=changed, before=before, renewal=renewal, renewed=renewed)


def recording(steps, name):
    return json.loads((steps.zoo / name / "data.json").read_text())


def test_every_set_is_recorded_with_bounds_of_its_own(steps):
    assert steps.recorded.code == 0
    checks = steps.changed.models["floor"]["checks"]
    assert checks[0]["passed"]
    assert steps.changed.outcomes["floor"] == MISMATCH
    assert "is a recording of: generated inputs, " in steps.changed.models["floor"]["message"]
    assert len({check["bound"]["atol"] for check in checks}) > 1
    assert not any(check["bound"].get("measured") for check in checks)


def test_a_recorded_sample_needs_no_reference_and_is_not_recorded_twice(steps):
    sets = recording(steps, "sampled")["ovaction"]["sets"]
    (name,) = (name for name, known in sets.items() if known["made_from"] == "sample cat.npz")
    assert np.array_equal(stored(steps.zoo / "sampled" / name / "output_0.pb"), X * (W + 1))
    assert len({known["inputs"] for known in sets.values()}) == len(sets)
    assert steps.renewed.models["sampled"]["warnings"] == []


def test_overwriting_makes_every_model_that_fits_its_inputs_pass(steps):
    assert {name for name, outcome in steps.renewed.outcomes.items() if outcome != PASSED} == {"unfit"}
    assert {steps.changed.outcomes[name] for name in ("shipped", "stacked", "keyed", "shared")} == {MISMATCH}


def test_overwriting_keeps_the_inputs_and_all_else_that_it_did_not_generate(steps):
    after = contents(steps.zoo)
    kept = ["replaced/test_data_set_0/input_0.pb", "shipped/test_data_set_0/input_0.pb", "sampled/cat.npz"]
    kept += ["shipped/test_data_set_0/source.txt", "shared/test_data_set_0/output_0.pb"]
    assert [name for name in kept if after[name] != steps.before[name]] == []
    assert np.array_equal(stored(steps.zoo / "shared/model.test_data/test_data_set_0/input_0.pb"), X)
    stacked = np.load(steps.zoo / "stacked/test_data_0.npz")
    assert (stacked["inputs"].tolist(), stacked["labels"].tolist()) == ([X.tolist()], [7])
    assert np.array_equal(stacked["outputs"], [X * (W + 1)])
    assert (recording(steps, "shipped")["model_name"], recording(steps, "shipped")["atol"]) == ("mine", 0.01)


def test_inputs_that_no_longer_fit_are_left_as_they_are(steps):
    assert steps.renewal.code == 1
    assert "unfit/model.onnx: not recorded. test_data_set_0" in steps.renewal.output
    now = {f"unfit/{name}": content for name, content in contents(steps.zoo / "unfit").items()}
    assert now == {name: content for name, content in steps.before.items() if name.startswith("unfit/")}


def test_a_recording_of_format_1_is_renewed_with_no_set_twice(steps):
    sets = recording(steps, "format-1")["ovaction"]["sets"]
    assert sets["test_data_set_0"]["made_from"] == "generated inputs (seed 0)"
    assert len({known["inputs"] for known in sets.values()}) == len(sets) > 1


def test_a_recording_knows_its_precision_and_a_run_at_another_says_so(steps):
    assert recording(steps, "native")["ovaction"]["precision"] == device_precision(Settings(precision="native"))
    assert steps.changed.models["native"]["warnings"] == []
    assert "recorded for bf16, and this run computes in f32" in steps.changed.models["coarse"]["warnings"][0]


def test_an_ir_is_said_to_be_left_out(tmp_path):
    ov.save_model(ov.Core().read_model(OLD.SerializeToString()), tmp_path / "model.xml")
    assert "an IR" in ovaction(tmp_path, "record", "model.xml").output
