"""What is kept of one step's logits, and how far apart two steps are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ovaction.worker.faults import Fault

Logits: TypeAlias = Any  # an array whose last axis is the vocabulary

# So far below the top, a token is never chosen. A model that bans one gives it minus infinity, or nearly.
_LOWEST = -100.0
_LIKELIEST = 256
_SAMPLED = 256


def from_top(row: Logits) -> Logits:
    """Decoding doesn't see a shift of all logits."""
    top = row.max()
    if not np.isfinite(top):
        raise Fault("execute-error", "The logits hold a NaN or an infinity.")
    return np.maximum(row - top, _LOWEST)


def centred(row: Logits) -> Logits:
    wide = row.astype(np.float64)
    return wide - wide.mean()


def apart(got: Logits, expected: Logits) -> float:
    """The error of one step's logits, as a share of their spread."""
    return relative_error(centred(from_top(got)), centred(from_top(expected)))


def relative_error(got: Any, expected: Any) -> float:
    """Infinite where there is no figure."""
    if np.shape(got) != np.shape(expected):
        return math.inf
    with np.errstate(all="ignore"):
        wide = np.asarray(expected, np.float64)
        error = np.linalg.norm(np.asarray(got, np.float64) - wide)
        share = float(error / np.linalg.norm(wide)) if error else 0.0
    return math.inf if math.isnan(share) else share


@dataclass(frozen=True)
class Step:
    """The logits of the likeliest tokens and of a sample of the rest: 4 KB, whatever the vocabulary."""

    vocabulary: int
    ids: Any  # the likeliest first
    logits: Logits
    rest: float  # the weight of all but the likeliest, where that of the top token is 1
    top: int
    loss: float  # in nats, on the token that really follows; 0 where none does
    ending: float = 0.0  # the log of the chance that the text ends here

    @property
    def chances(self) -> Any:
        """The sample stands for all the rest."""
        weights = np.exp(self.logits.astype(np.float64))
        sample = weights[_LIKELIEST:]
        if sample.size:
            sample *= self.rest / sample.sum()
        return weights / weights.sum()


def step_of(row: Logits, index: int, following: int | None, like: Step | None = None, ends: Sequence[int] = ()) -> Step:
    """It keeps the same tokens as `like`, if that has the same vocabulary."""
    logits = from_top(row)
    ids = like.ids if like and like.vocabulary == len(row) else _kept_ids(logits, index)
    weights = np.exp(logits)
    total = float(weights.sum(dtype=np.float64))
    rest = max(total - float(weights[ids[:_LIKELIEST]].sum(dtype=np.float64)), math.exp(_LOWEST))
    loss = 0.0 if following is None else math.log(total) - float(logits[following])
    ending = max((float(logits[end]) for end in ends if end < len(row)), default=0.0) - math.log(total)
    return Step(len(row), ids, logits[ids], rest, int(logits.argmax()), loss, ending)


def _kept_ids(logits: Logits, index: int) -> Any:
    if len(logits) <= _LIKELIEST:
        return np.arange(len(logits), dtype=np.int32)
    likeliest = np.argpartition(logits, -_LIKELIEST)[-_LIKELIEST:]
    # The sample moves on with each step, so that a long passage looks at every token.
    stride = math.ceil(len(logits) / _SAMPLED)
    sample = np.setdiff1d(np.arange(index % stride, len(logits), stride), likeliest, assume_unique=True)
    return np.concatenate([likeliest, sample]).astype(np.int32)


def divergence(old: Step, new: Step) -> float:
    """Kullback and Leibler's, in nats."""
    before, after = old.chances, new.chances
    return max(float(np.sum(before * np.log(before / after))), 0.0)
