"""Several labels for one sample: each score is held to a threshold, and an answer is right if all its labels are."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ovaction.records.quality import Gap, View
from ovaction.side_files.syntax import literal_of
from ovaction.text import counted, one_line
from ovaction.worker.cases.samples.classes import Classes, classes_for
from ovaction.worker.cases.samples.listing import ListedSample, label_text
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks.regress import numbers_in
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Outputs, Tally, Task, TaskSetup
from ovaction.worker.tasks.thresholds import (
    USUAL_THRESHOLD,
    are_probabilities,
    as_probabilities,
    score_gaps,
    spread_samples,
    unsampled_gaps,
)
from ovaction.worker.tasks.transcribe import Piece

_LIKELIHOODS = {"scores": 1, "features": -1}  # by the kind of an output


class SeveralLabels(Task[Value]):
    name, is_bulky = "classify", True

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._count, self._gives_logits = 0, False
        self.outputs = set(setup.version.output_names)
        stated = setup.version.settings.threshold, ModelInfo(setup.side_files)("confidence_threshold"), USUAL_THRESHOLD
        self._threshold = next(each for each in stated if isinstance(each, int | float))

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Value:
        meanings = self.setup.meanings
        rows = {name: value.ravel() for name, value in outputs.items() if is_float(value) and value.squeeze().ndim == 1}
        name = max(rows, key=lambda name: _LIKELIHOODS.get(meanings[name].kind, 0), default="")
        if not name or self._count not in (0, rows[name].size):
            raise bad_data("No output has a score for each label. Give the rule a scorer.", "the labels fit no output")
        scores, self._count = rows[name].astype(np.float32), rows[name].size
        self.outputs &= {other for other in rows if other == name or _say_the_same(rows[other], scores)}
        self._gives_logits |= not are_probabilities(scores)
        return scores

    def _chosen(self, scores: Value | None) -> set[str]:
        """It takes all answers to tell logits from probabilities, so this comes after them."""
        least = self._threshold
        if self._gives_logits and 0 < least < 1:
            least = math.log(least / (1 - least))
        return set() if scores is None else {self._name(index) for index in np.flatnonzero(scores > least).tolist()}

    def _name(self, index: int) -> str:
        return one_line(self._classes.names.get(index, str(index)), 100)

    @functools.cached_property
    def _labels(self) -> dict[ListedSample, list[str]]:
        """Names or indices. Rows of 0 and 1 are marks only where all rows are."""
        lists = {sample: listed_labels(sample.read().label) for sample in self.setup.samples if sample.has_label}
        if not all(map(are_marks, lists.values())):
            return {sample: [label_text(label) or "" for label in labels] for sample, labels in lists.items()}
        for sample in (sample for sample, marks in lists.items() if len(marks) != self._count):
            problem = f"{sample.name} marks {len(lists[sample]):,} labels, but the model scores {self._count:,}"
            raise bad_data(f"{problem}. Give a 0 or a 1 for each.", "the labels fit no output")
        marked = {sample: np.flatnonzero(np.array(marks, float)) for sample, marks in lists.items()}
        return {sample: list(map(str, indices)) for sample, indices in marked.items()}

    @functools.cached_property
    def _classes(self) -> Classes:
        classes = classes_for({label for labels in self._labels.values() for label in labels}, self.setup.side_files)
        if classes.file:
            self.setup.side_files.use(classes.file, classes.keys, set().union(*classes.meant.values()))
        return classes

    def _right(self, sample: ListedSample) -> set[str]:
        meant = self._classes.meant
        return {self._name(min(meant[label])) if label in meant else label for label in self._labels[sample]}

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
        labels = dict.fromkeys(label for sample in samples for label in self._labels[sample])
        self._classes.refuse_unknown(labels, self._count)

    def tally(self, sample: ListedSample, answer: Value | None) -> Tally:
        return _held_to(self._right(sample), self._chosen(answer))

    def guessing(self, tallies: Sequence[Tally]) -> float:
        """Always answering the most common set of labels."""
        return max(Counter(frozenset(tally.classes) for tally in tallies).values()) / len(tallies)

    def agreement(self, evidence: Evidence[Value]) -> Agreed:
        old = evidence.old_task
        assert isinstance(old, SeveralLabels)
        tallies = {
            one: _held_to(old._chosen(evidence.old(one)), self._chosen(evidence.new(one))) for one in evidence.samples
        }
        same = sum(bool(tally.value) for tally in tallies.values())
        return Agreed(tallies, f"the same labels on {same:,} of {counted(len(tallies), 'sample')}")

    def gaps(self, evidence: Evidence[Value]) -> Iterator[Gap]:
        both = ((evidence.old(sample), evidence.new(sample)) for sample in spread_samples(self.setup))
        pairs = [(was, now) for was, now in both if was is not None and now is not None and was.shape == now.shape]
        if not pairs:
            return
        old, new = np.stack(pairs, axis=1)
        yield from score_gaps(old, new)
        assert isinstance(evidence.old_task, SeveralLabels)
        seen: set[str] = set()
        for sample in evidence.samples:
            seen |= self._right(sample) if sample.has_label else evidence.old_task._chosen(evidence.old(sample))
        names = {index: self._name(index) for index in range(self._count)}
        before, after = (np.log(np.maximum(side, 1e-30)) if are_probabilities(side) else side for side in (old, new))
        yield from unsampled_gaps([(before, after)], [index for index in names if names[index] in seen], names)

    def in_words(self, answer: Value) -> str:
        return " + ".join(sorted(self._chosen(answer))) or "no label"

    def label_in_words(self, sample: ListedSample) -> str:
        return " + ".join(sorted(self._right(sample))) or "no label"

    def view(self, sample: ListedSample, answers: Lookup[Value], truth: Value | None) -> View:
        right, given = self._right(sample) if truth is None else self._chosen(truth), self._chosen(answers(sample))
        pieces: list[Piece] = [
            ("missing" if name not in given else "right" if name in right else "wrong", name)
            for name in sorted(right | given)[:20]
        ]
        return View(pieces=tuple(pieces), is_list=True)


def listed_labels(label: Any) -> list[Any]:
    """A .csv spells a list as JSON or Python do, or with commas, semicolons or bars between."""
    parsed = literal_of(label) if isinstance(label, str) else label
    if isinstance(parsed, np.ndarray):
        return list(parsed.ravel().tolist()) if parsed.squeeze().ndim < 2 else [parsed]
    if isinstance(parsed, list):
        return parsed
    return [part for part in re.split(r"[,;|]", label) if part.strip()] if isinstance(label, str) else [label]


def _say_the_same(one: Value, other: Value) -> bool:
    """As logits and their probabilities do."""
    return one.size == other.size and np.allclose(as_probabilities(one), as_probabilities(other), atol=0.02)


def are_marks(labels: list[Any]) -> bool:
    numbers = numbers_in(labels)
    return numbers is not None and numbers.size > 1 and bool(np.isin(numbers, (0, 1)).all())


def _held_to(right: set[str], given: set[str]) -> Tally:
    return Tally(float(right == given), classes={name: (name in given, 1) for name in sorted(right)})
