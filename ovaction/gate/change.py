"""What a model that still works does differently, and whether someone has accepted that."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.gate.entries import Entry
from ovaction.gate.interface import in_a_line, interface_differences
from ovaction.gate.verdict import Limits, Ruling, SideFilesOfBoth, verdict
from ovaction.protocol import Measurements
from ovaction.records.changes import Change, Concern, ModelDifference, Timing
from ovaction.records.results import Result
from ovaction.records.terms import Record
from ovaction.side_files.revised import as_first_stored
from ovaction.side_files.summary import IR_METADATA, METADATA, Meaning, digest_of


class Circumstances(NamedTuple):
    """How one side runs a model."""

    build: str | None  # of OpenVINO
    device: str
    precision: str
    properties: Sequence[tuple[str, object]]


class BothSides(Record, frozen=True):
    """What only a run with both sides can tell."""

    compared: Measurements | None = None
    timing: Timing | None = None
    circumstances: tuple[Circumstances, Circumstances] | None = None  # None where both sides run alike
    meanings: tuple[Mapping[str, Meaning], Mapping[str, Meaning]] = ({}, {})  # whole, of side files that differ
    other_content: str = ""  # stands for what else decides the outputs, where it differs and no entry shows it
    is_successor: bool = False  # its earlier self is still there, under an id of its own
    lead: str | None = None  # the id of the decoder whose comparison covers this part of an encoder-decoder
    side_files_of_lead: frozenset[str] = frozenset()  # those that are judged there

    @property
    def only_the_release_differs(self) -> bool:
        return self.circumstances is not None and self.circumstances[0][1:] == self.circumstances[1][1:]


def change_between(before: Entry, after: Entry, measured: BothSides, plan: Plan) -> Change | None:
    compared, timing = measured.compared, measured.timing
    # Only a comparison can allow for what the conversion to an IR does to ports.
    interfaces = compared.interfaces if compared and compared.interfaces else (before.interface, after.interface)
    interface = interface_differences(*interfaces)
    ruling = _ruling(before, after, measured, plan)
    side_files = list(ruling.side_files)
    difference = compared.difference if compared else None
    is_same_model = before.digest == after.digest and not measured.other_content
    if is_same_model and difference and difference.identical and all(one.same for one in difference.outputs):
        difference = None
    has_moved = before.digest == after.digest and not measured.is_successor
    replaces = None if before.id == after.id or has_moved else before.id
    if not (interface or side_files or difference or timing or replaces or ruling.objections):
        return None
    if plan.model.is_ir:
        side_files = [replace(one, file=IR_METADATA) if one.file == METADATA else one for one in side_files]
    objected = {objection.concern for objection in ruling.objections}
    found: dict[Concern, bool] = {
        "interface": any(one.breaks for one in interface),
        "quality": "quality" in objected,
        "outputs": "outputs" in objected,
        "side-files": "side-files" in objected,
        "time": timing is not None and timing.slower,
        "memory": timing is not None and timing.larger,
    }
    tokens = _tokens(before, after, measured)
    tokens += _tokens(_as_first_stored(before, plan), _as_first_stored(after, plan), measured)
    reasons = [acceptance.reason for acceptance in plan.accepts if acceptance.token in tokens]
    sizes = difference.sizes if difference else None
    return Change(
        token=tokens[0],
        accepted=bool(reasons),
        interface=tuple(map(in_a_line, interface)),
        ports=tuple(interface),
        drift=difference.drift if difference else None,
        time_ratio=timing.time.value if timing and timing.time else None,
        memory_ratio=timing.memory_ratio if timing else None,
        size_ratio=sizes[1] / sizes[0] if sizes and sizes[0] else None,
        concerns=tuple(concern for concern, applies in found.items() if applies),
        objections=ruling.objections,
        reason=reasons[-1] if reasons else None,
        max_drift=plan.settings.max_drift,
        difference=difference,
        timing=timing,
        side_files=tuple(side_files),
        circumstances=tuple(_in_words(*measured.circumstances)) if measured.circumstances else (),
        replaces=replaces,
    )


def with_comparison(own: Result, before: Entry, after: Entry, measured: BothSides, plan: Plan) -> Result:
    """A model's own result, and what the comparison with the other side adds to it."""
    compared = measured.compared
    if compared is None:
        return own
    fails_its_source = own.quality is not None and not own.quality.passes
    ruling = _ruling(before, after, measured, plan)
    quality, agreement = ruling.quality, ruling.agreement and replace(ruling.agreement, compared_with="other-side")
    if agreement is None or (own.agreement and not own.agreement.passes):
        agreement = own.agreement
    if quality and quality.direction:
        quality = replace(quality, compared_with="other-side")
    quality = own.quality if fails_its_source else quality or own.quality
    decoding = compared.decoding or own.decoding
    if decoding and own.decoding:
        decoding = decoding.with_cache_of(own.decoding)
    findings = own.findings + compared.findings
    return replace(own, quality=quality, agreement=agreement, decoding=decoding, findings=findings)


def _ruling(before: Entry, after: Entry, measured: BothSides, plan: Plan) -> Ruling:
    is_same_model = before.digest == after.digest and not measured.other_content
    is_mended = before.failed and not before.gives_outputs and not after.failed
    must_compare = not (is_same_model or is_mended)
    limits = Limits(
        plan.settings.max_drift,
        must_compare,
        # Its own test left most samples to the comparison, so nothing else would tell that they can't be used.
        must_run=must_compare or plan.settings.compared_later,
        has_own_truth=is_same_model and measured.only_the_release_differs and after.has_truth,
    )
    return verdict(measured.compared or Measurements(ModelDifference()), limits, _side_files(before, after, measured))


def _side_files(before: Entry, after: Entry, measured: BothSides) -> SideFilesOfBoth:
    if before.side_files is None or after.side_files is None or before.side_files == after.side_files:
        return {}, {}
    old, new = measured.meanings
    was, now = (
        {name: meaning for name, meaning in side.items() if name not in measured.side_files_of_lead}
        for side in ({**before.side_files, **old}, {**after.side_files, **new})
    )
    return was, now


def _in_words(old: Circumstances, new: Circumstances) -> Iterator[str]:
    if old.build != new.build:
        was, now = (str(side.build).partition("-")[0] for side in (old, new))
        yield f"OpenVINO {was} to {now}" if was != now else f"another build of OpenVINO {now}"
    if old.device != new.device:
        yield f"device {old.device} to {new.device}"
    if old.precision != new.precision:
        yield f"precision {old.precision} to {new.precision}"
    if old.properties != new.properties:
        yield "properties"


def _tokens(before: Entry, after: Entry, measured: BothSides) -> list[str]:
    """Those that accept the change; the first is the one to write.

    They come from contents and not from measurements, so that every machine finds the same ones.
    """
    circumstances = ascii([tuple(side) for side in measured.circumstances]) if measured.circumstances else ""
    of_the_model = f"{before.digest} {after.digest} {circumstances}"
    now = after.side_files or {}
    # Only those that differ, so that a baseline that knows no side files mostly gives the same token.
    was = {name: meaning for name, meaning in (before.side_files or {}).items() if now.get(name) != meaning}
    if not (was or now or measured.other_content):
        return [_token(of_the_model)]
    whole = _token(f"{of_the_model} {digest_of([was, now])} {measured.other_content}")
    # Configs hold tokens from before side files counted.
    is_of_the_model = (before.digest != after.digest or circumstances) and not measured.other_content
    return [whole, _token(of_the_model)] if is_of_the_model else [whole]


def _as_first_stored(entry: Entry, plan: Plan) -> Entry:
    """Configs hold tokens from before side files were inferred or revised."""
    return replace(entry, side_files=as_first_stored(entry.side_files or {}, plan.model.inferred_side_files))


def _token(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:16]
