"""What a classifier's top class doesn't show: its scores, on which users put thresholds, and classes with no sample."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from ovaction.records.quality import Gap
from ovaction.text import first_few
from ovaction.worker.metrics.statistics import Z
from ovaction.worker.model.values import Value

_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SLACK = 0.1  # how far below a threshold that nobody has named a score must fall
_MANY = 0.25  # the share of samples from which a threshold or a cap matters
_APART = 0.02  # two probabilities that a user would tell apart
_UNRELATED = 0.25  # a correlation. Networks that were trained from other seeds stay well above it.
_LEAST_PROBABILITY = 1e-6
_NOISE_MARGIN = 3
_ROUNDING = 2**-8


class ScoreGuards:
    """Sees both versions' scores of each sample once, and keeps a few numbers of them."""

    def __init__(self, sampled: Collection[int]) -> None:
        self._sampled = sorted(sampled)
        self._tops: list[Value] = []  # for each sample: both top probabilities, and whether each version is right
        self._others: list[Value] = []  # how alike the two order the other classes
        self._error: Value = 0.0  # by class, in logits, like the next
        self._squares: Value = 0.0

    def add(self, old: Value, new: Value, right: Value, are_probabilities: bool) -> None:
        """Takes a row of scores for each of some samples. `right` has a column for each version."""
        both = np.stack([old, new]).astype(np.float64)
        if both.shape[-1] == 1:
            both = np.concatenate([1 - both if are_probabilities else 0 * both, both], axis=-1)
        logits = np.log(np.maximum(both, _LEAST_PROBABILITY)) if are_probabilities else np.nan_to_num(both, neginf=-1e4)
        probabilities = both if are_probabilities else probabilities_of(logits)
        self._tops.append(np.column_stack([*probabilities.max(axis=-1), right]))
        sampled = [index for index in self._sampled if 0 <= index < both.shape[-1]] or slice(None)
        centred = logits - logits[..., sampled].mean(axis=-1, keepdims=True)
        self._error += np.square(centred[1] - centred[0]).sum(axis=0)
        self._squares += np.square(centred[0]).sum(axis=0)
        is_other = np.arange(both.shape[-1]) != logits[0].argmax(axis=-1)[:, None]
        self._others.append(_correlations(*(side[is_other].reshape(len(side), -1) for side in logits)))

    def of_scores(self, allowed: float, has_gained: bool, threshold: float | None) -> Iterator[str]:
        """Clauses on scores that collapsed, are capped, or lost their order."""
        old, new, was_right, is_right = np.concatenate(self._tops).T
        count, sure = len(old), (was_right * is_right).astype(bool)
        values, ties = np.unique(new, return_counts=True)
        cap = values[ties.argmax()]
        if ties.max() >= 5 and np.mean((new == cap) & (np.abs(old - cap) > _APART)) > _MANY > np.mean(
            old == _mode(old)
        ):
            yield f"its top probability is now {cap:.2g} for {ties.max() / count:.0%} of the samples"
        for least, slack in (dict.fromkeys(_THRESHOLDS, _SLACK) | ({threshold: _APART} if threshold else {})).items():
            before, after = (np.count_nonzero(sure & (side >= least)) for side in (old, new))
            if before >= max(_MANY * count, 5) and np.count_nonzero(sure & (new >= least - slack)) < before / 2:
                yield f"{after:,} samples reach a probability of {least:g}, where {before:,} did"
        was, now = _brier(old, was_right), _brier(new, is_right)
        if (now - was).mean() - Z * (now - was).std() / math.sqrt(count) > allowed + was.mean() / 4:
            yield f"its probabilities fit worse (the top one averaged {old.mean():.2f}, and now {new.mean():.2f})"
        if not has_gained and self._lost_order(old, new):
            yield "its scores have lost their order"

    def _lost_order(self, old: Value, new: Value) -> bool:
        """Of the samples by confidence, or of the classes after the first. A better model may well have another."""
        others = np.concatenate(self._others)
        others = others[~np.isnan(others)]
        among_samples = _correlations(_ranks(old)[None], _ranks(new)[None])[0] if old.std() > _APART else 1.0
        found = [(among_samples, len(old)), *([(others.mean(), others.size)] if others.size else [])]
        return any(correlation + 2 / math.sqrt(count) < _UNRELATED for correlation, count in found)

    def of_unsampled(self, names: Mapping[int, str]) -> Iterator[Gap]:
        """The classes with samples show what this change does harmlessly. One without counts if it moves far more."""
        is_sampled = np.isin(np.arange(len(self._error)), self._sampled)
        if is_sampled.all() or not is_sampled.any():
            return
        drifts = np.sqrt(self._error / np.maximum(self._squares, 1e-30))
        stands_out = self._error > _NOISE_MARGIN**2 * self._error[is_sampled].max()
        moved = np.flatnonzero(stands_out & (drifts > _ROUNDING))
        if moved.size:
            listed = first_few([f'"{names.get(index, index)}"' for index in moved[np.argsort(-drifts[moved])]], 3)
            yield Gap(f"the scores of {listed} moved, which no sample has", drift=float(drifts[moved].max()))


def probabilities_of(logits: Value) -> Value:
    """The softmax along the last axis, or the sigmoid of a single logit."""
    with np.errstate(all="ignore"):
        if logits.shape[-1] == 1:
            return 1 / (1 + np.exp(-logits))
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)


def _brier(top: Value, is_right: Value) -> Value:
    """The squared error of the right class's probability, as far as the top one tells it."""
    return np.where(is_right, 1 - top, np.maximum(top, 1 - top)) ** 2


def _mode(values: Value) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _ranks(values: Value) -> Value:
    return np.searchsorted(np.sort(values), values).astype(np.float64)


def _correlations(old: Value, new: Value) -> Value:
    """Of each row. NaN where the old one has no order, and 0 where only the new one has none."""
    old, new = old - old.mean(axis=-1, keepdims=True), new - new.mean(axis=-1, keepdims=True)
    spreads = [np.linalg.norm(side, axis=-1) for side in (old, new)]
    return np.where(spreads[0] > 1e-6, (old * new).sum(axis=-1) / np.maximum(spreads[0] * spreads[1], 1e-30), np.nan)
