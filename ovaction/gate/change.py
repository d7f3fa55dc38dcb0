"""What a model that still works does differently, and whether someone has accepted that."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.gate.entries import Entry
from ovaction.gate.interface import in_a_line, interface_differences
from ovaction.protocol import ComparedModels
from ovaction.records.changes import Change, Concern, OutputDrift, SideFileChange, Timing
from ovaction.records.quality import Quality
from ovaction.records.results import Result
from ovaction.records.terms import Record
from ovaction.side_files.differences import side_file_changes
from ovaction.side_files.summary import IR_METADATA, METADATA, Meaning, digest_of


class Circumstances(NamedTuple):
    """How one side runs a model."""

    build: str | None  # of OpenVINO
    device: str
    precision: str
    properties: Sequence[tuple[str, object]]


class Measured(Record, frozen=True):
    """What only a run with both sides can tell."""

    compared: ComparedModels | None = None
    timing: Timing | None = None
    circumstances: tuple[Circumstances, Circumstances] | None = None  # None where both sides run alike
    meanings: tuple[Mapping[str, Meaning], Mapping[str, Meaning]] = ({}, {})  # whole, of side files that differ
    other_content: str = ""  # stands for what else decides the outputs, where it differs and no entry shows it
    is_successor: bool = False  # its earlier self is still there, under an id of its own

    @property
    def only_the_release_differs(self) -> bool:
        return self.circumstances is not None and self.circumstances[0][1:] == self.circumstances[1][1:]


def change_between(before: Entry, after: Entry, measured: Measured, plan: Plan) -> Change | None:
    compared, timing = measured.compared, measured.timing
    # Only a comparison can allow for what the conversion to an IR does to ports.
    interfaces = compared.interfaces if compared and compared.interfaces else (before.interface, after.interface)
    interface = interface_differences(*interfaces)
    side_files = _side_files(before, after, measured)
    difference = compared.difference if compared else None
    is_same_model = before.digest == after.digest and not measured.other_content
    if is_same_model and difference and difference.identical and all(one.same for one in difference.outputs):
        difference = None
    has_moved = before.digest == after.digest and not measured.is_successor
    replaces = None if before.id == after.id or has_moved else before.id
    quality = quality_between(before, after, measured)
    if not (interface or side_files or difference or timing or replaces or (quality and not quality.passes)):
        return None
    if quality and quality.direction and quality.passes:
        side_files = [replace(one, harmless=True) if one.file in quality.side_files else one for one in side_files]
    if plan.model.is_ir:
        side_files = [replace(one, file=IR_METADATA) if one.file == METADATA else one for one in side_files]
    found: dict[Concern, bool] = {
        "interface": any(one.breaks for one in interface),
        "quality": quality is not None and not quality.passes,
        "outputs": compared is not None and _outputs_count(before, after, measured, compared, plan),
        "side-files": not all(one.harmless for one in side_files),
        "time": timing is not None and timing.slower,
        "memory": timing is not None and timing.larger,
    }
    tokens = _tokens(before, after, measured)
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
        reason=reasons[-1] if reasons else None,
        max_drift=plan.settings.max_drift,
        difference=difference,
        timing=timing,
        side_files=tuple(side_files),
        circumstances=tuple(_in_words(*measured.circumstances)) if measured.circumstances else (),
        replaces=replaces,
    )


def with_comparison(own: Result, before: Entry, after: Entry, measured: Measured) -> Result:
    """A model's own result, and what the comparison with the other side adds to it."""
    compared = measured.compared
    if compared is None:
        return own
    fails_its_source = own.quality is not None and not own.quality.passes
    quality = own.quality if fails_its_source else quality_between(before, after, measured) or own.quality
    decoding = compared.decoding or own.decoding
    if decoding and own.decoding:
        decoding = replace(decoding, cache_agrees=own.decoding.cache_agrees, mismatch=own.decoding.mismatch)
    return replace(own, quality=quality, decoding=decoding, findings=own.findings + compared.findings)


def quality_between(before: Entry, after: Entry, measured: Measured) -> Quality | None:
    """However few the samples, a model that takes and gives the same as before has lost nothing."""
    compared = measured.compared
    quality = compared.quality if compared else None
    if not (compared and quality and quality.direction == "unsure") or quality.broke:
        return quality
    difference = compared.difference
    has_same_outputs = difference.outputs and all(output.same for output in difference.outputs)
    has_same_side_files = all(one.harmless for one in _side_files(before, after, measured))
    if has_same_outputs and has_same_side_files and not difference.problem:
        return replace(quality, direction="no-worse", samples_needed=None)
    return quality


def _side_files(before: Entry, after: Entry, measured: Measured) -> list[SideFileChange]:
    if before.side_files is None or after.side_files is None or before.side_files == after.side_files:
        return []
    old, new = measured.meanings
    return side_file_changes({**before.side_files, **old}, {**after.side_files, **new})


def _outputs_count(before: Entry, after: Entry, measured: Measured, compared: ComparedModels, plan: Plan) -> bool:
    """Whether they moved, or may have, beyond what is allowed or vouched for."""
    difference, max_drift = compared.difference, plan.settings.max_drift
    # Its own test left most samples to the comparison, so nothing else would tell that they can't be used.
    if difference.lost or (difference.problem and plan.settings.compared_later):
        return True
    if before.digest == after.digest and not measured.other_content:
        if measured.only_the_release_differs and after.has_truth:
            return False  # its own checks hold it to the truth, which the older release may have missed by more
        return outputs_moved(compared, max_drift)
    is_mended = before.failed and not before.gives_outputs and not after.failed
    is_uncompared = difference.problem is not None or not all(map(_was_compared, _unscored(compared)))
    is_unseen = bool(difference.unreached_weights) or (is_uncompared and not is_mended)
    return is_unseen or outputs_moved(compared, max_drift)


def outputs_moved(compared: ComparedModels, max_drift: float | None) -> bool:
    """Only what was seen to move counts here, and only where no labels judge it."""
    scored = _scored(compared)
    if any(finding.problem and finding.output not in scored for finding in compared.findings):
        return True
    return any(_was_compared(output) and not _is_allowed(output, max_drift) for output in _unscored(compared))


def _scored(compared: ComparedModels) -> tuple[str, ...]:
    return compared.quality.outputs if compared.quality and compared.quality.direction else ()


def _unscored(compared: ComparedModels) -> list[OutputDrift]:
    """The samples have not seen what moves only on inputs that were aimed at the change."""
    scored = _scored(compared)
    return [output for output in compared.difference.outputs if output.only_aimed or output.output not in scored]


def _was_compared(output: OutputDrift) -> bool:
    """A random or silent output has no set on which it moved."""
    return output.same or bool(output.data_set) or output.drift is not None


def _is_allowed(output: OutputDrift, max_drift: float | None) -> bool:
    if output.same:
        return True
    if output.problem or output.drift is None or max_drift is None:
        return False
    return output.drift <= max_drift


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


def _tokens(before: Entry, after: Entry, measured: Measured) -> list[str]:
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


def _token(facts: str) -> str:
    return hashlib.sha256(facts.encode()).hexdigest()[:16]
