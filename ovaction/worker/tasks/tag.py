"""Taggers: a class for each word, judged by the F1 of exact spans."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ovaction.records.quality import Gap, View
from ovaction.text import counted, first_few
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.text import as_list, words_of
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks.score_guards import probabilities_of
from ovaction.worker.tasks.task import Agreed, Evidence, Figure, Lookup, Outputs, Tally, Task, TaskSetup
from ovaction.worker.tasks.thresholds import are_probabilities, score_gaps, spread_samples, unsampled_gaps
from ovaction.worker.tasks.transcribe import Piece

_OUTSIDE = "O"
_TAG = re.compile(r"(?:([BIESLU])(?:[-_]|$))?(.*)", re.DOTALL)


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Tagged(NamedTuple):
    words: list[str]
    spans: set[Span]
    scores: Value  # a row for each word that has a token; empty for most samples of a large set


class Tagging(Task[Tagged]):
    name, metric, item = "tag", "f1", "span"
    is_private = has_private_labels = True
    why_guessing = "Check that the labels number the tags as the model does, or write them as names."

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._classes = classes_for((), setup.side_files)
        if not self._classes.names:
            fix = "Put its config.json beside it, or a labels.txt with a tag on each line."
            raise bad_data(f"The model's tags are unknown. {fix}", "the tags are unknown")
        self._spread = spread_samples(setup)
        self._given: set[int] = set()

    def calls(self, sample: Sample) -> list[Sample]:
        return [replace(sample, fields=sample.fields | {"text": " ".join(words_of(sample))})]

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Tagged:
        """A word has the tag of its first token."""
        names, text, own = self._classes.names, self.setup.prepare.text, sample.read()
        fits = (name for name, value in outputs.items() if is_float(value) and value.shape[-1:] == (len(names),))
        name, words = next(fits, None), words_of(own)
        tokens = outputs[name].reshape(-1, len(names))[text.unpadded(self.calls(own)[0])] if name else np.zeros(0)
        starts = {word: start for word, start in enumerate(text.word_starts(words)) if start is not None}
        if name is None or max(starts.values(), default=0) >= len(tokens):
            message = f"No output scores the model's {counted(len(names), 'tag')} for each token. Set another task."
            raise bad_data(message, "the tags don't fit the model")
        self.outputs, scores = {name}, tokens[list(starts.values())].astype(np.float32)
        tops = dict(zip(starts, scores.argmax(axis=1).tolist(), strict=True))
        self._given.update(tops.values())
        if self._classes.file:
            self.setup.side_files.use(self._classes.file, self._classes.keys, tops.values())
        tags = [names.get(tops.get(word, -1), _OUTSIDE) for word in range(len(words))]
        return Tagged(words, spans_of(tags), scores if sample in self._spread else scores[:0].copy())

    def _labelled(self, listed: ListedSample) -> set[Span]:
        sample = listed.read()
        tags, count, names = as_list(sample.label), len(words_of(sample)), self._classes.names
        if len(tags) != count:
            problem = f"{listed.name} has {counted(count, 'word')}, and {counted(len(tags), 'tag')}"
            raise bad_data(f"{problem}. List its words under tokens, and give each a tag.", "the tags don't fit")
        numbered = {str(index): name for index, name in names.items()}
        return spans_of([numbered.get(str(tag), str(tag)) for tag in tags])

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
        known = {span.kind for name in self._classes.names.values() for span in spans_of([name])}
        unknown = sorted({span.kind for sample in samples for span in self._labelled(sample)} - known)
        if unknown:
            problem = f"The labels have spans of {first_few(unknown, 5)}, which the model lacks."
            raise bad_data(f"{problem} It has {first_few(sorted(known), 8)}. Correct them.", "a label matches no class")

    def tally(self, sample: ListedSample, answer: Tagged | None) -> Tally:
        return span_tally(self._labelled(sample), answer.spans if answer else set())

    def figure(self, tallies: Sequence[Tally]) -> Figure:
        hits, spans = np.array([tally.counts for tally in tallies], np.float64).T
        return lambda weights: 2 * (weights @ hits) / np.maximum(weights @ spans, 1e-30)

    def guessing(self, tallies: Sequence[Tally]) -> float:
        """Guessing finds next to no exact span. Tags that are numbered otherwise still hit a few."""
        return 0.1

    def agreement(self, evidence: Evidence[Tagged]) -> Agreed:
        tallies, lost, found, had = {}, 0, 0, 0
        for sample in evidence.samples:
            was, now = (answer.spans if answer else set() for answer in (evidence.old(sample), evidence.new(sample)))
            size = len(was | now)
            tallies[sample] = Tally(len(was & now) / size if size else 1.0, size, span_tally(was, now).classes)
            lost, found, had = lost + len(was - now), found + len(now - was), had + len(was)
        if not (lost or found):
            return Agreed(tallies, f"the same {counted(had, 'span')}")
        return Agreed(tallies, f"lost {lost:,} of {counted(had, 'span')}, and found {counted(found, 'new one')}")

    def gaps(self, evidence: Evidence[Tagged]) -> Iterator[Gap]:
        assert isinstance(evidence.old_task, Tagging)
        both = ((evidence.old(sample), evidence.new(sample)) for sample in self._spread)
        pairs = [(was.scores, now.scores) for was, now in both if was and now and was.scores.shape == now.scores.shape]
        if not pairs:
            return
        old, new = map(np.concatenate, zip(*pairs, strict=True))
        inside = [index for index, name in self._classes.names.items() if name != _OUTSIDE]
        is_kept = np.isin(old.argmax(axis=1), inside) & (old.argmax(axis=1) == new.argmax(axis=1))
        shares = [side if are_probabilities(side) else probabilities_of(side) for side in (old, new)]
        yield from score_gaps(shares[0][is_kept].max(axis=1), shares[1][is_kept].max(axis=1))
        logits = np.log(np.maximum(shares, 1e-30))
        yield from unsampled_gaps([(logits[0], logits[1])], evidence.old_task._given, self._classes.names)

    def in_words(self, answer: Tagged) -> str:
        return ", ".join(_spelt(span, answer.words) for span in sorted(answer.spans)) or "no span"

    def label_in_words(self, sample: ListedSample) -> str:
        return self.in_words(Tagged(words_of(sample.read()), self._labelled(sample), np.zeros(0)))

    def view(self, sample: ListedSample, answers: Lookup[Tagged], truth: Tagged | None) -> View:
        answer, words = answers(sample), words_of(sample.read())
        right, given = truth.spans if truth else self._labelled(sample), answer.spans if answer else set()
        pieces: list[Piece] = [
            ("missing" if span not in given else "right" if span in right else "wrong", _spelt(span, words)[:200])
            for span in sorted(right | given)[:20]
        ]
        return View(pieces=tuple(pieces), is_list=True)


def spans_of(tags: Sequence[str]) -> set[Span]:
    """As CoNLL's script reads them: an I that follows no span of its kind starts one."""
    spans: list[Span] = []
    is_open = False
    for at, tag in enumerate(tags):
        place, kind = _TAG.findall(tag)[0]
        kind = kind or "span"
        if is_open and place in ("", "I", "E", "L") and tag != _OUTSIDE and spans[-1].kind == kind:
            spans[-1] = spans[-1]._replace(end=at + 1)
        elif tag != _OUTSIDE:
            spans.append(Span(at, at + 1, kind))
        is_open = tag != _OUTSIDE and place in ("", "B", "I")
    return set(spans)


def span_tally(right: set[Span], given: set[Span]) -> Tally:
    hits, count = Counter(span.kind for span in right & given), len(right) + len(given)
    classes = {kind: (hits[kind], of) for kind, of in Counter(span.kind for span in right).items()}
    return Tally(2 * hits.total() / count if count else 1.0, max(len(right), 1), classes, (hits.total(), count))


def _spelt(span: Span, words: Sequence[str]) -> str:
    return f"{' '.join(words[span.start : span.end])} ({span.kind})"
