"""Gives each model its verdict, from its result and its history."""

import os
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from ovaction.config.plan import Plan
from ovaction.gate.baseline import History
from ovaction.gate.change import BothSides, change_between, with_comparison
from ovaction.gate.compare import compare
from ovaction.gate.judge import Judgement, judge
from ovaction.gate.weakening import Files, Terms, weaker_terms
from ovaction.protocol import Explain
from ovaction.records.results import Diagnosis
from ovaction.records.runs import Judged, Weakening
from ovaction.reports.progress import Progress
from ovaction.run.explaining import Explainer
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested, Tester
from ovaction.text import one_line

_NOT_COMPARED = (
    "It has changed and has no test data, so nothing compared it with its earlier self. "
    'For that, use --against git:main, or "against: base" in the Action.'
)
_LABELS_OF_A_PART = "Its decoder has no samples, and labels are for what that writes. Let the rule match all parts."
_JUDGED_WITH = 'Only its own test is judged here. Its change is judged with "{}".'


def _id_beside(model_id: str, path: str) -> str:
    return one_line(os.path.join(os.path.dirname(model_id), os.path.basename(path)))


class Examiner:
    """`judged` fills as verdicts come, so that it is there for the reports of a cancelled run."""

    def __init__(self, resources: RunResources, history: History, progress: Progress, working_folder: str = "") -> None:
        self._resources, self._history, self._progress = resources, history, progress
        self._options = resources.options
        self._working_folder = (working_folder or os.getcwd()).rstrip("/") + "/"
        self._tester = Tester(resources, self._take, self._closes_gate, progress.running, on_advance=progress.advanced)
        self._explainer = Explainer(resources, progress)
        self._unexplained: dict[str, Tested] = {}
        self._unsampled: set[str] = set()  # the paths of parts that have no samples
        self.judged: dict[str, Judged] = {}
        self.weakened: list[Weakening] = []

    def prepare(self, plans: Sequence[Plan]) -> None:
        """Raises if OpenVINO or the device can't be used, before a model is blamed for it."""
        self._resources.prepare(plans)

    def examine(self, plans: Sequence[Plan]) -> None:
        self._unsampled = {plan.model.path for plan in plans if plan.model.parts and not plan.model.samples}
        self._tester.test(plans)

    def explain(self) -> None:
        """Adds the faulty node to the mismatches that close the gate. It changes nothing else."""
        jobs = [
            Explain(tested.plan.model, tested.plan.settings, tested.result, model_changed=self._model_changed(tested))
            for tested in self._unexplained.values()
        ]
        self._explainer.explain(jobs, self._add_diagnosis)
        self._unexplained.clear()

    def finish(self) -> None:
        self._resources.finish()

    def _take(self, tested: Tested) -> None:
        self._conclude(tested, BothSides(is_successor=tested.plan.model.id in self._history.predecessors))

    def _conclude(self, tested: Tested, measured: BothSides) -> None:
        model_id = tested.plan.model.id
        if self._needs_diagnosis(tested):
            self._unexplained[model_id] = tested
        if before := self._history.before(tested.entry):
            old_files, new_files = self._files_of_both(tested)
            self.weakened += weaker_terms(
                model_id, Terms(before, files=old_files), Terms(tested.entry, files=new_files)
            )
        self.judged[model_id] = self._judged(tested, measured)
        self._progress.finished(self.judged[model_id])

    def _judge(self, tested: Tested) -> Judgement:
        after = tested.entry
        before = self._history.before(after)
        was_run = after.status != "skipped"
        comparison = compare(before, after, self._history.place) if before and was_run else None
        return judge(after, before, comparison, tested.plan.xfail, tested.result.flaky)

    def _closes_gate(self, tested: Tested) -> bool:
        """Or would, if the gate weren't off: such a run is how baselines are made, and deserves the same care."""
        fail_on = self._options.config.fail_on
        return self._judge(tested).closes_gate("regression" if fail_on == "never" else fail_on)

    def _judged(self, tested: Tested, measured: BothSides) -> Judged:
        plan, entry, model = tested.plan, tested.entry, tested.plan.model
        before = self._history.before(entry)
        change = change_between(before, entry, measured, plan) if before else None
        judgement = self._judge(tested).with_change(change)
        fields = asdict(with_comparison(tested.result, before, entry, measured, plan) if before else tested.result)
        fields["warnings"] += self._warnings(tested)
        is_local = not model.downloaded and model.path.startswith(self._working_folder)
        return Judged(
            **fields,
            id=model.id,
            device=entry.device,
            precision=entry.precision if self._options.backend is None else None,
            verdict=judgement.verdict,
            closes_gate=judgement.closes_gate(self._options.config.fail_on),
            xfail=judgement.xfail,
            note=" ".join(filter(None, [judgement.note, measured.lead and _JUDGED_WITH.format(measured.lead)])),
            parts={role: _id_beside(model.id, path) for role, path in model.parts.items()},
            regressed_check=tested.result.checks[entry.checks.index(judgement.check)] if judgement.check else None,
            new=before is None and self._is_new(model.id),
            cached=tested.cached,
            file=one_line(model.path.removeprefix(self._working_folder)) if is_local else None,
            data_digest=entry.data,
            digest=entry.digest,
            change=change,
            moved_from=before.id if before and before.id != model.id and not (change and change.replaces) else None,
        )

    def _files_of_both(self, tested: Tested) -> tuple[Files, Files]:
        """Of a model with a history. A baseline keeps no files."""
        return {}, {}

    def _is_new(self, model_id: str) -> bool:
        return self._history.lacks(model_id)

    def _warnings(self, tested: Tested) -> tuple[str, ...]:
        plan = tested.plan
        if plan.skip:
            return ()
        has_truth = plan.model.data.present or plan.model.original
        is_uncompared = self._model_changed(tested) and not has_truth and not self._options.config.against
        is_misplaced = bool(plan.settings.labels and not plan.model.scorer and plan.model.lead in self._unsampled)
        own = [_NOT_COMPARED] * is_uncompared + [_LABELS_OF_A_PART] * is_misplaced
        return (*plan.model.warnings, *plan.warnings, *own)

    def _model_changed(self, tested: Tested) -> bool:
        """And its test data didn't."""
        before, after = self._history.before(tested.entry), tested.entry
        if not (before and before.digest and after.digest):
            return False
        return before.digest != after.digest and before.data == after.data

    def _needs_diagnosis(self, tested: Tested) -> bool:
        if tested.result.reason != "mismatch" or self._resources.hooks_for(tested.plan.model.id):
            return False
        if tested.result.misses_by_its_answers:
            return False
        # A stored diagnosis knows nothing of what the model was.
        has_one = tested.result.diagnosis is not None and not self._model_changed(tested)
        return not has_one and self._closes_gate(tested)

    def _add_diagnosis(self, job: Explain, diagnosis: Diagnosis) -> None:
        model_id = job.model.id
        self.judged[model_id] = replace(self.judged[model_id], diagnosis=diagnosis)
        if not job.model_changed:
            tested = self._unexplained[model_id]
            checked = replace(tested.checked, result=replace(tested.result, diagnosis=diagnosis))
            self._tester.keep(replace(tested, checked=checked))
