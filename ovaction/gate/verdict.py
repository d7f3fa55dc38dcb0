"""The one rule that judges a comparison of two versions: for `against`, `diff`, copies and `bisect`.

1. Some findings always stop a change: inputs that only the old version runs, or a figure that is worse.
2. Otherwise a difference within rounding or `max-drift` passes.
3. A larger difference passes only where a figure on labelled samples covers it.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.protocol import Measurements
from ovaction.records.changes import Objection, OutputDrift, SideFileChange
from ovaction.records.quality import Direction, Quality
from ovaction.records.terms import Record


class Limits(Record, frozen=True):
    max_drift: float | None = None
    must_compare: bool = True  # what couldn't be compared counts; not so for a model that is unchanged or just mended
    must_run: bool = True  # so does a comparison that failed
    has_own_truth: bool = False  # its own checks hold it to the truth, which the old version may have missed by more


class Ruling(Record, frozen=True):
    objections: tuple[Objection, ...]  # a change passes where there is none
    quality: Quality | None  # with its direction
    side_files: tuple[SideFileChange, ...]  # those that the figure covers are harmless
    covered: tuple[str, ...]  # the outputs that the figure judges, in place of their drift


def verdict(measured: Measurements, limits: Limits, side_files: Sequence[SideFileChange] = ()) -> Ruling:
    quality = _with_direction(measured, side_files)
    covered = quality.outputs if quality and quality.direction else ()
    if quality and quality.direction and quality.passes:
        side_files = [replace(one, harmless=True) if one.file in quality.side_files else one for one in side_files]
    objections = [*_always(measured, quality, limits)]
    if not limits.has_own_truth:
        objections += _uncovered(measured, covered, limits)
    objections += [Objection("side-file", one.file) for one in side_files if not one.harmless]
    return Ruling(tuple(dict.fromkeys(objections)), quality, tuple(side_files), covered)


def is_within(drift: float | None, limits: Limits) -> bool:
    return drift is not None and limits.max_drift is not None and drift <= limits.max_drift


def direction_of(quality: Quality) -> Direction | None:
    """What the samples alone say. None where there is no old figure."""
    if quality.old is None:
        return None
    if quality.worse_classes:
        return "worse"
    if quality.gain_shown:
        return "better"
    if quality.within_drop:
        return "no-worse"
    return "worse" if quality.loss_shown else "unsure"


def _with_direction(measured: Measurements, side_files: Sequence[SideFileChange]) -> Quality | None:
    """However few the samples, a model that takes and gives the same as before has lost nothing."""
    quality, difference = measured.quality, measured.difference
    if quality is None:
        return None
    direction = direction_of(quality)
    has_same_outputs = difference.outputs and all(output.same for output in difference.outputs)
    is_as_before = has_same_outputs and all(one.harmless for one in side_files) and not difference.problem
    if direction == "unsure" and is_as_before and not quality.broke:
        direction = "no-worse"
    needed = quality.samples_needed if direction == "unsure" else None
    return replace(quality, direction=direction, samples_needed=needed)


def _always(measured: Measurements, quality: Quality | None, limits: Limits) -> Iterator[Objection]:
    difference = measured.difference
    if difference.lost:
        yield Objection("lost")
    elif difference.problem and limits.must_run:
        yield Objection("failed")
    if quality and not quality.passes:
        yield Objection("worse" if quality.direction == "worse" else "unsure")


def _uncovered(measured: Measurements, covered: Sequence[str], limits: Limits) -> Iterator[Objection]:
    """The differences that are beyond their limit, and that no figure has measured."""
    for finding in measured.findings:
        if finding.problem and finding.output not in covered:
            yield Objection("part", finding.output)
    # The samples have not seen what moves only on inputs that were aimed at the change.
    for output in (each for each in measured.difference.outputs if each.only_aimed or each.output not in covered):
        if not _was_compared(output):
            yield from [Objection("uncompared", output.output)] * limits.must_compare
        elif not is_allowed(output, limits):
            yield Objection("drift", output.output)
    if measured.difference.unreached_weights:
        yield Objection("unreached")


def is_allowed(output: OutputDrift, limits: Limits) -> bool:
    """Whether it is within rounding or `max-drift`."""
    return output.same or (not output.problem and is_within(output.drift, limits))


def _was_compared(output: OutputDrift) -> bool:
    """A random or silent output has no set on which it moved."""
    return output.same or bool(output.data_set) or output.drift is not None
