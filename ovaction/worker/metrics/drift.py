"""The metric of drift: how far each output of the new version lies from the old one's, case by case."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ovaction.records.checks import Bound
from ovaction.records.results import Finding
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.metrics.distance import Distance
from ovaction.worker.metrics.outputs import OutputPair
from ovaction.worker.model.meanings import OutputMeaning
from ovaction.worker.model.values import Value, is_float, widened
from ovaction.worker.runtimes.version import Version

KEPT_OF_MANY = 3


@dataclass(frozen=True, eq=False)
class CaseDrift:
    """How one output differs on one case."""

    case: SharedSet
    position: int  # among the old version's outputs
    output: str  # what the new version calls it
    read_values: Callable[[], OutputPair]
    distance: Distance
    labels: int = 0  # how many the output holds, where it holds labels
    same: bool = False  # equal, or within what rounding explains
    bound: Bound | None = None
    unmeasured: bool = False  # its bound had to do without the reference
    unstable: str | None = None  # why a difference means nothing here

    @property
    def new(self) -> Value:
        return self.read_values().new

    @property
    def old(self) -> Value:
        return self.read_values().old

    @property
    def moved(self) -> bool:
        return not (self.same or self.unstable)

    @property
    def flips(self) -> int:
        """How many of its labels differ."""
        return round((self.distance.drift or 0.0) * self.labels)

    @property
    def severity(self) -> tuple[bool, bool, bool, float]:
        """Ranks highest a new NaN, and then what moved and has no drift, since no max-drift allows that."""
        drift = self.distance.drift
        return self.moved, self.moved and self.distance.new_nan, self.moved and drift is None, drift or 0.0


@dataclass(frozen=True)
class SameCount:
    """How many of an output's labels, or of its rows' top classes, are the same in both versions."""

    same: int = 0
    count: int = 0

    def __add__(self, other: "SameCount") -> "SameCount":
        return SameCount(self.same + other.same, self.count + other.count)

    @property
    def share(self) -> float | None:
        return self.same / self.count if self.count else None


class DriftMetric:
    """Keeps each case's values on disk. Of many samples it keeps the first few, and the few that move most."""

    def __init__(self, old: Version) -> None:
        self._old = old
        self.drifts: list[CaseDrift] = []
        self._of_many: dict[int, list[CaseDrift]] = {}  # by position, like the rest
        self.top1: dict[int, SameCount] = {}  # on samples
        self._labels: dict[int, SameCount] = {}
        self._names: dict[int, str] = {}
        self.dropped_labels, self.dropped_flips = Counter[int](), Counter[int]()  # of the samples that weren't kept

    def add(self, case: SharedSet, output: OutputPair, is_one_of_many: bool = False) -> None:
        found, position = output.distance, output.position
        labels = output.old.size if output.is_label and found.drift is not None else 0
        drift = CaseDrift(case, position, output.name, lambda: output, found, labels, same=found.equal)
        self._names[position] = output.name
        if labels:
            self._labels[position] = self._labels.get(position, SameCount()) + SameCount(labels - drift.flips, labels)
        if case.origin == "sample":
            self.top1[position] = self.top1.get(position, SameCount()) + _top1(self._old.meanings[position], output)
        if is_one_of_many and not self._make_room_for(drift):
            return
        self.drifts.append(replace(drift, read_values=self._old.context.put_aside(output)))
        if is_one_of_many:
            self._of_many[position].append(self.drifts[-1])

    def count(self, rows: OutputPair) -> None:
        """Takes many samples' values, joined on their first axis, of which none is to be kept."""
        position = rows.position
        self.top1[position] = self.top1.get(position, SameCount()) + _top1(self._old.meanings[position], rows)
        if rows.is_label:
            labels, flips = rows.old.size, int(np.count_nonzero(rows.new != rows.old))
            self._labels[position] = self._labels.get(position, SameCount()) + SameCount(labels - flips, labels)
            self.dropped_labels[position] += labels
            self.dropped_flips[position] += flips

    def _make_room_for(self, drift: CaseDrift) -> bool:
        """Drops the sample that moves least. False where that is this one."""
        kept = self._of_many.setdefault(drift.position, [])
        if len(kept) < 2 * KEPT_OF_MANY:
            return True
        later = [drift, *reversed(kept[KEPT_OF_MANY:])]
        least = min(later, key=lambda each: (each.severity, each.distance.magnitude))
        self.dropped_labels[least.position] += least.labels
        self.dropped_flips[least.position] += least.flips
        if least is not drift:
            kept.remove(least)
            self.drifts.remove(least)
        return least is not drift

    @property
    def findings(self) -> list[Finding]:
        """These only tell the figure: the share of labels that differ is the output's drift."""
        labels = self._labels.items()
        return [Finding("label agreement", self._names[at], matches.share, is_share=True) for at, matches in labels]


def _top1(meaning: OutputMeaning, output: OutputPair) -> SameCount:
    new, old = output.new, output.old
    if not (isinstance(old, np.ndarray) and is_float(old) and old.size and np.shape(new) == old.shape):
        return SameCount()
    while old.ndim > 2 and old.shape[-1] == 1:
        new, old = new[..., 0], old[..., 0]
    if not (old.ndim and old.shape[-1] > 1 and meaning.holds_class_scores(old.ndim)):
        return SameCount()
    agree = widened(new).argmax(axis=-1) == widened(old).argmax(axis=-1)
    return SameCount(int(np.count_nonzero(agree)), int(agree.size))


def by_position(drifts: Iterable[CaseDrift]) -> dict[int, list[CaseDrift]]:
    """Groups the drifts by output, under its position in the old version."""
    grouped: dict[int, list[CaseDrift]] = {}
    for drift in drifts:
        grouped.setdefault(drift.position, []).append(drift)
    return grouped


def worst_of(drifts: Sequence[CaseDrift]) -> CaseDrift:
    return max(drifts, key=lambda drift: drift.severity)
