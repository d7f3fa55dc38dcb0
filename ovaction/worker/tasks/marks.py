"""Marks one version's answer to one sample: right or wrong, its error, or the scorer's score."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ovaction.records.quality import QualityMetric
from ovaction.text import shape_in_words
from ovaction.worker.cases.samples.classes import classes_for, plain
from ovaction.worker.cases.samples.entries import Entry, label_text
from ovaction.worker.cases.samples.scorer import Scorer, Watched
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, as_text, is_float
from ovaction.worker.runtimes.side_files import SideFiles

Outputs = dict[str, Value]

_LABEL = re.compile(r"label|class|pred", re.IGNORECASE)
_SCORES = re.compile(r"logit|prob|score|softmax|sigmoid", re.IGNORECASE)
_FEATURES = re.compile(r"embed|hidden|feat|pool|state|box|latent", re.IGNORECASE)
_TRUTHS = {"0", "1", "true", "false"}
_SAME_PROBABILITY = 0.02


class Mark(NamedTuple):
    value: float | None  # None where the answer is no number
    answer: str


class Marker(Protocol):
    """Reads each answer as it comes, and marks it once all have been read."""

    metric: QualityMetric
    outputs: set[str]  # those that its marks depend on

    def read(self, entry: Entry, outputs: Outputs) -> Any: ...

    def mark(self, entry: Entry, reading: Any) -> Mark: ...


class ByScorer:
    metric: QualityMetric = "score"

    def __init__(self, scorer: Scorer, side_files: SideFiles) -> None:
        self._scorer, self._side_files = scorer, side_files
        self.outputs: set[str] = set()

    def read(self, entry: Entry, outputs: Outputs) -> float | None:
        # Copies, since the outputs are also compared as they are.
        own = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in outputs.items()}
        return self._scorer.score(Watched(own, self.outputs), entry.read(), self._side_files)

    def mark(self, entry: Entry, reading: float | None) -> Mark:
        return Mark(reading, "no score" if reading is None else f"scores {reading:.4g}")


class ByError:
    metric: QualityMetric = "error"

    def __init__(self, output: str) -> None:
        self._output, self.outputs = output, {output}

    def read(self, entry: Entry, outputs: Outputs) -> Mark:
        got, right = np.asarray(outputs[self._output], np.float64).ravel(), _numbers(entry.read().label)
        if right is None or right.size != got.size:
            message = f'{entry.name}: its label is not {got.size} finite number(s), as the output "{self._output}" is.'
            raise bad_data(f"{message} Write numbers as 1234.5.", "a label is no number")
        error = float(np.abs(got - right).mean())
        shown = ", ".join(f"{value:.4g}" for value in got[:4]) + (", …" if got.size > 4 else "")
        return Mark(error if math.isfinite(error) else None, shown)

    def mark(self, entry: Entry, reading: Mark) -> Mark:
        return reading


class ByClass:
    """The output is a label, a score for each class, or a single score for the second of two."""

    metric: QualityMetric = "accuracy"

    def __init__(self, output: str, outputs: Outputs, labels: Collection[str], side_files: SideFiles) -> None:
        self.output, self.outputs = output, set(outputs)
        value = outputs[output]
        self._is_text = value.dtype.kind in "OUS"
        self.count = None if _is_label(value) else max(value.size, 2)
        self.classes = classes_for(() if self._is_text else labels, side_files)
        self._gives_logit = "logit" in output.lower()
        # Of scores beside a label that isn't their index: each top column, with the label that came with it.
        self.tops: dict[str, set[tuple[int, object]]] = defaultdict(set)
        self.shares = set(outputs)  # the outputs whose values all lay between 0 and 1
        if self.classes.file and not self._is_text:
            side_files.used.add(self.classes.file)

    def knows(self, label: str) -> bool:
        return self._is_text or self.classes.knows(label, self.count)

    def refuse_unknown(self, labels: Collection[str]) -> None:
        if not self._is_text:
            self.classes.refuse_unknown(labels, self.count)

    def name_of(self, label: str) -> str:
        by_index = not self.classes.file and label in self.classes.meant and len(self.classes.names) == self.count
        return self.classes.names.get(min(self.classes.meant[label]), label) if by_index else label

    def read(self, entry: Entry, outputs: Outputs) -> int | float | str | None:
        value = outputs[self.output]
        self.outputs = {name for name in self.outputs if name == self.output or self._follows(name, outputs)}
        self.shares = {name for name in self.shares & self.outputs if _are_shares(outputs[name])}
        if self._is_text:
            return as_text(value.item())
        if _is_label(value):
            return int(value.item())
        scores = value.astype(np.float64).ravel()
        if np.isnan(scores).any():
            return None
        if scores.size > 1:
            return int(scores.argmax())
        self._gives_logit |= not 0 <= scores[0] <= 1
        return float(scores[0])

    def _follows(self, name: str, outputs: Outputs) -> bool:
        other, marked = outputs[name], outputs[self.output]
        are_scores = isinstance(other, np.ndarray) and is_float(other) and other.size > 1 and _SCORES.search(name)
        if not (are_scores and _is_label(marked)):
            return _says_the_same(other, marked)
        self.tops[name].add((int(other.argmax()), marked.item()))
        return is_one_to_one(self.tops[name])

    def mark(self, entry: Entry, reading: int | float | str | None) -> Mark:
        if reading is None:
            return Mark(0, "NaN")
        if isinstance(reading, str):
            return Mark(plain(label_text(reading) or "") == plain(entry.label or ""), reading)
        index = int(reading > (0 if self._gives_logit else 0.5)) if isinstance(reading, float) else reading
        return Mark(index in self.classes.meant.get(entry.label or "", ()), self.classes.names.get(index, str(index)))


def marker_for(outputs: Outputs, entries: Sequence[Entry], side_files: SideFiles) -> Marker:
    """From one sample's outputs: the one that the labels are about, and how."""
    arrays = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
    arrays = {name: value for name, value in arrays.items() if not _FEATURES.search(name)} or arrays
    floats = {name: value.size for name, value in arrays.items() if is_float(value)}
    labels = dict.fromkeys(entry.label for entry in entries if entry.label is not None)
    if any(entry.label is None for entry in entries):
        right = _numbers(next(entry for entry in entries if entry.label is None).read().label)
        # Zeros and ones say which of several labels apply, and an error would misjudge scores for them.
        if right is not None and not np.isin(right, (0, 1)).all() and right.size in floats.values():
            return ByError(next(name for name, size in floats.items() if size == right.size))
        raise _unmarkable(outputs)

    numbers = _numbers(list(labels))
    are_fractions = numbers is not None and bool((numbers % 1).any())
    candidates = [name for name, value in arrays.items() if _can_answer(value, are_fractions)]
    if not candidates:
        raise _unmarkable(outputs)
    name = max(candidates, key=lambda name: _likelihood(name, arrays[name]))
    if floats.get(name) == 1 and not {label.lower() for label in labels} <= _TRUTHS:
        named = classes_for(labels, side_files)
        if len(labels) > 2 or (numbers is not None and not (named.file and len(named.meant) == len(labels))):
            return ByError(name)
    return ByClass(name, outputs, labels, side_files)


def _can_answer(value: Value, are_fractions: bool) -> bool:
    if are_fractions:
        return is_float(value) and value.size == 1
    is_scores = is_float(value) or value.dtype.name in ("int8", "uint8")
    return _is_label(value) or (is_scores and value.size > 0 and value.squeeze().ndim <= 1)


def _likelihood(name: str, value: Value) -> int:
    """A label comes before its scores, since it needn't be their index."""
    if _is_label(value):
        return 3 if _LABEL.search(name) else 0
    return 2 if _SCORES.search(name) else 1


def _is_label(value: Value) -> bool:
    return bool(value.size == 1 and value.dtype.kind in "iubOUS")


def is_one_to_one(pairs: Collection[tuple[int, object]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _are_shares(value: Value) -> bool:
    return is_float(value) and not ((value < -_SAME_PROBABILITY) | (value > 1 + _SAME_PROBABILITY)).any()


def _says_the_same(other: Value, marked: Value) -> bool:
    """Whether marking one marks the other too: scores and the label that they give, or logits and probabilities."""
    if not isinstance(other, np.ndarray) or any(value.dtype.kind in "OUSc" for value in (other, marked)):
        return False
    short, long = sorted((other, marked), key=lambda value: (value.size, not _is_label(value)))
    first, second = (value.astype(np.float64).ravel() for value in (short, long))
    if _is_label(short) and not _is_label(long):
        return bool(first[0] == second.argmax()) if second.size > 1 else first[0] in (second[0] > 0, second[0] > 0.5)
    if first.size != second.size or _is_label(long):
        return False
    pairs = ((first, second), (second, first))
    return any(np.allclose(_probabilities(logits), shares, atol=_SAME_PROBABILITY) for logits, shares in pairs)


def _probabilities(logits: Value) -> Value:
    with np.errstate(all="ignore"):
        if logits.size == 1:
            return 1 / (1 + np.exp(-logits))
        powers = np.exp(logits - logits.max())
        return powers / powers.sum()


def _numbers(label: Any) -> Value | None:
    try:
        numbers = np.asarray(label, np.float64).ravel()
    except (TypeError, ValueError):
        return None
    return numbers if np.isfinite(numbers).all() else None


def _unmarkable(outputs: Outputs) -> Exception:
    shapes = ", ".join(f'"{name}" {shape_in_words(getattr(value, "shape", ("?",)))}' for name, value in outputs.items())
    message = f"The labels fit none of the outputs ({shapes}) as a class or as numbers."
    return bad_data(f"{message} For any other task, give the rule a scorer.", "the labels fit no output")
