"""What embedders and rerankers share: queries with their passages, nDCG at 10, and a query's results as a list."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ovaction.records.quality import QualityMetric, View
from ovaction.text import one_line
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.task import Lookup, Tally, Task, TaskSetup

DEPTH = 10
_DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
_MOST_LISTED = 5


class SearchAnswer(NamedTuple):
    digest: bytes  # of its sample
    values: Value  # a reranker's score, or a vector for each of the sample's texts
    others: dict[str, Value]  # by output, vectors that stand for what `values` leave out


class Row(NamedTuple):
    """A query and a passage, by their digests."""

    query: bytes
    passage: bytes


class Search(Task[SearchAnswer]):
    """Its samples are judged together, so a subclass has `tallies`."""

    metric: QualityMetric = "ndcg"
    unit = item = "query"
    is_private = has_private_labels = True

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._rows: dict[ListedSample, Row] = {}
        self._found: dict[bytes, list[tuple[ListedSample, bool]]] = {}  # by query: each result, and if it is right

    def row_of(self, sample: ListedSample) -> Row:
        if sample not in self._rows:
            texts = [sample.read().fields.get(column) for column in ("text", "text_pair")]
            if not all(isinstance(text, str) for text in texts):
                message = f"{sample.name} needs a query under text, and a passage under text_pair."
                raise bad_data(message, "a row lacks a text")
            digests = (hashlib.blake2b(ascii(text).encode(), digest_size=16).digest() for text in texts)
            self._rows[sample] = Row(*digests)
        return self._rows[sample]

    def queries_of(self, samples: Iterable[ListedSample]) -> list[list[ListedSample]]:
        """The rows that share a text."""
        queries: dict[bytes, list[ListedSample]] = {}
        for sample in samples:
            queries.setdefault(self.row_of(sample).query, []).append(sample)
        return list(queries.values())

    def remember(self, query: ListedSample, results: Sequence[ListedSample], scores: Value, gains: Value) -> Value:
        """Keeps a query's first results for the reports, and gives the positions of the first ten."""
        order = ranking(scores, gains)
        self._found[query.digest] = [(results[at], bool(gains[at] > 0)) for at in order[:_MOST_LISTED]]
        return order

    def ndcg_tally(self, query: ListedSample, results: Sequence[ListedSample], scores: Value, gains: Value) -> Tally:
        """Its counts are the figure of a random order."""
        order = self.remember(query, results, scores, gains)
        best = np.sort(gains[gains > 0])[::-1][:DEPTH]
        ideal, discounts = best @ _DISCOUNTS[: len(best)], _DISCOUNTS[: len(order)]
        return Tally(float(gains[order] @ discounts / ideal), counts=float(gains.mean() * discounts.sum() / ideal))

    def tally(self, sample: ListedSample, answer: SearchAnswer | None) -> Tally:
        return self.tallies([sample], lambda _: answer)[sample]

    def guessing(self, tallies: Sequence[Tally]) -> float:
        return float(np.mean([tally.counts for tally in tallies]))

    def in_words(self, answer: SearchAnswer) -> str:
        found = self._found.get(answer.digest)
        return f'"{one_line(_shown(found[0][0]), 60)}" first' if found else "nothing"

    def label_in_words(self, sample: ListedSample) -> str:
        rows = (one for one, row in self._rows.items() if row.query == self.row_of(sample).query and one.has_label)
        return _shown(max(rows, key=relevance_of))

    def view(self, sample: ListedSample, answers: Lookup[SearchAnswer], truth: SearchAnswer | None) -> View:
        found = self._found.get(sample.digest, ())
        return View(pieces=tuple(("right" if right else "wrong", _shown(one)) for one, right in found), is_list=True)


def ranking(scores: Value, gains: Value) -> Value:
    """The positions of the first ten. Of equal scores, the least relevant comes first."""
    least = np.partition(scores, -DEPTH)[-DEPTH] if len(scores) > DEPTH else -np.inf
    near = np.flatnonzero(scores >= least)
    return near[np.lexsort((gains[near], -scores[near]))[:DEPTH]]


def relevance_of(sample: ListedSample) -> float:
    label = (sample.label or "").lower()
    try:
        relevance = float({"true": "1", "false": "0"}.get(label, label))
    except ValueError:
        relevance = np.nan
    if not abs(relevance) < 1e30:
        fix = "Give each pair a number: 0 where the passage doesn't answer the query, and more where it does."
        raise bad_data(f"The label of {sample.name} is no relevance. {fix}", "a label is no relevance")
    return max(relevance, 0.0)


def refuse_if_empty(tallies: dict[ListedSample, Tally]) -> dict[ListedSample, Tally]:
    if not tallies:
        fix = "Give a query a passage whose label is above 0, or a class two samples."
        raise bad_data(f"The labels leave nothing to be found. {fix}", "nothing can be found")
    return tallies


def _shown(listed: ListedSample) -> str:
    sample = listed.read()
    text = None if sample.path else sample.fields.get("text_pair") or sample.fields.get("text")
    return one_line(str(text or listed.name), 200)
