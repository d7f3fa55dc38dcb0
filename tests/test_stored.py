"""What users stored with a release opens in every later one."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from zoos import PASSED, ovaction

from ovaction.reports.folder import read_results
from ovaction.stored import results_as_stored

each_format = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name
)


@each_format
def test_a_stored_config_baseline_and_recording_still_run(tmp_path, stored):
    done = ovaction(shutil.copytree(stored, tmp_path / "project"), "run", "--against", "")
    assert (done.code, done.outcomes) == (0, {"model.onnx": PASSED})
    assert done.models["model.onnx"]["checks"][0]["bound"]["source"].startswith("measured")
    assert len(done.results["removed"]) == 2


def holds(whole, part):
    """`since` dated a check, and means nothing from format 4 on."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items() if key != "since")
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@each_format
def test_stored_results_open_whole(tmp_path, stored):
    content = json.loads((stored / "results.json").read_text())
    assert holds(msgspec.to_builtins(results_as_stored(read_results(stored))), content)
    assert ovaction(tmp_path, "merge", stored).code == 1
    assert "xfail" in ovaction(tmp_path, "tune", stored).output


@pytest.mark.parametrize("name", ["format-2", "format-3"])
def test_stored_accept_tokens_still_accept_their_changes(tmp_path, name):
    project = shutil.copytree(Path(__file__).with_name("stored") / name / "accepted", tmp_path / "project")
    done = ovaction(project, "run", "after", "--against", "before")
    assert done.code == 0
    assert [model["change"]["accepted"] for model in done.models.values()] == [True] * 4
