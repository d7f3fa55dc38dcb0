"""For test frameworks: keeps the workers between tests, and examines a model when its first test asks."""

import contextlib
import os
import warnings
from typing import Literal

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, unmatched_rules
from ovaction.records.runs import Judged
from ovaction.records.terms import Stage
from ovaction.reports.commands import accept_rules
from ovaction.reports.junit import CaseOutcome, case_outcomes
from ovaction.reports.progress import Progress
from ovaction.run.examiner import Examiner
from ovaction.run.gathering import gather
from ovaction.run.pipeline import examiner_for, gate_from, gather_sides
from ovaction.run.resources import RunResources
from ovaction.text import log_safe

Test = Literal["import", "execution"]
TESTS: tuple[Test, Test] = ("import", "execution")


class OpenZoo:
    """Making one finds the models. It holds processes, and the other side's files, only between `start` and `close`."""

    def __init__(self, options: Options) -> None:
        self._gate = gate_from(options)
        with RunResources(options) as resources:
            self._zoo = gather(resources, Progress())
        self.plans = self._zoo.plans
        _warn([*self._zoo.warnings, *unmatched_rules(options, self._zoo.ids)])
        # Other tests may change the working folder before ours run.
        self._working_folder = os.getcwd()
        self._options = replace(
            options,
            config=replace(options.config, cache_dir=str(options.cache_dir)),
            config_path=options.config_path and options.config_path.absolute(),
        )
        self._open = contextlib.ExitStack()
        self._examiners: dict[Stage, tuple[Examiner, dict[str, Plan]]] = {}

    def start(self) -> None:
        """Raises if OpenVINO, the device or the other side can't be had, before a model is blamed for it."""
        self._examiner("compare")

    def close(self) -> None:
        self._examiners.clear()
        self._open.close()

    def outcome(self, plan: Plan, test: Test, until: Stage = "compare") -> tuple[Judged, CaseOutcome]:
        """Both tests of a model read one result. `until="import"` is for a model whose execution test won't run."""
        model_id = plan.model.id
        # Only whole results can be compared with the other side's.
        examiner, plans = self._examiner("compare" if self._options.config.against else until)
        if model_id not in examiner.judged:
            examiner.examine([plans[model_id]])
            examiner.explain()
            weakened = [one for one in examiner.weakened if one.subject == model_id]
            _warn([f"Weakened check ({one.kind}) for {model_id}: {one.detail}" for one in weakened])
        judged = examiner.judged[model_id]
        return judged, case_outcomes(judged)[TESTS.index(test)]

    def _examiner(self, until: Stage) -> tuple[Examiner, dict[str, Plan]]:
        if until not in self._examiners:
            with contextlib.chdir(self._working_folder), contextlib.ExitStack() as opening:
                resources = opening.enter_context(RunResources(replace(self._options, until=until)))
                zoo, other = self._zoo, None
                if self._options.config.against:
                    zoo, other = gather_sides(resources, self._gate, Progress())
                examiner = examiner_for(resources, zoo, other, self._gate, Progress())
                examiner.prepare(zoo.plans)
                opening.callback(examiner.finish)
                if until == "compare":
                    _warn(list(resources.probed.warnings))
                self._open.push(opening.pop_all())
            self._examiners[until] = examiner, {plan.model.id: plan for plan in zoo.plans}
        return self._examiners[until]


def failure_text(model: Judged, outcome: CaseOutcome) -> str:
    """The message, then the details that it doesn't already hold."""
    more = [line for line in outcome.details.splitlines() if line not in outcome.message]
    # There is no results.json for `ovaction accept` to read.
    for rule in accept_rules([model]).get(model.id, ()):
        more += ["If the change is intended, add this to the config, and fill in the reason:", rule]
    return log_safe("\n".join([outcome.message, *more]))


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(log_safe(f"ovaction: {message}"), stacklevel=3)
