"""Finds the source's weights for a copy's, which may be laid out or scaled otherwise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ovaction.worker.model.values import Value

_COMPARED = 2**14  # values of a tensor
_ALIKE = 0.5  # the cosine from which two tensors are no strangers


class Restoring(NamedTuple):
    """How the source's constants fit into the copy. The files don't say, so each way is tried."""

    rescales: bool = False  # SmoothQuant, or a normalization that was folded in, has scaled the channels
    takes_biases: bool = True  # not after that folding


WAYS = (Restoring(), Restoring(rescales=True), Restoring(rescales=True, takes_biases=False))


def closest(wanted: Value, candidates: Sequence[tuple[int, Value]], must_be_alike: bool) -> tuple[int, Value] | None:
    """The candidate that is most like the wanted tensor, in that one's shape and type."""
    fitting = [(key, value) for key, value in candidates if value.size == wanted.size]
    fitting += [(key, value.T) for key, value in fitting if value.ndim == 2 and value.T.shape == wanted.shape]
    start = wanted.flat[:_COMPARED].astype(np.float64)

    def cosine(candidate: tuple[int, Value]) -> float:
        other = candidate[1].flat[:_COMPARED].astype(np.float64)
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(start @ other / np.linalg.norm(start) / np.linalg.norm(other), nan=_ALIKE))

    best = max(fitting, key=cosine, default=None)
    if best is None or (must_be_alike and (wanted.size == 1 or cosine(best) < _ALIKE)):
        return None
    return best[0], np.array(best[1].reshape(wanted.shape), wanted.dtype, order="C")


def rescaled(source: Value, copy: Value) -> Value:
    """The source's weights with a factor for each channel, where that explains most of their distance to the copy's."""
    best, least = source, np.linalg.norm(copy - source) / 2
    for axis in range(source.ndim):
        others = tuple(other for other in range(source.ndim) if other != axis)
        products, squares = ((source * each).sum(others, np.float64, keepdims=True) for each in (copy, source))
        fitted = (source * products / np.where(squares, squares, 1)).astype(source.dtype)
        if (error := np.linalg.norm(copy - fitted)) < least:
            best, least = fitted, error
    return best
