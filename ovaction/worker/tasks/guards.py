"""The guards of a figure: a class or a group that lost, though the whole set didn't."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ovaction.records.quality import METRICS, ClassTally, Gap
from ovaction.text import first_few
from ovaction.worker.metrics.statistics import CHANCE, binomial_tail, losers_among
from ovaction.worker.tasks.task import Scoring, Tally

_FEWEST_SAMPLES = 5  # of a class whose wipe-out always shows
_WIPED_OUT = 0.2  # the most that such a class keeps of what it had


@dataclass(frozen=True)
class ClassLosses:
    worse: tuple[str, ...]  # beyond chance, the worst first
    gaps: tuple[Gap, ...]  # for classes that are wiped out, where so many are tried that it may be chance


def class_losses(scoring: Scoring, old: Sequence[Tally], new: Sequence[Tally], max_drop: float) -> ClassLosses:
    gains = (gain for pair in zip(old, new, strict=True) for gain in scoring.gains_by_class(*pair))
    losers, wiped = losers_among(gains, max_drop), _wiped_out(old, new) if max_drop < 1 - _WIPED_OUT else {}
    worse = tuple(dict.fromkeys([*(name for name in wiped if wiped[name]), *losers]))
    doubtful = [f'"{name}"' for name in wiped if name not in worse]
    what = f"it lost nearly all that it got right of {first_few(doubtful, 3)}"
    return ClassLosses(worse, (Gap(what),) if doubtful else ())


@dataclass(slots=True)
class _Kept:
    samples: int = 0
    had: int = 0  # the samples in which the old version got some of the class right
    lost: int = 0  # those of them in which the new one gets next to none
    old: float = 0.0
    new: float = 0.0


def _wiped_out(old: Sequence[Tally], new: Sequence[Tally]) -> dict[str, bool]:
    """Each class that keeps next to nothing, and whether that is beyond chance.

    Among many classes, five samples can't show that by themselves. The other classes tell how rare a loss is.
    """
    classes: dict[str, _Kept] = defaultdict(_Kept)
    for before, after in zip(old, new, strict=True):
        for name, (was, count) in before.classes.items():
            kept, now = classes[name], after.classes.get(name, (0, 0))[0]
            kept.samples += count > 0
            kept.had += was > 0
            kept.lost += was > 0 and now <= _WIPED_OUT * was
            kept.old, kept.new = kept.old + was, kept.new + now
    had, lost = sum(kept.had for kept in classes.values()), sum(kept.lost for kept in classes.values())
    tried = {name: kept for name, kept in classes.items() if kept.samples >= _FEWEST_SAMPLES}

    def is_beyond_chance(kept: _Kept) -> bool:
        usual = (lost - kept.lost + 1) / (had - kept.had + 2)
        return binomial_tail(kept.lost, kept.had, usual) * len(tried) <= CHANCE / 5

    suspects = {name: kept for name, kept in tried.items() if kept.new <= _WIPED_OUT * kept.old}
    telling = {name: kept for name, kept in suspects.items() if kept.had >= min(_FEWEST_SAMPLES, kept.samples * 0.6)}
    found = {name: is_beyond_chance(kept) for name, kept in telling.items()}
    return {name: is_sure for name, is_sure in found.items() if is_sure or not classes[name].new}


class _Groups(Scoring):
    """Guards groups as if they were classes. For a figure that is no share, a group's size is its old figure."""

    def __init__(self, scoring: Scoring) -> None:
        self.metric = scoring.metric

    def gains_by_class(self, old: Tally, new: Tally) -> Iterable[tuple[str, float, float]]:
        metric, was, now = METRICS[self.metric], old.value or 0.0, new.value or 0.0
        yield old.counts, metric.sign * (now - was) * old.size, old.size * (1 if metric.is_share else abs(was))


def group_losses(
    scoring: Scoring, old: Sequence[Tally], new: Sequence[Tally], groups: Sequence[str], max_drop: float
) -> tuple[ClassLosses, tuple[ClassTally, ...]]:
    """`groups` has the group of each tally. Right and wrong answers are also counted by group."""

    def grouped(tally: Tally, group: str) -> Tally:
        counted = {group: (tally.value or 0.0, 1)} if scoring.metric == "accuracy" else {}
        return Tally(tally.value, tally.size, counted, counts=group)

    before, after = (list(map(grouped, side, groups)) for side in (old, new))
    return class_losses(_Groups(scoring), before, after, max_drop), class_tallies(before, after)


def class_tallies(old: Sequence[Tally] | None, new: Sequence[Tally]) -> tuple[ClassTally, ...]:
    sums: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0, 0])
    for column, side in ((0, old or ()), (2, new)):
        for tally in side:
            for name, (right, count) in tally.classes.items():
                sums[name][column] += right
                sums[name][column + 1] += count
    if old is None:
        return tuple(ClassTally(name, round(count), round(right)) for name, (_, _, right, count) in sums.items())
    return tuple(ClassTally(name, round(count), round(now), round(was)) for name, (was, count, now, _) in sums.items())
