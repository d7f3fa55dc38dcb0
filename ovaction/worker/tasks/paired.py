"""The one paired test: how far a figure moved between two versions' tallies of the same samples, and how surely."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from ovaction.gate.verdict import direction_of
from ovaction.records.quality import METRICS, Quality
from ovaction.worker.faults import bad_data
from ovaction.worker.metrics.statistics import (
    CHANCE,
    Z,
    bootstrap,
    hits_needed,
    mcnemar,
    samples_needed,
    tango_interval,
)
from ovaction.worker.tasks.guards import class_losses, class_tallies
from ovaction.worker.tasks.task import Figure, Scoring, Tally

_LUCK = 0.5  # standard errors by which further samples may fall short of these
_FEWEST = 8  # fewer samples too often miss the long tail of a skewed loss altogether
_ROUNDING = 1e-4  # of a typical value: a sample that moves by less is neither fixed nor broken
# A loss that hits few samples wholly may show in none. Allowing for half of one such sample is the least that keeps
# a loss of twice max-drop from passing more than 5% of the time.
_UNSEEN_SHARE = 0.5


def quality_alone(scoring: Scoring, tallies: Sequence[Tally]) -> Quality:
    (filled,) = _with_values(scoring, tallies)
    figure = scoring.reported(whole_figure(scoring, filled))
    quality = Quality(scoring.metric, len(tallies), figure, class_tallies(None, tallies))
    return replace(quality, task=scoring.name, unit=scoring.unit, item=scoring.item, guessing=scoring.guessing(filled))


def paired_quality(scoring: Scoring, old: Sequence[Tally], new: Sequence[Tally], max_drop: float) -> Quality:
    """Holds what the tests show at 95%. The gate makes a direction of it."""
    old, new = _with_values(scoring, old, new)
    gains, values = gains_of(scoring, old, new), np.array([tally.value for tally in old], np.float64)
    least = _ROUNDING * float(np.abs(values).mean())
    losses = class_losses(scoring, old, new, max_drop)
    quality = replace(
        quality_alone(scoring, new),
        classes=class_tallies(old, new),
        old=scoring.reported(whole_figure(scoring, old)),
        fixed=int((gains > least).sum()),
        broke=int((gains < -least).sum()),
        worse_classes=losses.worse,
        gaps=losses.gaps,
        max_drop=max_drop,
    )
    # For right and wrong, the test has an exact form.
    return _exactly(quality) if scoring.metric == "accuracy" else _by_bootstrap(quality, scoring, old, new)


def with_strictest_samples(whole: Quality, own: Quality) -> Quality:
    """`own` is of one side's own samples. Added ones may settle a doubt, but not outvote a loss that those show."""
    assert own.old is not None
    metric = METRICS[own.metric]
    gain = ((own.fixed or 0) - (own.broke or 0)) / own.samples if own.unlabelled else metric.sign * (own.new - own.old)
    has_lost = gain < -(own.max_drop or 0.0) * (1 if metric.is_share else abs(own.old))
    ranks = ["worse", "unsure"] if has_lost else ["worse"]
    places = [ranks.index(each) if each in ranks else len(ranks) for each in map(direction_of, (whole, own))]
    return own if places[1] < places[0] else whole


def whole_figure(scoring: Scoring, tallies: Sequence[Tally]) -> float:
    return _unweighted(scoring.figure(tallies), len(tallies))


def _unweighted(figure: Figure, count: int) -> float:
    return float(figure(np.ones((1, count)))[0])


def gains_of(scoring: Scoring, old: Iterable[Tally], new: Iterable[Tally]) -> np.ndarray:
    """How much better each sample's own figure got. One that lost its answer has lost without limit."""
    was, now = (np.array([tally.value for tally in side], np.float64) for side in (old, new))
    gains = (now - was) * METRICS[scoring.metric].sign
    return np.where(np.isnan(gains), np.where(np.isnan(was), 0, -np.inf), gains)


def _exactly(quality: Quality) -> Quality:
    fixed, broke, count, max_drop = quality.fixed or 0, quality.broke or 0, quality.samples, quality.max_drop or 0.0

    low, high = tango_interval(fixed, broke, count)
    return replace(
        quality,
        low=low,
        high=high,
        gain_shown=mcnemar(fixed, broke) <= CHANCE,
        loss_shown=mcnemar(broke, fixed) <= CHANCE,
        within_drop=low >= -max_drop,
        samples_needed=None if low >= -max_drop else hits_needed(fixed, broke, count, max_drop),
    )


def _by_bootstrap(quality: Quality, scoring: Scoring, old: Sequence[Tally], new: Sequence[Tally]) -> Quality:
    metric, count = METRICS[scoring.metric], len(new)
    before, after = scoring.figure(old), scoring.figure(new)
    was = _unweighted(before, count)
    middle = _unweighted(after, count) - was
    allowed = (quality.max_drop or 0.0) * (1 if metric.is_share else abs(scoring.reported(was)))
    sizes, unseen = np.array([tally.size for tally in old], np.float64), _unseen(scoring, old, new)
    low, high, error = bootstrap(lambda weights: after(weights) - before(weights), sizes, unseen, scoring.resamples)

    def change(difference: float) -> float:
        return scoring.reported(was + difference) - scoring.reported(was)

    def gains_within(*bounds: float) -> list[float]:
        return sorted(metric.sign * change(bound) for bound in bounds)

    def settled_by(samples: int) -> bool:
        # The rule of three bounds what wasn't seen.
        reach = math.hypot((Z + _LUCK) * error * math.sqrt(count / samples), 3 * unseen / samples)
        least, most = gains_within(middle - reach, middle + reach)
        return samples >= _FEWEST and (least >= -allowed or most < 0)

    least, most = gains_within(low, high) if count >= _FEWEST else (-math.inf, math.inf)
    return replace(
        quality,
        low=change(low),
        high=change(high),
        gain_shown=least > 0,
        loss_shown=most < 0,
        within_drop=least >= -allowed,
        samples_needed=None if least >= -allowed else samples_needed(count, settled_by),
    )


def _unseen(scoring: Scoring, old: Sequence[Tally], new: Sequence[Tally]) -> float:
    """How far the value of a sample that isn't among these may move."""
    gains = gains_of(scoring, old, new)
    seen = float(max(np.abs(gains).max(), np.ptp(gains)))
    if METRICS[scoring.metric].is_share:
        return float(np.clip(np.abs(gains).max(), _UNSEEN_SHARE, 1))
    # Scores that mostly tie move in steps, as right and wrong do, and a few samples may show none of the steps.
    if scoring.metric == "score" and np.median(np.abs(gains)) == 0:
        return max(seen, float(np.mean([abs(tally.value or 0.0) for tally in old])))
    return seen


def _with_values(scoring: Scoring, *sides: Sequence[Tally]) -> Sequence[Sequence[Tally]]:
    """A sample without an answer counts as worse than any with one."""
    values = [tally.value for side in sides for tally in side if tally.value is not None]
    if len(values) == sum(map(len, sides)):
        return sides
    if not values:
        message = f"No sample has a finite {scoring.metric}. Look for NaN in the inputs."
        raise bad_data(message, "no sample has a figure")
    typical = sum(map(abs, values)) / len(values) or 1.0
    worst = min(min(values), max(values) - typical) if METRICS[scoring.metric].sign > 0 else max(values) + typical
    return [[replace(one, value=worst) if one.value is None else one for one in side] for side in sides]
