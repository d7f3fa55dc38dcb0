"""One set of changes, judged by a baseline and by the other side. Both must say the same."""

import json
import shutil

import numpy as np
import pytest
from zoos import W, X, add, graph_model, node, ovaction, tensor, value, write, write_set

QUICK = ("--explain-budget", "0")


def scaling(source="x", rows="n", **factors):
    nodes = [node("Mul", [source, f"{name}_w"], [name]) for name in factors]
    outputs = [value(name, shape=[rows, 3]) for name in factors]
    weights = [tensor(np.float32(factor), f"{name}_w") for name, factor in factors.items()]
    return graph_model(nodes, [value(source, shape=[rows, 3])], outputs, weights)


CHANGES = {
    "steady": (scaling(y=3), scaling(y=3)),
    "hidden": (scaling(y=3.1, z=4), scaling(y=3.1, z=9)),
    "grown": (scaling(y=3.1), scaling(y=30)),
    "frozen": (scaling(y=3), scaling(y=3, rows=2)),
    "freed": (scaling(y=3, rows=2), scaling(y=3)),
    "renamed": (scaling(y=3), scaling("image", y=3)),
    "undone": (scaling(y=3.2), scaling(y=3.2)),
    "loosened": (scaling(y=3), scaling(y=3)),
    "moved-from": (scaling(y=3.3), scaling(y=3.3)),
    "gone": (scaling(y=3, z=4), None),
}
VERDICTS = {
    "steady": "ok",
    "hidden": "regressed",
    "grown": "regressed",
    "frozen": "changed",
    "freed": "ok",
    "renamed": "changed",
    "undone": "ok",
    "loosened": "ok",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("gate")
    for name, models in CHANGES.items():
        for side, model in zip(("old", "new"), models, strict=True):
            if model:
                add(home / side / name, model, [X], [3 * X, 4 * X][: len(model.graph.output)])
    shutil.rmtree(home / "new/undone/test_data_set_0")
    write(home / "new/loosened/data.json", '{"atol": 0.5}')
    (home / "new/moved-from").rename(home / "new/moved-to")
    ovaction(home, "run", "old", *QUICK, "--out", "first")
    assert ovaction(home, "baseline", "first", "--to", "base.json").code == 0
    return home


@pytest.fixture(scope="module", params=[("--baseline", "base.json"), ("--against", "old")], ids=lambda flags: flags[0])
def done(home, request):
    return ovaction(home, "run", "new", *request.param, *QUICK, "--out", request.param[0].strip("-"))


def test_each_change_gets_its_verdict(done):
    assert done.code == 1
    assert {name: done.verdicts[name] for name in VERDICTS} == VERDICTS


def test_a_regression_names_the_check_that_got_worse_and_not_the_known_one(done):
    assert done.models["hidden"]["regressed_check"]["output"] == "z"


def test_the_interface_tells_which_difference_breaks_a_caller(done):
    ports = done.models["frozen"]["change"]["ports"]
    assert [(one["port"], one["axis"], one["breaks"]) for one in ports] == [("x", "n", True), ("y", "n", False)]
    assert done.models["renamed"]["change"]["interface"] == ['input "x": renamed to "image"']
    assert done.models["freed"]["change"]["concerns"] == []


def test_what_is_weakened_is_listed_on_the_command_line(done):
    assert {(entry["kind"], entry["subject"]) for entry in done.results["weakened"]} == {
        ("changed test data", "undone/model.onnx"),
        ("looser tolerance", "loosened/model.onnx"),
        ("removed model", "gone/model.onnx"),
    }
    assert "atol=0.5" in done.output


def test_a_moved_model_keeps_its_history(done):
    moved = done.models["moved-to"]
    assert (moved["moved_from"], moved["closes_gate"]) == ("moved-from/model.onnx", False)
    assert [gone["id"] for gone in done.results["removed"]] == ["gone/model.onnx"]


def test_one_token_serves_a_baseline_and_the_other_side(home, done):
    config = home / "accepting.toml"
    token = done.models["renamed"]["change"]["token"]
    write(config, f'[[model]]\nmatch = "renamed"\naccept = "{token}"\nreason = "Agreed"')
    flags = ("--against", "old") if done.results["baseline"] else ("--baseline", "base.json")
    other = ovaction(home, "run", "new", "--include", "renamed", *flags, "--config", config, "--out", "accepted")
    assert (other.code, other.verdicts) == (0, {"renamed": "ok"})
    assert other.models["renamed"]["change"]["accepted"]


def test_two_runs_write_one_baseline_and_pass_it(home):
    again = ovaction(home, "run", "old", "--baseline", "base.json", "--no-cache", "--out", "second")
    assert (again.code, again.results["weakened"], again.results["notes"]) == (0, [], [])
    ovaction(home, "baseline", "second", "--to", "second.json")
    assert (home / "second.json").read_bytes() == (home / "base.json").read_bytes()


def test_a_baseline_that_matches_no_model_is_an_alert(home):
    renamed = ovaction(home, "run", "zoo=old", "--baseline", "base.json", "--include", "steady", "--out", "prefixed")
    assert renamed.results["alerts"] == []
    add(home / "unrelated/one", scaling(y=7), [X], [7 * X])
    unrelated = ovaction(home, "run", "unrelated", "--baseline", "base.json", "--out", "unrelated-out")
    assert "matches none" in unrelated.results["alerts"][0]


def test_a_format_1_baseline_says_what_it_lacks_and_still_shows_other_data(home):
    stored = json.loads((home / "base.json").read_text())
    known = ("id", "device", "precision", "status", "stage", "reason", "data")
    models = [{key: entry[key] for key in known if key in entry} for entry in stored["models"]]
    write(home / "one.json", json.dumps(stored | {"format": 1, "models": models}))
    done = ovaction(home, "run", "new", "--baseline", "one.json", "--exclude", "moved", "--out", "one")
    assert (done.code, done.verdicts["hidden"], done.verdicts["undone"]) == (0, "known", "ok")
    assert "format 1" in done.results["notes"][0]
    assert ("changed test data", "undone/model.onnx") in {(w["kind"], w["subject"]) for w in done.results["weakened"]}


def test_the_first_baseline_can_be_written_and_no_old_results_outlive_an_error(tmp_path):
    add(tmp_path / "zoo/cafe\u0301", scaling(y=3), [X], [W])
    write(tmp_path / "ovaction.toml", 'sources = ["zoo"]\nbaseline = "base.json"\nexplain-budget = 0')
    write(tmp_path / "ovaction-report/results.json", "{}")
    missing = ovaction(tmp_path, "run")
    assert (missing.code, "--no-baseline" in missing.output) == (2, True)
    assert not (tmp_path / "ovaction-report/results.json").exists()
    assert ovaction(tmp_path, "run", "--no-baseline").code == 1
    ovaction(tmp_path, "baseline", "ovaction-report", "--to", "base.json")
    stored = (tmp_path / "base.json").read_text()
    write(tmp_path / "base.json", stored.replace("caf\u00e9", "cafe\u0301"))
    assert ovaction(tmp_path, "run").verdicts == {"caf\u00e9": "known"}


def test_a_cached_mismatch_gets_the_diagnosis_that_it_lacked(tmp_path):
    write_set(add(tmp_path / "zoo/m", scaling(y=3)) / "test_data_set_0", [X], [W])
    assert ovaction(tmp_path, "run", "zoo", *QUICK).models["m"]["diagnosis"] is None
    later = ovaction(tmp_path, "run", "zoo").models["m"]
    assert (later["cached"], later["diagnosis"]["kind"]) == (True, "data")
