"""Chooses the releases to try. It sees only what each gave, so it can be tested without installing any."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

# "unknown": the release doesn't work here, or the model's time couldn't be told.
State = Literal["good", "bad", "unknown"]


@dataclass
class History:
    """One model's state on each release that was tried, by position. The first is good, and the last is bad."""

    states: dict[int, State]

    @property
    def first_bad(self) -> int:
        return min(position for position, state in self.states.items() if state == "bad")

    @property
    def last_good(self) -> int:
        return max(position for position in range(self.first_bad) if self.states.get(position) == "good")

    @property
    def between(self) -> range:
        return range(self.last_good + 1, self.first_bad)

    @property
    def untried(self) -> list[int]:
        return [position for position in self.between if position not in self.states]

    @property
    def later_turns(self) -> list[tuple[int, State]]:
        """Each release after the first bad one on which the model was seen to be good again, or bad again."""
        known = sorted(pair for pair in self.states.items() if pair[0] >= self.first_bad and pair[1] != "unknown")
        return [later for earlier, later in pairwise(known) if later[1] != earlier[1]]


def next_release(histories: Iterable[History]) -> int | None:
    """The release that halves what is left for the most models. None once nothing is left."""
    middles = Counter(history.untried[len(history.untried) // 2] for history in histories if history.untried)
    return max(sorted(middles), key=middles.__getitem__, default=None)
