"""Asks the reference runtime, which lives in a process of its own so that its faults are never the model's."""

import hashlib
import importlib.util
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec
import numpy as np
import onnx
from msgspec.structs import replace

from ovaction.config.identity import identity_of
from ovaction.config.plan import Settings, beyond_tolerances
from ovaction.errors import RuntimeUnavailableError
from ovaction.models import Model
from ovaction.protocol import Bounds, GivenSet, MadeData, MadeSet, MakeData
from ovaction.records.checks import Origin
from ovaction.sources.layout import may_be_ir
from ovaction.text import one_line
from ovaction.worker.cases.generate.inputs import Generator
from ovaction.worker.cases.generate.recipes import Recipe
from ovaction.worker.cases.generate.remarks import no_data
from ovaction.worker.cases.generate.search import InputSearch
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, fault_from, raise_machine_trouble
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.dataflow import known_types
from ovaction.worker.model.external_data import externals_in
from ovaction.worker.model.skeleton import read_skeleton
from ovaction.worker.model.values import Value, is_float, packed, unpacked

T = TypeVar("T")
SETS_AT_A_TIME = 32


def ask_reference(job: MakeData, context: Context) -> MadeData:
    name = job.settings.reference
    if may_be_ir(job.path):
        return no_data("no-reference", "no reference runs an IR")
    if name == "none":
        return no_data("no-reference", "the reference is turned off")
    if importlib.util.find_spec(name) is None:
        return no_data("no-reference", f"{name} is not installed", 'Install ovaction with the extra "reference".')
    with context.consulting_reference():
        key = _cache_key(job, context)
        made = key and context.recall(key, MadeData)
        if not made:
            made = _call(job, context)
            context.repeatable &= made.repeatable
            if key and context.repeatable:
                context.remember(key, made)
    return made


def _call(job: MakeData, context: Context) -> MadeData:
    try:
        ending = context.helper("ovaction.worker.cases.generate.make").call(job, job.settings.timeout)
    except (RuntimeUnavailableError, OSError) as error:
        made = no_data("no-reference", "the reference didn't start", one_line(str(error)))
        return replace(made, repeatable=False)
    if isinstance(ending.answer, MadeData):
        return ending.answer
    why = f"the reference {job.settings.reference} gave out: {ending.how or 'no answer'}"
    if not job.generate or job.first_only:
        return replace(no_data("no-reference", why), repeatable=False)
    # One of the later sets may be to blame, and the first is still worth having.
    made = _call(replace(job, first_only=True), context)
    warnings = (f"Only the first set of inputs was generated. On the others, {why}.",) if made.generated else ()
    return replace(made, warnings=made.warnings + warnings, repeatable=False)


def _cache_key(job: MakeData, context: Context) -> bytes | None:
    """All that shapes the answer, and so not OpenVINO. None where a rule's file can't be read."""
    settings = job.settings
    relevant = Settings(
        reference=settings.reference, seed=settings.seed, corners=settings.corners, inputs=settings.inputs
    )
    identity = identity_of(Model("", job.path), relevant)
    facts = ascii(identity.outline).encode() + msgspec.msgpack.encode(replace(job, path="", settings=identity.settings))
    weights = dict.fromkeys(each.path for each in externals_in(job.path, read_skeleton(job.path, onnx.ModelProto)))
    files = context.digest_of([*identity.paths, *weights])
    return files and hashlib.sha256(facts + files).digest()


def given_set(sample: LoadedSet, origin: Origin) -> GivenSet:
    return GivenSet(sample.name, origin, tuple(map(packed, sample.inputs)))


def loaded_set_of(made: MadeSet) -> LoadedSet:
    return LoadedSet(made.name, unpacked(made.inputs), unpacked(made.outputs))


def settings_for(settings: Settings, bounds: Bounds) -> Settings:
    """Holds a set to its measured bounds, but for what the user's rtol and atol replace."""
    measured = beyond_tolerances(bounds) if settings.sets_tolerance else bounds
    return replace(settings, recorded=measured, from_reference=True)


def inputs_alone(
    skeleton: onnx.ModelProto, settings: Settings, run: Callable[[list[Value]], object] | None = None
) -> list[LoadedSet]:
    """Generated sets with no outputs, made without the reference. Those that `run` fails on are left out.

    Raises a Fault where no inputs can be made.
    """

    def judge(inputs: list[Value], recipe: Recipe | None) -> list[Value]:
        try:
            outputs = run(inputs) if run else None
        except Exception as error:
            raise_machine_trouble(error)
            raise Fault("no-inputs", fault_from(error, "no-inputs").message) from None
        # NaN equals NaN, so such a set would show no change.
        if isinstance(outputs, list) and any(_holds_nan(value) for value in outputs):
            raise Fault("no-inputs", "the model gives NaN")
        return []

    search = InputSearch(Generator(skeleton.graph, known_types(skeleton), settings.inputs, settings.seed), (), judge)
    first = search.first()
    # Only the reference can tell whether a corner is defined.
    return [LoadedSet(found.name, found.inputs, []) for found in (first, *search.others(first, corners=False))]


def _holds_nan(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value) and bool(np.isnan(value).any())


def batches(items: Iterable[T], at_least_one: bool = False) -> Iterator[list[T]]:
    """As many sets as the reference is given at a time."""
    remaining = iter(items)
    while (batch := list(itertools.islice(remaining, SETS_AT_A_TIME))) or at_least_one:
        at_least_one = False
        yield batch
