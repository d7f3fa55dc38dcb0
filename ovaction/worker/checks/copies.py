"""The checks that follow a model's own tests: against its source, and as the IR that `ovc` would make of it."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.models import Model
from ovaction.records.results import Interface, Port, Result
from ovaction.text import one_line, shape_in_words
from ovaction.worker.cases.samples.catalog import texts_of
from ovaction.worker.checks.copied_decoders import with_figures, with_token_checks
from ovaction.worker.checks.copy_checks import Wording, failed
from ovaction.worker.checks.likeness import Likeness
from ovaction.worker.checks.unchecked import seconds_on_samples
from ovaction.worker.compare.decoders import DecoderStudy
from ovaction.worker.compare.pair import Pair
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.runtimes.sessions import LocalSession, Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version, version_of


def with_source_checks(result: Result, version: Version, session: LocalSession) -> Result:
    """`result` is that of the model's own tests, and `session` has it compiled."""
    copy, source = _without_corners(version), version.model.original
    if source:
        try:
            result = _compared_with_source(result, _source_of(copy, source), copy, session)
        except Fault as fault:
            result = failed(result, fault)
    if version.settings.frontend == "ir" and not version.ir and version.hooks.backend is None:
        from ovaction.worker.checks.ir_route import with_ir_checks

        result = with_ir_checks(result, copy, session)
    return result


def _source_of(copy: Version, source: Model) -> Version:
    try:
        return copy.source or version_of(source, copy.settings, copy.hooks, copy.context)
    except Fault as fault:
        raise _unusable(source, fault) from None


def _compared_with_source(result: Result, source: Version, copy: Version, session: LocalSession) -> Result:
    copy.context.enter("execute", so_far=result)
    copy.context.wait_for_memory((source.size + copy.size) * MEMORY_FACTOR)
    wording = Wording(
        suffix=", against the source",
        opening="the output",
        original=f'its source "{one_line(source.model.id, 200)}"',
        remedy="If the source has changed, make this model again.",
        cause="drifts from its source",
        compared_with="source",
    )
    # Without text, a max-drift that was chosen for single calls goes on being one for those.
    in_tokens = bool(result.decoding and (texts_of(copy.model) or not _takes_the_same(source, copy)))
    try:
        study = _decoded(source, copy, session) if result.decoding else None
    except Fault as fault:
        if in_tokens or fault.reason == "out-of-memory":
            raise
        study = None
    if study:
        result = with_figures(result, study)
    if study and (in_tokens or study.quality):
        return with_token_checks(result, study, wording, copy.settings.max_drift or 0.0)
    return _compared_in_calls(result, Pair(source, copy, copy.context), session, wording)


def _decoded(source: Version, copy: Version, session: LocalSession) -> DecoderStudy | None:
    """None unless both are decoders. One is loaded at a time."""
    after = recognise(copy, session)
    before = after and recognise(source)
    if not (before and after):
        return None
    study = DecoderStudy(before, after, copy.context)
    session.release()
    try:
        study.ask_old(source.compiled())
    except Fault as fault:
        raise _unusable(source.model, fault) from None
    finally:
        copy.imported(into=session).compile()
    study.ask_new(session)
    return study


def _takes_the_same(source: Version, copy: Version) -> bool:
    theirs, ours = ({port.name for port in version.interface.inputs} for version in (source, copy))
    return copy.source is not None if copy.ir else ours == theirs


def _compared_in_calls(result: Result, pair: Pair, session: Session, wording: Wording) -> Result:
    pair.sets.precision = session.precision
    pair.add_samples()
    if pair.samples_fault:
        raise pair.samples_fault
    # Each model prepares samples for its own ports, so an IR may have its preprocessing built in.
    if not pair.outputs.positions or (pair.new.ir and not pair.new.source and not pair.samples):
        raise _ports_differ(pair)
    _ask_source(pair)
    likeness = Likeness(pair, wording)
    likeness.compare(session)
    if pair.samples and not pair.case_count and not pair.samples.faults:
        raise _unusable(pair.old.model, bad_data(" ".join(pair.samples.notes)))
    if pair.new.ir:
        result = replace(result, inference_seconds=pair.quickest or seconds_on_samples(pair.new, session))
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
    if not pair.samples:
        _choose_inputs(pair, session)
    elif obstacle:
        try:
            session = dataclasses.replace(pair.old, on_reference=True).compiled()
        except Fault:
            raise _unusable(pair.old.model, obstacle) from None
    if pair.new.ir:
        pair.ask_reference()
    if session:
        pair.ask_old(session)
    pair.ask_reference()
    obstacle = obstacle or next(iter(pair.truth.faults.values()), None)
    if obstacle and not (pair.truth or pair.samples):
        raise _unusable(pair.old.model, obstacle)


def _choose_inputs(pair: Pair, session: Session | None) -> None:
    sets = pair.sets
    if pair.new.ir and sets.unreadable:
        raise sets.unreadable[0]
    # A quantized copy is calibrated for real inputs, and on random ones even a sound one drifts far.
    if not sets.sets:
        sets.add_test_data()
        sets.add_generated(session)
    if sets.untaken and not sets.sets:
        raise _ports_differ(pair)


def _unusable(source: Model, fault: Fault) -> Fault:
    if fault.reason == "out-of-memory":
        return fault
    message = f'It can\'t be compared with its source "{source.id}", which fails: {fault.message}'
    return bad_data(message, "the source can't be used")


def _ports_differ(pair: Pair) -> Fault:
    copy, source = pair.new.interface, pair.old.interface
    facts = f"Its ports don't match its source's. It {_in_words(copy)}. Its source {_in_words(source)}."
    hint = " If it has preprocessing built in, give it images as samples." if pair.new.ir else ""
    return Fault("mismatch", f"{facts} Make it again, or correct derived-from.{hint}", "the ports aren't the source's")


def _in_words(interface: Interface) -> str:
    return f"takes {_listed(interface.inputs)} and gives {_listed(interface.outputs)}"


def _listed(ports: Sequence[Port]) -> str:
    described = []
    for port in ports:
        shape = "any shape" if port.shape is None else shape_in_words(port.shape)
        described.append(f'"{port.name}" ({port.dtype}, {shape})')
    return one_line(", ".join(described), 400) or "nothing"
