"""Gets each model its result: from the cache where it can, else from the workers."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.cache.digests import Content
from ovaction.config.plan import Plan
from ovaction.gate.entries import Entry, entry_of
from ovaction.protocol import Check, Checked
from ovaction.records.results import Result
from ovaction.records.terms import Record
from ovaction.run.resources import RunResources
from ovaction.text import one_line

if TYPE_CHECKING:
    from ovaction.pool.confirm import Confirmer
    from ovaction.pool.scheduler import Task


class Tested(Record, frozen=True):
    """A model and what happened to it."""

    plan: Plan
    checked: Checked
    entry: Entry
    content: Content | None = None  # None where its files weren't read
    cached: bool = False

    @property
    def result(self) -> Result:
        return self.checked.result


class Tester:
    def __init__(
        self,
        resources: RunResources,
        on_tested: Callable[[Tested], None],
        needs_confirming: Callable[[Tested], bool] = lambda tested: tested.result.failed,
        on_start: Callable[[str], None] = lambda model_id: None,
        on_advance: Callable[[str, int, int], None] = lambda model_id, done, total: None,
    ) -> None:
        self._resources, self._options = resources, resources.options
        self._on_tested, self._needs_confirming, self._on_start = on_tested, needs_confirming, on_start
        self._on_advance = on_advance
        self._ahead: dict[str, Tested] = {}

    def test(self, plans: Sequence[Plan], beside: Sequence["Task"] = ()) -> None:
        """`beside` are other tasks for the same workers."""
        tasks = [*self._tasks(plans), *beside]
        if tasks:
            self._resources.pool.run(tasks)

    def ahead(self, plans: Sequence[Plan]) -> list["Task"]:
        """Tasks that give these models a first try, which `test` takes up as it would a cached result."""

        def keep(tested: Tested) -> None:
            self._ahead[tested.plan.model.id] = tested

        return Tester(self._resources, keep, lambda _: False, self._on_start, self._on_advance)._tasks(plans)

    def _tasks(self, plans: Sequence[Plan]) -> list["Task"]:
        pending: list[tuple[Plan, Content | None]] = []
        for plan in plans:
            if plan.skip:
                self._on_tested(unopened(plan, Result("skipped", "validate", message=one_line(plan.skip))))
            elif plan.model.refusal:
                self._on_tested(unopened(plan, plan.model.refusal))
            elif self._options.until == "validate":
                pending.append((plan, None))
            else:
                content = self._resources.digester.of_plan(plan)
                if reused := self._reused(plan, content):
                    self._on_tested(reused)
                else:
                    # The libraries load while the other models are looked up.
                    self._resources.pool.launch()
                    pending.append((plan, content))
        return self._tasks_for(pending) if pending else []

    def keep(self, tested: Tested) -> None:
        cache = self._resources.cache
        if cache and tested.content and self._is_cacheable(tested.plan):
            cache.keep(tested.plan.model, tested.content, tested.checked)

    def _is_cacheable(self, plan: Plan) -> bool:
        # What a Python function does can't be told from its bytes.
        return not self._resources.hooks_for(plan.model.id)

    def _reused(self, plan: Plan, content: Content) -> Tested | None:
        tested = self._ahead.pop(plan.model.id, None)
        if tested is None or tested.plan != plan:
            tested = self._cached(plan, content)
        # A failure that was harmless when it was stored hasn't been confirmed.
        return None if tested and not tested.result.confirmed and self._needs_confirming(tested) else tested

    def _cached(self, plan: Plan, content: Content) -> Tested | None:
        cache = self._resources.cache
        if not cache or self._options.no_cache or not self._is_cacheable(plan):
            return None
        checked = cache.lookup(plan.model, content)
        return self._tested(plan, checked, content, cached=True) if checked else None

    def _tasks_for(self, pending: list[tuple[Plan, Content | None]]) -> list["Task"]:
        from ovaction.pool.confirm import Confirmer

        # The largest first, so that none runs alone at the end.
        pending.sort(key=lambda pair: _likely_size(*pair), reverse=True)
        confirmer = Confirmer()
        return [self._run(plan, content, confirmer) for plan, content in pending]

    def _run(self, plan: Plan, content: Content | None, confirmer: "Confirmer") -> "Task":
        job = Check(plan.model, plan.settings, self._options.until, self._resources.hooks_for(plan.model.id))

        def needs_confirming(result: Result) -> bool:
            # Without its external data the model may look changed, which at worst costs a further try.
            return self._needs_confirming(self._tested(plan, Checked(result), content))

        on_start, on_advance = partial(self._on_start, plan.model.id), partial(self._on_advance, plan.model.id)
        checked = yield from confirmer.examine(job, needs_confirming, on_start, on_advance)
        tested = self._tested(plan, checked, content)
        self.keep(tested)
        self._on_tested(tested)

    def _tested(self, plan: Plan, checked: Checked, content: Content | None, cached: bool = False) -> Tested:
        if content is None:
            return replace(unopened(plan, checked.result), checked=checked)
        digest = self._resources.digester.of_model(plan.model, checked.named)
        entry = entry_of(plan.key, checked.result, content.data, digest)
        return Tested(plan, checked, entry, content, cached)


def unopened(plan: Plan, result: Result) -> Tested:
    return Tested(plan, Checked(result), entry_of(plan.key, result, None, None))


def _likely_size(plan: Plan, content: Content | None) -> int:
    """Which files hold a model's weights is unknown here, but they mostly lie beside it."""
    own_size = content.size if content else 0
    if plan.model.shares_folder:
        return own_size
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(plan.model.path)) as entries:
        return sum(entry.stat().st_size for entry in entries if entry.is_file())
    return own_size
