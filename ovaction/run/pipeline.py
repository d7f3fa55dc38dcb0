"""The flow of a run: sources, models, results, verdicts."""

import hashlib
import time
from dataclasses import dataclass, field

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import Plan, plan_for, unmatched_rules
from ovaction.errors import GATE_FAILED, GATE_PASSED, Cancelled, SourceError
from ovaction.gate.baseline import Baseline, load_baseline
from ovaction.gate.judge import conclude
from ovaction.models import Model
from ovaction.records.runs import Removed, Run, Selection
from ovaction.records.terms import Record
from ovaction.reports.coverage import operator_coverage
from ovaction.reports.progress import Progress
from ovaction.run.examiner import Examiner
from ovaction.run.resources import RunResources
from ovaction.run.signals import hold_signals
from ovaction.text import counted, printable
from ovaction.zoo.discover import discover
from ovaction.zoo.source import Source
from ovaction.zoo.sources import fetch_sources, redact


class Gate(Record, frozen=True):
    """What a run is held against."""

    baseline: Baseline | None = None
    label: str | None = None
    notes: tuple[str, ...] = ()


@dataclass
class Zoo:
    sources: list[Source] = field(default_factory=list)
    found: list[Model] = field(default_factory=list)  # before filters and shards
    unfetched: list[str] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)  # the selected models

    @property
    def ids(self) -> list[str]:
        return [model.id for model in self.found] + self.unfetched


@dataclass
class Outcome:
    run: Run
    found: list[Model]
    unfetched: list[str]
    exit_code: int


def gate_from(options: Options) -> Gate:
    path = options.path_of("baseline")
    return Gate(load_baseline(path), printable(str(path))) if path and options.until != "validate" else Gate()


def exit_code_of(run: Run) -> int:
    return GATE_PASSED if run.conclusion == "success" else GATE_FAILED


def gather(resources: RunResources, progress: Progress) -> Zoo:
    """Fetches the sources, and plans the models that are selected."""
    options = resources.options
    sources = fetch_sources(options, resources.list_external_data, progress.downloading)
    found = discover(sources, ignore=[options.out or DEFAULT_OUT, options.cache_dir])
    plans = [plan_for(model, options) for model in found if options.wants(model.id)]
    zoo = Zoo(sources, found, [model_id for source in sources for model_id in source.unfetched], plans)
    if not zoo.ids:
        places = ", ".join(source.label for source in sources)
        raise SourceError(f"No ONNX model was found in {places}. Name a folder that holds .onnx files.")
    if not any(map(options.selects, zoo.ids)):
        raise SourceError(
            f"No model is selected: the include and exclude patterns leave out all {counted(len(zoo.ids), 'model')}. "
            f'They are regular expressions, searched in ids such as "{zoo.ids[0]}".'
        )
    return zoo


def run_zoo(options: Options, gate: Gate, progress: Progress) -> Outcome:
    started, zoo, cancelled = time.monotonic(), Zoo(), None
    with RunResources(options) as resources:
        examiner = Examiner(resources, gate.baseline.by_key() if gate.baseline else {}, progress)
        try:
            zoo = gather(resources, progress)
            resources.prepare(zoo.plans)
            progress.started(len(zoo.plans))
            examiner.examine(zoo.plans)
            examiner.explain()
            resources.finish()
            hold_signals()
        except Cancelled as signal:
            cancelled = signal
    models = tuple(examiner.judged[model_id] for model_id in sorted(examiner.judged))
    environment, config = resources.environment, options.config
    notes = [*gate.notes, *(note for source in zoo.sources for note in source.notes), *resources.notes]
    if gate.baseline and environment.openvino:
        notes += gate.baseline.differences_from(environment)
    warnings = [*resources.probed.warnings, *(unmatched_rules(options, zoo.ids) if zoo.ids else ())]
    run = Run(
        conclusion=conclude(models, complete=not cancelled),
        complete=not cancelled,
        mode="validate" if options.until == "validate" else "run",
        command=options.command,
        selection=_selection(zoo, options),
        shard=options.shard,
        fail_on=config.fail_on,
        precision=config.precision,
        baseline=gate.label,
        environment=environment,
        revisions={printable(source.label): source.revision for source in zoo.sources if source.revision},
        seconds=round(time.monotonic() - started, 3),
        unfinished=len(zoo.plans) - len(models),
        notes=tuple(dict.fromkeys(map(printable, notes))),
        warnings=tuple(map(printable, warnings + _unknown_to_baseline(gate, zoo))),
        removed=_removed(gate, zoo, options),
        models=models,
        coverage=operator_coverage(models, resources.probed.standard_operators),
    )
    return Outcome(run, zoo.found, zoo.unfetched, cancelled.exit_code if cancelled else exit_code_of(run))


def _selection(zoo: Zoo, options: Options) -> Selection:
    sources = tuple(printable(redact(source)) for source in options.sources)
    digest = hashlib.sha256("\0".join(sorted(set(filter(options.selects, zoo.ids)))).encode()).hexdigest()[:16]
    return Selection(sources, options.config.include, options.config.exclude, digest)


def _removed(gate: Gate, zoo: Zoo, options: Options) -> tuple[Removed, ...]:
    if not (gate.baseline and zoo.sources):
        return ()
    present, device = set(zoo.ids), options.config.device
    gone = (e for e in gate.baseline.models if e.id not in present and e.device == device and options.wants(e.id))
    return tuple(sorted(Removed(*entry.key) for entry in gone))


def _unknown_to_baseline(gate: Gate, zoo: Zoo) -> list[str]:
    """A baseline for another device or precision would otherwise make every known failure look new, with no clue."""
    if not (gate.baseline and gate.baseline.models and zoo.plans):
        return []
    known, used = {entry.key[1:] for entry in gate.baseline.models}, {plan.key[1:] for plan in zoo.plans}
    return [f"The baseline has no entry for {device} at {precision}." for device, precision in sorted(used - known)]
