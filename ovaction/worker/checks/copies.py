"""The checks that follow a model's own tests: against its source, and as the IR that `ovc` would make of it."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.gate.verdict import Limits
from ovaction.models import Model
from ovaction.protocol import Measurements
from ovaction.records.results import Interface, Port, Result
from ovaction.text import one_line, shape_in_words
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.cases.samples.catalog import texts_of
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.checks.copy_checks import CallChecks, Original, with_token_checks
from ovaction.worker.checks.failures import failed
from ovaction.worker.checks.unchecked import seconds_on_samples
from ovaction.worker.compare.calls import CallComparison, Method
from ovaction.worker.compare.decoders import compare_decoders
from ovaction.worker.compare.engine import Side
from ovaction.worker.drivers.recognise import recognise
from ovaction.worker.faults import Fault, bad_data, detached
from ovaction.worker.metrics.outputs import compared_outputs
from ovaction.worker.runtimes.sessions import LocalSession, Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version, version_of


def with_source_checks(result: Result, version: Version, session: LocalSession) -> Result:
    """`result` is that of the model's own tests, and `session` has it compiled."""
    copy, source = _without_corners(version), version.model.original
    if version.model.role == "encoder" and version.settings.labels and not version.model.scorer:
        copy, source = _without_samples(copy), source and replace(source, samples=())
    if source:
        try:
            result = _compared_with_source(result, _source_of(copy, source), copy, session)
        except Fault as fault:
            result = failed(result, fault)
    if version.settings.frontend == "ir" and not version.ir and version.hooks.backend is None:
        from ovaction.worker.checks.ir_route import with_ir_checks

        result = with_ir_checks(result, copy, session)
    return result


def _without_samples(encoder: Version) -> Version:
    """Their labels are for what its decoder writes."""
    source = encoder.source and _without_samples(encoder.source)
    return dataclasses.replace(encoder, model=replace(encoder.model, samples=()), source=source)


def _source_of(copy: Version, source: Model) -> Version:
    try:
        return copy.source or version_of(source, copy.settings, copy.hooks, copy.context)
    except Fault as fault:
        raise _unusable(source, fault) from None


def _compared_with_source(result: Result, source: Version, copy: Version, session: LocalSession) -> Result:
    copy.context.enter("execute", so_far=result)
    copy.context.wait_for_memory((source.size + copy.size) * MEMORY_FACTOR)
    original = Original(
        suffix=", against the source",
        opening="the output",
        name=f'its source "{one_line(source.model.id, 200)}"',
        remedy="If the source has changed, make this model again.",
        cause="drifts from its source",
        kind="source",
    )
    # Without text, a max-drift that was chosen for single calls goes on being one for those.
    in_tokens = bool(
        result.decoding and (copy.model.parts or texts_of(copy.model) or not _takes_the_same(source, copy))
    )
    try:
        decoded = _decoded(source, copy, session) if result.decoding else None
    except Fault as fault:
        if in_tokens or fault.reason == "out-of-memory":
            raise
        decoded = None
    if decoded and decoded.decoding and result.decoding:
        decoding = decoded.decoding.with_cache_of(result.decoding)
        result = replace(result, decoding=decoding, warnings=(*result.warnings, *decoded.difference.notes))
    if decoded and (in_tokens or decoded.quality):
        return with_token_checks(result, decoded, original, Limits(copy.settings.max_drift or 0.0))
    return _compared_in_calls(result, source, copy, session, original)


def _decoded(source: Version, copy: Version, session: LocalSession) -> Measurements | None:
    """None unless both are decoders. The copy's session is released while the source is loaded."""
    after = recognise(copy, session)
    before = after and recognise(source)
    if not (before and after) or bool(before.encoder) != bool(after.encoder):
        return None

    def load(side: Side) -> Session:
        if side == "new":
            copy.imported(into=session).compile()
            return session
        session.release()
        try:
            return source.compiled()
        except Fault as fault:
            load("new")
            raise _unusable(source.model, fault) from None

    decoded = compare_decoders(before, after, Method(), load)
    if isinstance(decoded, Fault):
        load("new")
        raise _unusable(source.model, decoded)
    return decoded


def _takes_the_same(source: Version, copy: Version) -> bool:
    theirs, ours = ({port.name for port in version.interface.inputs} for version in (source, copy))
    return copy.source is not None if copy.ir else ours == theirs


def _compared_in_calls(result: Result, source: Version, copy: Version, session: Session, original: Original) -> Result:
    # Each model prepares samples for its own ports, so an IR may have its preprocessing built in.
    prepares = has_samples_to_prepare(copy) or has_samples_to_prepare(source)
    if not compared_outputs(source, copy) or (copy.ir and not copy.source and not prepares):
        raise _ports_differ(source, copy)
    method = Method() if prepares else Method(_add_sets, of_a_source=True)
    comparison = CallComparison(source, copy, method, lambda side: session if side == "new" else _loaded(source))
    usual, samples = comparison.usual, comparison.samples
    if comparison.samples_fault:
        raise comparison.samples_fault
    if usual.faults["old"] and not (usual.answered["old"] or samples):
        raise _unusable(source.model, next(iter(usual.faults["old"].values())))
    if samples and not (samples.compared or samples.lost):
        raise _unusable(source.model, bad_data(" ".join(samples.notes)))
    if copy.ir:
        result = replace(result, inference_seconds=usual.quickest or seconds_on_samples(copy, session))
    return CallChecks(comparison, original).added_to(result)


def _without_corners(version: Version) -> Version:
    """A copy with fewer bits isn't meant to follow its source there."""
    source = version.source and _without_corners(version.source)
    return dataclasses.replace(version, settings=replace(version.settings, corners=False), source=source)


def _loaded(source: Version) -> Session:
    """The source on OpenVINO, or else on the reference."""
    try:
        return source.compiled()
    except Fault as fault:
        obstacle = detached(fault)
    try:
        return dataclasses.replace(source, on_reference=True).compiled()
    except Fault:
        raise _unusable(source.model, obstacle) from None


def _add_sets(sets: SharedSets, session: Session) -> None:
    if sets.new.ir and sets.unreadable:
        raise sets.unreadable[0]
    # A quantized copy is calibrated for real inputs, and on random ones even a sound one drifts far.
    if not sets.sets:
        sets.add_test_data()
        sets.add_generated(session)
    if sets.untaken and not sets.sets:
        raise _ports_differ(sets.old, sets.new)


def _unusable(source: Model, fault: Fault) -> Fault:
    if fault.reason == "out-of-memory":
        return fault
    message = f'It can\'t be compared with its source "{source.id}", which fails: {fault.message}'
    return bad_data(message, "the source can't be used")


def _ports_differ(source: Version, copy: Version) -> Fault:
    ours, theirs = _in_words(copy.interface), _in_words(source.interface)
    facts = f"Its ports don't match its source's. It {ours}. Its source {theirs}."
    hint = " If it has preprocessing built in, give it images as samples." if copy.ir else ""
    return Fault("mismatch", f"{facts} Make it again, or correct derived-from.{hint}", "the ports aren't the source's")


def _in_words(interface: Interface) -> str:
    return f"takes {_listed(interface.inputs)} and gives {_listed(interface.outputs)}"


def _listed(ports: Sequence[Port]) -> str:
    described = []
    for port in ports:
        shape = "any shape" if port.shape is None else shape_in_words(port.shape)
        described.append(f'"{port.name}" ({port.dtype}, {shape})')
    return one_line(", ".join(described), 400) or "nothing"
