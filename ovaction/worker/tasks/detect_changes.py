"""What became of the old version's boxes in the new version, where no labels say which is right."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ovaction.text import counted, one_line
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.layouts.boxes import overlaps

_SAME_OBJECT, _SAME_PLACE = 0.5, 0.8  # as an IoU
_HAIR = 0.3  # of the way from the threshold to 0 or 1, whichever is nearer


def hair_of(threshold: float) -> float:
    """How far below the threshold a score may fall before its box counts as lost."""
    return max(_HAIR * min(threshold, 1 - threshold), 1e-6)


class Shown(NamedTuple):
    """A version's first boxes: those that reach the threshold, and those that miss it by a hair."""

    corners: Value
    names: Value
    reaches: Value


class BoxChanges(NamedTuple):
    """Of one image. All but the pairs are the names of boxes' classes."""

    had: list[str]
    lost: list[str]
    moved: list[str]
    found: list[str]
    pairs: list[tuple[int, int]]  # the old box and the new one


def changes_between(old: Shown, new: Shown) -> BoxChanges:
    ious = overlaps(old.corners, new.corners) * (old.names[:, None] == new.names)
    rows, columns = np.nonzero((ious >= _SAME_OBJECT) & (old.reaches[:, None] | new.reaches))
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
        [(name, count)] = lost.items()
        clauses = [f'lost {count:,} of {counted(had[name], "box")} of "{one_line(name, 60)}"']
    clauses += [f"moved {counted(moved.total(), 'box') if len(lost) == 1 else f'{moved.total():,}'}"] if moved else []
    clauses += [f"found {counted(found.total(), 'new one')}"] if found else []
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
