"""What an answer's text, order or labels don't show: the scores behind it, on which users put thresholds."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from ovaction.records.quality import Gap
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.score_guards import ScoreGuards, probabilities_of
from ovaction.worker.tasks.task import TaskSetup

USUAL_THRESHOLD = 0.5
_HIGH_THRESHOLDS = (0.7, 0.8, 0.9, 0.99)
_SLACK = 0.1  # how far past a threshold that nobody has named a score must move
_APART = 0.02  # two probabilities that a user would tell apart
_FEWEST = 5
_MOST_KEPT = 500


def spread_samples(setup: TaskSetup) -> set[ListedSample]:
    """A few hundred from all over the set, for which larger answers can be kept."""
    return set(setup.samples[:: len(setup.samples) // _MOST_KEPT + 1])


def are_probabilities(scores: Value) -> bool:
    return not ((scores < -_APART) | (scores > 1 + _APART)).any()


def as_probabilities(scores: Value) -> Value:
    """Of scores that stand each for itself."""
    return scores if are_probabilities(scores) else probabilities_of(scores[..., None])[..., 0]


def score_gaps(old: Value, new: Value, threshold: float | None = None) -> Iterator[Gap]:
    """Takes both versions' scores for the same things. Gives the first way in which they collapsed or are capped."""
    clause = next(_moves(np.ravel(old), np.ravel(new), threshold), None) if np.size(old) else None
    if clause:
        yield Gap(clause)


def _moves(old: Value, new: Value, threshold: float | None) -> Iterator[str]:
    if are_probabilities(old) != are_probabilities(new):
        yield f"its scores lay between {old.min():.3g} and {old.max():.3g}, and now {new.min():.3g} and {new.max():.3g}"
    was, now = as_probabilities(old), as_probabilities(new)
    is_at_cap = new == new.max()
    if np.count_nonzero(is_at_cap & (old > new + _APART)) >= _FEWEST and np.ptp(old[is_at_cap]) > 0:
        yield f"its scores are capped at {new.max():.3g}"
    limits = [(was, now, least, _SLACK) for least in (USUAL_THRESHOLD, *_HIGH_THRESHOLDS)]
    for before, after, least, slack in limits if threshold is None else [(old, new, threshold, _APART), *limits]:
        had, has = np.count_nonzero(before >= least), np.count_nonzero(after >= least)
        fell = had >= max(_FEWEST, np.sum(was >= USUAL_THRESHOLD) / 4) and np.sum(after >= least - slack) < had / 2
        # More scores above a high threshold may only be a surer model.
        rose = least not in _HIGH_THRESHOLDS and np.sum(after >= least + slack) >= 2 * had + _FEWEST
        if fell or rose:
            yield f"{has:,} of its scores reach {least:g}, where {had:,} did"


def unsampled_gaps(
    logits: Iterable[tuple[Value, Value]], sampled: Collection[int], names: Mapping[int, str]
) -> Iterator[Gap]:
    """For the classes that no sample has. Takes pairs of both versions' rows, with a column for each class."""
    guards, count = ScoreGuards(sampled), 0
    for old, new in logits:
        if old.shape == new.shape and old.size and old.shape[-1] > 2:
            guards.add(old, new, np.ones((len(old), 2)), are_probabilities=False)
            count += 1
    yield from guards.of_unsampled(names) if count else ()
