"""Asks the reference runtime, which lives in a process of its own so that its faults are never the model's."""

import contextlib
import importlib.util
from collections.abc import Callable

import onnx
from msgspec.structs import replace

from ovaction.config.plan import Settings, beyond_tolerances
from ovaction.errors import RuntimeUnavailableError
from ovaction.protocol.reference import Bounds, GivenSet, MadeData, MadeSet, MakeData
from ovaction.records.checks import Origin
from ovaction.text import one_line
from ovaction.worker.context import Context
from ovaction.worker.dataflow import known_types
from ovaction.worker.datasets import Sample, Value
from ovaction.worker.generate.inputs import Generator
from ovaction.worker.generate.tensors import packed, unpacked
from ovaction.worker.skeleton import read_skeleton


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


def given_set(sample: Sample, origin: Origin) -> GivenSet:
    return GivenSet(sample.name, origin, tuple(map(packed, sample.inputs)))


def sample_of(made: MadeSet) -> Sample:
    return Sample(made.name, unpacked(made.inputs), unpacked(made.outputs))


def settings_for(settings: Settings, bounds: Bounds) -> Settings:
    """Holds a set to its measured bounds, but for what the user's rtol and atol replace."""
    measured = beyond_tolerances(bounds) if settings.sets_tolerance else bounds
    return replace(settings, recorded=measured, from_reference=True)


def inputs_alone(path: str, settings: Settings, run: Callable[[list[Value]], object] | None = None) -> list[Sample]:
    """Generated sets with no outputs, made without the reference. Those on which `run` raises are left out.

    Raises a Fault where no inputs can be made.
    """
    skeleton = read_skeleton(path, onnx.ModelProto)
    generator = Generator(skeleton.graph, known_types(skeleton), settings.inputs)
    for inputs in generator.candidates(settings.seed):
        with contextlib.suppress(Exception):
            if run:
                run(inputs)
            return [Sample(f"generated inputs (seed {settings.seed})", inputs, [])]
    return []


def sample_from(made: MadeData) -> Sample:
    return sample_of(made.sets[0])


def with_bounds(settings: Settings, made: MadeData) -> Settings:
    return settings_for(settings, made.bounds)
