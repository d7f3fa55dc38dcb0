"""The reference's noise is measured only where it can change a result."""

import numpy as np
import pytest
from small_models import W, only, parsed
from zoos import write

from ovaction.config.plan import Plan, Settings
from ovaction.models import Model
from ovaction.protocol import Check, CompareModels, MakeData
from ovaction.worker.cases import shared_sets
from ovaction.worker.cases.generate.make import make_data
from ovaction.worker.check import check
from ovaction.worker.compare.versions import compare_models
from ovaction.worker.context import Context

LINEAR = "y = MatMul(x, w)"
# Two numbers that are nearly equal, so that the rounding of each is much of their difference.
CANCELLING = "n = Mul(x, k) a = Exp(x) b = Exp(n) y = Sub(b, a)"
NEARLY_ONE = np.float32(1.0001)


def model_at(path, steps, **weights):
    return Model(path.name, str(write(path, parsed(steps, **{"k": NEARLY_ONE} | weights))))


@pytest.mark.parametrize(
    ("steps", "precision", "is_spared"),
    [
        (LINEAR, "f32", True),
        (LINEAR, "bf16", False),
        ("h = MatMul(x, w) y = Round(h)", "f32", False),
        ("h = MatMul(x, w) q, s, z = DynamicQuantizeLinear(h) y = DequantizeLinear(q, s, z)", "f32", False),
        ("r = RandomNormalLike(x) y = Add(x, r)", "f32", False),
        ("h = MatMul(x, w) r = Relu(h) n = NonZero(r) c = Cast<to=1>(n) m = ReduceMax(c) y = Add(h, m)", "f32", False),
    ],
)
def test_only_a_smooth_model_is_spared(tmp_path, steps, precision, is_spared):
    job = MakeData(model_at(tmp_path / "model.onnx", steps).path, Settings(), precision, may_spare_noise=True)
    assert make_data(job, Context()).spared_noise == is_spared


@pytest.mark.parametrize(("steps", "is_measured"), [(LINEAR, False), (CANCELLING, True)])
def test_a_model_that_misses_the_least_bound_gets_the_measured_one(tmp_path, steps, is_measured):
    with Context() as context:
        result = check(Check(model_at(tmp_path / "model.onnx", steps), Settings()), context).result
    assert (result.status, result.stage) == ("passed", "compare")
    assert {"reference noise" in each.bound.source for each in result.checks if not each.usage} == {is_measured}


@pytest.mark.parametrize(
    ("old", "new", "weights", "is_same", "is_asked"),
    [
        (LINEAR, LINEAR, {"w": W * np.float32(1.1)}, False, False),
        (LINEAR, LINEAR, {"w": W * np.float32(1.005)}, False, True),
        (LINEAR, LINEAR, {"w": W * np.float32(1 + 2e-7)}, True, False),
        (CANCELLING, CANCELLING, {"k": NEARLY_ONE + np.float32(2e-7)}, True, True),
    ],
)
def test_a_comparison_asks_only_in_doubt(tmp_path, monkeypatch, old, new, weights, is_same, is_asked):
    jobs, ask = [], shared_sets.ask_reference
    monkeypatch.setattr(shared_sets, "ask_reference", lambda job, context: jobs.append(job) or ask(job, context))
    models = model_at(tmp_path / "old.onnx", old), model_at(tmp_path / "new.onnx", new, **weights)
    with Context() as context:
        difference = compare_models(CompareModels(*(Plan(each, Settings()) for each in models)), context).difference
    assert only(difference).same == is_same
    assert any(not job.may_spare_noise for job in jobs) == is_asked


def test_an_output_that_is_no_tensor_does_not_end_the_comparison(tmp_path):
    def plan(name, w):
        ports = "(float[n,8] x) => (float[n,8] y, seq(float) z)"
        model = parsed("y = MatMul(x, w) z = SequenceConstruct(y)", ports, w=w)
        return Plan(Model(name, str(write(tmp_path / name, model))), Settings())

    with Context() as context:
        job = CompareModels(plan("old.onnx", W), plan("new.onnx", 2 * W), on_reference=True)
        difference = compare_models(job, context).difference
    assert difference.problem is None and difference.outputs[0].drift == pytest.approx(1)
