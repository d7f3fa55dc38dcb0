"""The searches. They see only whether a choice of nodes fails, so they can be tested without inference."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_MOST_PRUNED = 32


def first_failing(count: int, fails: Callable[[int], bool]) -> int:
    """A length that fails though the one before it passes. `count` must fail."""
    passing, failing = 0, count
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(middle) else (middle, failing)
    return failing


def smallest_failing(nearest_first: list[int], fails: Callable[[list[int]], bool]) -> list[int] | None:
    """Widens from the first node until the fault shows, then drops what it doesn't need. None if it never shows."""
    size = 1
    while not fails(kept := nearest_first[:size]):
        if size >= len(nearest_first):
            return None
        size *= 2
    # Again and again, since dropping one node can make another needless.
    before = _MOST_PRUNED + 1
    while len(kept) < before:
        before = len(kept)
        for node in reversed(kept[1:]):
            if fails(fewer := [other for other in kept if other != node]):
                kept = fewer
    return kept


def fewest_failing(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Drops all, then halves, quarters and so on, the last ones first, wherever the rest still fails."""
    kept, size = list(items), len(items)
    while size and kept:
        for end in range(len(kept), 0, -size):
            fewer = kept[: max(0, end - size)] + kept[end:]
            if fails(fewer):
                kept = fewer
        size = (min(size, len(kept) + 1) + 1) // 2 if size > 1 else 0
    return kept
