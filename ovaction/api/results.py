"""What `Runner.run` returns or raises."""

import os
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from ovaction.records.runs import Judged, Run
from ovaction.reports import outline
from ovaction.reports.diff import diff_text
from ovaction.reports.evidence import details, reason_code
from ovaction.reports.folder import write_reports
from ovaction.reports.headlines import blamed
from ovaction.stored import results_as_stored
from ovaction.text import log_safe, one_line

ModelResult: TypeAlias = Judged


class Results:
    """Each model is in one of `ran`, `skipped` and `failed`, as its tests are in `junit.xml`. All are sorted by id."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.models: list[ModelResult] = list(results_as_stored(run).models)
        self.ran: list[ModelResult] = []
        self.skipped: list[ModelResult] = []  # by a rule, or a known failure
        self.failed: list[ModelResult] = []
        for model in self.models:
            excused = model.status == "skipped" or model.verdict == "known"
            (self.failed if blamed(model) else self.skipped if excused else self.ran).append(model)
        self.warnings: list[str] = list(run.warnings)

    @property
    def ok(self) -> bool:
        """Whether the gate passed, so that `ovaction run` would exit with 0."""
        return self._run.conclusion == "success"

    def write_reports(self, out: str | os.PathLike[str]) -> None:
        """Writes results.json, junit.xml, summary.md and report.html into this folder. Raises OSError."""
        write_reports(self._run, Path(out))

    @property
    def differences(self) -> str:
        """What `ovaction diff` prints, for a run that had another side."""
        return diff_text(self._run)

    def __bool__(self) -> bool:
        # Otherwise `assert runner.run()` would always pass.
        return self.ok

    def __repr__(self) -> str:
        answer = self.differences.partition("\n")[0] if self._run.diff else outline.headline(self._run)
        return f"<Results: {answer}>"


class ModelFailedError(AssertionError):
    """With `fail_fast`, the first model that fails. `result` says how."""

    def __init__(self, result: ModelResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        # Its message ends with the rule already.
        text = details(replace(self.result, rule=()))
        return log_safe(f"{one_line(self.result.id)}: {reason_code(self.result)}\n{text}")
