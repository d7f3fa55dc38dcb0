"""COCO's mean average precision, as a function of the images' weights. Boxes are matched and sorted once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ovaction.worker.model.values import Value
from ovaction.worker.tasks.task import Figure, Floats

OVERLAPS = np.linspace(0.5, 0.95, 10).tolist()
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # in one image
# Each of `hits` and `ignored` has a bit for each of the overlaps.
DETECTION = np.dtype([("score", np.float32), ("kind", np.int16), ("hits", np.uint16), ("ignored", np.uint16)])


class Matches(NamedTuple):
    """Of one image."""

    detections: Value  # of DETECTION
    kinds: Value  # the class of each true box that counts
    finders: Value  # the detection that finds each of them at the loosest overlap, or -1


def matched(scores: Value, kinds: Value, true_kinds: Value, ious: Value, is_ignored: Value, is_crowd: Value) -> Matches:
    """In the order of their scores, detections take the free true box of their class that they overlap most."""
    detections = np.zeros(len(scores), DETECTION)
    detections["score"], detections["kind"] = scores, kinds
    by_kind = np.argsort(kinds, kind="stable")
    counts = np.ones(len(kinds), bool)
    counts[by_kind] = np.arange(len(kinds)) - np.searchsorted(kinds[by_kind], kinds[by_kind]) < _MOST_OF_A_CLASS
    rows, columns = np.nonzero((ious >= OVERLAPS[0]) & (kinds[:, None] == true_kinds) & counts[:, None])
    order = np.lexsort((-columns, -ious[rows, columns], is_ignored[columns], rows))
    rows, columns = rows[order], columns[order]
    # All overlaps are matched at once, each in its own bit.
    reached = (1 << np.searchsorted(OVERLAPS, ious[rows, columns], "right")) - 1
    taken, finders = [0] * len(true_kinds), np.full(len(true_kinds), -1)
    hits: dict[int, int] = defaultdict(int)
    ignored: dict[int, int] = defaultdict(int)
    for row, column, bits in zip(rows.tolist(), columns.tolist(), reached.tolist(), strict=True):
        free = bits & ~(taken[column] | hits[row] | ignored[row])
        (ignored if is_ignored[column] else hits)[row] |= free
        taken[column] |= 0 if is_crowd[column] else free
        if free & 1:
            finders[column] = row
    detections["hits"][list(hits)], detections["ignored"][list(ignored)] = list(hits.values()), list(ignored.values())
    finders = np.where(finders < 0, -1, np.r_[counts.cumsum() - 1, 0][finders])
    return Matches(detections[counts], true_kinds[~is_ignored], finders[~is_ignored].astype(np.int16))


def mean_average_precision(images: Iterable[Matches]) -> Figure:
    """Over the classes that have a true box. Exact for equal weights, and to first order for others.

    So a replicate of the bootstrap is one product with the images' influences, however many boxes there are.
    """
    packed, true, counts = bytearray(), [], []
    for image in images:
        packed += image.detections.tobytes()
        true += image.kinds.tolist()
        counts.append((len(image.detections), len(image.kinds)))
    detections, true_kinds = np.frombuffer(packed, DETECTION), np.array(true)
    owners, true_owners = (np.repeat(np.arange(len(counts), dtype=np.int32), each) for each in np.transpose(counts))
    kinds, figure, influence = detections["kind"].copy(), 0.0, np.zeros(len(counts))
    for kind in sorted(set(true)):
        own, holders = np.flatnonzero(kinds == kind), true_owners[true_kinds == kind]
        own = own[np.argsort(-detections["score"][own], kind="stable")]
        precision, of_detections = _average_precision(detections[own], len(holders))
        figure += precision
        influence += np.bincount(owners[own], of_detections, len(counts))
        # The figure stays as it is where all weights grow alike.
        influence -= np.bincount(holders, minlength=len(counts)) * of_detections.sum() / len(holders)
    classes = max(len(set(true)), 1)
    return lambda weights: (figure + (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence) / classes


def _average_precision(detections: Value, true: int) -> tuple[float, Floats]:
    """Of one class, with how fast it grows with the weight of each detection. The best come first."""
    total, influence, burden = 0.0, np.zeros(len(detections)), np.zeros(len(detections))
    all_hits, all_ignored = np.flatnonzero(detections["hits"]), np.flatnonzero(detections["ignored"])
    hit_bits, ignored_bits = detections["hits"][all_hits], detections["ignored"][all_ignored]
    for bit in range(len(OVERLAPS)):
        hits, ignored = all_hits[hit_bits & 1 << bit > 0], all_ignored[ignored_bits & 1 << bit > 0]
        found, tried = np.arange(1, len(hits) + 1), hits + 1 - ignored.searchsorted(hits)
        precisions = found / tried
        best = np.maximum.accumulate(precisions[::-1])[::-1]
        total += np.append(best, 0)[(found / true).searchsorted(_RECALLS)].mean()
        # Each hit counts with the precision at the next peak, which all detections before that peak share in.
        peaks = np.flatnonzero(precisions == best)
        shares = np.zeros(len(hits))
        shares[peaks] = np.diff(peaks, prepend=-1) / tried[peaks]
        influence[hits] += best + _from_here_on(shares)
        burden[hits] += shares * precisions
        influence[ignored] += np.append(_from_here_on(shares * precisions), 0)[hits.searchsorted(ignored)]
    return total / len(OVERLAPS), (influence - _from_here_on(burden)) / (true * len(OVERLAPS))


def _from_here_on(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]
