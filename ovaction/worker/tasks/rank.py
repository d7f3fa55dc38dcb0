"""Rerankers: a score for each pair of a query and a passage, judged by nDCG at 10."""

from collections.abc import Iterator, Sequence

import numpy as np

from ovaction.records.quality import Gap
from ovaction.text import counted
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks.search import Search, SearchAnswer, refuse_if_empty, relevance_of
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Outputs, Tally
from ovaction.worker.tasks.thresholds import score_gaps

_HAIR = 0.05  # of the spread of all scores: two passages that are closer have no order to keep
_LEAST_PROBABILITY = 1e-7


class Reranking(Search):
    name = "rank"
    why_guessing = "Check the labels, and that text holds the query. Give each query several passages."

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> SearchAnswer:
        """Of two scores, the second is for a relevant passage."""
        name = next((name for name, value in outputs.items() if is_float(value) and value.size in (1, 2)), None)
        if name is None:
            message = 'task = "rank" needs an output with one score for a pair of texts. Set another task.'
            raise bad_data(message, "the model gives no score")
        self.outputs, scores = {name}, outputs[name].astype(np.float64).ravel()
        is_difference = scores.size == 2 and not self.setup.meanings[name].is_probability
        return SearchAnswer(sample.digest, scores[1] - scores[0] if is_difference else scores[-1], {})

    def tallies(self, samples: Sequence[ListedSample], answers: Lookup[SearchAnswer]) -> dict[ListedSample, Tally]:
        tallies = {}
        for rows in self.queries_of(samples):
            gains = np.array([relevance_of(row) for row in rows])
            if gains.any():
                tallies[rows[0]] = self.ndcg_tally(rows[0], rows, _scores(rows, answers), gains)
        return refuse_if_empty(tallies)

    def agreement(self, evidence: Evidence[SearchAnswer]) -> Agreed:
        """The order is the same where each of the old first ten stays above all that were clearly below it."""
        assert isinstance(evidence.old_task, Reranking)
        queries = [rows for rows in self.queries_of(evidence.samples) if rows[1:]]
        every = _scores(evidence.samples, evidence.old)
        every = every[np.isfinite(every)]
        scale = _as_logits if ((every >= 0) & (every <= 1)).all() else np.asarray
        hair, tallies = _HAIR * scale(every).std() if every.size else 0, {}
        for rows in queries:
            old, new = _scores(rows, evidence.old), _scores(rows, evidence.new)
            first = evidence.old_task.remember(rows[0], rows, old, old == old.max())
            self.remember(rows[0], rows, new, old == old.max())
            was_above = scale(old)[first, None] > scale(old) + hair
            if was_above.any():
                tallies[rows[0]] = Tally(float((new[first, None] > new)[was_above].all()))
        same = sum(bool(tally.value) for tally in tallies.values())
        return Agreed(tallies, f"the same order for {same:,} of {counted(len(tallies), 'query')}")

    def gaps(self, evidence: Evidence[SearchAnswer]) -> Iterator[Gap]:
        old, new = (_scores(self.setup.samples, answers) for answers in (evidence.old, evidence.new))
        both = np.isfinite(old) & np.isfinite(new)
        yield from score_gaps(old[both], new[both], self.setup.version.settings.threshold)


def _scores(rows: Sequence[ListedSample], answers: Lookup[SearchAnswer]) -> Value:
    """A row without a score comes last."""
    scores = np.array([answer.values if (answer := answers(row)) else np.nan for row in rows], np.float64)
    return np.where(np.isnan(scores), -np.inf, scores)


def _as_logits(shares: Value) -> Value:
    shares = np.clip(shares, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return np.log(shares / (1 - shares))
