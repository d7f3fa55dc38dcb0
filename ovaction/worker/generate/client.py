"""Asks the reference runtime, which lives in a process of its own so that its faults are never the model's."""

import functools
import importlib.util

import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from ovaction.jobs import MadeData, MakeData
from ovaction.pool.launcher import Setup
from ovaction.pool.scheduler import Pool
from ovaction.settings import Settings
from ovaction.worker.context import Context
from ovaction.worker.datasets import Sample


@functools.cache
def _reference_pool(memory_limit: int | None, scratch: str | None) -> Pool:
    return Pool(Setup(("ovaction.worker.generate.make",), memory_limit=memory_limit, scratch=scratch), size=1)


def ask_reference(job: MakeData, context: Context) -> MadeData:
    name, nothing = job.settings.reference, "The model has no test data"
    if name == "none":
        return MadeData(reason="no-reference", message=f"{nothing}, and the reference is turned off.")
    if importlib.util.find_spec(name) is None:
        message = f'{nothing}, and {name} is not installed. Install ovaction with the extra "reference".'
        return MadeData(reason="no-reference", message=message)
    with context.consulting_reference():
        ending = _reference_pool(context.setup.memory_limit, context.setup.scratch).call(job, job.settings.timeout)
    if isinstance(ending.answer, MadeData):
        context.repeatable &= ending.answer.repeatable
        return ending.answer
    context.repeatable = False
    how = ending.death.cause.removesuffix(" in validate") if ending.death else "no answer"
    return MadeData(reason="no-reference", message=f"{nothing}, and the reference {name} gave out: {how}.")


def sample_from(made: MadeData) -> Sample:
    inputs, outputs = (
        [numpy_helper.to_array(onnx.TensorProto.FromString(stored)) if stored else None for stored in values]
        for values in (made.inputs, made.outputs)
    )
    return Sample(f"generated inputs (seed {made.generated.seed if made.generated else 0})", inputs, outputs)


def with_bounds(settings: Settings, made: MadeData) -> Settings:
    """The user's own tolerance outranks a measured one, but can't make an output comparable."""
    measured = made.bounds
    if settings.sets_tolerance:
        measured = {name: bound for name, bound in measured.items() if bound is None}
    return replace(settings, recorded=measured)
