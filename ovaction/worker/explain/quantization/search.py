"""Looks for a small set of layers whose return to float mends a copy. It knows them only through trials."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ovaction.worker.explain.nodes import fewest_failing, first_failing

# Shares of the copy's damage: what isn't worth more layers in float, and what a figure's noise would hide.
_FAINT, _NEGLIGIBLE = 0.005, 0.03
_DIFFUSE = 25  # what is left is spread too thin once no faint layer does one part in so many of it


class Damage(NamedTuple):
    """What is left in one trial, where the source has 0 and the copy about 1."""

    of_figure: float
    of_outputs: float  # it tells small faults apart, where a figure moves in steps
    is_sound: bool

    @property
    def total(self) -> float:
        return (self.of_figure + self.of_outputs) / 2


class OutOfTime(Exception):
    """A measure may raise it in place of an answer."""


Measure = Callable[[frozenset[str]], Damage]  # of the copy with these layers in float


def most_in_float(count: int) -> int:
    """A fifth of the layers, or of a small model's up to half."""
    return max(count // 5, min(4, (count + 1) // 2))


class _Ranking:
    """Quantizes a group alone, so that no fault hides another, and always halves the group that does most damage."""

    def __init__(self, layers: Sequence[str], measure: Measure) -> None:
        self._layers, self._measure = layers, measure
        self._groups = [(-math.inf, 0, len(layers))]

    def next_worst(self, least: float) -> str | None:
        """None where no further layer does this much damage."""
        layers, groups = self._layers, self._groups
        while groups and -groups[0][0] >= least:
            _, start, end = heapq.heappop(groups)
            if end - start == 1:
                return layers[start]
            middle = (start + end) // 2
            for low, high in ((start, middle), (middle, end)):
                damage = self._measure(frozenset((*layers[:low], *layers[high:])))
                heapq.heappush(groups, (-damage.total, low, high))
        return None


def culprits(layers: Sequence[str], roughly: Measure, exactly: Measure) -> tuple[list[str], bool]:
    """Gives them worst first, and whether the search came to its end. `exactly` must remember its answers."""
    chosen: list[str] = []
    ranking, damages, is_complete = _Ranking(layers, roughly), [exactly(frozenset())], True
    try:
        while not damages[-1].is_sound and len(chosen) < most_in_float(len(layers)):
            layer = ranking.next_worst(min(_FAINT, damages[-1].of_outputs / _DIFFUSE))
            if layer is None:
                break
            damages.append(exactly(frozenset((*chosen, layer))))
            chosen.append(layer)
        if damages[-1].is_sound:
            return _without_needless(chosen, damages, exactly), True
    except OutOfTime:
        is_complete = False
    return chosen if damages[-1].is_sound else chosen[: _worthwhile(damages)], is_complete


def _worthwhile(damages: Sequence[Damage]) -> int:
    """Where no set is sound: after how many layers the rest brought next to nothing."""
    figures = list(itertools.accumulate((damage.of_figure for damage in damages), min))
    outputs = list(itertools.accumulate((damage.of_outputs for damage in damages), min))

    def is_enough(count: int) -> bool:
        is_near_best = figures[count] <= figures[-1] + _NEGLIGIBLE and outputs[count] <= outputs[-1] + _FAINT
        return is_near_best or max(figures[count], outputs[count]) <= _NEGLIGIBLE

    return first_failing(len(damages) - 1, is_enough)


def _without_needless(chosen: list[str], damages: Sequence[Damage], measure: Measure) -> list[str]:
    """A layer that brought little was innocent, or hidden by a later one. `damages` has one more than `chosen`."""
    steps = zip(chosen[:-1], itertools.pairwise(damages), strict=False)
    doubtful = [layer for layer, (before, after) in steps if before.of_figure - after.of_figure <= _NEGLIGIBLE]
    certain = frozenset(chosen).difference(doubtful)

    def is_enough(some: list[str]) -> bool:
        damage = measure(certain.union(some))
        return damage.is_sound and damage.of_figure <= damages[-1].of_figure + _NEGLIGIBLE

    needed = certain.union(fewest_failing(doubtful, is_enough))
    return [layer for layer in chosen if layer in needed]
