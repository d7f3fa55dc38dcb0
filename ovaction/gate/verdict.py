"""The one rule that judges a comparison of two versions: for `against`, `diff`, copies and `bisect`.

1. Some findings always stop a change: inputs that only the old version runs, a sample that wasn't read, a new NaN,
   a part of an output that died, and answers that are worse beyond chance.
2. Otherwise a difference within rounding or `max-drift` passes, with labels or without.
3. A larger difference passes only as far as evidence covers it: a figure on labelled samples, or `min-agreement`.
   That covers the outputs and the parts of side files that the samples exercised, unless a guard found a gap.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ovaction.protocol import Measurements
from ovaction.records.changes import Objection, OutputDrift, SideFileChange
from ovaction.records.quality import Agreement, Direction, Gap, Quality
from ovaction.records.terms import Record
from ovaction.side_files.differences import side_file_changes
from ovaction.side_files.summary import Meaning

SideFilesOfBoth = tuple[Mapping[str, Meaning], Mapping[str, Meaning]]


class Limits(Record, frozen=True):
    max_drift: float | None = None
    must_compare: bool = True  # what couldn't be compared counts; not so for a model that is unchanged or just mended
    must_run: bool = True  # so does a comparison that failed
    has_own_truth: bool = False  # its own checks hold it to the truth, which the old version may have missed by more


class Ruling(Record, frozen=True):
    objections: tuple[Objection, ...]  # a change passes where there is none
    quality: Quality | None  # with its direction
    agreement: Agreement | None  # with whether it passes
    side_files: tuple[SideFileChange, ...]  # those that the evidence covers are harmless
    covered: tuple[str, ...]  # the outputs that the evidence judges, in place of their drift


def verdict(measured: Measurements, limits: Limits, side_files: SideFilesOfBoth = ({}, {})) -> Ruling:
    changes = side_file_changes(*side_files)
    is_slight = _is_slight(measured, changes, limits)
    quality = measured.quality and _judged_quality(measured.quality, is_slight, limits)
    agreement = measured.agreement and _judged_agreement(measured.agreement, measured, is_slight, limits)
    evidence = [one for one in (quality, agreement) if one and one.is_judged]
    covered = tuple(dict.fromkeys(output for one in evidence for output in one.outputs))
    if changes and covered and all(one.passes for one in evidence):
        changes = side_file_changes(*side_files, measured.used)
    objections = [*_always(measured, limits), *_of_the_answers(quality, agreement)]
    if not limits.has_own_truth:
        objections += _uncovered(measured, covered, limits)
    objections += [Objection("side-file", change.file) for change in changes if not change.harmless]
    return Ruling(tuple(dict.fromkeys(objections)), quality, agreement, tuple(changes), covered)


def _always(measured: Measurements, limits: Limits) -> Iterator[Objection]:
    difference = measured.difference
    if difference.lost:
        yield Objection("lost")
    elif difference.problem and limits.must_run:
        yield Objection("failed")
    if not limits.has_own_truth:
        yield from (Objection("nan", output.output) for output in difference.outputs if output.new_nan)
        yield from (Objection("died", finding.output) for finding in measured.findings if finding.is_fatal)


def _of_the_answers(quality: Quality | None, agreement: Agreement | None) -> Iterator[Objection]:
    if quality and not quality.passes:
        yield Objection("worse" if quality.direction == "worse" else "unsure")
    if agreement and not agreement.passes:
        yield Objection("disagrees")


def _uncovered(measured: Measurements, covered: Sequence[str], limits: Limits) -> Iterator[Objection]:
    """The differences that are beyond their limit, and that no evidence has measured."""
    for finding in measured.findings:
        if finding.problem and not finding.is_fatal and finding.output not in covered:
            yield Objection("part", finding.output)
    # The samples have not seen what moves only on inputs that were aimed at the change.
    for output in (each for each in measured.difference.outputs if each.only_aimed or each.output not in covered):
        if not _was_compared(output):
            yield from [Objection("uncompared", output.output)] if limits.must_compare else []
        elif not (is_allowed(output, limits) or output.new_nan):
            yield Objection("drift", output.output)
    if measured.difference.unreached_weights:
        yield Objection("unreached")


def _is_slight(measured: Measurements, changes: Sequence[SideFileChange], limits: Limits) -> bool:
    """Whether the change would pass if there were no labels."""
    difference = measured.difference
    if difference.problem or not difference.outputs or measured.reads_otherwise:
        return False
    return all(change.harmless for change in changes) and not any(_uncovered(measured, (), limits))


def direction_of(quality: Quality) -> Direction | None:
    """What the samples alone say. None where there is no old figure."""
    if quality.old is None:
        return None
    if quality.worse_classes or quality.fell_to_guessing:
        return "worse"
    if quality.gain_shown:
        return "better"
    if quality.within_drop:
        return "no-worse"
    return "worse" if quality.loss_shown else "unsure"


def _judged_quality(quality: Quality, is_slight: bool, limits: Limits) -> Quality:
    """Too few samples are no reason to stop a change that would pass without them."""
    direction = direction_of(quality)
    is_excused = direction == "unsure" and is_slight
    if is_excused and not quality.broke:
        direction = "no-worse"
    gaps = _open(quality.gaps, limits) if direction != "worse" else ()
    # More samples would settle the figure, but not what it leaves open.
    needed = quality.samples_needed if direction == "unsure" and not (is_excused or gaps) else None
    quality = replace(quality, direction=direction, samples_needed=needed, within_drift=is_excused)
    outputs = _without(quality.outputs, gaps)
    return replace(quality, gaps=gaps, outputs=outputs, side_files=quality.side_files if outputs else ())


def _judged_agreement(agreement: Agreement, measured: Measurements, is_slight: bool, limits: Limits) -> Agreement:
    least = agreement.min_agreement
    if least is None:
        return replace(agreement, gaps=())
    is_rounding = is_slight and all(output.same for output in measured.difference.outputs)
    is_reached = not agreement.worse_classes and (agreement.share if is_slight else agreement.low) >= least
    gaps = _open(agreement.gaps, limits) if is_reached else ()
    return replace(agreement, reached=is_reached or is_rounding, gaps=gaps, outputs=_without(agreement.outputs, gaps))


def _open(gaps: Sequence[Gap], limits: Limits) -> tuple[Gap, ...]:
    return tuple(gap for gap in gaps if not is_within(gap.drift, limits))


def _without(outputs: Sequence[str], gaps: Sequence[Gap]) -> tuple[str, ...]:
    return tuple(output for output in outputs if not any(gap.output in (None, output) for gap in gaps))


def is_within(drift: float | None, limits: Limits) -> bool:
    return drift is not None and limits.max_drift is not None and drift <= limits.max_drift


def is_allowed(output: OutputDrift, limits: Limits) -> bool:
    """Whether it is within rounding or `max-drift`."""
    return output.same or (not output.problem and is_within(output.drift, limits))


def _was_compared(output: OutputDrift) -> bool:
    """A random or silent output has no set on which it moved."""
    return output.same or bool(output.data_set) or output.drift is not None
