"""Regression: one number or several, judged by their mean absolute error."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.task import Outputs, Tally, Task, TaskSetup


class Regression(Task[Value]):
    name, metric = "regress", "error"

    def __init__(self, setup: TaskSetup, output: str) -> None:
        super().__init__(setup)
        self._output, self.outputs = output, {output}

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Value:
        """The first row holds the version's numbers, and the second the right ones."""
        got = np.asarray(outputs[self._output], np.float64).ravel()
        right = numbers_in(sample.read().label) if sample.has_label else got
        if right is None or right.size != got.size:
            message = f'{sample.name}: its label is not {got.size} finite number(s), as the output "{self._output}" is.'
            raise bad_data(f"{message} Write numbers as 1234.5.", "a label is no number")
        return np.stack([got, right])

    def tally(self, sample: ListedSample, answer: Value | None) -> Tally:
        error = math.nan if answer is None else float(np.abs(answer[0] - answer[1]).mean())
        return Tally(error if math.isfinite(error) else None, counts=answer)

    def gains_by_class(self, old: Tally, new: Tally) -> Iterable[tuple[str, float, float]]:
        """Each of several targets is guarded on its own scale, which the mean error would hide."""
        if old.counts is None or new.counts is None or old.counts.shape[1] == 1:
            return ()
        was, now = (np.nan_to_num(np.abs(tally.counts[0] - tally.counts[1])) for tally in (old, new))
        return zip(map("target {}".format, range(len(was))), (was - now).tolist(), was.tolist(), strict=True)

    def guessing(self, tallies: Sequence[Tally]) -> float | None:
        """The error of always answering the median. None where all labels are the same."""
        right = np.array([tally.counts[1] for tally in tallies if tally.counts is not None])
        return float(np.abs(right - np.median(right, axis=0)).mean()) or None

    def in_words(self, answer: Value) -> str:
        return ", ".join(f"{value:.4g}" for value in answer[0, :4]) + (", …" if answer.shape[1] > 4 else "")


def numbers_in(label: Any) -> Value | None:
    """None unless all are finite numbers."""
    try:
        numbers = np.asarray(label, np.float64).ravel()
    except (TypeError, ValueError):
        return None
    return numbers if np.isfinite(numbers).all() else None
