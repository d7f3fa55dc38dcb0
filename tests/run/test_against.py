"""Models with no test data, against an earlier copy of their zoo."""

import numpy as np
import openvino
import pytest
from zoos import W, add, add_unsupported, graph_model, node, one_op, ovaction, tensor, times, write


def weighted(factor=1):
    return times(tensor(W * np.float32(factor), "w"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("against")
    reordered = graph_model([node("Mul", ["w", "x"], ["y"])], weights=[tensor(W, "w")])
    later = {"same": weighted(), "resaved": reordered, "nudged": weighted(1.02), "retrained": weighted(1.5)}
    for name, model in later.items():
        add(home / "old" / name, weighted())
        add(home / "new" / name, model)
    add(home / "old/broken", one_op())
    add(home / "new/broken", one_op("Unheard", domain="custom"))
    add(home / "old/mended", one_op("Unheard", domain="custom"))
    add(home / "new/mended", one_op())
    add(home / "new/added", one_op("Abs"))
    for side in ("old", "new"):
        add_unsupported(home / side / "never-worked")
    write(home / "ovaction.toml", 'against = "old"\nbaseline = "absent.json"\nmax-drift = 0.03')
    return home


@pytest.fixture(scope="module")
def whole(home):
    return ovaction(home, "run", "new", "--out", "whole")


def test_each_model_is_judged_by_what_it_was(whole):
    assert whole.code == 1
    assert whole.verdicts == {
        "same": "ok",
        "never-worked": "ok",
        "resaved": "ok",
        "nudged": "ok",
        "added": "ok",
        "retrained": "changed",
        "broken": "regressed",
        "mended": "fixed",
    }
    assert [name for name, model in whole.models.items() if model["new"]] == ["added"]
    assert whole.models["retrained"]["change"]["drift"] == pytest.approx(0.5, rel=0.01)
    assert (whole.results["baseline"], whole.results["weakened"]) == (None, [])


def test_a_model_that_didnt_change_is_not_run(whole):
    assert {name for name, model in whole.models.items() if model["status"] == "skipped"} == {"same", "never-worked"}


def test_shards_merge_into_the_whole(home, whole):
    for index in (1, 2):
        ovaction(home, "run", "new", "--shard", f"{index}/2", "--out", f"parts/{index}")
    merged = ovaction(home, "merge", "parts", "--out", "merged")
    assert (merged.code, merged.verdicts, merged.results["against"]) == (1, whole.verdicts, whole.results["against"])


def test_its_results_are_no_baseline(home, whole):
    assert "--against" in ovaction(home, "baseline", "whole", "--to", "base.json").output
    assert not (home / "base.json").exists()


def test_an_ir_that_takes_the_place_of_an_onnx_model_is_judged_by_the_comparison(tmp_path):
    for name, factor in {"faithful": 1, "damaged": 2}.items():
        add(tmp_path / "old" / name, weighted())
        converted = openvino.Core().read_model(write(tmp_path / "source.onnx", weighted(factor)))
        openvino.save_model(converted, tmp_path / "new" / name / "model.xml", compress_to_fp16=False)
    rules = (f'[[model]]\nmatch = "{name}"\nreplaces = "{name}/model.onnx"\n' for name in ("faithful", "damaged"))
    write(tmp_path / "ovaction.toml", 'formats = ["onnx", "ir"]\n' + "".join(rules))
    done = ovaction(tmp_path, "run", "new", "--against", "old")
    assert done.verdicts == {"faithful/model.xml": "ok", "damaged/model.xml": "changed"}
    assert done.results["weakened"] == []


def test_an_accepted_change_passes_and_the_next_one_is_stopped(tmp_path):
    add(tmp_path / "old/m", weighted())
    add(tmp_path / "new/m", weighted(1.1))
    run = ("run", "new", "--against", "old")
    assert ovaction(tmp_path, *run).verdicts == {"m": "changed"}
    assert ovaction(tmp_path, "accept", "ovaction-report", "--reason", "Retrained").code == 0
    accepted = ovaction(tmp_path, *run)
    assert (accepted.code, accepted.models["m"]["change"]["reason"]) == (0, "Retrained")
    add(tmp_path / "new/m", weighted(1.2))
    assert ovaction(tmp_path, *run).verdicts == {"m": "changed"}
