"""Gives each model its verdict against the other side: what it was there, and what it now does differently."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import Plan, as_compared
from ovaction.gate.baseline import History
from ovaction.gate.change import BothSides
from ovaction.gate.compare import without_reference
from ovaction.gate.entries import Entry, Key
from ovaction.gate.weakening import Files
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.comparing import Comparer, as_part_of, files_of_both, needs_comparing
from ovaction.run.examiner import Examiner
from ovaction.run.gathering import Zoo
from ovaction.run.pairing import OtherSide
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested, Tester, unopened
from ovaction.sources.git.revision import SideError
from ovaction.text import counted, one_line

if TYPE_CHECKING:
    from ovaction.pool.scheduler import Task

_UNCHANGED = Result("skipped", "validate", message="It is the same on the other side, so it wasn't run.")
_STALE_CACHE = (
    "The change replaces its .bin and not its .xml, so a warm compile cache (CACHE_DIR) may go on serving the old "
    "weights. Empty that cache when you deploy it."
)


class AgainstExaminer(Examiner):
    def __init__(self, resources: RunResources, other: OtherSide, progress: Progress, zoo: Zoo) -> None:
        self._entries: dict[Key, Entry] = {}
        super().__init__(resources, History(self._entries, "On the other side"), progress, zoo.working_folder)
        self._other, self._other_ids, self._ids = other, set(other.ids), set(zoo.ids)
        self._old_resources = resources
        if _workers_of(other.options) != _workers_of(resources.options):
            self._old_resources = resources.enter_context(RunResources(other.options))
        self._comparer = Comparer(self._old_resources, resources, progress)
        self._old: dict[str, Tested] = {}  # by this side's id, like all that follows
        self._new: dict[str, Tested] = {}
        self._measured: dict[str, BothSides] = {}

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
        for plan in paired:
            self._comparer.read_ahead(self._other.plans[plan.model.id], plan)
        self._test_other_side(paired)
        super().examine([self._against_the_old(plan) for plan in changed])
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
        judged = self._judged(unopened(plan, _UNCHANGED), BothSides())
        moved_from = None if earlier_id in self._ids else earlier_id
        self.judged[model_id] = replace(judged, unchanged=True, moved_from=moved_from, warnings=())
        self._progress.finished(self.judged[model_id])

    def _test_other_side(self, plans: Sequence[Plan]) -> None:
        if not plans:
            return
        self._progress.announce(f"Testing {counted(len(plans), 'model')} on the other side")
        old_plans = {plan.model.id: _compared_later(as_compared(self._other.plans[plan.model.id])) for plan in plans}
        results: dict[str, Tested] = {}

        def take(tested: Tested) -> None:
            results[tested.plan.model.id] = tested

        # Two models may have moved from one.
        distinct = {plan.model.id: plan for plan in old_plans.values()}
        # Where the other side leaves cores idle, this side needn't wait for it.
        has_room = self._old_resources is self._resources and len(distinct) < self._resources.pool.size
        ahead = self._tester.ahead([self._as_compared(plan, True) for plan in plans]) if has_room else []
        Tester(self._old_resources, take).test(list(distinct.values()), beside=ahead)
        for plan in plans:
            old = self._old[plan.model.id] = results[old_plans[plan.model.id].model.id]
            self._entries[plan.key] = old.entry
            if self._options.diff and old.result.failed and old.result.stage == "validate":
                raise SideError(one_line(f'Can\'t compare with "{old.plan.model.id}". {old.result.message}', 1000))

    def _against_the_old(self, plan: Plan) -> Plan:
        old = self._old.get(plan.model.id)
        return plan if old is None else self._as_compared(plan, old.entry.gives_outputs)

    def _as_compared(self, plan: Plan, old_gives_outputs: bool) -> Plan:
        plan = as_compared(plan)
        if not plan.model.samples:
            return plan
        # A change can't raise its own limit, not even for the comparison with its source.
        max_drop = min(self._other.plans[plan.model.id].settings.max_drop, plan.settings.max_drop)
        plan = replace(plan, settings=replace(plan.settings, max_drop=max_drop))
        return _compared_later(plan) if old_gives_outputs else plan

    def _take(self, tested: Tested) -> None:
        """A model whose outputs are yet to be compared has no verdict, should the run be cancelled."""
        model_id = tested.plan.model.id
        old = self._old.get(model_id)
        if old is None:
            super()._take(tested)
            return
        if tested.plan.model.is_ir and tested.entry.reason == "no-reference":
            self._entries[tested.plan.key] = without_reference(old.entry)
        is_successor = old.entry.id != model_id and old.entry.id in self._ids
        measured = replace(self._comparer.at_first_sight(old, tested), is_successor=is_successor)
        self._new[model_id], self._measured[model_id] = tested, measured
        if not (tested.plan.model.parts or needs_comparing(old, tested, measured)):
            self._conclude(tested, measured)

    def _warnings(self, tested: Tested) -> tuple[str, ...]:
        old, new = self._old.get(tested.plan.model.id), tested.plan.model
        is_stale = old is not None and new.is_ir and old.plan.model.is_ir and self._only_weights_differ(old, tested)
        return (*super()._warnings(tested), *[_STALE_CACHE] * is_stale)

    def _only_weights_differ(self, old: Tested, new: Tested) -> bool:
        if not (old.entry.digest and new.entry.digest) or old.entry.digest == new.entry.digest:
            return False
        return len({self._resources.digester.of_file(side.plan.model.path) for side in (old, new)}) == 1

    def _files_of_both(self, tested: Tested) -> tuple[Files, Files]:
        return files_of_both(self._old[tested.plan.model.id].plan, tested.plan, self._resources.digester)

    def _compare_outputs(self, model_id: str) -> "Task":
        old, new, measured = self._old[model_id], self._new[model_id], self._measured[model_id]
        lead = self._lead_of(new)
        if as_part := lead and as_part_of((self._old[lead], self._new[lead]), (old, new), measured):
            measured = as_part
        elif needs_comparing(old, new, measured):
            measured = replace(measured, compared=(yield from self._comparer.compare(old, new)))
        self._measured[model_id] = measured
        self._conclude(new, measured)

    def _lead_of(self, part: Tested) -> str | None:
        """The id of another part that this run compares, and that decodes with this one or in its place."""
        model = part.plan.model
        path = model.parts.get("decoder", model.lead)
        others = (tested.plan.model for tested in self._new.values() if path and tested is not part)
        return next((one.id for one in others if one.path == path and model.path in one.parts.values()), None)

    def _time(self, model_ids: Sequence[str]) -> None:
        from ovaction.run.timing import time_pairs

        sides = [(self._old[model_id], self._new[model_id]) for model_id in filter(self._may_cost_more, model_ids)]
        pairs = [((old.plan, old.result), (new.plan, new.result)) for old, new in sides]
        for model_id, timing in time_pairs(pairs, self._old_resources, self._resources, self._progress):
            measured = self._measured[model_id]
            has_figures = timing.state not in ("too-quick", "off") or timing.memory_ratio is not None
            if has_figures or measured.compared:
                self.judged[model_id] = self._judged(self._new[model_id], replace(measured, timing=timing))

    def _looks_as_quick(self, model_id: str) -> bool:
        """By its own tests, which are too rough for a verdict, but show what values alone can do, such as denormals."""
        old, new = self._old[model_id], self._new[model_id]
        was, now = old.result.inference_seconds, new.result.inference_seconds
        return bool(was and now and now <= new.plan.max_slowdown * was)

    def _may_cost_more(self, model_id: str) -> bool:
        measured = self._measured[model_id]
        if measured.lead:
            return False
        if measured.circumstances:
            return True
        if measured.compared:
            difference = measured.compared.difference
            return not (difference.identical or (difference.same_work and self._looks_as_quick(model_id)))
        return self._old[model_id].plan.settings.frontend != self._new[model_id].plan.settings.frontend


def _workers_of(options: Options) -> tuple[object, ...]:
    """What shapes a run's workers and its cache. Sides that agree on it can share both."""
    config = options.config
    openvino = options.path_of("openvino") if (config.openvino or "").endswith(".whl") else config.openvino
    return openvino, config.device, config.frontend, config.memory_limit


def _compared_later(plan: Plan) -> Plan:
    """Only samples make that matter, and any other model can share its cached result with a plain run."""
    return replace(plan, settings=replace(plan.settings, compared_later=True)) if plan.model.samples else plan
