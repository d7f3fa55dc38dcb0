"""Whether a new version is better or worse than the old one, from both versions' results on the same samples."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ovaction.records.quality import ClassTally, Direction, Quality, QualityMetric

Floats = NDArray[np.float64]

CHANCE = 0.05  # for each side
_Z = NormalDist().inv_cdf(1 - CHANCE)
_RESAMPLES = 2000
_FEWEST = 8  # fewer scores too often miss the long tail of a skewed loss altogether
_ROUNDING = 1e-4  # of a typical score: a sample that moves by less is neither fixed nor broken
_MOST_NEEDED = 10**9


def quality_of_hits(
    old: Sequence[bool] | None, new: Sequence[bool], classes: Sequence[str], max_drop: float
) -> Quality:
    """Accuracy, from whether each version gets each sample right, and each sample's class."""
    count, sizes = len(new), Counter(classes)
    right = Counter(name for name, hit in zip(classes, new, strict=True) if hit)
    if old is None:
        tallies = tuple(ClassTally(name, size, right[name]) for name, size in sizes.items())
        return Quality("accuracy", count, right.total() / count, tallies)

    fixed = Counter(name for name, was, now in zip(classes, old, new, strict=True) if now and not was)
    broke = Counter(name for name, was, now in zip(classes, old, new, strict=True) if was and not now)
    gains, losses = fixed.total(), broke.total()
    low, high = tango_interval(gains, losses, count)
    worse_classes = _worse_classes(sizes, fixed, broke, max_drop)
    direction = direction_of(
        class_lost=bool(worse_classes),
        gained=mcnemar(gains, losses) <= CHANCE,
        within_drop=low >= -max_drop,
        lost=mcnemar(losses, gains) <= CHANCE,
    )

    def settled_by(samples: int) -> bool:
        low, high = tango_interval(gains * samples / count, losses * samples / count, samples)
        return low >= -max_drop or high < 0

    return Quality(
        "accuracy",
        count,
        new=right.total() / count,
        classes=tuple(
            ClassTally(name, size, right[name], right[name] - fixed[name] + broke[name]) for name, size in sizes.items()
        ),
        old=(right.total() - gains + losses) / count,
        low=low,
        high=high,
        direction=direction,
        fixed=gains,
        broke=losses,
        worse_classes=worse_classes,
        max_drop=max_drop,
        samples_needed=_samples_needed(count, settled_by) if direction == "unsure" else None,
    )


def quality_of_scores(
    metric: QualityMetric, old: ArrayLike | None, new: ArrayLike, max_drop: float, weights: ArrayLike | None = None
) -> Quality:
    """From a finite value for each sample: its score, its error, or for perplexity its mean loss in nats.

    A sample counts as much as its weight, such as a text's number of tokens.
    """
    now = np.asarray(new, np.float64)
    count = len(now)
    weights = np.ones(count) if weights is None else np.asarray(weights, np.float64)

    def figure(mean: float) -> float:
        return math.exp(min(mean, 700)) if metric == "perplexity" else mean

    new_mean = float(np.average(now, weights=weights))
    if old is None:
        return Quality(metric, count, figure(new_mean))

    was = np.asarray(old, np.float64)
    old_mean = float(np.average(was, weights=weights))
    differences = now - was
    typical = float(np.abs(was).mean())
    unseen = float(max(np.abs(differences).max(), np.ptp(differences)))
    # Scores that mostly tie move in steps, as right and wrong do, and a few samples may show none of the steps.
    if metric == "score" and np.median(np.abs(differences)) == 0:
        unseen = max(unseen, typical)
    sign = 1 if metric == "score" else -1
    allowed = max_drop * abs(figure(old_mean))

    def change(difference: float) -> float:
        return figure(old_mean + difference) - figure(old_mean)

    def direction_within(bounds: tuple[float, float]) -> Direction:
        least, most = sorted(sign * change(bound) for bound in bounds)
        return direction_of(class_lost=False, gained=least > 0, within_drop=least >= -allowed, lost=most < 0)

    def settled_by(samples: int) -> bool:
        # The rule of three bounds what wasn't seen.
        reach = math.hypot(_Z * float(differences.std()) / math.sqrt(samples), 3 * unseen / samples)
        middle = new_mean - old_mean
        return samples >= _FEWEST and direction_within((middle - reach, middle + reach)) != "unsure"

    bounds = bootstrap_interval(differences, weights, unseen)
    direction = direction_within(bounds) if count >= _FEWEST else "unsure"
    return Quality(
        metric,
        count,
        new=figure(new_mean),
        old=figure(old_mean),
        low=change(bounds[0]),
        high=change(bounds[1]),
        direction=direction,
        fixed=int((sign * differences > _ROUNDING * typical).sum()),
        broke=int((sign * differences < -_ROUNDING * typical).sum()),
        max_drop=max_drop,
        samples_needed=_samples_needed(count, settled_by) if direction == "unsure" else None,
    )


def direction_of(*, class_lost: bool, gained: bool, within_drop: bool, lost: bool) -> Direction:
    """Each of the four holds only where it does so beyond chance."""
    if class_lost:
        return "worse"
    if gained:
        return "better"
    if within_drop:
        return "no-worse"
    return "worse" if lost else "unsure"


def mcnemar(these: int, others: int) -> float:
    """The exact chance that so many of the samples on which two equally good models differ go one way."""
    tosses = these + others
    logarithm = math.lgamma(tosses + 1) - tosses * math.log(2)
    terms = (logarithm - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1) for heads in range(these, tosses + 1))
    return min(1.0, math.fsum(map(math.exp, terms)))


def tango_interval(fixed: float, broke: float, samples: int) -> tuple[float, float]:
    """The gains in accuracy that Tango's score test doesn't reject. It needs no sample on which the two differ."""

    def gain_at(score: float) -> float:
        low, high = -1.0, 1.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if tango_score(fixed, broke, samples, middle) > score else (low, middle)
        return (low + high) / 2

    return gain_at(_Z), gain_at(-_Z)


def tango_score(fixed: float, broke: float, samples: int, gain: float) -> float:
    """By how many standard errors the gain that was seen is above this one."""
    # The likeliest share of broken samples, given the gain, is the root of a quadratic.
    linear = (2 * samples - fixed + broke) * gain - fixed - broke
    discriminant = linear**2 + 8 * samples * broke * gain * (1 - gain)
    broken_share = (math.sqrt(max(discriminant, 0)) - linear) / (4 * samples)
    variance = samples * (2 * broken_share + gain * (1 - gain))
    return (fixed - broke - samples * gain) / math.sqrt(max(variance, 1e-300))


def holm(chances: dict[str, float]) -> list[str]:
    """Those that are beyond chance even though all were tried."""
    beyond = []
    for rank, name in enumerate(sorted(chances, key=chances.__getitem__)):
        if chances[name] * (len(chances) - rank) > CHANCE:
            break
        beyond.append(name)
    return beyond


def bootstrap_interval(differences: Floats, weights: Floats, unseen: float) -> tuple[float, float]:
    """Bounds on the weighted mean, by a seeded Bayesian bootstrap.

    A plain one is too sure of a few samples, so each bound allows for one more that differs by `unseen` in its
    direction. For values of 0 and 1 that gives Clopper and Pearson's exact bounds.
    """
    random = np.random.default_rng(0)
    at_once = max(1, min(_RESAMPLES, 2**17 // len(weights)))
    lows, highs = [], []
    for _ in range(math.ceil(_RESAMPLES / at_once)):
        shares = random.standard_exponential((at_once, len(weights))) * weights
        extra = random.standard_exponential(at_once) * weights.mean()
        sums, totals = (shares * differences).sum(axis=1), shares.sum(axis=1) + extra
        lows.append((sums - extra * unseen) / totals)
        highs.append((sums + extra * unseen) / totals)
    return float(np.quantile(lows, CHANCE)), float(np.quantile(highs, 1 - CHANCE))


def _worse_classes(sizes: Counter[str], fixed: Counter[str], broke: Counter[str], max_drop: float) -> tuple[str, ...]:
    def chance(name: str) -> float:
        # The score test knows of the allowed drop, and the exact one keeps it honest in a small class.
        beyond_drop = NormalDist().cdf(tango_score(fixed[name], broke[name], sizes[name], -min(max_drop, 1)))
        return max(beyond_drop, mcnemar(broke[name], fixed[name]))

    worse = holm({name: chance(name) for name in sizes})
    return tuple(sorted(worse, key=lambda name: (fixed[name] - broke[name]) / sizes[name]))


def _samples_needed(count: int, settled_by: Callable[[int], bool]) -> int | None:
    """Supposes that further samples are like the present ones. None where no number would do."""
    samples = count
    while samples < _MOST_NEEDED:
        samples = math.ceil(samples * 1.1)
        if settled_by(samples):
            step = 10 ** max(len(str(samples)) - 2, 0)
            return int(math.ceil(samples / step) * step)
    return None
