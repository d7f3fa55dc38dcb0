"""What neither a detector's mAP nor its share of the same boxes shows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ovaction.records.quality import Gap
from ovaction.text import counted
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.metrics.statistics import losers_among
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.detect_changes import BoxChanges
from ovaction.worker.tasks.detect_scoring import BoxCounts
from ovaction.worker.tasks.layouts.boxes import Boxes
from ovaction.worker.tasks.vision_guards import ROUNDING, Gain, Gains, UnsampledClasses, of_classes


class BoxGuards:
    """Sees both versions' answers to each image once."""

    def __init__(self) -> None:
        self._unsampled = UnsampledClasses()
        self._found: Gains = Counter()  # of all classes together, like the next
        self._all_false: Gains = Counter()
        self._false: Gains = Counter()
        self._fits: Gains = Counter()
        self._reaching: Gains = Counter()  # however narrowly
        self._extras: list[Value] = []  # for each image and column: the squared difference, and the squared old value

    def add_answers(self, was: Boxes, now: Boxes, pairs: list[tuple[int, int]]) -> None:
        self._unsampled.add_peaks(was.peaks, now.peaks)
        if pairs and was.extras.size and was.extras.shape[1] == now.extras.shape[1]:
            rows, columns = np.transpose(pairs)
            old, new = was.extras[rows], now.extras[columns]
            self._extras.append(np.square([new - old, old], dtype=float).sum(axis=1))

    def add_labelled(self, was: BoxCounts, now: BoxCounts, gained: float) -> None:
        self._unsampled.add_image(now.matches().kinds)
        self._found[("", gained, len(now.names))] += 1
        self._reaching.update(_by_name(now.names, 1 * (now.margins >= 0) - (was.margins >= 0)))
        both = np.flatnonzero((was.margins >= 0) & (now.margins >= 0))
        self._fits.update(_by_name([now.names[index] for index in both], now.fits[both] - was.fits[both]))

    def add_unlabelled(self, changes: BoxChanges, classes: Value) -> None:
        self._unsampled.add_image(classes)
        self.add_false([], changes.found, changes.had)
        for name, count in Counter(changes.had).items():
            self._fits[(name, -changes.moved.count(name), count)] += 1
            self._reaching[(name, changes.has.count(name) - count, count)] += 1

    def add_false(self, before: list[str], after: list[str], true: list[str]) -> None:
        self._all_false[("", len(before) - len(after), len(before) + len(true))] += 1
        was, now, own = Counter(before), Counter(after), Counter(true)
        for name in was | now | own:
            self._false[(name, was[name] - now[name], was[name] + own[name])] += 1

    def of_boxes(self, allowed: float, threshold: float, names: Mapping[int, str]) -> Iterator[Gap]:
        """AP doesn't see all scores fall, nor false boxes that rank below the true ones, and it dilutes one class."""
        if losers_among(self._found.elements(), allowed):
            _, gains, sizes = zip(*self._found.elements(), strict=True)
            yield Gap(f"at the threshold of {threshold:g}, it lost {-sum(gains):,} of {counted(sum(sizes), 'box')}")
        yield from of_classes("far fewer boxes of {} reach the threshold", self._reaching, allowed)
        false = of_classes("it finds many more false boxes of {}", self._false, allowed)
        yield from false or of_classes("it finds many more false boxes", self._all_false, allowed)
        yield from of_classes("the boxes of {} have moved", self._fits, allowed)
        yield from self._unsampled.gaps(names)

    def of_extras(self, noun: str, outputs: Collection[str]) -> Iterator[Gap]:
        """Keypoints, angles and the coefficients of masks share an output with the boxes."""
        if not self._extras:
            return
        errors, squares = np.sum(self._extras, axis=0)
        # A column that is near 0 throughout counts by the others' size.
        drift = float(np.nan_to_num(np.sqrt(errors / np.maximum(squares, squares.mean() + 1e-30)).max(), nan=1))
        if drift > ROUNDING:
            yield Gap(f"its {noun} differ, and only its boxes were judged", label_of(min(outputs)), drift)


def _by_name(names: list[str], gains: Value) -> list[Gain]:
    """Takes each box's."""
    return [(name, float(gains[np.equal(names, name)].sum()), count) for name, count in Counter(names).items()]
