"""Classification: the output is a label, a score for each class, or a single score for the second of two."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ovaction.text import one_line
from ovaction.worker.cases.samples.classes import classes_for, plain
from ovaction.worker.cases.samples.listing import ListedSample, label_text
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, as_text, is_float
from ovaction.worker.tasks.task import Lookup, Outputs, Tally, Task, TaskSetup

_SAME_PROBABILITY = 0.02
_TELLING = 8  # samples of one label


class ClassAnswer(NamedTuple):
    top: int | str | None  # None where one score decides, or a score is NaN
    scores: Value | None = None


class Classification(Task[ClassAnswer]):
    name, metric = "classify", "accuracy"

    def __init__(self, setup: TaskSetup, output: str, outputs: Outputs, labels: Collection[str]) -> None:
        super().__init__(setup)
        value, meanings = outputs[output], setup.meanings
        self._output, self.outputs = output, set(outputs)
        self._is_text = value.dtype.kind in "OUS"
        self.count = None if is_label(value) else max(value.size, 2)
        self.is_bulky = value.size > 32
        self.classes = classes_for(() if self._is_text else labels, setup.side_files)
        self._gives_logit = meanings[output].is_logit
        self._scores = {name for name, meaning in meanings.items() if meaning.kind == "scores"}
        # Of scores beside a label that isn't their index: each top column, with the label that came with it.
        self._tops: dict[str, set[tuple[int, object]]] = defaultdict(set)
        self._shares = set(outputs)  # the outputs whose values all lay between 0 and 1
        if self.classes.file and not self._is_text:
            setup.side_files.use(self.classes.file)

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> ClassAnswer:
        value = outputs[self._output]
        self.outputs = {name for name in self.outputs if name == self._output or self._follows(name, outputs)}
        self._shares = {name for name in self._shares & self.outputs if _are_shares(outputs[name])}
        if is_label(value):
            return ClassAnswer(as_text(value.item()) if self._is_text else int(value.item()))
        scores = value.astype(np.float32).ravel()
        if np.isnan(scores).any():
            return ClassAnswer(None)
        if scores.size > 1:
            return ClassAnswer(int(scores.argmax()), scores)
        self._gives_logit |= not 0 <= scores[0] <= 1
        return ClassAnswer(None, scores)

    def _follows(self, name: str, outputs: Outputs) -> bool:
        """Whether this output only says again what the one that is judged says."""
        other, judged = outputs[name], outputs[self._output]
        are_scores = isinstance(other, np.ndarray) and is_float(other) and other.size > 1 and name in self._scores
        if not (are_scores and is_label(judged)):
            return _says_the_same(other, judged)
        self._tops[name].add((int(other.argmax()), judged.item()))
        return _is_one_to_one(self._tops[name])

    def class_of(self, answer: ClassAnswer | None) -> int | str | None:
        """It takes all answers to tell a single logit from a probability, so this comes after them."""
        if answer is None or answer.top is not None or answer.scores is None:
            return answer.top if answer else None
        return int(answer.scores[0] > (0 if self._gives_logit else 0.5))

    def tally(self, sample: ListedSample, answer: ClassAnswer | None) -> Tally:
        is_right = self._is_right(sample, self.class_of(answer))
        return Tally(float(is_right), classes={self.label_in_words(sample): (is_right, 1)})

    def _is_right(self, sample: ListedSample, top: int | str | None) -> bool:
        if isinstance(top, str):
            return plain(label_text(top) or "") == plain(sample.label or "")
        return top in self.classes.meant.get(sample.label or "", ())

    def in_words(self, answer: ClassAnswer) -> str:
        top = self.class_of(answer)
        if top is None:
            return "NaN"
        return top if isinstance(top, str) else self.classes.names.get(top, str(top))

    def label_in_words(self, sample: ListedSample) -> str:
        classes, label = self.classes, sample.label or ""
        by_index = not classes.file and label in classes.meant and len(classes.names) == self.count
        return one_line(classes.names.get(min(classes.meant[label]), label) if by_index else label, 100)

    def knows(self, sample: ListedSample) -> bool:
        return self._is_text or self.classes.knows(sample.label or "", self.count)

    def guessing(self, tallies: Sequence[Tally]) -> float:
        chance = 1 / (self.count or max(len({name for tally in tallies for name in tally.classes}), 2))
        return chance + 2 * math.sqrt(chance * (1 - chance) / len(tallies))

    def covered_outputs(self, old: Task[ClassAnswer]) -> set[str]:
        """Accuracy doesn't see a softmax come or go, or the scores beside a label change places, but a caller does."""
        assert isinstance(old, Classification)
        reordered = {name for name, tops in self._tops.items() if not _is_one_to_one(tops | old._tops[name])}
        return self.outputs - ((old._shares ^ self._shares) & old.outputs) - reordered

    def check_labels(self, samples: Sequence[ListedSample], answers: Lookup[ClassAnswer]) -> None:
        if not self._is_text:
            self.classes.refuse_unknown(dict.fromkeys(sample.label or "" for sample in samples), self.count)

    def refuse_misspelt(self, versions: Sequence[tuple["Classification", Lookup[ClassAnswer]]]) -> None:
        """A label output doesn't list its classes. A label is none of them if its answer is always another word."""
        given: dict[tuple[int, str], list[str]] = defaultdict(list)
        known, right = set(), set()
        for side, (task, answers) in enumerate(versions):
            for sample in self.setup.samples:
                answer = answers(sample) if sample.in_new else None
                if answer is not None:
                    given[side, sample.label or ""].append(task.in_words(answer))
                if answer is not None and task.tally(sample, answer).value:
                    known.add(sample.label)
                    right.add(task.in_words(answer))
        words = {plain(word) for each in given.values() for word in each}
        labels = {plain(label) for _, label in given}
        for (_, label), each in given.items():
            [(usual, count)] = Counter(each).most_common(1)
            is_stray = not (label in known or plain(label) in words or usual in right or plain(usual) in labels)
            if is_stray and count >= max(_TELLING, 0.75 * len(each)):
                problem = f'The label "{one_line(label, 100)}" matches no class of the model'
                fix = f'which answers "{one_line(usual, 100)}" for it. Correct the label, or remove its samples.'
                raise bad_data(f"{problem}, {fix}", "a label matches no class")


def is_label(value: Value) -> bool:
    return bool(value.size == 1 and value.dtype.kind in "iubOUS")


def _is_one_to_one(pairs: Collection[tuple[int, object]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _are_shares(value: Value) -> bool:
    return is_float(value) and not ((value < -_SAME_PROBABILITY) | (value > 1 + _SAME_PROBABILITY)).any()


def _says_the_same(other: Value, judged: Value) -> bool:
    """Whether judging one judges the other too: scores and the label that they give, or logits and probabilities."""
    if not isinstance(other, np.ndarray) or any(value.dtype.kind in "OUSc" for value in (other, judged)):
        return False
    short, long = sorted((other, judged), key=lambda value: (value.size, not is_label(value)))
    first, second = (value.astype(np.float64).ravel() for value in (short, long))
    if is_label(short) and not is_label(long):
        return bool(first[0] == second.argmax()) if second.size > 1 else first[0] in (second[0] > 0, second[0] > 0.5)
    if first.size != second.size or is_label(long):
        return False
    pairs = ((first, second), (second, first))
    return any(np.allclose(probabilities_of(logits), shares, atol=_SAME_PROBABILITY) for logits, shares in pairs)


def probabilities_of(logits: Value) -> Value:
    """The softmax along the last axis, or the sigmoid of a single logit."""
    with np.errstate(all="ignore"):
        if logits.shape[-1] == 1:
            return 1 / (1 + np.exp(-logits))
        powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)
