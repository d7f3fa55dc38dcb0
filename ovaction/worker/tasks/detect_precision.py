"""COCO's mean average precision, as a function of the images' weights. Only boxes that match are held in memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ovaction.worker.model.values import Value
from ovaction.worker.tasks.detect_matching import OVERLAPS, Matches
from ovaction.worker.tasks.task import Figure, Floats

Images = Sequence[Callable[[], Matches]]

_RECALLS = np.linspace(0, 1, 101)
_AT_A_TIME = 64  # images


class _Listed(NamedTuple):
    """Some detections of many images."""

    detections: Value
    images: Value  # the number of each one's image
    numbers: Value  # among all detections, which settles a tie of scores

    @property
    def keys(self) -> Value:
        """They order by class, and then the best score first."""
        bits = (self.detections["score"] + np.float32(0)).view(np.int32).astype(np.int64)
        return (self.detections["kind"].astype(np.int64) << 33) - np.where(bits < 0, -(2**31) - bits, bits)

    @property
    def have_matched(self) -> Value:
        return self.detections["hits"] | self.detections["ignored"] > 0

    def only(self, chosen: Value) -> "_Listed":
        return _Listed(*(each[chosen] for each in self))


def _in_chunks(images: Images) -> Iterator[_Listed]:
    count = 0
    for start in range(0, len(images), _AT_A_TIME):
        each = [read().detections for read in images[start : start + _AT_A_TIME]]
        owners = np.repeat(start + np.arange(len(each)), list(map(len, each)))
        yield _Listed(np.concatenate(each), owners, count + np.arange(len(owners)))
        count += len(owners)


class _Ranking:
    """The detections that match a true box, in their order. Any other counts only by which of them it precedes."""

    def __init__(self, images: Images) -> None:
        self._images = images
        chunks = [chunk.only(chunk.have_matched) for chunk in _in_chunks(images)]
        listed = _Listed(*map(np.concatenate, zip(*chunks, strict=True)))
        self.listed = listed.only(np.argsort(listed.keys, kind="stable"))
        self.kinds, self._keys = self.listed.detections["kind"], self.listed.keys
        self._ranks = (self._keys.searchsorted(self._keys) << 32) + self.listed.numbers

    def false_ones(self) -> Iterator[tuple[Value, Value]]:
        """The place and the image of each that precedes a match of its class."""
        for chunk in _in_chunks(self._images) if self.kinds.size else ():
            false = chunk.only(~chunk.have_matched)
            keys = false.keys
            places = self._keys.searchsorted(keys)
            tied = np.flatnonzero(self._keys.take(places, mode="clip") == keys)
            places[tied] = self._ranks.searchsorted((places[tied] << 32) + false.numbers[tied])
            counts = (places < self.kinds.size) & (self.kinds.take(places, mode="clip") == false.detections["kind"])
            yield places[counts], false.images[counts]


def mean_average_precision(images: Images) -> Figure:
    """Over the classes that have a true box. Exact for equal weights, and to first order for others.

    So a replicate of the bootstrap is one product with the images' influences, however many boxes there are.
    """
    ranking, true = _Ranking(images), [read().kinds for read in images]
    true_kinds, holders = np.concatenate(true), np.repeat(np.arange(len(true)), list(map(len, true)))
    false, of_matches, of_false = np.zeros((3, ranking.kinds.size))
    for places, _ in ranking.false_ones():
        np.add.at(false, places, 1.0)
    figure, of_true, kinds = 0.0, np.zeros(len(true_kinds)), np.unique(true_kinds)
    for kind in kinds.tolist():
        own, is_true = np.flatnonzero(ranking.kinds == kind), true_kinds == kind
        found = _average_precision(ranking.listed.detections[own], false[own].cumsum(), int(is_true.sum()))
        precision, of_matches[own], of_false[own] = found
        figure += precision
        # The figure stays as it is where all weights grow alike.
        of_true[is_true] = -(of_matches[own].sum() + of_false[own] @ false[own]) / is_true.sum()

    @functools.cache
    def influence() -> Floats:
        total = np.zeros(len(images))
        np.add.at(total, np.r_[ranking.listed.images, holders], np.r_[of_matches, of_true])
        for places, owners in ranking.false_ones():
            np.add.at(total, owners, of_false[places])
        return total

    def weighted(weights: Floats) -> Floats:
        excess = weights / weights.mean(axis=1, keepdims=True) - 1
        change = excess @ influence() if excess.any() else np.zeros(len(weights))
        return (figure + change) / max(len(kinds), 1)

    return weighted


def _average_precision(matches: Value, false_before: Floats, true: int) -> tuple[float, Floats, Floats]:
    """Of one class, with how fast it grows with the weight of each match, and of a false box just before that."""
    total, influence, burden = 0.0, np.zeros(len(matches)), np.zeros(len(matches))
    for bit in range(len(OVERLAPS)):
        hits, ignored = (np.flatnonzero(matches[field] & 1 << bit) for field in ("hits", "ignored"))
        found, tried = np.arange(1, len(hits) + 1), hits + 1 + false_before[hits] - ignored.searchsorted(hits)
        precisions = found / tried
        best = np.maximum.accumulate(precisions[::-1])[::-1]
        total += np.append(best, 0)[(found / true).searchsorted(_RECALLS)].mean()
        # Each hit counts with the precision at the next peak, which all detections before that peak share in.
        peaks = np.flatnonzero(precisions == best)
        shares = np.zeros(len(hits))
        shares[peaks] = np.diff(peaks, prepend=-1) / tried[peaks]
        influence[hits] += best + _from_here_on(shares)
        burden[hits] += shares * precisions
        influence[ignored] += np.append(_from_here_on(shares * precisions), 0)[hits.searchsorted(ignored)]
    scale = true * len(OVERLAPS)
    return total / len(OVERLAPS), (influence - _from_here_on(burden)) / scale, -_from_here_on(burden) / scale


def _from_here_on(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]
