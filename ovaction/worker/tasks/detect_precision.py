"""COCO's mean average precision, as a function of the images' weights. Boxes are matched and sorted once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovaction.worker.model.values import Value
from ovaction.worker.tasks.task import Figure, Floats

OVERLAPS = np.linspace(0.5, 0.95, 10).tolist()
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # in one image
# Each of `hits` and `ignored` has a bit for each of the overlaps.
DETECTION = np.dtype([("score", np.float32), ("kind", np.int32), ("hits", np.uint16), ("ignored", np.uint16)])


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


def mean_average_precision(images: Sequence[Matches]) -> Figure:
    """Over the classes that have a true box."""
    detections = np.frombuffer(b"".join(image.detections.data for image in images), DETECTION)
    true_kinds = np.concatenate([image.kinds for image in images])
    owners = np.repeat(np.arange(len(images), dtype=np.int32), [len(image.detections) for image in images])
    true_owners = np.repeat(np.arange(len(images)), [len(image.kinds) for image in images])
    curves, kinds = [], detections["kind"].copy()
    for kind in np.unique(true_kinds):
        own = np.flatnonzero(kinds == kind)
        own = own[np.argsort(-detections["score"][own], kind="stable")]
        curves.append(_Curves(owners[own], detections[own], true_owners[true_kinds == kind]))

    def figure(weights: Floats) -> Floats:
        return sum((curve(weights) for curve in curves), np.zeros(len(weights))) / max(len(curves), 1)

    return figure


class _Curves:
    """The average precision of one class. Precision matters only where a detection hits."""

    def __init__(self, owners: Value, detections: Value, true_owners: Value) -> None:
        last = np.flatnonzero(detections["hits"]).max(initial=-1) + 1
        self._owners, self._true_owners = owners[:last], true_owners
        self._hits, self._ignored = (
            [np.flatnonzero(detections[key][:last] & 1 << bit).astype(np.int32) for bit in range(len(OVERLAPS))]
            for key in ("hits", "ignored")
        )

    def __call__(self, weights: Floats) -> Floats:
        own, whole = weights.take(self._owners, axis=1), weights.take(self._true_owners, axis=1).sum(axis=1)
        so_far, total = own.cumsum(axis=1), np.zeros(len(weights))
        rows = np.arange(len(weights))[:, None]
        for hits, ignored in zip(self._hits, self._ignored, strict=True):
            if not hits.size:
                continue
            found, tried = own.take(hits, axis=1).cumsum(axis=1), so_far.take(hits, axis=1)
            if ignored.size:
                tried -= np.pad(own.take(ignored, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))[
                    :, ignored.searchsorted(hits)
                ]
            # One search serves all rows, once each row's recalls lie above those of the row before.
            recalls = found / whole[:, None] + 2 * rows
            starts = recalls.ravel().searchsorted(_RECALLS + 2 * rows - 1e-12 * (rows > 0))
            precisions = np.append(found / tried, 0)
            best = np.maximum.reduceat(precisions, starts.ravel()).reshape(starts.shape)
            best[starts >= (rows + 1) * hits.size] = 0
            total += np.maximum.accumulate(best[:, ::-1], axis=1).mean(axis=1)
        return total / len(OVERLAPS)
