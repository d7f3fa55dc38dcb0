"""Looks for the faulty nodes of a run's mismatches, as far as its budget goes."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ovaction.protocol import Explain, Explained
from ovaction.records.results import Diagnosis
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources

if TYPE_CHECKING:
    from ovaction.pool.scheduler import Task

MOST_EXPLAINED = 20


class Explainer:
    """The budget holds for all its calls together."""

    def __init__(self, resources: RunResources, progress: Progress) -> None:
        self._resources, self._progress = resources, progress
        self._budget = resources.options.config.explain_budget
        self._seconds_left = self._budget
        self._models_left = MOST_EXPLAINED

    def explain(self, jobs: list[Explain], on_found: Callable[[Explain, Diagnosis], None]) -> None:
        if not (self._budget and jobs):
            return
        chosen = sorted(jobs, key=lambda job: job.model.id)[: self._models_left]
        self._models_left -= len(chosen)
        deadline = time.monotonic() + self._seconds_left
        found: list[tuple[Explain, Diagnosis]] = []
        try:
            self._resources.pool.run(self._explain(job, deadline, found) for job in chosen)
        finally:
            for job, diagnosis in found:
                on_found(job, diagnosis)
        self._seconds_left = deadline - time.monotonic()
        if left := len(jobs) - len(found):
            self._resources.notes.append(
                f"No faulty node was looked for, or found in time, in {left} of the mismatches: a run spends at most "
                f"{self._budget:g} s on at most {MOST_EXPLAINED}. For any other, use ovaction explain."
            )

    def _explain(self, job: Explain, deadline: float, found: list[tuple[Explain, Diagnosis]]) -> "Task":
        from ovaction.pool.scheduler import Attempt

        seconds = deadline - time.monotonic()
        if seconds <= 0:
            return
        self._progress.explaining(job.model.id)
        ending = yield Attempt(job, seconds)
        if isinstance(ending.answer, Explained):
            found.append((job, ending.answer.diagnosis))
