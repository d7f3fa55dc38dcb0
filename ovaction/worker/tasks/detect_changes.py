"""What became of the old version's boxes in the new version, where no labels say which is right."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ovaction.text import counted, one_line
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.detect_scoring import is_lost
from ovaction.worker.tasks.layouts.boxes import overlaps

_SAME_OBJECT, _SAME_PLACE = 0.5, 0.8  # as an IoU


class Shown(NamedTuple):
    """A version's first boxes: those that reach the threshold, and those that miss it by a hair."""

    corners: Value
    names: Value
    margins: Value

    @property
    def reaches(self) -> Value:
        return self.margins >= 0


class BoxChanges(NamedTuple):
    """Of one image. All but the pairs are the names of boxes' classes."""

    had: list[str]
    lost: list[str]
    moved: list[str]
    found: list[str]
    has: list[str]
    pairs: list[tuple[int, int]]  # the old box and the new one


def changes_between(old: Shown, new: Shown) -> BoxChanges:
    ious = overlaps(old.corners, new.corners) * (old.names[:, None] == new.names)
    before, after = old.margins[:, None], new.margins
    counts = ((before >= 0) | (after >= 0)) & ~(is_lost(before, after) | is_lost(after, before))
    rows, columns = np.nonzero((ious >= _SAME_OBJECT) & counts)
    partners: dict[int, int] = {}
    for index in np.lexsort((-ious[rows, columns], ~(old.reaches[rows] & new.reaches[columns]))):
        if rows[index] not in partners and columns[index] not in partners.values():
            partners[int(rows[index])] = int(columns[index])
    had, has = np.flatnonzero(old.reaches).tolist(), np.flatnonzero(new.reaches).tolist()
    return BoxChanges(
        had=[old.names[row] for row in had],
        lost=[old.names[row] for row in had if row not in partners],
        moved=[old.names[row] for row in had if row in partners and ious[row, partners[row]] < _SAME_PLACE],
        found=[new.names[column] for column in has if column not in partners.values()],
        has=[new.names[column] for column in has],
        pairs=list(partners.items()),
    )


def changes_in_words(images: Iterable[BoxChanges]) -> str:
    had, lost, moved, found = counts = [Counter[str]() for _ in range(4)]
    for image in images:
        for counter, names in zip(counts, image[:4], strict=True):
            counter.update(names)
    boxes = counted(had.total(), "box")
    if not (lost or moved or found):
        return f"finds the same {boxes}" if had else "finds no box in any image, as before"
    clauses = [f"lost {lost.total():,} of {boxes}" if lost else f"lost none of {boxes}"]
    if len(lost) == 1:
        clauses[0] += f' ({"all " if lost.total() > 1 else ""}"{one_line(min(lost), 60)}")'
    clauses += [f"moved {moved.total():,}"] if moved else []
    clauses += [f"found {counted(found.total(), 'new one')}"] if found else []
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
