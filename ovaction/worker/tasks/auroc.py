"""One score that tells two classes apart, where no threshold fits it, as a risk model or an anomaly detector gives."""

from collections.abc import Collection, Sequence

import numpy as np

from ovaction.records.quality import QualityMetric
from ovaction.worker.cases.samples.classes import plain
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.tasks.task import Figure, Floats, Lookup, Outputs, Scoring, Tally, Task, TaskSetup

_NEGATIVES = {"0", "false", "no", "good", "normal", "ok", "negative", "nominal"}


class Auroc(Scoring):
    """A tally's `counts` are its score and whether it is a positive."""

    name, resamples = "classify", 400
    metric: QualityMetric = "auroc"

    def figure(self, tallies: Sequence[Tally]) -> Figure:
        scores, is_positive = (np.array(column) for column in zip(*(tally.counts for tally in tallies), strict=True))
        order = np.argsort(scores, kind="stable")
        starts = np.flatnonzero(np.r_[True, scores[order][1:] != scores[order][:-1]])

        def auroc(weights: Floats) -> Floats:
            positives = np.add.reduceat((weights * is_positive)[:, order], starts, axis=1)
            negatives = np.add.reduceat((weights * ~is_positive)[:, order], starts, axis=1)
            wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
            return np.asarray(wins / np.maximum(positives.sum(axis=1) * negatives.sum(axis=1), 1e-300))

        return auroc

    def guessing(self, tallies: Sequence[Tally]) -> float:
        return 0.5


def ranked_tallies(scores: Sequence[float], is_positive: Sequence[bool]) -> list[Tally]:
    """A sample's own figure is the share of the other class that it is rightly ranked against."""
    positive = np.array(is_positive, bool)
    values = np.array(scores, np.float64)
    values = np.where(np.isnan(values), np.where(positive, -np.inf, np.inf), values)
    below = {}
    for side in (True, False):
        others = np.sort(values[positive != side])
        places = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
        below[side] = places / 2 / max(len(others), 1)
    own = np.where(positive, below[True], 1 - below[False])
    return [Tally(share, counts=pair) for share, *pair in zip(own.tolist(), values, positive, strict=True)]


def names_the_normal(labels: Collection[str]) -> bool:
    """Whether one label stands for all that is in order, as "good" does beside the kinds of defect."""
    return len(labels) > 1 and sum(plain(label) in _NEGATIVES for label in labels) == 1


class AnomalyScore(Auroc, Task[float]):
    def __init__(self, setup: TaskSetup, output: str) -> None:
        super().__init__(setup)
        self._output, self.outputs = output, {output}

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> float:
        return float(outputs[self._output].item())

    def tally(self, sample: ListedSample, answer: float | None) -> Tally:
        return self.tallies([sample], lambda _: answer)[sample]

    def tallies(self, samples: Sequence[ListedSample], answers: Lookup[float]) -> dict[ListedSample, Tally]:
        scores = [np.nan if (score := answers(sample)) is None else score for sample in samples]
        is_positive = [plain(sample.label or "") not in _NEGATIVES for sample in samples]
        return dict(zip(samples, ranked_tallies(scores, is_positive), strict=True))

    def in_words(self, answer: float) -> str:
        return f"scores {answer:.4g}"
