"""The checks that follow a model's own tests: against its source, and as the IR that `ovc` would make of it."""

import contextlib
import dataclasses

from msgspec.structs import replace

from ovaction.models import Model
from ovaction.records.results import Result
from ovaction.text import one_line
from ovaction.worker.cases.datasets import bad_data
from ovaction.worker.evaluate.likeness import Likeness, Wording, failed, ports_differ
from ovaction.worker.evaluate.pair import Pair
from ovaction.worker.faults import Fault
from ovaction.worker.formats.external_data import External
from ovaction.worker.formats.onnx_file import externals_of_data, read_model
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version, version_of


def externals_of_source(model: Model) -> list[External]:
    """They shape the result, so its cache key needs them."""
    with contextlib.suppress(Fault):
        if model.original:
            file = read_model(model.original.path)
            return file.externals + externals_of_data(model.original.data, file.proto.graph)
    return []


def with_source_checks(result: Result, version: Version, session: Session) -> Result:
    """`result` is that of the model's own tests, and `session` has it compiled."""
    model = version.model
    as_ir = version.settings.frontend == "ir" and not model.is_ir and version.hooks.backend is None
    if not (model.original or as_ir):
        return result
    copy = _without_corners(version)
    if model.original:
        try:
            result = _compared_with_source(result, _source_of(copy, model.original), copy, session)
        except Fault as fault:
            result = failed(result, fault)
    if as_ir:
        from ovaction.worker.evaluate.ir_route import with_ir_checks

        result = with_ir_checks(result, copy, session)
    return result


def _source_of(copy: Version, source: Model) -> Version:
    try:
        return copy.source or version_of(source, copy.settings, copy.hooks, copy.context)
    except Fault as fault:
        raise _unusable(source, fault) from None


def _compared_with_source(result: Result, source: Version, copy: Version, session: Session) -> Result:
    context = copy.context
    if copy.ir and not copy.source:
        raise ports_differ(copy.interface, source.interface)
    context.enter("execute", so_far=result)
    context.wait_for_memory((source.size + copy.size) * MEMORY_FACTOR)
    wording = Wording(
        suffix=", against the source",
        opening="the output",
        original=f'its source "{one_line(source.model.id, 200)}"',
        remedy="If the source has changed, make this model again.",
        cause="drifts from its source",
    )
    pair = Pair(source, copy, context)
    pair.sets.precision = session.precision
    _ask_source(pair)
    likeness = Likeness(pair, wording)
    likeness.compare(session)
    if copy.ir:
        result = replace(result, inference_seconds=pair.quickest)
    return likeness.added_to(result)


def _without_corners(version: Version) -> Version:
    """A copy with fewer bits isn't meant to follow its source there."""
    source = version.source and _without_corners(version.source)
    return dataclasses.replace(version, settings=replace(version.settings, corners=False), source=source)


def _ask_source(pair: Pair) -> None:
    """On OpenVINO, or else on the reference. An IR has no other test, so for it the reference comes first."""
    session, obstacle = None, None
    try:
        session = pair.old.compiled()
    except Fault as fault:
        if fault.reason == "out-of-memory":
            raise
        obstacle = fault
    _choose_inputs(pair, session)
    if pair.new.ir:
        pair.ask_reference()
    if session:
        pair.ask_old(session)
    pair.ask_reference()
    obstacle = obstacle or next(iter(pair.truth.faults.values()), None)
    if obstacle and not pair.truth:
        raise _unusable(pair.old.model, obstacle)


def _choose_inputs(pair: Pair, session: Session | None) -> None:
    source, copy, sets = pair.old, pair.new, pair.sets
    sets.add_samples()
    if copy.ir and sets.unreadable:
        raise sets.unreadable[0]
    # A quantized copy is calibrated for real inputs, and on random ones even a sound one drifts far.
    if not sets.sets:
        sets.add_test_data()
        sets.add_generated(session)
    if (sets.untaken and not sets.sets) or not pair.outputs.positions:
        raise ports_differ(copy.interface, source.interface)


def _unusable(source: Model, fault: Fault) -> Fault:
    if fault.reason == "out-of-memory":
        return fault
    message = f'It can\'t be compared with its source "{source.id}", which fails: {fault.message}'
    return bad_data(message, "the source can't be used")
