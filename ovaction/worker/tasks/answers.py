"""One version's answers to the samples, and the choice of the task that reads them."""

import copy
from collections.abc import Callable
from typing import Any

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.choice import task_by_files, task_by_outputs
from ovaction.worker.tasks.scored import UserScored
from ovaction.worker.tasks.task import Task, TaskSetup


class Answers:
    def __init__(self, setup: TaskSetup, scorer: Scorer | None) -> None:
        self.setup = setup
        self.task: Task[Any] | None = UserScored(setup, scorer) if scorer else task_by_files(setup)
        self._answers: dict[ListedSample, Any] = {}

    def read_by(self, task: Task[Any]) -> "Answers":
        """The same answers, under a task with another figure."""
        answers = copy.copy(self)
        answers.task = task
        return answers

    def calls(self, sample: Sample) -> list[Sample]:
        return self.task.calls(sample) if self.task else [sample]

    def add(self, sample: ListedSample, outputs: list[Value]) -> None:
        """`outputs` are those of each of the sample's calls, in a row."""
        names = self.setup.version.output_names
        by_call = [dict(zip(names, outputs[start:], strict=False)) for start in range(0, len(outputs), len(names))]
        self.task = self.task or task_by_outputs(self.setup, by_call[0])
        answer = self.task.answer(sample, *by_call)
        self._answers[sample] = self.setup.version.context.put_aside(answer) if self.task.is_bulky else answer

    def __call__(self, sample: ListedSample) -> Any:
        """None where it has given none."""
        answer: Callable[[], Any] | None = self._answers.get(sample)
        return answer() if answer is not None and self.task and self.task.is_bulky else answer

    def __contains__(self, sample: ListedSample) -> bool:
        return sample in self._answers

    def __len__(self) -> int:
        return len(self._answers)
