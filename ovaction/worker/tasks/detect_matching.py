"""Matches one image's detections with its true boxes, as COCO does."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ovaction.worker.model.values import Value

OVERLAPS = np.linspace(0.5, 0.95, 10).tolist()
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
