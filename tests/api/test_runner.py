import json
import os
import pickle
import re
import threading
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import zoos
from zoos import X, add, add_good, write

import ovaction
from ovaction import ModelFailedError, NoVerdictError, Runner
from ovaction.api.keywords import options_from
from ovaction.cli import main
from ovaction.evaluator import EvaluatorBackend


def names(models):
    return [model.id.removesuffix("/model.onnx") for model in models]


def selected(runner):
    return sorted(name.removeprefix("test_import_") for name in dir(runner.tests()) if name.startswith("test_import_"))


def test_results_equal_the_command_lines_and_each_model_is_in_one_list(models, tmp_path, capfd):
    add_good(models / "text/unwanted")
    write(tmp_path / "ovaction.toml", 'explain-budget = 0\n[[model]]\nmatch = "unwanted"\nskip = true\n')
    children = psutil.Process().children()
    results = Runner(models, no_cache=True).xfail("custom").run()
    assert names(results.ran) == ["vision/good"]
    assert names(results.skipped) == ["text/custom-op", "text/unwanted"]
    assert names(results.failed) == ["vision/boxes", "vision/drifts"]
    assert not results.ok and not results
    assert "2 failing" in repr(results)
    assert capfd.readouterr() == ("", "")
    assert not (tmp_path / "ovaction-report").exists()
    assert psutil.Process().children() == children

    results.write_reports("ours")
    ours = zoos.Finished(1, "", tmp_path / "ours")
    theirs = zoos.ovaction(tmp_path, "run", "models", "--xfail", "custom", "--no-cache")
    assert (ours.outcomes, ours.verdicts) == (theirs.outcomes, theirs.verdicts)
    assert sorted(os.listdir(ours.out)) == sorted(os.listdir(theirs.out))


def test_baseline_excuses_known_failures_unless_fail_on_says_otherwise(models, tmp_path):
    first = Runner(models, fail_on="never", explain_budget=0).run(out="first")
    assert first.ok and len(first.failed) == 3
    assert zoos.ovaction(tmp_path, "baseline", "first", "--to", "baseline.json").code == 0
    again = Runner(models, baseline=tmp_path / "baseline.json").run()
    assert again.ok and len(again.skipped) == 3 and all(model.cached for model in again.models)
    assert len(Runner(models, baseline="baseline.json", fail_on="failure").run().failed) == 3


def test_kind_narrows_include_and_is_no_pattern_or_prefix(models):
    add_good(models / "vision2/good")
    add_good(models / "text/vision/good")
    add_good(models / "c++/good")
    assert selected(Runner(models, kind="vision").include("good")) == ["vision_good"]
    assert selected(Runner(models, kind=["c++/", "vision2"])) == ["c_good", "vision2_good"]


def test_patterns_chain_and_keep_their_flags(models):
    runner = Runner(models, include="custom").include(re.compile("VISION", re.I)).exclude("boxes").exclude("drifts")
    assert selected(runner) == ["text_custom_op", "vision_good"]


def test_several_sources_and_the_configs_own_are_found(models, tmp_path):
    assert selected(Runner([models / "text", f"v={models}/vision"], kind="v").include("good")) == ["v_good"]
    write(tmp_path / "settings/zoo.toml", 'sources = ["../models/text"]')
    assert selected(Runner(config="settings/zoo.toml")) == ["custom_op"]


def test_keywords_outrank_the_config_and_can_be_rules(models, tmp_path):
    config = write(tmp_path / "strict.toml", "rtol = 0\n")
    rules = [{"match": "custom-op", "xfail": "import"}, {"match": "gone", "atol": 1}]
    results = Runner(models, config=config, rtol=0.2, model=rules, cache_dir=Path("c")).exclude("boxes").run()
    assert names(results.ran) == ["vision/drifts", "vision/good"] and results.ok
    assert results.warnings == ['The rule "gone" matches no model. Correct or remove it.']
    assert (tmp_path / "c/results").is_dir()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Runner("nowhere"), "nowhere isn't there"),
        (lambda: Runner(["models", "name=nowhere"]), "nowhere isn't there"),
        (lambda: Runner("models", config="none.toml"), "none.toml isn't there"),
        (lambda: Runner("models", kind=["text", "visoin"]).run(), 'Did you mean "vision"'),
        (lambda: Runner("models", kind="qqq").tests(), "It has: text, vision"),
    ],
)
def test_what_is_not_there_raises_file_not_found(models, call, words):
    with pytest.raises(FileNotFoundError, match=words):
        call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Runner("models", memory_limt="1G"), 'Did you mean "memory_limit"'),
        (lambda: Runner("models", rtol=-1), "rtol"),
        (lambda: Runner("models", shard="3/2"), "I/N"),
        (lambda: Runner([]), "path is empty"),
        (lambda: Runner("models", kind=[]), "kind is empty"),
        (lambda: Runner("models", include=5), "text or a path"),
        (lambda: Runner("models").xfail("*.onnx"), "not a regular expression"),
        (lambda: Runner("models").include(["a", "b"]), "Chain a call for each"),
        (lambda: Runner("models").include("nothing").run(), "No model is selected"),
        (lambda: Runner("models", device="NOPE").run(), '"NOPE" can\'t be used'),
        (lambda: Runner("models").run(out="models/vision/good/model.onnx"), "can't be written"),
        (lambda: Runner("models").postprocess("a", "b"), "then a function"),
        (lambda: Runner("models").postprocess("", threading.Lock().acquire).run(), "can't be sent to a worker"),
        (lambda: Runner("models", backend="onnxruntime"), "has no prepare"),
        (lambda: Runner("models", backend=EvaluatorBackend), r"backend=EvaluatorBackend\(\)"),
        (lambda: Runner("models", backend=EvaluatorBackend(), device="GPU"), "doesn't support the device"),
        (lambda: Runner("models", backend=EvaluatorBackend(), precision="bf16"), "a setting of OpenVINO"),
    ],
)
def test_bad_argument_gets_one_clear_error(models, call, words):
    with pytest.raises(NoVerdictError, match=words):
        call()


def test_fail_fast_stops_at_the_first_failure_and_marks_the_reports_partial(tmp_path, capsys):
    for name in "abc":
        zoos.add_wrong(tmp_path / "zoo" / name)
    with pytest.raises(ModelFailedError, match=r"(?s)b/model\.onnx: mismatch.*atol=") as raised:
        Runner("zoo", jobs=1).xfail("^a/").run(fail_fast=True, progress=True, out="out")
    assert pickle.loads(pickle.dumps(raised.value)).result.verdict == "failing"
    written = json.loads((tmp_path / "out/results.json").read_text())
    assert (written["complete"], written["unfinished"]) == (False, 1)
    assert "[2/3] FAILING" in capsys.readouterr().out


def test_postprocess_applies_in_order_to_its_models_and_never_meets_the_cache(models):
    def run(factor):
        runner = Runner(models, kind="vision").postprocess("drifts", lambda outputs: [outputs[0] * factor])
        runner.postprocess("boxes", lambda o: [o[0].ravel()]).postprocess("boxes", lambda o: [o[0][np.nonzero(o[0])]])
        return runner.postprocess("typo", list).run()

    right = run(np.float32(1.1))
    assert len(right.ran) == 3 and right.warnings == ["postprocess 'typo' matches no model."]
    assert names(run(2).failed) == ["vision/drifts"]


def test_function_that_raises_or_crashes_costs_only_its_model(models):
    runner = Runner(models, kind="vision").postprocess("boxes", lambda _: 1 / 0)
    results = runner.postprocess("drifts", lambda _: os.abort()).run()
    assert [model.reason for model in results.models] == ["bad-test-data", "crash", None]
    assert "ZeroDivisionError" in results.failed[0].message


def test_reports_of_another_backend_name_it_and_not_openvino(models, tmp_path, capsys):
    add(models / "weights", zoos.times(zoos.stored_in("w.bin")), [X], [X * zoos.W])
    write(models / "weights/w.bin", zoos.W.tobytes())
    add(models / "escapes", zoos.times(zoos.stored_in("../weights/w.bin")), [X], [X * zoos.W])
    results = Runner(models, backend=EvaluatorBackend()).run(out="out", progress=True)
    assert names(results.ran) == ["vision/good", "weights"]
    assert [m.reason for m in results.failed] == ["external-data-escapes", "import-error", "mismatch", "mismatch"]
    reports = [(tmp_path / "out" / name).read_text() for name in ("summary.md", "junit.xml", "results.json")]
    for text in (capsys.readouterr().out, *reports):
        assert "ReferenceEvaluator" in text
        assert "OpenVINO" not in text


def test_backend_may_answer_in_any_usual_form_but_not_with_too_little(tmp_path):
    def in_place(inputs):
        inputs[0] *= -1
        return inputs

    forms = {"array": lambda i: -i[0], "dict": lambda i: {"y": -i[0]}, "writes": in_place}
    forms |= {"nothing": lambda i: None, "other-name": lambda i: {"z": -i[0]}, "raises": lambda i: {}["key"]}
    for name in (*forms, "unprepared"):
        model = zoos.one_op()
        model.doc_string = name
        add(tmp_path / "zoo" / name, model, [X], [-X])

    def prepare(model, device):
        return SimpleNamespace(run=forms[model.doc_string]) if model.doc_string in forms else None

    results = Runner("zoo", backend=SimpleNamespace(prepare=prepare)).run()
    assert names(results.ran) == ["array", "dict", "writes"]
    assert [model.message.removeprefix("test_data_set_0: ") for model in results.failed] == [
        "The backend gave 0 outputs for the model's 1.",
        "The backend gave 0 outputs for the model's 1.",
        "The backend raised KeyError: 'key'",
        "The backend's prepare returned None, not a model to run.",
    ]


def test_module_can_be_the_backend(models):
    assert names(Runner(models, backend=ovaction.backend).run().ran) == ["vision/good"]


def test_numpys_values_and_other_stand_ins_are_taken_as_the_config_would_hold_them(models):
    rule = {
        "match": np.str_("good"),
        "inputs": {"x": {"shape": np.array([2, 3]), "range": (np.int8(0), np.float16(1))}},
    }
    settings = {"rtol": np.float64(1e-3), "atol": np.float32(0.5), "timeout": Fraction(9, 2), "seed": np.uint32(7)}
    settings |= {"corners": np.True_, "no_cache": np.True_, "include": np.array(["a", "b"]), "model": [rule]}
    options = options_from(["models"], None, settings)
    config = options.config
    assert (config.rtol, config.atol, config.timeout, config.seed, config.include) == (1e-3, 0.5, 4.5, 7, ("a", "b"))
    assert (config.corners, options.no_cache, config.model[0].inputs["x"].shape) == (True, True, (2, 3))
    for wrong in (np.array([1e-3, 1e-2]), np.float64("nan"), np.complex64(1), object()):
        with pytest.raises(ovaction.NoVerdictError, match="rtol"):
            Runner("models", rtol=wrong)


def test_a_run_on_another_backend_has_no_precision_and_makes_no_baseline(models, capsys):
    results = Runner("models", backend=EvaluatorBackend()).include("good").run(out="out")
    assert (json.loads(Path("out/results.json").read_text())["precision"], results.ran[0].precision) == (None, None)
    assert main(["baseline", "out", "--to", "baseline.json"]) == 2
    assert "backend" in capsys.readouterr().err and not Path("baseline.json").exists()
