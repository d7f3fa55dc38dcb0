"""A detector's answer, and the geometry of boxes."""

from dataclasses import dataclass

import numpy as np

from ovaction.worker.cases.samples.pictures import Size
from ovaction.worker.model.values import Value

MOST_BOXES = 300  # of one answer
MOST_CLASSES = 2**15 - 1
_MOST_CANDIDATES = 30_000
_AT_A_TIME = 256


@dataclass(frozen=True)
class Boxes:
    """The best come first."""

    corners: Value  # left, top, right and bottom, in the picture's own pixels
    scores: Value
    classes: Value
    size: Size  # of the picture
    peaks: Value  # the logit of each class's best score
    extras: Value  # for the first boxes: their keypoints, angle or mask coefficients


def overlaps(first: Value, second: Value, of_first_alone: Value | bool = False) -> Value:
    """The IoU of each of the first boxes with each of the second, or else the share of the first that it covers."""
    these, those = first.T[..., None], np.ascontiguousarray(second.T)
    widths, heights = (np.minimum(these[at + 2], those[at + 2]) - np.maximum(these[at], those[at]) for at in (0, 1))
    shared = np.maximum(widths, 0, out=widths) * np.maximum(heights, 0, out=heights)
    own, other = ((boxes[2] - boxes[0]) * (boxes[3] - boxes[1]) for boxes in (these, those))
    whole = own + other - shared
    np.copyto(whole, own, where=of_first_alone)
    return shared / np.maximum(whole, 1e-12, out=whole)


def from_centres(boxes: Value) -> Value:
    return np.concatenate([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], axis=1)


def best_first(scores: Value, most: int = _MOST_CANDIDATES) -> Value:
    return np.argsort(-scores, kind="stable")[:most]


def unsuppressed(corners: Value, classes: Value, most_overlap: float) -> Value:
    """Non-maximum suppression within each class, of boxes in the order of their scores. Gives those that stay."""

    def suppresses(these: Value, those: Value) -> Value:
        return (overlaps(corners[these], corners[those]) > most_overlap) & (classes[these, None] == classes[those])

    kept = np.zeros(0, int)
    for start in range(0, len(corners), _AT_A_TIME):
        rest = np.arange(start, min(start + _AT_A_TIME, len(corners)))
        rest = rest[~suppresses(kept, rest).any(axis=0)]
        later, is_out = np.triu(suppresses(rest, rest), 1), np.zeros(len(rest), bool)
        for row in np.flatnonzero(later.any(axis=1)).tolist():
            if not is_out[row]:
                is_out |= later[row]
        kept = np.concatenate([kept, rest[~is_out]])
        if len(kept) >= MOST_BOXES:
            break
    return kept[:MOST_BOXES]
