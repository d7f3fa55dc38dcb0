"""All guards together keep their promises: in seeded simulations, and on networks that are really trained anew."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier
from tallies import quality_of_hits

from ovaction.worker.metrics.statistics import lowest_share
from ovaction.worker.tasks.score_guards import ScoreGuards

PASSES = ("better", "no-worse")


def simulated(random, classes, each, loss=0.0):
    """Two models that find the same samples hard, and the same classes. The second loses `loss` of all samples."""
    names = np.repeat(np.arange(classes), each)
    ease = random.normal(1.3, 0.5, classes)[names] + random.normal(size=len(names))
    old, new = ease + 0.4 * random.normal(size=(2, len(names))) > 0
    new &= random.random(len(names)) >= loss / old.mean()
    return quality_of_hits(old.tolist(), new.tolist(), names.astype(str).tolist(), 0.01)


@pytest.mark.parametrize(("classes", "each", "trials"), [(2, 150, 100), (10, 100, 60), (1000, 5, 20)])
def test_equal_models_are_seldom_worse_and_twice_the_allowed_loss_seldom_passes(classes, each, trials):
    random = np.random.default_rng(classes)
    assert sum(simulated(random, classes, each).direction == "worse" for _ in range(trials)) <= 0.1 * trials
    assert sum(simulated(random, classes, each, 0.02).direction in PASSES for _ in range(trials)) <= 0.05 * trials


@pytest.mark.parametrize(("classes", "each"), [(2, 5), (10, 5), (200, 10), (1000, 5)])
@pytest.mark.parametrize("noise", [0, 0.05, 0.3])
def test_a_class_of_five_is_never_wiped_out_unseen(classes, each, noise):
    random, names = np.random.default_rng(0), np.repeat(np.arange(classes), each)
    old, new = random.random((2, len(names))) >= noise
    old[names == 1], new[names == 1] = True, False
    quality = quality_of_hits(old.tolist(), new.tolist(), names.astype(str).tolist(), 0.01)
    assert "1" in quality.worse_classes or (noise > 0 and quality.gaps)


def test_networks_that_are_trained_from_other_seeds_raise_few_alarms():
    digits = np.loadtxt(Path(__file__).parents[3] / "examples/digits/digits.csv.gz", delimiter=",")
    digits = digits[np.random.default_rng(0).permutation(len(digits))]
    (pixels, labels), train = (digits[:, :64] / 16, digits[:, 64].astype(int)), np.arange(len(digits)) < 900
    with warnings.catch_warnings(action="ignore"):
        networks = [MLPClassifier(32, learning_rate_init=0.01, max_iter=60, random_state=seed) for seed in range(8)]
        scores = [network.fit(pixels[train], labels[train]).predict_proba(pixels[~train]) for network in networks]
    worse = changed = 0
    for old, new in itertools.permutations(scores, 2):
        right = np.column_stack([side.argmax(axis=1) == labels[~train] for side in (old, new)])
        quality = quality_of_hits(*right.T.tolist(), labels[~train].astype(str).tolist(), 0.01)
        guards = ScoreGuards(range(10))
        guards.add(old, new, right, are_probabilities=True)
        worse += quality.direction == "worse"
        changed += bool(quality.gaps or any(guards.of_scores(0.01, quality.gain_shown, None)))
    assert worse + changed <= 0.1 * 56


@pytest.mark.parametrize(("samples", "most_items"), [(60, 1), (300, 1), (100, 20)])
def test_an_agreement_below_its_limit_seldom_reaches_it(samples, most_items):
    random = np.random.default_rng(samples)

    def lowest():
        return lowest_share(1.0 * (random.random(samples) < 0.9499), random.integers(1, most_items + 1, samples) * 1.0)

    assert sum(lowest() >= 0.95 for _ in range(200)) <= 10
