import re

import openvino
import pytest
from zoos import W, ovaction, tensor, times, write

from ovaction import Runner
from ovaction.cli.arguments import parse
from ovaction.cli.dispatch import options_of
from ovaction.config.diff import for_diff

STRAY_CONFIG = 'sources = ["elsewhere"]\nexclude = ["."]\nfail-on = "never"\nmax-drift = 9\nbaseline = "missing.json"'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, factor in {"old.onnx": 1, "copy.onnx": 1, "new.onnx": 2}.items():
        write(tmp_path / name, times(tensor(factor * W, "w")))
    write(tmp_path / "ovaction.toml", STRAY_CONFIG)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_two_files_that_differ_give_the_answer_first_and_leave_nothing_behind(folder):
    done = ovaction(folder, "diff", "old.onnx", "new.onnx")
    assert done.code == 1
    assert "100%" in done.output.splitlines()[0]
    assert '"w"' in done.output
    assert len(done.output.splitlines()) <= 24
    assert not re.search("(?i)gate|token|accept", done.output)
    assert not done.out.exists()


def test_a_copy_under_another_name_is_the_same_and_out_gets_the_reports(folder):
    done = ovaction(folder, "diff", "old.onnx", "copy.onnx", "--out", "reports")
    assert (done.code, len(done.output.splitlines())) == (0, 1)
    assert done.models["copy.onnx"]["unchanged"]
    assert all(done.output.strip() in (done.out / name).read_text() for name in ("summary.md", "junit.xml"))


@pytest.mark.parametrize("sides", [("old.onnx", "missing.onnx"), ("missing.onnx", "new.onnx"), ("", "new.onnx")])
def test_a_side_that_is_not_there_gives_no_verdict(folder, sides):
    assert ovaction(folder, "diff", *sides).code == 2


def test_irs_that_differ_only_in_their_metadata_are_told_so_in_an_irs_words(folder):
    model = openvino.Core().read_model("old.onnx")
    for name, labels in {"old.xml": "cat dog", "new.xml": "dog cat"}.items():
        model.set_rt_info(labels, ["model_info", "labels"])
        openvino.save_model(model, name)
    done = ovaction(folder, "diff", "old.xml", "new.xml", "--out", "reports")
    assert (done.code, [one["file"] for one in done.models["new.xml"]["change"]["side_files"]]) == (1, ["rt_info"])


def test_a_named_config_says_how_to_run_the_models_but_not_which_or_what_passes(folder):
    rules = '[[model]]\nmatch = "*"\nseed = 7\nskip = true\nxfail = "import"\naccept = "abc"\nreason = "Why"'
    write(folder / "named.toml", f"{STRAY_CONFIG}\n{rules}")
    argv = ["diff", "base", "new.onnx", "--config", "named.toml", "--include", "new"]
    config = for_diff(options_of(parse(argv), argv), "base").config
    assert (config.against, config.include, config.exclude, config.baseline) == ("./base", ("new",), (), None)
    assert (config.fail_on, config.max_drift) == ("regression", 9)
    assert config.model[0].given == {"match": "*", "seed": 7, "reason": "Why"}


def test_a_runner_gives_the_same_view(folder):
    results = Runner("new.onnx", cache_dir=folder / ".cache").diff(folder / "old.onnx")
    assert [(model.verdict, model.change.drift) for model in results.models] == [("changed", pytest.approx(1))]
    assert "100%" in results.differences.splitlines()[0]
