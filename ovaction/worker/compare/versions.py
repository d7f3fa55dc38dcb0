"""The job that compares a model as it was with the model as it is."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.models import ShippedData
from ovaction.protocol import CompareModels, Measurements
from ovaction.records.changes import ModelDifference, OutputDrift
from ovaction.text import one_line
from ovaction.worker.cases.fixed_sizes import with_fixed_sizes
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.compare.calls import CallComparison, Method
from ovaction.worker.compare.decoders import compare_decoders
from ovaction.worker.compare.engine import Loader, Side
from ovaction.worker.context import Context
from ovaction.worker.drivers.recognise import recognise_whole, why_undriven
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.metrics.outputs import OutputPairs, compared_outputs
from ovaction.worker.model.outline import Outline, graph_difference, outline_of
from ovaction.worker.runtimes.sessions import Session, hooks_from
from ovaction.worker.runtimes.version import (
    MEMORY_FACTOR,
    Version,
    comparable_interfaces,
    version_of,
    with_same_names,
    with_state_in_play,
)
from ovaction.worker.usage.defaults import as_their_options_ask, with_options_used

_NO_COMPARISON = "The two models can't be compared"
_NO_DECODING, _NO_SAMPLES = "The new model can't be decoded", "The samples can't be used"
_UNSEEN = 10  # times as far as first calls move


class _Obstacle(Exception):
    """Says in a sentence why the comparison ended."""


def compare_models(job: CompareModels, context: Context) -> Measurements:
    known = measured = Measurements(ModelDifference())
    try:
        old, new = _versions(job, context)
        with _failing_as(_NO_COMPARISON, context):
            with ThreadPoolExecutor(1) as thread:  # hashing the weights keeps a core busy
                before, after = thread.submit(outline_of, old.path), outline_of(new.path)
            method = Method(_add_sets, (before.result(), after))
            known = measured = _of_the_files(old, new, method)
            known, whole = _with_other_parts(known, old, new, method)
            measured = _joined(known, _of_the_outputs(old, new, method, whole, known.difference.identical))
            measured = with_options_used(measured, old, new)
    except _Obstacle as obstacle:
        measured = replace(known, difference=replace(known.difference, problem=str(obstacle)))
    return replace(measured, difference=_without_folders(measured.difference, job), repeatable=context.repeatable)


@contextlib.contextmanager
def _failing_as(opening: str, context: Context) -> Iterator[None]:
    try:
        yield
    except _Obstacle:
        raise
    except Exception as error:
        fault = fault_from(error, "execute-error")
        if fault.reason == "out-of-memory" or not isinstance(error, Fault):
            context.spent, context.repeatable = True, False
        is_of_samples = fault.reason == "bad-test-data" and opening == _NO_DECODING
        raise _Obstacle(f"{_NO_SAMPLES if is_of_samples else opening}: {fault.message}") from None


def _versions(job: CompareModels, context: Context) -> tuple[Version, Version]:
    hooks = hooks_from(job.hooks)

    def read(side: Side, plan: Plan) -> Version:
        with _failing_as(f"The {side} model can't be read", context):
            version = with_fixed_sizes(version_of(plan.model, plan.settings, hooks, context))
        return dataclasses.replace(version, on_reference=job.on_reference)

    old, new = dataclasses.replace(read("old", job.old), openvino=job.old_openvino), read("new", job.new)
    with _failing_as(_NO_COMPARISON, context):
        old, new = as_their_options_ask(old, new)
        return with_state_in_play(*with_same_names(old, new)) if old.ir or new.ir else (old, new)


def _of_the_files(old: Version, new: Version, method: Method) -> Measurements:
    """All that is known before anything runs."""
    assert method.outlines
    difference = ModelDifference(
        graph=graph_difference(*method.outlines), sizes=(old.size, new.size), on_reference=old.on_reference
    )
    if not method.has_other_graph and old.compiled_as == new.compiled_as:
        outputs = tuple(OutputDrift(name, 0.0, same=True) for name in OutputPairs(old, new).names.values())
        difference = replace(difference, identical=True, outputs=outputs)
    return Measurements(difference, interfaces=comparable_interfaces(old, new) if old.ir or new.ir else None)


def _with_other_parts(known: Measurements, old: Version, new: Version, own: Method) -> tuple[Measurements, Method]:
    """Also gives the method for decoding, with the outlines of a part that differs, and in its weights if any does."""
    was, now = old.model.decoding_parts, new.model.decoding_parts
    if not (was or now):
        return known, own
    methods = {}
    for role in was.keys() & now.keys():
        is_own = (was[role], now[role]) == (old.model.path, new.model.path)
        methods[role] = own if is_own else Method(_add_sets, (_outline_of(old, was[role]), _outline_of(new, now[role])))
    differing = {role: methods[role] for role in sorted(methods) if methods[role].has_other_graph}
    roles = sorted(differing.keys() | (was.keys() ^ now.keys()))
    whole = min(differing.values(), key=lambda method: method.most_excused, default=own)
    if not roles:
        return known, own
    assert whole.outlines
    graph = graph_difference(*whole.outlines) if len(roles) == 1 or whole is own else known.difference.graph
    difference = replace(known.difference, identical=False, outputs=(), graph=graph, parts=tuple(roles))
    return replace(known, difference=difference), whole


def _outline_of(part: Version, path: str) -> Outline:
    model = replace(part.model, path=path, data=ShippedData(), original=None)
    return outline_of(version_of(model, part.settings, part.hooks, part.context).path)


def _joined(known: Measurements, measured: Measurements | None) -> Measurements:
    if measured is None:
        return known
    before, found = known.difference, measured.difference
    difference = replace(found, graph=found.graph or before.graph, sizes=before.sizes, on_reference=before.on_reference)
    difference = replace(difference, parts=before.parts)
    if before.identical and all(output.same or not output.data_set for output in found.outputs):
        difference = replace(difference, identical=True, outputs=found.outputs if measured.decoding else before.outputs)
    return replace(measured, difference=difference, interfaces=known.interfaces)


def _of_the_outputs(
    old: Version, new: Version, method: Method, whole: Method, is_identical: bool
) -> Measurements | None:
    """Identical models may still differ in how each side prepares its samples, or reads its answers."""
    if is_identical and not (old.model.samples or new.model.samples):
        return None
    others = sum(os.path.getsize(file) for part in new.model.other_parts for file in part.files)
    old.context.wait_for_memory((max(old.file.size, new.file.size) + others) * MEMORY_FACTOR)
    load, undecoded = _loader(old, new), None
    before = recognise_whole(old)
    after = before and recognise_whole(new)
    if before and after and bool(before.encoder) == bool(after.encoder):
        with _failing_as(_NO_DECODING, old.context):
            decoded = compare_decoders(before, after, whole, _loader(before.version, after.version))
        if not isinstance(decoded, Fault):
            return decoded
        undecoded = one_line(f"the old model can't be decoded: {decoded.message.rstrip('.')}", 500)
    if is_identical:
        if not (has_samples_to_prepare(old) or has_samples_to_prepare(new)):
            return None
        session = load("new")
        return CallComparison(old, new, Method(outlines=method.outlines), lambda _: session).measurements
    if not compared_outputs(old, new):
        raise _Obstacle("The two models have no output in common that isn't ignored.")
    measured = CallComparison(old, new, method, load).measurements
    has_changed = whole.has_other_graph or old.model.decoding_parts.keys() != new.model.decoding_parts.keys()
    if why := has_changed and (why_undriven(new) or why_undriven(old)):
        problem = f"Its state or cache couldn't be compared, since {undecoded or why}."
        return replace(
            measured, difference=replace(measured.difference, problem=measured.difference.problem or problem)
        )
    notes = [f"Compared only in single calls, since {undecoded}."] if undecoded else []
    measured = replace(measured, difference=replace(measured.difference, notes=(*notes, *measured.difference.notes)))
    is_from_rest = old.is_stateful and new.is_stateful and not new.calls_twice
    return _with_second_calls(measured, old, new, method) if is_from_rest and method.has_other_graph else measured


def _loader(old: Version, new: Version) -> Loader:
    def load(side: Side) -> Session:
        with _failing_as(f"The {side} model doesn't run", old.context):
            return (old if side == "old" else new).compiled()

    return load


def _with_second_calls(measured: Measurements, old: Version, new: Version, method: Method) -> Measurements:
    """Labels are for a first call, so they don't cover what moves only once the state is in play."""

    def stateful(version: Version) -> Version:
        model = replace(version.model, samples=(), scorer=None)
        return dataclasses.replace(version, model=model, calls_twice=True)

    sides = {"old": stateful(old), "new": stateful(new)}
    comparison = CallComparison(sides["old"], sides["new"], method, lambda side: sides[side].compiled())
    second = comparison.measurements.difference
    later = {output.output: output for output in second.outputs if not output.same}

    def worse(first: OutputDrift) -> OutputDrift:
        found = later.get(first.output)
        usual = max(first.drift or 0.0, *first.by_set.values(), 0.0)
        if found is None or first.problem or not (first.same or (found.drift or math.inf) > _UNSEEN * usual):
            return first
        return replace(found, data_set=f"a second call with {found.data_set}", only_aimed=True)

    outputs = tuple(map(worse, measured.difference.outputs))
    difference = replace(measured.difference, outputs=outputs, unreached_weights=second.unreached_weights)
    return replace(measured, difference=replace(difference, problem=difference.problem or second.problem))


def _add_sets(sets: SharedSets, session: Session) -> None:
    sets.add_test_data()
    sets.add_generated(session)


def _without_folders(difference: ModelDifference, job: CompareModels) -> ModelDifference:
    """Results travel to comments and to other checkouts, where these paths mean nothing."""

    def scrubbed(text: str) -> str:
        for plan in (job.old, job.new):
            text = text.replace(os.path.realpath(os.path.dirname(plan.model.path)) + "/", "")
        return one_line(text, 2000)

    lost = difference.lost and replace(difference.lost, error=scrubbed(difference.lost.error))
    return replace(difference, problem=difference.problem and scrubbed(difference.problem), lost=lost)
