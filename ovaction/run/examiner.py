"""Gets each model its verdict: from the cache where it can, else from the workers."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from ovaction.cache.digests import Content
from ovaction.config.plan import Plan
from ovaction.config.tuning import with_match
from ovaction.gate.baseline import Entry, Key
from ovaction.gate.judge import Judgement, judge
from ovaction.protocol.checking import Check, Checked
from ovaction.protocol.explaining import Explain, Explained
from ovaction.records.results import Result
from ovaction.records.runs import Judged
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.text import one_line

if TYPE_CHECKING:
    from ovaction.pool.confirm import Confirmer
    from ovaction.pool.scheduler import Task

MOST_EXPLAINED = 20


class Examiner:
    """`judged` fills as verdicts come, so that it is there for the reports of a cancelled run."""

    def __init__(self, resources: RunResources, baseline: Mapping[Key, Entry], progress: Progress) -> None:
        self._resources, self._baseline, self._progress = resources, baseline, progress
        self._options = resources.options
        self._working_folder = os.getcwd().rstrip("/") + "/"
        self._unexplained: dict[str, tuple[Plan, Content, Checked]] = {}
        self.judged: dict[str, Judged] = {}

    def examine(self, plans: Sequence[Plan]) -> None:
        pending = []
        for plan in plans:
            if plan.skip:
                self._finish(plan, Result("skipped", "validate", message=one_line(plan.skip)))
            elif plan.model.refusal:
                self._finish(plan, plan.model.refusal)
            elif self._options.until == "validate":
                pending.append((plan, Content(b"", None, 0)))
            elif not self._reuse(plan, content := self._resources.digester.of_plan(plan)):
                pending.append((plan, content))
        if pending:
            from ovaction.pool.confirm import Confirmer

            # The largest first, so that none runs alone at the end.
            pending.sort(key=lambda pair: -_likely_size(*pair))
            confirmer = Confirmer()
            self._resources.pool.run(self._run(plan, content, confirmer) for plan, content in pending)

    def explain(self) -> None:
        """Adds the faulty node to gate-closing mismatches, as far as the budget goes. It changes nothing else."""
        budget = self._options.config.explain_budget
        if not (budget and self._unexplained):
            return
        deadline, chosen = time.monotonic() + budget, sorted(self._unexplained)[:MOST_EXPLAINED]
        self._resources.pool.run(self._explain(*self._unexplained[model_id], deadline) for model_id in chosen)
        if left := sum(self.judged[model_id].diagnosis is None for model_id in self._unexplained):
            self._resources.notes.append(
                f"No faulty node was looked for, or found in time, in {left} of the mismatches: a run spends at most "
                f"{budget:g} s on at most {MOST_EXPLAINED}. For any other, run: ovaction explain MODEL --out DIR"
            )

    def _cacheable(self, plan: Plan) -> bool:
        # What a Python function does can't be told from its bytes.
        return not self._resources.hooks_for(plan.model.id)

    def _reuse(self, plan: Plan, content: Content) -> bool:
        cache = self._resources.cache
        hit = (
            cache.lookup(plan.model, content)
            if cache and not self._options.no_cache and self._cacheable(plan)
            else None
        )
        # A failure that was harmless when it was stored hasn't been confirmed.
        if hit is None or (not hit.result.confirmed and self._closes_gate(plan, hit.result)):
            return False
        self._finish(plan, hit.result, content, cached=True)
        return True

    def _run(self, plan: Plan, content: Content, confirmer: "Confirmer") -> "Task":
        job = Check(plan.model, plan.settings, self._options.until, self._resources.hooks_for(plan.model.id))
        checked = yield from confirmer.examine(
            job, lambda result: self._closes_gate(plan, result), lambda: self._progress.running(plan.model.id)
        )
        if self._resources.cache and not job.hooks:
            self._resources.cache.keep(plan.model, content, checked)
        if checked.result.reason == "mismatch" and not job.hooks and self._closes_gate(plan, checked.result):
            self._unexplained[plan.model.id] = plan, content, checked
        self._finish(plan, checked.result, content)

    def _explain(self, plan: Plan, content: Content, checked: Checked, deadline: float) -> "Task":
        from ovaction.pool.scheduler import Attempt

        if (seconds := deadline - time.monotonic()) <= 0:
            return
        self._progress.explaining(plan.model.id)
        answer = (yield Attempt(Explain(plan.model, plan.settings, checked.result), seconds)).answer
        if isinstance(answer, Explained):
            self.judged[plan.model.id] = replace(self.judged[plan.model.id], diagnosis=answer.diagnosis)
            if self._resources.cache:
                result = replace(checked.result, diagnosis=answer.diagnosis)
                self._resources.cache.keep(plan.model, content, replace(checked, result=result))

    def _judge(self, plan: Plan, result: Result) -> Judgement:
        return judge(result, plan.xfail, self._baseline.get(plan.key))

    def _closes_gate(self, plan: Plan, result: Result) -> bool:
        """Or would, if the gate weren't off: such a run is how baselines are made, and deserves the same care."""
        fail_on = self._options.config.fail_on
        return self._judge(plan, result).closes_gate("regression" if fail_on == "never" else fail_on)

    def _finish(self, plan: Plan, result: Result, content: Content | None = None, cached: bool = False) -> None:
        model, judgement = plan.model, self._judge(plan, result)
        if result.reason == "no-inputs":
            result = replace(result, message=with_match(result.message, model.id))
        is_local = not model.downloaded and model.path.startswith(self._working_folder)
        judged = self.judged[model.id] = Judged(
            *astuple(result),
            id=model.id,
            device=plan.settings.device,
            precision=plan.settings.precision,
            verdict=judgement.verdict,
            closes_gate=judgement.closes_gate(self._options.config.fail_on),
            xfail=judgement.xfail,
            note=judgement.note,
            cached=cached,
            file=one_line(model.path.removeprefix(self._working_folder)) if is_local else None,
            data_digest=content.data if content else None,
        )
        self._progress.finished(judged)


def _likely_size(plan: Plan, content: Content) -> int:
    """Which files hold a model's weights is unknown here, but they mostly lie beside it."""
    if plan.model.shares_folder:
        return content.size
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(plan.model.path)) as entries:
        return sum(entry.stat().st_size for entry in entries if entry.is_file())
    return content.size
