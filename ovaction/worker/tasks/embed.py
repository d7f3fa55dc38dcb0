"""Embedders: a vector for each sample, judged by what a search with it finds."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ovaction.records.quality import Gap
from ovaction.text import counted, one_line
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.metrics.statistics import CHANCE, mcnemar
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks.neighbours import TIE, Move, best_matches, finds, move_between, score_rows, shards_of
from ovaction.worker.tasks.pooling import POOLS, Pooling, Prompts, unit_length
from ovaction.worker.tasks.search import Search, SearchAnswer, refuse_if_empty, relevance_of
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Outputs, Tally, TaskSetup
from ovaction.worker.tasks.thresholds import spread_samples

VECTORS = re.compile(r"(?!token_).*embed(s|dings?)?", re.IGNORECASE)
TOKENS = ("last_hidden_state", "token_embeddings")
_RUN = 16  # samples of a class that stay in one shard


class _Shard(NamedTuple):
    queries: list[Sequence[ListedSample]]  # the rows of each
    stored: list[ListedSample]  # a row for each passage; without pairs, the queries themselves


class Embedding(Search):
    name, is_bulky = "embed", True
    why_guessing = "Check the labels, the pooling, and how the samples are prepared."

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        first = next((sample for sample in setup.samples if sample.in_new), setup.samples[0]).read()
        self._is_text = not first.path and "text" in first.fields
        self._has_pairs = self._is_text and "text_pair" in first.fields
        self._prompts = Prompts(setup.side_files, self._has_pairs).texts if self._is_text else []
        self._spread = spread_samples(setup)
        if not self._has_pairs:
            self.metric, self.unit, self.item = "accuracy", "sample", "sample"

    def calls(self, sample: Sample) -> list[Sample]:
        rest = {column: cell for column, cell in sample.fields.items() if column != "text_pair"}
        texts = zip(self._prompts, map(sample.fields.get, ("text", "text_pair")), strict=False)
        prompted = [prompt + text if isinstance(text, str) else text for prompt, text in texts]
        return [replace(sample, fields=rest | {"text": text}) for text in prompted] or [sample]

    @functools.cached_property
    def _pooling(self) -> Pooling:
        return Pooling(self.setup.side_files, "mean" if self._is_text else "cls")

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> SearchAnswer:
        floats = {name: value for name, value in outputs.items() if is_float(value) and value.size > 1}
        name = max(floats, key=lambda name: self._likelihood(name, floats[name]), default=None)
        if name is None or floats[name].squeeze().ndim > 2:
            message = 'task = "embed" needs an output with a vector, or with one for each token. Set another task.'
            raise bad_data(message, "the model gives no vector")
        calls = self.calls(sample.read())
        vectors = [self._vector(each[name], calls[at], at) for at, each in enumerate((outputs, *more))]
        is_stated = not _has_tokens(floats[name]) or self._pooling.is_stated
        others = [each for each in floats if (each != name or not is_stated) and _is_an_embedding(each)]
        self.outputs = {name, *others}
        kept = {each: self._stand_ins(floats[each], calls[0]) for each in others if sample in self._spread}
        return SearchAnswer(sample.digest, np.array(vectors, np.float32), kept)

    def _likelihood(self, name: str, value: Value) -> tuple[bool, ...]:
        """A text model's pooler_output is seldom trained for search, and an image model's is."""
        is_vector = not _has_tokens(value)
        return is_vector and bool(VECTORS.fullmatch(name)), self._is_text and name in TOKENS, is_vector

    def _vector(self, value: Value, call: Sample, role: int) -> Value:
        if not _has_tokens(value):
            return value.ravel()
        tokens, prompt = self._tokens(value, call), self._prompts[role] if self._prompts else ""
        skipped = self.setup.prepare.text.start_after(prompt) if prompt and not self._pooling.includes_prompt else 0
        return self._pooling(tokens[min(skipped, len(tokens) - 1) :])

    def _tokens(self, value: Value, call: Sample) -> Value:
        tokens = value.reshape(-1, value.shape[-1]).astype(np.float32)
        return tokens[self.setup.prepare.text.unpadded(call)] if self._is_text else tokens

    def _stand_ins(self, value: Value, call: Sample) -> Value:
        """Where no file says how an output is used, it must stay the same in each of the usual ways."""
        if not _has_tokens(value):
            return value.reshape(1, -1)
        return np.array([POOLS[mode][1](self._tokens(value, call)) for mode in ("mean", "cls", "lasttoken")])

    def _shards(self, samples: Sequence[ListedSample]) -> Iterator[_Shard]:
        if self._has_pairs:
            for queries in shards_of(self.queries_of(samples)):
                passages = {self.row_of(row).passage: row for rows in queries for row in rows}
                yield _Shard(queries, list(passages.values()))
            return
        by_class = sorted(samples, key=lambda sample: sample.label or "")
        for runs in shards_of([by_class[start : start + _RUN] for start in range(0, len(by_class), _RUN)]):
            stored = [sample for run in runs for sample in run]
            yield _Shard([[sample] for sample in stored], stored)

    def _searched(self, shard: _Shard, asking: Lookup[SearchAnswer], storing: Lookup[SearchAnswer]) -> Iterator[Value]:
        stored = _vectors(shard.stored, storing, -1)
        is_same = asking is storing and not self._has_pairs
        queries = stored if is_same else _vectors([rows[0] for rows in shard.queries], asking, 0)
        return score_rows(queries, stored, are_stored=not self._has_pairs)

    def tallies(self, samples: Sequence[ListedSample], answers: Lookup[SearchAnswer]) -> dict[ListedSample, Tally]:
        judge = self._by_passage if self._has_pairs else self._by_class
        tallies: dict[ListedSample, Tally] = {}
        for shard in self._shards(samples):
            tallies.update(judge(shard, self._searched(shard, answers, answers)))
        return refuse_if_empty(tallies)

    def _by_passage(self, shard: _Shard, searched: Iterator[Value]) -> Iterator[tuple[ListedSample, Tally]]:
        places = {self.row_of(row).passage: at for at, row in enumerate(shard.stored)}
        for rows, scores in zip(shard.queries, searched, strict=True):
            gains = np.zeros(len(places), np.float32)
            gains[[places[self.row_of(row).passage] for row in rows]] = list(map(relevance_of, rows))
            if gains.any():
                yield rows[0], self.ndcg_tally(rows[0], shard.stored, scores - TIE * gains / gains.max(), gains)

    def _by_class(self, shard: _Shard, searched: Iterator[Value]) -> Iterator[tuple[ListedSample, Tally]]:
        """The only sample of its class can be found, and has nothing to find."""
        labels = [sample.label or "" for sample in shard.stored]
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        for sample, own, scores in zip(shard.stored, classes, searched, strict=True):
            if counts[own] > 1:
                is_right = classes == own
                self.remember(sample, shard.stored, scores, is_right)
                hit = finds(scores, is_right)
                yield sample, Tally(float(hit), classes={self.label_in_words(sample): (hit, 1)})

    def guessing(self, tallies: Sequence[Tally]) -> float:
        if self._has_pairs:
            return super().guessing(tallies)
        return max(Counter(name for tally in tallies for name in tally.classes).values()) / len(tallies)

    def label_in_words(self, sample: ListedSample) -> str:
        return super().label_in_words(sample) if self._has_pairs else one_line(sample.label or "", 100)

    def agreement(self, evidence: Evidence[SearchAnswer]) -> Agreed:
        assert isinstance(evidence.old_task, Embedding)
        tallies = {}
        for shard in (shard for shard in self._shards(evidence.samples) if shard.stored[1:]):
            sides = (self._searched(shard, answers, answers) for answers in (evidence.old, evidence.new))
            for rows, old, new in zip(shard.queries, *sides, strict=True):
                is_right = best_matches(old)
                tallies[rows[0]] = Tally(float(finds(new, is_right)))
                if not tallies[rows[0]].value:  # only those that differ are shown
                    evidence.old_task.remember(rows[0], shard.stored, old, is_right)
                    self.remember(rows[0], shard.stored, new, is_right)
        same, move = sum(bool(tally.value) for tally in tallies.values()), self._move(evidence)
        found = f"the same best match for {same:,} of {counted(len(tallies), self.unit)}"
        return Agreed(tallies, f"{move.in_words}; {found}", move.cosine)

    def gaps(self, evidence: Evidence[SearchAnswer]) -> Iterator[Gap]:
        move = self._move(evidence)
        if not move.can_stay:
            yield Gap(move.in_words)
            return
        pairs = [(was.others, now.others) for was, now in _both(self._spread, evidence)]
        for name in sorted({name for _, now in pairs for name in now}):
            ways = zip(*(zip(was[name], now[name], strict=False) for was, now in pairs if name in was), strict=False)
            moved = next((move for move in map(move_between, ways) if not move.can_stay), None)
            if moved:
                yield Gap(f'no file says how output "{name}" is used, and by one way {moved.in_words}', label_of(name))

    def _move(self, evidence: Evidence[SearchAnswer]) -> Move:
        both = _both(self.setup.samples, evidence)
        move = move_between(pair for was, now in both for pair in zip(was.values, now.values, strict=True))
        return move._replace(can_stay=move.can_stay and not self._loses_among_old_vectors(evidence))

    def _loses_among_old_vectors(self, evidence: Evidence[SearchAnswer]) -> bool:
        """Whether new queries miss, among the old vectors, the best match that they find among the new ones."""
        old, new = evidence.old, evidence.new
        shard = next(self._shards([sample for sample in self.setup.samples if old(sample) and new(sample)]), None)
        if not (shard and shard.stored[1:]):
            return False
        changes: Counter[int] = Counter()
        searches = (self._searched(shard, *sides) for sides in ((old, old), (new, new), (new, old)))
        for before, after, across in zip(*searches, strict=True):
            is_right = best_matches(before)
            changes[finds(across, is_right) - finds(after, is_right)] += 1
        is_large = changes[-1] - changes[1] > evidence.allowed * changes.total()
        return is_large and mcnemar(changes[-1], changes[1]) <= CHANCE


def _has_tokens(value: Value) -> bool:
    return bool(value.ndim == 3 or value.squeeze().ndim > 1)


def _is_an_embedding(name: str) -> bool:
    return bool(VECTORS.fullmatch(name)) or name in (*TOKENS, "pooler_output")


def _both(
    samples: Iterable[ListedSample], evidence: Evidence[SearchAnswer]
) -> Iterator[tuple[SearchAnswer, SearchAnswer]]:
    for sample in samples:
        was, now = evidence.old(sample), evidence.new(sample)
        if was and now:
            yield was, now


def _vectors(samples: Sequence[ListedSample], answers: Lookup[SearchAnswer], role: int) -> Value:
    """Of unit length. A sample without a vector gets zeros, which tie with everything."""
    found = [answer.values[role] if (answer := answers(sample)) else np.zeros(0) for sample in samples]
    vectors = np.zeros((len(found), max(map(len, found))), np.float32)
    for row, vector in zip(vectors, found, strict=True):
        row[: len(vector)] = vector if np.isfinite(vector).all() else 0
    return unit_length(vectors)
