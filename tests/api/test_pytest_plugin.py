import re

import pytest
from zoos import X, add, add_good, endless_loop, one_op, ovaction, write

CONFIG = """
explain-budget = 0
reference = "none"
model = [
    {match = "boxes", xfail = "execute", reason = "padding"},
    {match = "custom-op", xfail = "import"},
    {match = "mended", xfail = "execute"},
    {match = "unwanted", skip = true},
]
"""
# Ends a worker for real, as it opens one model.
CRASH = """
import os, sys

def hook(event, arguments):
    if event == "open" and "/dies/" in str(arguments[0]) and "ovaction.worker.serve" in sys.modules:
        os.abort()

sys.addaudithook(hook)
"""


@pytest.fixture
def run(python, tmp_path):
    """Gives the exit code, the outcome of each test that ran, and the output."""
    write(tmp_path / "pytest.ini", "[pytest]\naddopts = --strict-markers -p no:hypothesispytest\n")

    def run(*arguments, env=None):
        code, output = python("-m", "pytest", "-v", *arguments, env=env)
        assert "Traceback" not in output and "INTERNALERROR" not in output, output
        found = re.findall(r"^(?:model-zoo|\S+\.py)::(.+?) ([A-Z]{5,})\b", output, re.MULTILINE)
        found += [pair[::-1] for pair in re.findall(r"%\] ([A-Z]+) model-zoo::(\S+)", output)]
        return code, {name.replace("/model.onnx", ""): word for name, word in found}, output

    return run


@pytest.mark.parametrize("parallel", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_each_model_has_two_tests_beside_the_projects_own(models, run, tmp_path, parallel):
    add_good(models / "mended")
    add_good(models / "unwanted")
    write(models / "bare/model.onnx", one_op())
    write(tmp_path / "zoo.toml", CONFIG)
    write(tmp_path / "test_own.py", "def test_own(): pass")
    code, outcomes, output = run("--model-zoo", "models", "--model-zoo-config=zoo.toml", "--junitxml=j.xml", *parallel)
    expected = {
        "bare": ("PASSED", "PASSED"),
        "mended": ("PASSED", "XPASS"),
        "text/custom-op": ("XFAIL", "SKIPPED"),
        "unwanted": ("SKIPPED", "SKIPPED"),
        "vision/boxes": ("PASSED", "XFAIL"),
        "vision/drifts": ("PASSED", "FAILED"),
        "vision/good": ("PASSED", "PASSED"),
    }
    assert {name: (outcomes[f"import[{name}]"], outcomes[f"execution[{name}]"]) for name in expected} == expected
    assert code == 1 and "test_own.py::test_own" in output
    assert "execution[bare/model.onnx]: No value was checked" in output
    junit = (tmp_path / "j.xml").read_text()
    assert 'failures="1" skipped="5" tests="15"' in junit and "would pass" in junit


def test_stopping_early_and_rerunning_the_last_failures_work(models, run):
    code, outcomes, _ = run("--model-zoo=models", "-x")
    assert (code, outcomes) == (1, {"import[text/custom-op]": "FAILED"})
    assert run("--model-zoo=models", "--lf")[:2] == (1, outcomes)


@pytest.mark.parametrize("flag", ["--model-zoo-no-xfail", "--runxfail"])
def test_xfails_can_be_turned_off(models, run, tmp_path, flag):
    write(tmp_path / "ovaction.toml", CONFIG)
    code, outcomes, output = run("--model-zoo=models", "-k", "boxes", flag)
    assert (code, outcomes) == (1, {"import[vision/boxes]": "PASSED", "execution[vision/boxes]": "FAILED"})
    assert 'The rule "mended" matches no model' in output


def test_crash_and_hang_cost_one_test_each(run, tmp_path):
    add_good(tmp_path / "zoo/dies")
    add(tmp_path / "zoo/hangs", endless_loop(), [X], [X])
    add_good(tmp_path / "zoo/later")
    write(tmp_path / "ovaction.toml", 'model = [{match = "hangs", timeout = 2}]')
    write(tmp_path / "site/sitecustomize.py", CRASH)
    _, outcomes, output = run("--model-zoo=zoo", env={"PYTHONPATH": str(tmp_path / "site")})
    assert list(outcomes.values()) == ["FAILED", "SKIPPED", "PASSED", "FAILED", "PASSED", "PASSED"]
    assert "crash at validate" in output and "timeout at" in output


def test_import_tests_alone_execute_nothing_and_are_no_regression(models, run, tmp_path):
    ovaction(tmp_path, "run", "models", "--explain-budget", "0")
    ovaction(tmp_path, "baseline", "ovaction-report", "--to", "baseline.json")
    # Executing this would outlast the limit on the whole pytest process.
    add(models / "vision/good", endless_loop(), [X], [X])
    write(tmp_path / "ovaction.toml", 'baseline = "baseline.json"')
    code, outcomes, _ = run("--model-zoo=models", "-k", "import[")
    assert (code, list(outcomes.values())) == (0, ["XFAIL", "PASSED", "PASSED", "PASSED"])


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--model-zoo=nowhere", "nowhere isn't there"),
        ("--model-zoo-device=NOPE", '"NOPE" can\'t be used'),
        ("--model-zoo-config=pytest.ini", "not valid TOML"),
    ],
)
def test_no_verdict_is_one_collection_error(models, run, option, words):
    code, outcomes, output = run("--model-zoo=models", option)
    assert (code, outcomes) == (2, {}) and words in output


def test_without_the_option_the_plugin_adds_and_loads_nothing(models, run, tmp_path):
    test = """
import sys

def test_light():
    loaded = {name for name in sys.modules if name.startswith(("ovaction", "onnx", "numpy", "openvino"))}
    assert loaded == {"ovaction", "ovaction.pytest_plugin"}
"""
    write(tmp_path / "test_light.py", test)
    assert run()[:2] == (0, {"test_light": "PASSED"})
