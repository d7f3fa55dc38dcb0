"""Knows a detector or a segmenter by its side files and ports."""

from typing import Any

from ovaction.worker.tasks.task import Task, TaskSetup


def task_for(setup: TaskSetup) -> Task[Any] | None:
    return None
