"""The statistics agree with scipy's, and keep their promises in seeded simulations."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import optimize, stats
from tallies import quality_of_hits, quality_of_scores

from ovaction.worker.metrics import statistics

PASSES = ("better", "no-worse")


def bounds_of_mean(values, sizes, unseen):
    return statistics.bootstrap(lambda weights: weights @ (values * sizes) / (weights @ sizes), sizes, unseen, 2000)[:2]


def hits(fixed, broke, samples, name="a"):
    same = samples - fixed - broke
    return [False] * fixed + [True] * (broke + same), [True] * fixed + [False] * broke + [True] * same, [name] * samples


@pytest.mark.parametrize(("these", "others"), [(5, 0), (4, 0), (0, 3), (12, 5), (500, 440), (20_300, 20_000)])
def test_mcnemar_is_scipys_binomial_test(these, others):
    expected = stats.binomtest(these, these + others, alternative="greater").pvalue
    assert statistics.mcnemar(these, others) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("counts", [(0, 0, 300), (0, 5, 40), (12, 3, 100), (40, 55, 1200), (3, 0, 4)])
def test_tangos_bounds_are_where_a_numerically_fitted_score_test_rejects(counts):
    fixed, broke, samples = counts

    def score(gain):
        def unlikeliness(broken):
            return -stats.multinomial.logpmf(
                [fixed, broke, samples - fixed - broke], samples, [broken + gain, broken, 1 - 2 * broken - gain]
            )

        limits = (max(0, -gain), (1 - gain) / 2)
        broken = optimize.minimize_scalar(unlikeliness, bounds=limits, options={"xatol": 1e-10}).x
        return (fixed - broke - samples * gain) / math.sqrt(samples * (2 * broken + gain - gain**2))

    scores = [score(bound) for bound in statistics.tango_interval(*counts)]
    assert scores == pytest.approx(stats.norm.ppf([0.95, 0.05]), abs=1e-3)


def test_holm_stops_at_the_first_that_chance_explains():
    assert statistics.holm({"a": 0.03, "b": 0.012, "c": 0.016, "d": 0.04}) == ["b", "c"]


def test_the_bootstrap_is_scipys_for_many_samples_and_clopper_pearson_for_zeros_and_ones():
    random = np.random.default_rng(1)
    values, weights = random.normal(0.3, 1, 2000), random.integers(5, 50, 2000).astype(float)
    theirs = stats.bootstrap(
        (values, weights),
        lambda values, weights, axis: np.average(values, axis, weights),
        paired=True,
        n_resamples=1000,
        confidence_level=0.9,
        method="percentile",
        rng=random,
    )
    ours = bounds_of_mean(values, weights, np.abs(values).max())
    assert ours == pytest.approx(theirs.confidence_interval, abs=0.006)

    _, high = bounds_of_mean(np.repeat([1.0, 0.0], [2, 38]), np.ones(40), 1)
    assert high == pytest.approx(stats.binomtest(2, 40).proportion_ci(0.9).high, abs=0.006)


@pytest.mark.parametrize(
    ("fixed", "broke", "samples", "direction"),
    [
        (5, 0, 20, "better"),
        (4, 0, 400, "no-worse"),
        (0, 0, 300, "no-worse"),
        (0, 0, 100, "unsure"),
        (0, 4, 20, "unsure"),
        (0, 5, 20, "worse"),
        (0, 20, 10_000, "no-worse"),
    ],
)
def test_direction_of_accuracy(fixed, broke, samples, direction):
    quality = quality_of_hits(*hits(fixed, broke, samples), 0.01)
    assert (quality.direction, quality.fixed, quality.broke) == (direction, fixed, broke)
    assert quality.low < quality.new - quality.old < quality.high


def test_a_class_that_is_lost_outweighs_a_gain_unless_the_drop_is_allowed():
    both = [rest + eights for rest, eights in zip(hits(90, 2, 1000), hits(0, 35, 110, "eight"), strict=True)]
    quality = quality_of_hits(*both, 0.01)
    assert (quality.direction, quality.worse_classes) == ("worse", ("eight",))
    assert [(tally.old, tally.new) for tally in quality.classes] == [(910, 998), (110, 75)]
    assert quality_of_hits(*both, 0.3).direction == "better"


@pytest.mark.parametrize(("fixed", "broke", "samples"), [(0.002, 0.002, 100), (0.02, 0.02, 100), (0.01, 0.04, 60)])
def test_as_many_samples_as_an_unsure_result_asks_for_settle_it_more_often_than_not(fixed, broke, samples):
    random, settled = np.random.default_rng(0), []

    def drawn(count):
        return random.multinomial(count, [fixed, broke, 1 - fixed - broke])[:2]

    for _ in range(30):
        counts = drawn(samples)
        needed = quality_of_hits(*hits(*counts, samples), 0.01).samples_needed
        if needed and needed < 5000:
            settled.append(
                quality_of_hits(*hits(*counts + drawn(needed - samples), needed), 0.01).direction != "unsure"
            )
    assert len(settled) > 15 and np.mean(settled) > 0.5


def test_a_lower_error_or_perplexity_is_better_and_the_drop_is_a_share_of_the_old_figure():
    old = np.linspace(2, 4, 50)
    assert quality_of_scores("error", old, old * 0.9, 0.01).direction == "better"
    assert quality_of_scores("score", old, old * 0.9, 0.01).direction == "worse"
    assert quality_of_scores("error", old, old * 1.005, 0.01).direction == "no-worse"
    assert quality_of_scores("error", old[:4], old[:4] * 0.9, 0.01).samples_needed == 8

    tokens = np.arange(1, 51)
    quality = quality_of_scores("perplexity", old, old + 0.02, 0.01, tokens)
    assert quality.old == pytest.approx(math.exp((old * tokens).sum() / tokens.sum()))
    assert (quality.direction, quality.broke, quality.high) == ("worse", 50, pytest.approx(quality.new - quality.old))


@pytest.mark.parametrize(("samples", "classes"), [(12, 2), (300, 1), (1000, 10)])
def test_simulated_classifiers(samples, classes):
    random = np.random.default_rng(samples)

    def directions(fixed, broke):
        for _ in range(200):
            kinds = random.choice(3, samples, p=[fixed, broke, 1 - fixed - broke])
            names = random.integers(classes, size=samples).astype(str)
            yield quality_of_hits((kinds != 0).tolist(), (kinds != 1).tolist(), names.tolist(), 0.01).direction

    assert Counter(directions(0.05, 0.05))["worse"] <= 20
    for fixed in (0, 0.03):
        assert sum(direction in PASSES for direction in directions(fixed, fixed + 0.02)) <= 10


@pytest.mark.parametrize("samples", [5, 8, 12, 30])
@pytest.mark.parametrize("kind", ["normal", "skewed", "steps"])
def test_simulated_scores_hold_for_few_samples_too(samples, kind):
    random = np.random.default_rng(samples)

    def differences(loss):
        if kind == "steps":
            return random.choice([1, -1, 0], samples, p=[0.01, 0.01 + loss, 0.98 - loss])
        noise = random.normal(size=samples) if kind == "normal" else 1 - random.exponential(size=samples)
        return 0.05 * noise - loss

    def directions(loss):
        old = np.ones(samples)
        return Counter(quality_of_scores("score", old, old + differences(loss), 0.01).direction for _ in range(200))

    assert directions(0)["worse"] <= 20
    lost = directions(0.02)
    assert lost["better"] + lost["no-worse"] <= 10
