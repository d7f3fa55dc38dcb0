"""For test frameworks: keeps the workers between tests, and examines a model when its first test asks."""

import contextlib
import time
import warnings
from typing import Literal

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, unmatched_rules
from ovaction.records.runs import Judged
from ovaction.records.terms import Stage
from ovaction.reports.junit import CaseOutcome, case_outcomes
from ovaction.reports.progress import Progress
from ovaction.run.examiner import MOST_EXPLAINED, Examiner
from ovaction.run.pipeline import gate_from, gather
from ovaction.run.resources import RunResources
from ovaction.text import log_safe

Test = Literal["import", "execution"]
TESTS: tuple[Test, Test] = ("import", "execution")


class OpenZoo(Progress):
    """Making one finds the models. It holds processes only between `start` and `close`."""

    def __init__(self, options: Options) -> None:
        self._gate = gate_from(options)
        with RunResources(options) as resources:
            zoo = gather(resources, Progress())
        self.plans = zoo.plans
        _warn(unmatched_rules(options, zoo.ids))
        # Other tests may change the working folder before ours run.
        self._options = replace(
            options,
            config=replace(options.config, cache_dir=str(options.cache_dir)),
            config_path=options.config_path and options.config_path.absolute(),
        )
        self._baseline = self._gate.baseline.by_key() if self._gate.baseline else {}
        self._open = contextlib.ExitStack()
        self._resources_until: dict[Stage, RunResources] = {}
        self._judged: dict[tuple[str, Stage], Judged] = {}
        self._explained, self._explaining_seconds = 0, 0.0

    def start(self) -> None:
        """Raises if OpenVINO or the device can't be used, before a model is blamed for it."""
        _warn(list(self._resources("compare").probed.warnings))

    def close(self) -> None:
        self._resources_until.clear()
        self._judged.clear()
        self._open.close()

    def outcome(self, plan: Plan, test: Test, until: Stage = "compare") -> tuple[Judged, CaseOutcome]:
        """Both tests of a model read one result. `until="import"` is for a model whose execution test won't run."""
        if (key := (plan.model.id, until)) not in self._judged:
            self._judged[key] = self._examine(plan, until)
        return self._judged[key], case_outcomes(self._judged[key])[TESTS.index(test)]

    def explaining(self, model_id: str) -> None:
        self._explained += 1

    def _examine(self, plan: Plan, until: Stage) -> Judged:
        examiner = Examiner(self._resources(until), self._baseline, self)
        examiner.examine([plan])
        if self._explained < MOST_EXPLAINED and self._explaining_seconds < self._options.config.explain_budget:
            started = time.monotonic()
            examiner.explain()
            self._explaining_seconds += time.monotonic() - started
        return examiner.judged[plan.model.id]

    def _resources(self, until: Stage) -> RunResources:
        if until not in self._resources_until:
            with contextlib.ExitStack() as opening:
                resources = opening.enter_context(RunResources(replace(self._options, until=until)))
                resources.prepare(self.plans)
                opening.callback(resources.finish)
                self._open.push(opening.pop_all())
            self._resources_until[until] = resources
        return self._resources_until[until]


def failure_text(outcome: CaseOutcome) -> str:
    """The message, then the details that it doesn't already hold."""
    more = [line for line in outcome.details.splitlines() if line not in outcome.message]
    return log_safe("\n".join([outcome.message, *more]))


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(log_safe(f"ovaction: {message}"), stacklevel=3)
