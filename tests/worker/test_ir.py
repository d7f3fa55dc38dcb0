"""Derived models, IRs and `--frontend ir`, through the real command."""

import shutil

import numpy as np
import onnx
import openvino as ov
import pytest
from zoos import BAD_DATA, LFS_POINTER, MISMATCH, PASSED, add, graph_model, node, ovaction, tensor, value, write

from ovaction.config.options import load_options
from ovaction.config.plan import plan_for
from ovaction.errors import ConfigError
from ovaction.models import Model
from ovaction.run.gathering import with_sources
from ovaction.worker.faults import Fault
from ovaction.worker.model.ir_file import read_ir

W = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)


def linear(weights=W, source="x", before=()):
    nodes = [*before, node("MatMul", [before[-1].output[0] if before else source, "w"], ["logits"])]
    ports = [[value(name, weights, ["batch", 8])] for name in (source, "logits")]
    return graph_model(nodes, *ports, weights=[tensor(weights, "w")])


def save_ir(path, proto, shape=None):
    model = ov.Core().read_model(proto.SerializeToString())
    if shape:
        model.reshape(shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    ov.save_model(model, path)
    return path


def rule(match, source="model.onnx", more=""):
    return f'[[model]]\nmatch = "{match}"\nderived-from = "{source}"\n{more}\n'


def finds_nothing(weights):
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Sub", ["h", "far"], ["above"]), node("Relu", ["above"], ["y"])]
    ports = [[value(name, weights, ["batch", 8])] for name in ("x", "y")]
    return graph_model(nodes, *ports, weights=[tensor(weights, "w"), tensor(np.float32(1e6), "far")])


def failed_checks(model):
    return [check for check in model["checks"] if not check["passed"]]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    root = tmp_path_factory.mktemp("derived")
    folder = root / "zoo"
    dropout = linear(before=[node("Dropout", ["x"], ["kept"])])
    sources = {"plain": linear(), "dropout": dropout, "sampled": linear(), "broken": LFS_POINTER}
    for name, source in sources.items():
        write(folder / name / "model.onnx", source)
    for name, weights in {"close": W * 1.001, "stale": W.T.copy(), "allowed": W * 1.05}.items():
        write(folder / f"plain/{name}.onnx", linear(weights))
    write(folder / "plain/second.onnx", linear(W * 1.051))
    add(folder / "plain/twice", linear(-W), [W], [W])
    write(folder / "broken/copy.onnx", linear())
    write(folder / "silent/model.onnx", finds_nothing(W))
    write(folder / "silent/copy.onnx", finds_nothing(-W))
    write(folder / "sampled/negated.onnx", linear(-W))
    write(folder / "sampled/positive.onnx", linear(before=[node("Relu", ["x"], ["r"])]))
    np.savez(folder / "sampled/photo.npz", x=np.abs(W))
    save_ir(folder / "plain/sound.xml", linear())
    save_ir(folder / "plain/static.xml", linear(), [5, 8])
    save_ir(folder / "plain/stale.xml", linear(W.T.copy()))
    save_ir(folder / "plain/other.xml", linear(source="pixels"))
    save_ir(folder / "plain/short.xml", linear()).with_suffix(".bin").write_bytes(b"short")
    save_ir(folder / "dropout/sound.xml", dropout)
    rules = [
        rule(match) for match in ("*.xml", "close.onnx", "stale.onnx", "copy.onnx", "negated.onnx", "positive.onnx")
    ]
    rules += [
        rule("allowed.onnx", more="max-drift = 0.06"),
        rule("second.onnx", "allowed.onnx"),
        rule("twice", "../model.onnx"),
    ]
    write(root / "ovaction.toml", "".join(rules) + '[[model]]\nmatch = "sampled"\nsamples = "*.npz"\n')
    return root


@pytest.fixture(scope="module")
def run(zoo):
    return ovaction(zoo, "run", "zoo", "--exclude", "^[^/]+/model.onnx")


def test_a_copy_passes_within_max_drift_of_a_source_that_is_not_selected(run):
    sound = ("close.onnx", "allowed.onnx", "second.onnx", "sound.xml", "static.xml")
    for name in (*(f"plain/{name}" for name in sound), "dropout/sound.xml"):
        assert run.outcomes[name] == PASSED, run.models[name]["message"]
        assert any(check["origin"] == "source" for check in run.models[name]["checks"])
    assert {check["origin"] for check in run.models["plain/close.onnx"]["checks"]} == {"generated", "source"}
    assert run.models["plain/static.xml"]["interface"]["inputs"] == [{"name": "x", "dtype": "float32", "shape": [5, 8]}]


@pytest.mark.parametrize("name", ["plain/stale.onnx", "plain/stale.xml"])
def test_a_stale_copy_is_a_mismatch_and_is_offered_no_limit(run, name):
    model = run.models[name]
    assert run.outcomes[name] == MISMATCH and "plain/model.onnx" in model["message"]
    assert not model["rule"]
    failed = failed_checks(model)
    assert all(check["drift"] > 0.01 for check in failed)
    assert {(c["origin"], c["bound"]["relative_rms"]) for c in failed} == {("source", 0.01)}


def test_a_copy_whose_source_finds_nothing_passes_with_a_warning(run):
    assert run.outcomes["silent/copy.onnx"] == PASSED
    assert any('"y"' in warning for warning in run.models["silent/copy.onnx"]["warnings"])
    assert not run.models["plain/close.onnx"]["warnings"]


def test_samples_decide_where_there_are_any(run):
    assert run.outcomes["sampled/positive.onnx"] == PASSED
    model = run.models["sampled/negated.onnx"]
    (check,) = failed_checks(model)
    assert "photo.npz" in check["data_set"] and check["drift"] == pytest.approx(2) and "0 of 8" in model["message"]


def test_a_failure_of_its_own_test_does_not_hide_the_drift(run):
    model = run.models["plain/twice"]
    assert {check.get("origin", "shipped") for check in failed_checks(model)} == {"shipped", "source"}
    assert model["message"].index("test_data_set_0") < model["message"].index("plain/model.onnx")


def test_an_ir_with_other_ports_fails_with_both_interfaces(run):
    assert run.outcomes["plain/other.xml"] == MISMATCH
    message = run.models["plain/other.xml"]["message"]
    assert '"pixels"' in message and '"x"' in message
    assert all(check.get("usage") for check in run.models["plain/other.xml"]["checks"])


def test_a_copy_never_passes_for_lack_of_a_source_or_of_weights(run):
    assert run.outcomes["broken/copy.onnx"] == BAD_DATA and "LFS" in run.models["broken/copy.onnx"]["message"]
    assert run.outcomes["plain/short.xml"] == ("failed", "validate", "external-data-corrupt")


def test_a_change_to_the_sources_weights_file_reaches_a_cached_ir(tmp_path):
    ir = save_ir(tmp_path / "model.xml", linear())
    onnx.save(linear(), tmp_path / "model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    write(tmp_path / "ovaction.toml", rule("model.xml"))
    assert ovaction(tmp_path, "run", ir).outcomes == {"model.xml": PASSED}
    write(tmp_path / "w.data", W.T.tobytes())
    assert ovaction(tmp_path, "run", ir).outcomes == {"model.xml": MISMATCH}


def test_frontend_ir_names_the_constant_that_fp16_ruins(tmp_path):
    # OpenVINO 2026.5 leaves a constant alone if fp16 would move a value by over 1, or most values by much.
    table = np.array([1, 2, 4, 8, 3000.4, 6000.4, 12000.4, 30_000], np.float32)
    harmless = np.round(W * 100)
    harmless[0, 0] = 3000.9  # fp16 moves it further than any value of the table
    nodes = [node("Mul", ["x", "table"], ["angles"]), node("Cos", ["angles"], ["waves"])]
    waves = linear(harmless, before=nodes)
    waves.graph.initializer.append(tensor(table, "table"))
    write(tmp_path / "waves/model.onnx", waves)
    write(tmp_path / "sound/model.onnx", linear())
    run = ovaction(tmp_path, "run", ".", "--frontend", "ir")
    assert run.outcomes == {"sound": PASSED, "waves": MISMATCH}
    assert '"table"' in run.models["waves"]["message"] and '"w"' not in run.models["waves"]["message"]


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        (rule("a.onnx", "modle.onnx"), 'isn\'t there.*Did you mean "model.onnx"'),
        (rule("a.onnx", "../outside.onnx"), "is outside the zoo"),
        (rule("a.onnx", "model.xml"), "is not an ONNX model"),
        (rule("*.onnx"), 'circle: "a.onnx" from "model.onnx" from "model.onnx"'),
        (rule("a.onnx") + rule("model.onnx", "a.onnx"), 'circle: "a.onnx" from "model.onnx" from "a.onnx"'),
    ],
)
def test_a_source_that_cannot_be_is_a_clear_error(tmp_path, rules, problem):
    write(tmp_path / "outside.onnx", linear())
    found = [Model(name, str(write(tmp_path / "zoo" / name, linear()))) for name in ("a.onnx", "model.onnx")]
    options = load_options(write(tmp_path / "ovaction.toml", rules), {})
    with pytest.raises(ConfigError, match=problem):
        with_sources([plan_for(found[0], options)], found, options)


def link_out(xml, weights):
    weights.symlink_to(shutil.move(weights, xml.parent.parent))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda xml, weights: weights.unlink(), "external-data-missing"),
        (lambda xml, weights: write(weights, weights.read_bytes()[:-1]), "external-data-corrupt"),
        (lambda xml, weights: write(weights, LFS_POINTER), "lfs-pointer"),
        (link_out, "external-data-escapes"),
        (lambda xml, weights: write(xml, LFS_POINTER), "lfs-pointer"),
        (lambda xml, weights: write(xml, xml.read_bytes()[:-20]), "not-onnx"),
        (lambda xml, weights: write(xml, xml.read_text().replace('offset="0"', 'offset="-1"')), "not-onnx"),
        (lambda xml, weights: write(xml, '<!DOCTYPE net [<!ENTITY a "b">]><net>&a;</net>'), "not-onnx"),
        (lambda xml, weights: write(xml, "<net>" * 101 + "</net>" * 101), "not-onnx"),
        (lambda xml, weights: write(xml, '<?xml version="1.0" encoding="none"?><net/>'), "not-onnx"),
        (lambda xml, weights: write(xml, "<annotation/>"), "not-onnx"),
    ],
)
def test_a_damaged_ir_is_refused_before_openvino_reads_it(tmp_path, damage, reason):
    xml = save_ir(tmp_path / "zoo/model.xml", linear())
    assert read_ir(str(xml)).size > W.nbytes // 2
    damage(xml, xml.with_suffix(".bin"))
    with pytest.raises(Fault) as raised:
        read_ir(str(xml))
    assert raised.value.reason == reason


def test_any_edit_of_an_irs_text_is_read_or_refused_with_a_fault(tmp_path):
    xml = save_ir(tmp_path / "model.xml", linear())
    text, random, refused = xml.read_bytes(), np.random.default_rng(0), 0
    for start in random.integers(0, len(text), 300):
        write(xml, text[:start] + random.bytes(random.integers(3)) + text[start + random.integers(40) :])
        try:
            read_ir(str(xml))
        except Fault:
            refused += 1
    assert 100 < refused < 300
