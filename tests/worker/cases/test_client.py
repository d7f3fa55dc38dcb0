"""The reference's own process, and the cache of its answers."""

import numpy as np
import pytest
from msgspec.structs import replace
from zoos import W, endless_loop, graph_model, node, stored_in, times, value, write

from ovaction.config.plan import Settings
from ovaction.config.schema import InputRule
from ovaction.pool.launcher import CacheAccess, Setup
from ovaction.protocol import MakeData
from ovaction.worker import context
from ovaction.worker.cases.client import ask_reference


class CountingContext(context.Context):
    calls = 0

    def helper(self, preload):
        self.calls += 1
        return super().helper(preload)


@pytest.fixture(scope="module", autouse=True)
def helpers_end():
    """A worker's helpers end with the worker, but this process lives on."""
    yield
    while context._helpers:
        context._helpers.popitem()[1].close()


def test_the_reference_is_asked_again_only_when_its_answer_could_differ(tmp_path):
    write(tmp_path / "model.onnx", times(stored_in("w")))
    write(tmp_path / "w", W.tobytes())
    job = MakeData(str(tmp_path / "model.onnx"), Settings(), "f32")

    def asks(job, **settings):
        counting = CountingContext(setup=Setup(cache=CacheAccess(str(tmp_path / "cache"), size=2**24)))
        assert ask_reference(replace(job, settings=Settings(**settings)), counting).sets
        return counting.calls > 0

    assert asks(job)
    assert not asks(job, device="GPU", rtol=0.5, frontend="ir")
    assert asks(job, seed=1)
    assert asks(job, corners=True)
    assert asks(replace(job, precision="bf16"))
    assert asks(replace(job, first_only=True))
    for array in (W, -W):
        np.save(tmp_path / "x.npy", array)
        assert asks(job, inputs={"x": InputRule(file=str(tmp_path / "x.npy"))})
    write(tmp_path / "w", (2 * W).tobytes())
    assert asks(job)


def test_a_later_set_that_hangs_the_reference_leaves_the_first(tmp_path):
    endless = endless_loop().graph
    endless.ClearField("input")
    plain = graph_model([node("Neg", ["x"], ["z"])], [], [value("z")]).graph
    choice = node("If", ["hang"], ["out"], then_branch=endless, else_branch=plain)
    write(tmp_path / "model.onnx", graph_model([choice], [value("x"), value("hang", np.array(True))], [value("out")]))
    job = MakeData(str(tmp_path / "model.onnx"), Settings(timeout=3), "f32")
    made = ask_reference(job, context.Context())
    assert [each.name for each in made.sets] == ["generated inputs (seed 0)"]
    assert made.warnings[0].startswith("Only the first set")
    assert not made.repeatable
