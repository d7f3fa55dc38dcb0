import os
import unittest

import psutil
import pytest
from zoos import add_good, one_op, write

from ovaction import Runner


def run(case_class):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(case_class).run(result)
    return result


def by_name(entries):
    return {test.id().rpartition(".")[2]: text for test, text in entries}


def test_one_fault_is_one_failure_and_no_process_is_left(models, capsys, monkeypatch):
    add_good(models / "dies")
    write(models / "bare/model.onnx", one_op())
    children = psutil.Process().children()
    runner = Runner("models", reference="none", explain_budget=0, cache_dir="cache").xfail("boxes")
    case_class = runner.postprocess("dies", lambda _: os.abort()).tests()
    monkeypatch.chdir(models)
    result = run(case_class)
    assert result.testsRun == 12
    assert set(by_name(result.failures)) == {"test_execution_vision_drifts", "test_import_text_custom_op"}
    assert "would pass" in by_name(result.failures)["test_execution_vision_drifts"]
    assert list(by_name(result.errors)) == ["test_execution_dies"]
    assert set(by_name(result.skipped)) == {"test_execution_text_custom_op", "test_execution_vision_boxes"}
    assert "bare/model.onnx passed with no value checked" in capsys.readouterr().out
    assert psutil.Process().children() == children
    assert not (models / "cache").exists()
    assert case_class.__module__ == __name__


def test_ids_that_read_alike_keep_their_own_tests(tmp_path):
    for name in ("a-b", "a_b", "a/b"):
        add_good(tmp_path / "zoo" / name)
    case_class = Runner("zoo").tests()
    for _ in range(2):
        result = run(case_class)
        assert result.testsRun == 6 and result.wasSuccessful()


def test_missing_device_is_one_error_and_blames_no_model(models):
    result = run(Runner(models, device="NOPE").tests())
    assert (result.testsRun, len(result.errors)) == (0, 1)
    assert '"NOPE" can\'t be used' in result.errors[0][1]


def test_xfail_that_matches_nothing_is_a_warning(models):
    with pytest.warns(UserWarning, match="matches no model"):
        Runner(models).xfail("typo").tests()
