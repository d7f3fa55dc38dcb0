"""Asks the reference runtime, which lives in a process of its own so that its faults are never the model's."""

import importlib.util

import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from ovaction.config.plan import Settings, beyond_tolerances
from ovaction.errors import RuntimeUnavailableError
from ovaction.protocol.reference import MadeData, MakeData
from ovaction.text import one_line
from ovaction.worker.context import Context
from ovaction.worker.datasets import Sample


def ask_reference(job: MakeData, context: Context) -> MadeData:
    name, nothing = job.settings.reference, "The model has no test data"
    if name == "none":
        return MadeData(reason="no-reference", message=f"{nothing}, and the reference is turned off.")
    if importlib.util.find_spec(name) is None:
        message = f'{nothing}, and {name} is not installed. Install ovaction with the extra "reference".'
        return MadeData(reason="no-reference", message=message)
    try:
        with context.consulting_reference():
            ending = context.helper("ovaction.worker.generate.make").call(job, job.settings.timeout)
    except (RuntimeUnavailableError, OSError) as error:
        context.repeatable = False
        return MadeData(reason="no-reference", message=one_line(f"{nothing}, and the reference didn't start. {error}"))
    if isinstance(ending.answer, MadeData):
        context.repeatable &= ending.answer.repeatable
        return ending.answer
    context.repeatable = False
    how = ending.death.cause.rpartition(" in ")[0] if ending.death else "no answer"
    return MadeData(reason="no-reference", message=f"{nothing}, and the reference {name} gave out: {how}.")


def sample_from(made: MadeData) -> Sample:
    inputs, outputs = (
        [numpy_helper.to_array(onnx.TensorProto.FromString(stored)) if stored else None for stored in values]
        for values in (made.inputs, made.outputs)
    )
    return Sample(f"generated inputs (seed {made.generated.seed if made.generated else 0})", inputs, outputs)


def with_bounds(settings: Settings, made: MadeData) -> Settings:
    measured = beyond_tolerances(made.bounds) if settings.sets_tolerance else made.bounds
    return replace(settings, recorded=measured, from_reference=True)
