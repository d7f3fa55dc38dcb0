"""Any task for which the user's own Python scores each answer."""

import numpy as np

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.scorer import Scorer, Watched
from ovaction.worker.tasks.task import Outputs, Tally, Task, TaskSetup


class UserScored(Task[float]):
    metric, has_private_labels = "score", True

    def __init__(self, setup: TaskSetup, scorer: Scorer) -> None:
        super().__init__(setup)
        self._scorer = scorer

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> float:
        # Copies, since the outputs are also compared as they are.
        own = {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in outputs.items()}
        return self._scorer.score(Watched(own, self.outputs), sample.read(), self.setup.side_files)

    def tally(self, sample: ListedSample, answer: float | None) -> Tally:
        return Tally(answer if answer is not None and np.isfinite(answer) else None)

    def in_words(self, answer: float) -> str:
        return f"scores {answer:.4g}" if np.isfinite(answer) else "no score"
