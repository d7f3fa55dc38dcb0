"""What one image's boxes count for: in mAP, and by class at the threshold."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ovaction.records.quality import QualityMetric
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.detect_matching import OVERLAPS, Matches
from ovaction.worker.tasks.detect_precision import mean_average_precision
from ovaction.worker.tasks.task import Figure, Scoring, Tally

_HAIR = 0.4  # of the way from the threshold to 0 or 1, whichever is nearer
_GUESSING = 0.01


class BoxCounts(NamedTuple):
    """Of one image. Both versions have the same true boxes, in the same order."""

    matches: Callable[[], Matches]  # they may wait on disk
    names: list[str]  # of the true boxes
    margins: Value  # by how many hairs each one's finder clears the threshold
    fits: Value  # the share of the overlaps at which it does so


def hair_of(threshold: float) -> float:
    """How far a score may move across the threshold before its box counts as lost, or as new."""
    return max(_HAIR * min(threshold, 1 - threshold), 1e-6)


def margins_of(scores: Value, threshold: float) -> Value:
    return (scores - threshold) / hair_of(threshold)


def is_lost(was: Value, now: Value) -> Value:
    """Takes margins."""
    return (was >= 0) & (now < 0) & (now < was - 1)


def _shown(matches: Matches, threshold: float) -> Value:
    detections = matches.detections
    return detections[(detections["score"] >= threshold) & (detections["ignored"] & 1 == 0)]


def false_kinds(matches: Matches, threshold: float) -> Value:
    """Of the boxes at the threshold that find nothing."""
    shown = _shown(matches, threshold)
    return shown["kind"][shown["hits"] & 1 == 0]


def box_tally(matches: Matches, names: list[str], threshold: float) -> Tally:
    """Its value is the F1 at the threshold, averaged over the overlaps. `names` are those of the true boxes."""
    detections = matches.detections
    shown = _shown(matches, threshold)
    margins = margins_of(np.append(detections["score"], np.float32(-np.inf))[matches.finders], threshold)
    fits = np.append(np.bitwise_count(detections["hits"]), 0)[matches.finders] / len(OVERLAPS)
    right = Counter(name for name, margin in zip(names, margins.tolist(), strict=True) if margin >= 0)
    both = len(shown) + len(names)
    f1 = 2 * float(np.bitwise_count(shown["hits"]).sum()) / len(OVERLAPS) / both if both else 1.0
    classes = {name: (right[name], count) for name, count in Counter(names).items()}
    return Tally(f1, classes=classes, counts=BoxCounts(lambda: matches, names, margins, fits))


class BoxScoring(Scoring):
    name, unit, item = "detect", "image", "box"
    metric: QualityMetric = "map"

    def figure(self, tallies: Sequence[Tally]) -> Figure:
        return mean_average_precision([tally.counts.matches for tally in tallies])

    def guessing(self, tallies: Sequence[Tally]) -> float:
        return _GUESSING

    def gains_by_class(self, old: Tally, new: Tally) -> Iterable[tuple[str, float, float]]:
        was, now, gains = old.counts.margins, new.counts.margins, dict.fromkeys(new.classes, 0)
        for name, gain in zip(new.counts.names, (1 * is_lost(now, was) - is_lost(was, now)).tolist(), strict=True):
            gains[name] += gain
        return [(name, gain, new.classes[name][1]) for name, gain in gains.items()]
