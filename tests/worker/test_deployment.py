"""A model must give the same answers however it is run."""

import json
import subprocess
import sys

import numpy as np
import openvino as ov
import pytest
from deployed_models import attention_with_state, by_row, dynamic_int8, mixes_rows, model_of, rotary, save_ir
from msgspec import convert
from msgspec.structs import replace
from small_models import noise
from wheels import own_build
from zoos import MISMATCH, PASSED, add, ovaction, write

from ovaction.api.keywords import options_from
from ovaction.config.plan import Settings, plan_for
from ovaction.gate.compare import compare
from ovaction.gate.entries import entry_of_judged
from ovaction.gate.weaker_checks import weaker_checks
from ovaction.models import Model
from ovaction.protocol import Check, Explain, Hooks
from ovaction.records.runs import Judged
from ovaction.worker.check import check
from ovaction.worker.context import Context
from ovaction.worker.explain.diagnose import explain
from ovaction.worker.runtimes.version import version_of
from ovaction.worker.usage.rows import independent_rows

NAN = "h = Sub(x, x) y = Div(h, h)"
ROW = noise(1, 8)
CONFIG = """formats = ["onnx", "ir"]
explain-budget = 0
[[model]]
match = "mended"
properties.KV_CACHE_PRECISION = "f16"
[[model]]
match = "asked"
usage = ["batch"]
[[model]]
match = "spared"
usage = []
[[model]]
match = "fixed*"
reshape = true
[[model]]
match = "fixed-by-rule"
inputs.x = { shape = [5, 8] }
"""
loses_rotary = pytest.mark.skipif(not ov.get_version().startswith("2026.5"), reason="a fault of that release")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    zoo = folder / "zoo"
    finds = "(float[batch,8] x) => (float[found,8] y)"
    models = {
        "by-row": by_row(),
        "mixes": mixes_rows(),
        "spared": mixes_rows(),
        "sequence": mixes_rows("(float[n,8] x) => (float[n,8] y)"),
        "first-row": model_of("y = Slice(x, zero, one)", zero=np.int64([0]), one=np.int64([1])),
        "dynamic-int8": dynamic_int8(noise(8, 8) * 20),
        "rotary": rotary(),
        "nan": model_of(NAN),
        "far-domain": model_of("h = Sub(x, far) y = Sqrt(h)", far=np.float32(50)),
        "finds": model_of(
            "s = ReduceMax<axes=[1], keepdims=0>(x) k = Greater(s, t) y = Compress<axis=0>(x, k)",
            finds,
            t=np.float32(0.1),
        ),
        "fixed": mixes_rows(),
        "fixed-by-rule": by_row(),
    }
    for name, model in models.items():
        write(zoo / name / "model.onnx", model)
    for name in ("shipped", "asked"):
        add(zoo / name, models["first-row"], [ROW], [ROW])
    for name, outlier in {"decoder": 0, "outlier": 1000, "mended": 1000}.items():
        save_ir(zoo / name / "model.xml", attention_with_state(outlier))
    save_ir(zoo / "nan-ir/model.xml", model_of(NAN))
    save_ir(zoo / "rotary-ir/model.xml", rotary())
    write(folder / "ovaction.toml", CONFIG)
    return folder


@pytest.fixture(scope="module")
def models(folder):
    found = ovaction(folder, "run", "zoo").results["models"]
    return {model["id"].partition("/")[0]: convert(model, Judged) for model in found}


def ways(model):
    return {check.usage: check.passed for check in model.checks if check.usage}


def outcome(model):
    return model.status, model.stage, model.reason


def test_a_sound_model_is_run_in_each_way_that_applies(models):
    assert (outcome(models["by-row"]), ways(models["by-row"])) == (PASSED, {"cache": True, "batch": True})
    assert (models["decoder"].status, ways(models["decoder"])) == ("passed", {"cache": True, "defaults": True})
    assert not models["by-row"].warnings


def test_rows_that_depend_on_each_other_fail_only_on_an_axis_that_is_named_a_batch(models):
    assert (outcome(models["mixes"]), ways(models["mixes"])["batch"]) == (MISMATCH, False)
    assert outcome(models["sequence"]) == PASSED
    assert "depends on the other rows" in models["sequence"].warnings[0]


def test_an_output_that_loses_rows_has_a_wrong_shape_and_no_tolerance(models):
    (failed,) = (check for check in models["first-row"].checks if not check.passed)
    assert (failed.usage, failed.fault, failed.passing_atol) == ("batch", "shape", None)


def test_scales_that_a_batch_shares_are_no_fault(models):
    assert (outcome(models["dynamic-int8"]), ways(models["dynamic-int8"])["batch"]) == (PASSED, True)


def test_test_data_spares_a_model_the_ways_unless_it_asks(models):
    assert [ways(models[name]) for name in ("shipped", "asked", "spared")] == [{}, {"batch": False}, {}]


@pytest.mark.parametrize("given", [[], "none", ["none"]])
def test_a_runner_can_ask_for_no_way(tmp_path, given):
    model = Model("model.onnx", str(tmp_path / "model.onnx"))
    assert plan_for(model, options_from([str(tmp_path)], None, {"usage": given})).settings.usages_for(model) == ()


@loses_rotary
@pytest.mark.parametrize("name", ["rotary", "rotary-ir"])
def test_a_model_that_is_wrong_only_from_the_compile_cache_fails(models, name):
    assert [check.usage for check in models[name].checks if not check.passed] == ["cache"]


def test_a_cache_that_8_bits_ruin_fails_and_the_rule_that_is_offered_mends_it(models):
    assert (models["outlier"].reason, ways(models["outlier"])["defaults"]) == ("mismatch", False)
    assert models["outlier"].rule == ('properties.KV_CACHE_PRECISION = "f16"',)
    assert (models["mended"].status, ways(models["mended"])["defaults"]) == ("passed", True)


def test_only_nan_fails_but_a_domain_that_generated_inputs_miss_does_not(models):
    assert [models[name].checks[0].fault for name in ("nan", "nan-ir")] == ["nan", "nan"]
    assert outcome(models["far-domain"]) == ("passed", "compile", "no-inputs")


def test_a_set_with_empty_outputs_runs_after_one_that_has_some(models):
    sizes = [check.shape[0] for check in models["finds"].checks if not check.usage]
    assert outcome(models["finds"]) == PASSED
    assert sizes[0] > 0
    assert 0 in sizes


def test_reshape_fixes_the_sizes_of_the_rule_or_else_of_the_first_set(models):
    shapes = [{check.shape for check in models[name].checks} for name in ("fixed", "fixed-by-rule")]
    assert shapes == [{(1, 8)}, {(5, 8)}]
    assert outcome(models["fixed"]) == outcome(models["fixed-by-rule"]) == PASSED


@pytest.mark.parametrize("name", ["mixes", "outlier", "nan-ir"])
def test_a_failure_that_an_older_baseline_never_looked_for_is_no_regression(models, name):
    now = entry_of_judged(models[name])
    older = tuple(check for check in now.checks if check.passed and not check.usage)
    before = replace(now, status="passed", reason=None, checks=older)
    assert compare(before, now).direction == "same"
    assert compare(replace(before, digest="another model"), now).direction == "worse"


def test_a_way_that_is_no_longer_run_is_no_lost_check(models):
    before = entry_of_judged(models["by-row"])
    assert weaker_checks(before, replace(before, checks=tuple(c for c in before.checks if not c.usage))) == []


@pytest.mark.parametrize(
    ("name", "op_type"),
    [pytest.param("rotary", "RotaryEmbedding", marks=loses_rotary), ("mixes", None), ("outlier", None)],
)
def test_explain_writes_a_reproducer_that_shows_the_way_of_running(folder, models, name, op_type, tmp_path):
    judged = models[name]
    job = Explain(Model(name, str(folder / "zoo" / judged.id)), Settings(), judged, str(tmp_path))
    with Context() as context:
        assert explain(job, context).diagnosis.op_type == op_type

    def exit_code():
        done = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
        assert not done.stderr
        return done.returncode

    assert exit_code() == 1
    if name != "mixes":
        case = json.loads((tmp_path / "case.json").read_text())
        case["properties"]["EXECUTION_MODE_HINT"] = "ACCURACY"
        write(tmp_path / "case.json", json.dumps(case | {"from_cache": False}))
        assert exit_code() == 0


def test_explain_names_the_node_at_which_nan_starts(folder, models):
    job = Explain(Model("nan", str(folder / "zoo/nan-ir/model.xml")), Settings(), models["nan-ir"])
    with Context() as context:
        assert explain(job, context).diagnosis.op_type == "Divide"


@pytest.mark.parametrize(
    ("name", "rows", "is_independent"),
    [
        ("by-row", 3, True),
        ("by-row", 2, False),
        ("sequence", 3, False),
        ("dynamic-int8", 3, False),
        ("finds", 3, False),
    ],
)
def test_rows_count_as_independent_only_once_that_is_shown(folder, name, rows, is_independent):
    with Context() as context:
        version = version_of(Model(name, str(folder / "zoo" / name / "model.onnx")), Settings(), Hooks(), context)
        sets = [[noise(1, 8, seed=seed) - 9 * (seed == 1)] for seed in range(rows)]
        assert bool(independent_rows(version, version.compiled(), sets)) == is_independent


def test_too_little_memory_for_a_second_session_is_said_and_fails_nothing(folder, monkeypatch):
    monkeypatch.setattr("ovaction.worker.checks.deployment.free_memory", lambda: 0)
    with Context() as context:
        checked = check(Check(Model("outlier", str(folder / "zoo/outlier/model.xml")), Settings()), context)
    assert (checked.result.status, ways(checked.result), checked.repeatable) == ("passed", {}, False)
    assert len([warning for warning in checked.result.warnings if "Memory" in warning]) == 2


def test_a_crash_says_which_way_of_running_it_came_in(folder, tmp_path):
    dying = "CompiledModel.get_property = lambda _, name, get=CompiledModel.get_property: "
    dying += "__import__('os').abort() if name == 'LOADED_FROM_CACHE' else get(_, name)"
    done = ovaction(tmp_path, "run", folder / "zoo/by-row", "--openvino", own_build(tmp_path, dying))
    (model,) = done.models.values()
    assert model["status"] == "crashed"
    assert "loaded from the compile cache" in model["message"]
