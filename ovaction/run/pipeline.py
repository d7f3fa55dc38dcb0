"""The flow of a run: sources, models, results, verdicts."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import plan_for, unmatched_rules
from ovaction.errors import GATE_FAILED, GATE_PASSED, Cancelled
from ovaction.gate.baseline import Baseline, History
from ovaction.gate.judge import conclude
from ovaction.gate.weakening import Standard, Terms, joined, weakenings
from ovaction.models import Model
from ovaction.records.runs import Judged, Removed, Run, Selection, Weakening, Whole
from ovaction.records.terms import Record
from ovaction.reports.coverage import operator_coverage
from ovaction.reports.progress import Progress
from ovaction.run.examiner import Examiner
from ovaction.run.gathering import Zoo, gather
from ovaction.run.resources import RunResources
from ovaction.run.signals import hold_signals
from ovaction.run.whole import whole_of
from ovaction.sources.fetch.fetching import redact
from ovaction.stored import load_baseline, notes_on
from ovaction.text import counted, printable

if TYPE_CHECKING:
    from ovaction.run.pairing import OtherSide
    from ovaction.sources.git.revision import Revision


class Gate(Record, frozen=True):
    """What a run is held against."""

    baseline: Baseline | None = None
    label: str | None = None
    notes: tuple[str, ...] = ()
    base: "Revision | None" = None  # the commit that `against = "base"` stands for


@dataclass
class Outcome:
    run: Run
    found: list[Model]
    unfetched: list[str]
    exit_code: int


def gate_from(options: Options) -> Gate:
    path = options.path_of("baseline")
    if not path or options.no_baseline or options.config.against or options.until == "validate":
        return Gate()
    return Gate(load_baseline(path), printable(str(path)))


def exit_code_of(run: Run) -> int:
    return GATE_PASSED if run.conclusion == "success" else GATE_FAILED


def gather_sides(resources: RunResources, gate: Gate, progress: Progress) -> "tuple[Zoo, OtherSide | None]":
    """The files of both sides last until `resources` closes."""
    options = resources.options
    if not options.config.against or options.until == "validate":
        resources.warm_up()
        return gather(resources, progress), None
    from ovaction.run.pairing import gather_both

    return gather_both(resources, progress, gate.base)


def examiner_for(
    resources: RunResources, zoo: Zoo, other: "OtherSide | None", gate: Gate, progress: Progress
) -> Examiner:
    if other is None:
        history = History.of_baseline(gate.baseline.models if gate.baseline else (), zoo.ids)
        history.predecessors = _predecessors_in(gate.baseline, zoo.ids, resources.options)
        return Examiner(resources, history, progress)
    from ovaction.run.against import AgainstExaminer

    return AgainstExaminer(resources, other, progress, zoo)


def _predecessors_in(baseline: Baseline | None, ids: Sequence[str], options: Options) -> dict[str, str]:
    entries = {entry.id: entry for entry in baseline.models} if baseline else {}
    if not entries or entries.keys() >= set(ids):
        return {}
    from ovaction.sources.sides.successors import named_predecessors

    return named_predecessors(ids, entries, options)


def run_zoo(options: Options, gate: Gate, progress: Progress) -> Outcome:
    with RunResources(options) as resources:
        flow = _Flow(resources, gate, progress)
        try:
            flow.go()
            exit_code = None
        except Cancelled as cancelled:
            exit_code = cancelled.exit_code
        run = flow.as_run(complete=exit_code is None)
    return Outcome(run, flow.zoo.found, flow.zoo.unfetched, exit_code or exit_code_of(run))


class _Flow:
    """Holds what is known so far, since a cancelled run has reports too."""

    def __init__(self, resources: RunResources, gate: Gate, progress: Progress) -> None:
        self._resources, self._options, self._gate, self._progress = resources, resources.options, gate, progress
        self._started = time.monotonic()
        self._other: OtherSide | None = None
        self._examiner: Examiner | None = None
        self._whole: Whole | None = None
        self.zoo = Zoo()

    def go(self) -> None:
        self.zoo, self._other = gather_sides(self._resources, self._gate, self._progress)
        self._whole = whole_of(self._options, self.zoo, self._gate.baseline, self._resources.digester)
        examiner = self._examiner = examiner_for(self._resources, self.zoo, self._other, self._gate, self._progress)
        examiner.prepare(self.zoo.plans)
        self._progress.started(len(self.zoo.plans))
        examiner.examine(self.zoo.plans)
        examiner.explain()
        examiner.finish()
        hold_signals()

    def as_run(self, complete: bool) -> Run:
        options, zoo, probed = self._options, self.zoo, self._resources.probed
        judged = self._examiner.judged if self._examiner else {}
        models = tuple(judged[model_id] for model_id in sorted(judged))
        unfinished = tuple(plan.model.id for plan in zoo.plans if plan.model.id not in judged)
        removed = self._removed(models) if complete else ()
        alerts = tuple(self._alerts(models)) if complete else ()
        warnings = [*alerts, *probed.warnings, *zoo.warnings, *(unmatched_rules(options, zoo.ids) if zoo.ids else ())]
        # An operator of a model that wasn't run is not unused.
        knows_all_operators = complete and not any(model.unchanged for model in models)
        return Run(
            conclusion=conclude(models, complete),
            complete=complete,
            mode="validate" if options.until == "validate" else "run",
            diff=options.diff,
            command=options.command,
            selection=_selection(zoo, options),
            shard=options.shard,
            shard_of=self._whole,
            fail_on=options.config.fail_on,
            precision=options.config.precision if options.backend is None else None,
            backend=options.backend_name,
            baseline=self._gate.label,
            against=printable(self._other.label) if self._other else None,
            environment=self._resources.environment,
            revisions={printable(source.label): source.revision for source in zoo.sources if source.revision},
            seconds=round(time.monotonic() - self._started, 3),
            unfinished=len(unfinished),
            unfinished_ids=unfinished,
            notes=tuple(dict.fromkeys(map(printable, self._notes(models)))),
            warnings=tuple(map(printable, warnings)),
            alerts=tuple(map(printable, alerts)),
            weakened=self._weakened(removed),
            removed=removed,
            models=models,
            coverage=operator_coverage(models, probed.standard_operators if knows_all_operators else ()),
        )

    def _notes(self, models: Sequence[Judged]) -> list[str]:
        notes = [*self._gate.notes, *(note for source in self.zoo.sources for note in source.notes)]
        notes += [*self.zoo.notes, *self._resources.notes]
        if self._other:
            notes += self._other.notes
        environment = self._resources.environment
        if self._gate.baseline and environment.openvino:
            notes += notes_on(self._gate.baseline, environment, models)
        return notes

    def _removed(self, models: Sequence[Judged]) -> tuple[Removed, ...]:
        config = self._options.config
        if self._other:
            gone = [Removed(model_id, config.device, config.precision) for model_id in self._other.removed]
        else:
            present = set(self.zoo.ids)
            entries = self._gate.baseline.models if self._gate.baseline else ()
            gone = [Removed(*entry.key) for entry in entries if entry.id not in present]
            gone = [one for one in gone if one.device == config.device and self._options.wants(one.id)]
        moved = {model.earlier_id for model in models}
        return tuple(sorted(one for one in gone if one.id not in moved))

    def _weakened(self, removed: Sequence[Removed]) -> tuple[Weakening, ...]:
        other = self._other
        where = "The other side has it" if other else "The baseline lists it"
        before = Standard({}, gone={one.id: f"{where}, and no source has it." for one in removed})
        if other and other.own_config:
            before = Standard(self._earlier_terms(other), other.options, other.ids, before.gone)
        after = Standard({plan.model.id: Terms(plan=plan) for plan in self.zoo.plans}, self._options)
        found = self._examiner.weakened if self._examiner else ()
        return joined(found, weakenings(before, after, redact), other.weakened if other else ())

    def _earlier_terms(self, other: "OtherSide") -> dict[str, Terms]:
        """A model that the other side didn't run gets the plan that its config would have given it."""
        has_other_rules = replace(other.options.config, against=None) != replace(self._options.config, against=None)
        return {
            plan.model.id: Terms(plan=other.plans.get(plan.model.id) or plan_for(plan.model, other.options))
            for plan in self.zoo.plans
            if has_other_rules or plan.model.id in other.plans
        }

    def _alerts(self, models: Sequence[Judged]) -> list[str]:
        """A history that doesn't fit would make every known failure look new, and hide every change, with no clue."""
        if self._other:
            # A commit's ids come from its own config, so there the models really are others.
            has_pairs = self._other.own_config or self._other.plans or self._other.unchanged
            ids = set() if has_pairs else set(self._other.ids)
            return [*self._other.alerts, *self._unknown_to(ids, models, "The other side")]
        entries = self._gate.baseline.models if self._gate.baseline else ()
        if not entries:
            return []
        known = {entry.key[1:] for entry in entries}
        used = {plan.key[1:] for plan in self.zoo.plans}
        unknown = sorted(used - known)
        lacking = [f"The baseline has no entry for {device} at {precision}." for device, precision in unknown]
        return lacking + self._unknown_to({entry.id for entry in entries}, models, "The baseline")

    def _unknown_to(self, known_ids: set[str], models: Sequence[Judged], subject: str) -> list[str]:
        ids = self.zoo.ids
        if not known_ids or not known_ids.isdisjoint(ids) or any(model.earlier_id for model in models):
            return []
        return [
            f"{subject} matches none of the {counted(len(ids), 'model')}, so nothing was compared with it. "
            f'It has ids such as "{min(known_ids)}", and this run such as "{ids[0]}". Name the sources alike for both.'
        ]


def _selection(zoo: Zoo, options: Options) -> Selection:
    sources = tuple(printable(redact(source)) for source in options.sources)
    selected = sorted(set(filter(options.selects, zoo.ids)))
    digest = hashlib.sha256("\0".join(selected).encode()).hexdigest()[:16]
    left_out = len(set(zoo.ids)) - len(selected)
    return Selection(sources, options.config.include, options.config.exclude, digest, left_out)
