"""What one of a classifier's outputs holds: a label or scores, and whether another says the same."""

from collections.abc import Collection

import numpy as np

from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks.score_guards import probabilities_of

_SAME_PROBABILITY = 0.02


def is_label(value: Value) -> bool:
    return bool(value.size == 1 and value.dtype.kind in "iubOUS")


def is_one_to_one(pairs: Collection[tuple[int, object]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def as_scores(value: Value) -> Value | None:
    """One sample's scores in a row. scikit-learn's ZipMap gives them as a list with one map."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = np.array([value[0][key] for key in sorted(value[0])])
    return value.astype(np.float32).ravel() if isinstance(value, np.ndarray) and is_float(value) else None


def are_shares(value: Value | None) -> bool:
    return value is not None and not ((value < -_SAME_PROBABILITY) | (value > 1 + _SAME_PROBABILITY)).any()


def says_the_same(other: Value, judged: Value) -> bool:
    """Whether judging one judges the other too: scores and the label that they give, or logits and probabilities."""
    if not isinstance(other, np.ndarray) or any(value.dtype.kind in "OUSc" for value in (other, judged)):
        return False
    short, long = sorted((other, judged), key=lambda value: (value.size, not is_label(value)))
    first, second = (value.astype(np.float64).ravel() for value in (short, long))
    if is_label(short) and not is_label(long):
        return bool(first[0] == second.argmax()) if second.size > 1 else first[0] in (second[0] > 0, second[0] > 0.5)
    if first.size != second.size or is_label(long):
        return False
    pairs = ((first, second), (second, first))
    return any(np.allclose(probabilities_of(logits), shares, atol=_SAME_PROBABILITY) for logits, shares in pairs)
