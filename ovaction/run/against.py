"""Gives each model its verdict against the other side: what it was there, and what it now does differently."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.gate.baseline import History
from ovaction.gate.change import Measured
from ovaction.gate.entries import Entry, Key
from ovaction.protocol import ComparedModels, CompareModels
from ovaction.records.changes import ModelDifference
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.examiner import Examiner
from ovaction.run.pairing import OtherSide
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested, Tester, unopened
from ovaction.text import counted, one_line

if TYPE_CHECKING:
    from ovaction.pool.scheduler import Task

# The comparison compiles and runs both models, and then parts of them.
_TIMEOUTS = 4
_UNCHANGED = Result("skipped", "validate", message="It is the same on the other side, so it wasn't run.")


class AgainstExaminer(Examiner):
    def __init__(self, resources: RunResources, other: OtherSide, progress: Progress, working_folder: str) -> None:
        self._entries: dict[Key, Entry] = {}
        super().__init__(resources, History(self._entries, "On the other side"), progress, working_folder)
        self._other, self._other_ids = other, set(other.ids)
        self._old_resources = resources
        if _workers_of(other.options) != _workers_of(resources.options):
            self._old_resources = resources.enter_context(RunResources(other.options))
        self._old: dict[str, Tested] = {}  # by this side's id, like all that follows
        self._new: dict[str, Tested] = {}
        self._measured: dict[str, Measured] = {}

    def prepare(self, plans: Sequence[Plan]) -> None:
        old_plans = list(self._other.plans.values())
        if self._old_resources is self._resources:
            self._resources.prepare([*plans, *old_plans])
            return
        self._resources.prepare(plans)
        if old_plans:
            self._old_resources.prepare(old_plans)

    def examine(self, plans: Sequence[Plan]) -> None:
        changed = []
        for plan in plans:
            if plan.model.id in self._other.unchanged:
                self._pass_over(plan)
            else:
                changed.append(plan)
        paired = [plan for plan in changed if plan.model.id in self._other.plans and not plan.skip]
        self._test_other_side(paired)
        super().examine(changed)
        if waiting := [plan.model.id for plan in paired if plan.model.id not in self.judged]:
            self._resources.pool.run(map(self._compare_outputs, waiting))
        if paired:
            self._time([plan.model.id for plan in paired])

    def finish(self) -> None:
        super().finish()
        if self._old_resources is not self._resources:
            self._old_resources.finish()
            self._resources.notes += self._old_resources.notes

    def _is_new(self, model_id: str) -> bool:
        other = self._other
        return model_id not in other.unchanged and model_id not in other.plans and model_id not in self._other_ids

    def _pass_over(self, plan: Plan) -> None:
        model_id = plan.model.id
        earlier_id = self._other.unchanged[model_id]
        judged = self._judged(unopened(plan, _UNCHANGED), Measured())
        moved_from = None if earlier_id == model_id else earlier_id
        self.judged[model_id] = replace(judged, unchanged=True, moved_from=moved_from, warnings=())
        self._progress.finished(self.judged[model_id])

    def _test_other_side(self, plans: Sequence[Plan]) -> None:
        if not plans:
            return
        self._progress.announce(f"Testing {counted(len(plans), 'model')} on the other side")
        old_plans = {plan.model.id: self._other.plans[plan.model.id] for plan in plans}
        results: dict[str, Tested] = {}

        def take(tested: Tested) -> None:
            results[tested.plan.model.id] = tested

        # Two models may have moved from one.
        distinct = {plan.model.id: plan for plan in old_plans.values()}
        Tester(self._old_resources, take).test(list(distinct.values()))
        for plan in plans:
            old = self._old[plan.model.id] = results[old_plans[plan.model.id].model.id]
            self._entries[plan.key] = old.entry

    def _take(self, tested: Tested) -> None:
        """A model whose outputs are yet to be compared has no verdict, should the run be cancelled."""
        model_id = tested.plan.model.id
        old = self._old.get(model_id)
        if old is None:
            super()._take(tested)
            return
        self._new[model_id] = tested
        self._measured[model_id] = Measured(circumstances=self._circumstances(old, tested))
        is_other_model = old.entry.digest != tested.entry.digest
        if not (is_other_model and _gives_outputs(old) and _gives_outputs(tested)):
            self._conclude(tested, self._measured[model_id])

    def _circumstances(self, old: Tested, new: Tested) -> str:
        """Empty where both sides run alike, as with a baseline, so that one token serves both."""
        sides = []
        for tested, resources in ((old, self._old_resources), (new, self._resources)):
            settings = tested.plan.settings
            properties = sorted(settings.properties.items())
            sides.append((resources.probed.openvino_build, settings.device, settings.precision, properties))
        return "" if sides[0] == sides[1] else ascii(sides)

    def _compare_outputs(self, model_id: str) -> "Task":
        from ovaction.pool.scheduler import Attempt

        old, new = self._old[model_id], self._new[model_id]
        self._progress.comparing(model_id)
        job = CompareModels(old.plan, new.plan, self._resources.hooks_for(model_id))
        timeout = _TIMEOUTS * new.plan.settings.timeout
        ending = yield Attempt(job, timeout)
        if not (isinstance(ending.answer, ComparedModels) and ending.answer.repeatable):
            # The neighbours may have taken the memory, or an earlier model may have damaged the process.
            ending = yield Attempt(job, timeout, "alone")
        if isinstance(ending.answer, ComparedModels):
            difference = ending.answer.difference
        else:
            difference = ModelDifference(problem=one_line(f"The process that compared them gave out: {ending.how}."))
        self._measured[model_id] = replace(self._measured[model_id], difference=difference)
        self._conclude(new, self._measured[model_id])

    def _time(self, model_ids: Sequence[str]) -> None:
        from ovaction.run.timing import time_pairs

        sides = [(self._old[model_id], self._new[model_id]) for model_id in filter(self._may_cost_more, model_ids)]
        pairs = [((old.plan, old.result), (new.plan, new.result)) for old, new in sides]
        for model_id, timing in time_pairs(pairs, self._old_resources, self._resources, self._progress):
            measured = self._measured[model_id]
            has_figures = timing.state not in ("too-quick", "off") or timing.memory_ratio is not None
            if has_figures or measured.difference:
                self.judged[model_id] = self._judged(self._new[model_id], replace(measured, timing=timing))

    def _may_cost_more(self, model_id: str) -> bool:
        measured = self._measured[model_id]
        is_identical = measured.difference is not None and measured.difference.identical
        return bool(measured.circumstances) or not is_identical


def _workers_of(options: Options) -> tuple[object, ...]:
    """What shapes a run's workers and its cache. Sides that agree on it can share both."""
    config = options.config
    openvino = options.path_of("openvino") if (config.openvino or "").endswith(".whl") else config.openvino
    return openvino, config.device, config.frontend, config.memory_limit


def _gives_outputs(tested: Tested) -> bool:
    """Or may, on inputs other than its own test data's."""
    entry = tested.entry
    if entry.status == "passed":
        return entry.stage not in ("validate", "import")
    return entry.reason == "bad-test-data" or any(check.gave_output for check in entry.checks)
