"""Exact search among vectors, in shards, so that time grows with their number and memory doesn't."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ovaction.worker.model.values import Value

T = TypeVar("T")

MOST_IN_A_SHARD = 5000
TIE = 1e-6  # of a cosine: the rounding of a product, which may differ between equal vectors
_HAIR = 0.1  # of the spread of a query's scores: a match that is so near the best is as good
_AT_A_TIME = 256  # queries
_MOST_MOVED = 0.25  # of the variance of the old vectors. Two unrelated vectors are 2 apart.
_LEAST_VARIANCE = 0.01
_MOST_STRETCHED = 0.2  # the mean logarithm by which lengths may differ


def shards_of(groups: Sequence[Sequence[T]]) -> list[list[Sequence[T]]]:
    """Deals whole groups into shards of about equal size, the same way for both versions."""
    count = math.ceil(sum(map(len, groups)) / MOST_IN_A_SHARD)
    if count <= 1:
        return [list(groups)] * count
    shuffled = random.Random(0).sample(groups, len(groups))
    return [shuffled[start::count] for start in range(min(count, len(groups)))]


def score_rows(queries: Value, stored: Value, are_stored: bool) -> Iterator[Value]:
    """Each query's cosine with all stored vectors. `are_stored`: the queries are those, and can't find themselves."""
    for start in range(0, len(queries), _AT_A_TIME):
        for index, row in enumerate(queries[start : start + _AT_A_TIME] @ stored.T, start):
            if are_stored:
                row[index] = -np.inf
            yield row


def best_matches(scores: Value) -> Value:
    """Marks those that are within a hair of the best."""
    return scores >= scores.max() - TIE - _HAIR * scores[scores > -np.inf].std()


def finds(scores: Value, is_right: Value) -> bool:
    """Whether the best match is right, and so is all that ties with it."""
    return bool(is_right[scores >= scores.max() - TIE].all())


class Move(NamedTuple):
    """How far the new version's vectors are from the old one's."""

    how: str
    can_stay: bool
    cosine: float | None = None

    @property
    def in_words(self) -> str:
        return f"{self.how}: stored vectors {'can stay' if self.can_stay else 'must be made again'}"


def move_between(pairs: Iterable[tuple[Value, Value]]) -> Move:
    """Some models put all vectors in a narrow cone, so a cosine is held against how far the old ones are apart."""
    count, cosines, stretch, centre = 0, 0.0, 0.0, np.zeros(1)
    for old, new in pairs:
        if old.shape != new.shape or len(centre) not in (1, len(old)):
            return Move(f"its vectors had {len(old):,} values, and have {len(new):,}", False)
        old, new = (np.where(np.isfinite(side), side, 0).astype(np.float64) for side in (old, new))
        was, now = math.sqrt(old @ old) + 1e-30, math.sqrt(new @ new) + 1e-30
        count, centre = count + 1, centre + old / was
        cosines += float(old @ new) / was / now if old.any() or new.any() else 1
        stretch += abs(math.log(now / was))
    if not count:
        return Move("it gives no vectors", False)
    cosine, variance = min(float(cosines / count), 1.0), 1 - float(centre @ centre) / count**2
    how = f"cosine {math.floor(1000 * cosine + 1e-3) / 1000:.3f}"
    if stretch / count > _MOST_STRETCHED:
        return Move(f"{how}, and lengths differ by a factor of {math.exp(stretch / count):.3g}", False, cosine)
    return Move(how, 2 * (1 - cosine) <= _MOST_MOVED * max(variance, _LEAST_VARIANCE), cosine)
