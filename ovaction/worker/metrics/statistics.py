"""Tests and bounds for two versions' results on the same samples."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CHANCE = 0.05  # for each side
Z = NormalDist().inv_cdf(1 - CHANCE)
_MOST_DRAWS, _FEWEST_RESAMPLES = 2 * 10**7, 200
_FUTURES, _PRIOR, _LIKELY = 200, 0.5, 0.8
_MOST_NEEDED = 10**9


def mcnemar(these: int, others: int) -> float:
    """The exact chance that so many of the samples on which two equally good models differ go one way."""
    return binomial_tail(these, these + others, 0.5)


def binomial_tail(least: int, trials: int, share: float) -> float:
    """The chance of at least so many hits."""
    hits = np.arange(least, trials + 1)
    log_factorials = np.r_[0, np.log(np.arange(1, trials + 1)).cumsum()]
    ways = log_factorials[trials] - log_factorials[hits] - log_factorials[trials - hits]
    return min(1.0, float(np.exp(ways + hits * math.log(share) + (trials - hits) * math.log1p(-share)).sum()))


def lowest_share(values: Floats, sizes: Floats) -> float:
    """The lower bound of a weighted mean of shares. It allows for one more sample, as large as any, that has none."""
    if not sizes.any():
        return 0.0
    values, sizes = np.r_[values, 0], np.r_[sizes, np.quantile(sizes[sizes > 0], 0.9)]
    # The bound is itself drawn, so it leaves a little room for that.
    return bootstrap(lambda weights: weights @ (values * sizes) / (weights @ sizes), sizes, 0, 4000, CHANCE * 0.9)[0]


def tango_interval(fixed: float, broke: float, samples: int) -> tuple[float, float]:
    """The gains in accuracy that Tango's score test doesn't reject. It needs no sample on which the two differ."""

    def gain_at(score: float) -> float:
        low, high = -1.0, 1.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if tango_score(fixed, broke, samples, middle) > score else (low, middle)
        return (low + high) / 2

    return gain_at(Z), gain_at(-Z)


def tango_score(fixed: Any, broke: Any, samples: float, gain: float) -> Any:
    """By how many standard errors the gain that was seen is above this one. The counts may be arrays."""
    # The likeliest share of broken samples, given the gain, is the root of a quadratic.
    linear = (2 * samples - fixed + broke) * gain - fixed - broke
    discriminant = linear**2 + 8 * samples * broke * gain * (1 - gain)
    broken_share = (np.maximum(discriminant, 0) ** 0.5 - linear) / (4 * samples)
    variance = samples * (2 * broken_share + gain * (1 - gain))
    return (fixed - broke - samples * gain) / np.maximum(variance, 1e-300) ** 0.5


def holm(chances: dict[str, float]) -> list[str]:
    """Those that are beyond chance even though all were tried."""
    beyond = []
    for rank, name in enumerate(sorted(chances, key=chances.__getitem__)):
        if chances[name] * (len(chances) - rank) > CHANCE:
            break
        beyond.append(name)
    return beyond


def bootstrap(
    difference: Callable[[Floats], Floats], sizes: Floats, unseen: float, resamples: int, chance: float = CHANCE
) -> tuple[float, float, float]:
    """The lower and upper bound of a difference, and its standard error, by a seeded Bayesian bootstrap.

    `difference` takes rows of weights for the samples. A plain bootstrap is too sure of a few samples, so each bound
    allows for one more that differs by `unseen` in its direction. For 0 and 1 that gives Clopper and Pearson's bounds.
    """
    random, count = np.random.default_rng(0), len(sizes)
    resamples = min(resamples, max(_FEWEST_RESAMPLES, _MOST_DRAWS // count))
    at_once = max(1, min(resamples, 2**17 // count))
    middles, lows, highs = [], [], []
    for _ in range(math.ceil(resamples / at_once)):
        weights = random.standard_exponential((at_once, count))
        extra, totals = random.standard_exponential(at_once) * sizes.mean(), weights @ sizes
        middles.append(difference(weights))
        lows.append((middles[-1] * totals - extra * unseen) / (totals + extra))
        highs.append((middles[-1] * totals + extra * unseen) / (totals + extra))
    return float(np.quantile(lows, chance)), float(np.quantile(highs, 1 - chance)), float(np.std(middles))


def losers_among(gains: Iterable[tuple[str, float, float]], max_drop: float) -> tuple[str, ...]:
    """The classes that lost more than `max_drop` beyond chance, the worst first.

    `gains` has, for each class in each sample: its name, how many of its items were gained, and how many it has.
    """
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
    for name, gain, size in gains:
        of_class = sums[name]
        of_class[gain < 0] += abs(gain)
        of_class[2] += gain**2
        of_class[3] += size

    def chance(fixed: float, broke: float, squares: float, size: float) -> float:
        if broke <= fixed:
            return 1.0
        # The items of one sample stand and fall together, so they count as one.
        together = squares / (fixed + broke)
        fixed, broke, size = fixed / together, broke / together, max(size, fixed + broke) / together
        # The score test knows of the allowed drop, and the exact one keeps it honest in a small class.
        beyond_drop = NormalDist().cdf(tango_score(fixed, broke, size, -min(max_drop, 1)))
        return max(beyond_drop, mcnemar(round(broke), round(fixed)))

    losers = holm({name: chance(*of_class) for name, of_class in sums.items()})
    return tuple(sorted(losers, key=lambda name: (sums[name][0] - sums[name][1]) / (sums[name][3] or 1)))


def hits_needed(fixed: int, broke: int, count: int, max_drop: float) -> int | None:
    """How many samples would more likely than not settle an accuracy. Further ones may break where these didn't."""
    random = np.random.default_rng(0)
    futures = random.dirichlet([fixed + _PRIOR, broke + _PRIOR, count - fixed - broke + _PRIOR], _FUTURES)
    # Many changes are truly neither better nor worse, and those take the most samples. Start from even odds of that.
    unequal = math.lgamma(fixed + _PRIOR) + math.lgamma(broke + _PRIOR) - math.lgamma(fixed + broke + 1)
    odds = math.exp(min(unequal + (fixed + broke) * math.log(2), 50)) / math.pi
    equal = round(_FUTURES / (1 + odds))
    futures[:equal, :2] = futures[:equal, :2].mean(axis=1, keepdims=True)

    def settled_by(samples: int) -> bool:
        won, lost = (random.multinomial(samples - count, futures)[:, :2] + (fixed, broke)).T.astype(np.float64)
        within = tango_score(won, lost, samples, -min(max_drop, 1)) >= Z
        worse = lost - won > Z * np.sqrt(lost + won) + 1
        return bool(np.mean(within | worse) >= _LIKELY)

    return samples_needed(count, settled_by)


def samples_needed(count: int, settled_by: Callable[[int], bool]) -> int | None:
    """A round number. None where none would do."""
    samples = count
    while samples < _MOST_NEEDED:
        samples = math.ceil(samples * 1.1)
        if settled_by(samples):
            step = 10 ** max(len(str(samples)) - 2, 0)
            return int(math.ceil(samples / step) * step)
    return None
