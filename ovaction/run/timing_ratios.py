"""What a series of paired times says: their ratio, how sure that is, and whether it is beyond the limit."""

import math
import statistics
from collections.abc import Sequence

from ovaction.records.timing import Ratio

# With fewer, even the lowest and the highest ratio are no 99% interval.
FEWEST_ROUNDS = 8
_CHANCE_OF_A_MISS = 0.01
# Of the interval's high end to its low end.
_NARROW = 1.12


def median_ratio(ratios: Sequence[float]) -> Ratio:
    """The median, and the interval that holds the true median 99 times in 100, however the noise is distributed."""
    ordered = sorted(ratios)
    dropped = _droppable(len(ordered))
    return Ratio(statistics.median(ordered), ordered[dropped], ordered[-1 - dropped])


def _droppable(count: int) -> int:
    """How many ratios at each end may lie outside the interval. Each falls below the true median as a coin falls."""
    dropped = 0
    while 2 * sum(math.comb(count, below) for below in range(dropped + 2)) / 2**count <= _CHANCE_OF_A_MISS:
        dropped += 1
    return dropped


def is_narrow(ratio: Ratio) -> bool:
    return ratio.high <= ratio.low * _NARROW


def spans(ratio: Ratio, limit: float) -> bool:
    return ratio.low <= limit < ratio.high


def is_clear(ratios: Sequence[float], limit: float) -> bool:
    """Whether more rounds would change neither the verdict nor, by much, the figure."""
    if len(ratios) < FEWEST_ROUNDS:
        return False
    ratio = median_ratio(ratios)
    return is_narrow(ratio) and not spans(ratio, limit)
