import json
import unittest

import pytest
from zoos import W, one_op, tensor, times, write

from ovaction import Runner
from ovaction.cli import main

UNTIMED = "max-slowdown = 0\nmax-memory-growth = 0\n"


@pytest.fixture(autouse=True)
def sides(tmp_path):
    for side, factor in (("old", 1), ("new", 2)):
        write(tmp_path / side / "same.onnx", one_op())
        write(tmp_path / side / "scaled.onnx", times(tensor(W * factor, "w")))


def test_a_changed_model_fails_a_runner_until_it_is_accepted(tmp_path):
    write(tmp_path / "ovaction.toml", UNTIMED)
    runner = Runner("new", against=tmp_path / "old")
    results = runner.run(out="out")
    assert [(model.id, model.verdict) for model in results.failed] == [("scaled.onnx", "changed")]
    assert (results.ok, [model.id for model in results.skipped]) == (False, ["same.onnx"])
    assert main(["accept", "out", "--reason", "Doubled"]) == 0
    results = runner.run(out="out")
    assert (results.ok, results.warnings, results.ran[0].change.reason) == (True, [], "Doubled")
    assert json.loads((tmp_path / "out/results.json").read_text())["against"]


def test_unittest_takes_the_other_side_from_the_config(tmp_path, monkeypatch):
    write(tmp_path / "ovaction.toml", UNTIMED + 'against = "old"')
    case_class, result = Runner("new").tests(), unittest.TestResult()
    monkeypatch.chdir("old")
    unittest.defaultTestLoader.loadTestsFromTestCase(case_class).run(result)
    ((failed, text),) = result.failures
    assert failed.id().endswith("test_execution_scaled") and 'accept = "' in text
    assert (result.errors, len(result.skipped)) == ([], 2)


def test_pytest_fails_a_changed_model(tmp_path, python):
    write(tmp_path / "ovaction.toml", UNTIMED)
    code, output = python("-m", "pytest", "--model-zoo=new", "--model-zoo-against=old", "-p", "no:hypothesispytest")
    assert code == 1 and "FAILED model-zoo::execution[scaled.onnx]" in output, output
    assert "1 failed, 1 passed, 2 skipped" in output
