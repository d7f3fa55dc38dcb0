import json
import shutil

import pytest
from zoos import add_good, add_unsupported, add_wrong, ovaction, write

SHARDS = ["parts/1", "parts/2", "parts/3"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("shards")
    for index in range(8):
        add_good(home / f"zoo/good-{index}")
    add_unsupported(home / "zoo/known")
    ovaction(home, "run", "zoo")
    ovaction(home, "baseline", "ovaction-report", "--to", "base.json")
    add_wrong(home / "zoo/good-0")
    shutil.rmtree(home / "zoo/good-1")
    ovaction(home, "run", "zoo", "--baseline", "base.json", "--out", "whole")
    for index, out in enumerate(SHARDS, 1):
        ovaction(home, "run", "zoo", "--baseline", "base.json", "--shard", f"{index}/3", "--out", out)
    return home


def essence(results):
    models = [{key: value for key, value in model.items() if key != "cached"} for model in results["models"]]
    return results | {"models": models, "seconds": 0, "parts": [], "command": results["command"][:5]}


@pytest.mark.parametrize("folders", [SHARDS, SHARDS[::-1], ["parts"]], ids=str)
def test_merged_shards_equal_the_whole_run(home, folders):
    merged = ovaction(home, "merge", *folders, "--out", "merged")
    assert merged.code == 1
    assert merged.results["removed"]
    assert merged.results["command"] == ["ovaction", "run", "zoo", "--baseline", "base.json"]
    assert essence(merged.results) == essence(json.loads((home / "whole/results.json").read_text()))


@pytest.mark.parametrize(
    ("folders", "said"),
    [
        (SHARDS[:2], "3/3"),
        ([*SHARDS, "parts/2"], "given twice"),
        ([*SHARDS, "whole"], "number of shards"),
        ([*SHARDS, "nowhere"], "nowhere"),
    ],
)
def test_a_missing_or_repeated_shard_is_no_verdict(home, folders, said):
    done = ovaction(home, "merge", *folders, "--out", "refused")
    assert done.code == 2
    assert said in done.output


def test_shards_of_different_runs_are_not_merged(home):
    ovaction(home, "run", "zoo", "--baseline", "base.json", "--shard", "3/3", "--exclude", "good-0", "--out", "narrow")
    assert "sources or filters" in ovaction(home, "merge", *SHARDS[:2], "narrow", "--out", "refused").output


def test_shards_that_saw_different_models_are_not_merged(home):
    added = add_good(home / "zoo/late")
    ovaction(home, "run", "zoo", "--baseline", "base.json", "--shard", "3/3", "--out", "later")
    shutil.rmtree(added)
    assert "the models that they found" in ovaction(home, "merge", *SHARDS[:2], "later", "--out", "refused").output


@pytest.mark.parametrize(
    ("flags", "files", "said"),
    [
        (["--atol", "1"], {}, "their settings"),
        (["--xfail", "good"], {}, "their settings"),
        (
            ["--baseline", "empty.json"],
            {"empty.json": '{"format": 1, "openvino": "", "cpu": "", "models": []}'},
            "baseline",
        ),
        ([], {"zoo/good-2/weights.bin": b"\0\1"}, "the contents of the zoo"),
        (["--jobs", "1"], {"zoo/good-2/shard.log": "Testing"}, None),
    ],
)
def test_shards_that_were_held_to_different_things_are_not_merged(home, flags, files, said):
    written = [write(home / name, content) for name, content in files.items()]
    ovaction(home, "run", "zoo", "--baseline", "base.json", *flags, "--shard", "3/3", "--out", "odd")
    for path in written:
        path.unlink()
    merged = ovaction(home, "merge", *SHARDS[:2], "odd", "--out", "tried")
    assert (merged.code, said in merged.output) == (2, True) if said else merged.code == 1


def test_one_shard_is_no_baseline(home):
    assert "ovaction merge" in ovaction(home, "baseline", SHARDS[0], "--to", "part.json").output


def test_devices_merge_into_one_gate_and_one_baseline(home):
    ovaction(home, "run", "zoo", "--device", "HETERO:CPU", "--explain-budget", "0", "--out", "hetero")
    merged = ovaction(home, "merge", "whole", "hetero", "--out", "both")
    assert merged.code == 1, merged.output
    assert [model["device"] for model in merged.results["models"]] == ["CPU", "HETERO:CPU"] * 8
    assert [part["device"] for part in merged.results["parts"]] == ["CPU", "HETERO:CPU"]
    assert merged.results["command"] == []
    assert ovaction(home, "baseline", "both", "--to", "both.json").code == 0


def test_an_empty_shard_is_fine(tmp_path):
    add_good(tmp_path / "zoo/only")
    write(tmp_path / "ovaction.toml", 'sources = ["zoo"]')
    runs = [ovaction(tmp_path, "run", "--shard", f"{index}/2", "--out", f"parts/{index}") for index in (1, 2)]
    assert sorted((run.code, len(run.models)) for run in runs) == [(0, 0), (0, 1)]
    assert ovaction(tmp_path, "merge", "parts").verdicts == {"only": "ok"}
