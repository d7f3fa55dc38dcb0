"""Resolves the settings of one model, from the weakest layer to the strongest."""

import os
from typing import Any, Literal

from msgspec.structs import replace

from ovaction.config.globs import FileSearch
from ovaction.config.matching import found_in
from ovaction.config.options import Options
from ovaction.config.presets import preset_rules
from ovaction.config.samples import samples_by_flag, samples_by_rule, with_label_files
from ovaction.config.settings import ComparisonLimits, ResultSettings, Rule
from ovaction.config.tolerance_files import Recorded, read_tolerances, rules_digest
from ovaction.config.values import InputRule, PostprocessStep, Preprocess
from ovaction.errors import ConfigError
from ovaction.models import Model
from ovaction.records.checks import Bound, RecordedSet
from ovaction.records.terms import USAGES, Precision, Record, Usage

DEFAULT_RTOL = 1e-3
DEFAULT_ATOL = 1e-7
DEFAULT_DRIFT_FROM_SOURCE = 0.01


class Settings(ResultSettings, frozen=True, kw_only=True, omit_defaults=False):
    """What can change a model's result. It is all part of the cache key."""

    inputs: dict[str, InputRule] = {}
    postprocess: tuple[PostprocessStep, ...] = ()
    labels: str | None = None
    layout: str | None = None
    threshold: float | None = None
    group_by: str | None = None
    preprocess: Preprocess | None = None
    compared_later: bool = False  # with the other side, which takes all samples through it; its own test needs few
    rtol_source: str = "the default"
    atol_source: str = "the default"
    recorded: dict[str, Bound | None] = {}  # by output, from `ovaction record`; None: not comparable
    recorded_sets: dict[str, RecordedSet] = {}  # each set's own bounds take the place of `recorded`
    recorded_precision: str | None = None
    from_reference: bool = False  # the expected values are raw outputs too, so post-processing applies to both
    problem: str | None = None  # a tolerance file beside the model can't be understood

    @property
    def sets_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def fixes_sizes(self) -> bool:
        return "NPU" in self.device if self.reshape is None else self.reshape

    def usages_for(self, model: Model) -> tuple[Usage, ...]:
        """The ways of running to check. A zoo that ships test data is spared their time, unless it asks for them."""
        if self.usage is None:
            return () if model.data.present else USAGES
        return tuple(usage for usage in USAGES if usage in self.usage)

    @property
    def bound(self) -> Bound:
        same = self.rtol_source == self.atol_source
        return Bound(
            DEFAULT_RTOL if self.rtol is None else self.rtol,
            DEFAULT_ATOL if self.atol is None else self.atol,
            self.rtol_source if same else f"rtol: {self.rtol_source}; atol: {self.atol_source}",
        )


_SETTINGS = frozenset(Settings.__struct_fields__)


class Xfail(Record, frozen=True):
    test: Literal["import", "execute"]
    reason: str


class AcceptRule(Record, frozen=True):
    token: str
    reason: str


class Plan(ComparisonLimits, frozen=True):
    """A model, how to run it, and what is expected of it."""

    model: Model
    settings: Settings
    xfail: Xfail | None = None
    skip: str | None = None  # the reason
    accepts: tuple[AcceptRule, ...] = ()
    derived_from: str | None = None  # a path from the model's folder
    samples: str | None = None  # the glob; its files are the model's
    side_files: tuple[str, ...] = ()  # likewise
    scorer: str | None = None  # as the rule has it; its file is the model's
    replaces: str | None = None
    warnings: tuple[str, ...] = ()  # about settings and files that can't be used
    problem: str | None = None  # its samples or its scorer aren't there, so the run can't do what was asked

    @property
    def key(self) -> tuple[str, str, Precision]:
        """What a baseline knows it by."""
        return self.model.id, self.settings.device, self.settings.precision

    def value_of(self, name: str) -> Any:
        """Of any setting that concerns one model."""
        return getattr(self.settings if name in _SETTINGS else self, name)


def as_compared(plan: Plan) -> Plan:
    """A model that is being compared is run in every way, even if it ships test data."""
    if plan.settings.usage is None and plan.model.data.present:
        return replace(plan, settings=replace(plan.settings, usage=USAGES))
    return plan


def plan_for(model: Model, options: Options) -> Plan:
    _refuse_scorers_beside_secrets(options)
    layers = _Layers(options)
    for source, rule in preset_rules(dict.fromkeys(options.config.presets + model.presets), model.id):
        layers.add_rule(rule, source)
    for path in model.data.tolerance_files:
        layers.add_tolerance_file(path, applies=model.data.present)
    if found_in(options.xfail, model.id):
        layers.values["xfail"] = Xfail("import", "matched by --xfail")
    for rule in options.rules_for(model.id):
        layers.add_rule(rule, f'the rule "{rule.match}"')
    layers.values |= {name: value for name in ("samples", "labels") if (value := getattr(options, name))}
    return layers.plan(model)


def _refuse_scorers_beside_secrets(options: Options) -> None:
    """Every side's models are planned here, in the Action and on the command line."""
    if not options.has_scorer:
        return
    event = os.environ.get("GITHUB_EVENT_NAME")
    if event in ("pull_request_target", "workflow_run"):
        raise ConfigError(
            f"A scorer is Python code, and never runs under {event}, where the job has your secrets and a write "
            'token. Run the models on pull_request, and use workflow_run only for "command: comment".'
        )


class _Layers:
    """Starts from the config and the flags. `values` is named as the fields of Settings and Plan."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.values: dict[str, Any] = dict(options.per_model)
        self.values |= {"inputs": {}, "recorded": {}, "recorded_sets": {}, "accepts": ()}
        self.warnings: list[str] = []
        self.recorded_rules: str | None = None
        self.files_read: list[str] = []
        for name in ("rtol", "atol"):
            self._set_tolerance(name, self.values[name], f"--{name}" if name in options.flags else "the config")

    def add_rule(self, rule: Rule, source: str) -> None:
        values, reason = self.values, rule.reason or f"{source} gives no reason"
        for name, value in rule.given.items():
            match name:
                case "match" | "device" | "reason":
                    pass
                case "rtol" | "atol":
                    self._set_tolerance(name, value, source)
                case "properties":
                    values[name] = values[name] | value
                case "inputs":
                    values[name] |= {input_name: self._located(one) for input_name, one in value.items()}
                case "xfail":
                    values[name] = Xfail(value, reason)
                case "skip":
                    values[name] = reason if value else None
                case "accept":
                    values["accepts"] += (AcceptRule(value, reason),)
                case _:
                    values[name] = value

    def add_tolerance_file(self, path: str, applies: bool) -> None:
        name = os.path.basename(path)
        self.options.disk.fill(path)
        found = read_tolerances(path)
        if not applies:
            if found.problem or found.tolerances or found.recorded:
                self.warnings.append(
                    f"The tolerances in {name} were not used: they are for shipped test data, and this model has "
                    "none. Add the data, or set rtol and atol in a rule."
                )
            return
        self.warnings += found.warnings
        if found.problem:
            self.values["problem"] = found.problem
        for key, value in found.tolerances.items():
            earlier = self.values.get(f"{key}_source")
            if earlier in self.files_read and self.values[key] != value:
                self.warnings.append(f"The {key} in {earlier} was not used, because {name} sets another. Remove one.")
            self._set_tolerance(key, value, name)
        self.files_read.append(name)
        if found.recorded:
            self._add_recording(found.recorded, found.tolerances)

    def _add_recording(self, recorded: Recorded, tolerances: dict[str, float]) -> None:
        self.recorded_rules = recorded.rules
        self.values |= {"recorded": recorded.outputs, "recorded_sets": recorded.sets}
        self.values |= {"recorded_precision": recorded.precision, "from_reference": True}
        # Where someone has edited rtol or atol, they mean them.
        if tolerances and recorded.loosest != (tolerances.get("rtol"), tolerances.get("atol")):
            self._drop_recorded_tolerances()

    def plan(self, model: Model) -> Plan:
        values = dict(self.values)
        if self.options.no_xfail:
            values["xfail"] = None
        if values["max_drift"] is None and ("derived_from" in values or values["frontend"] == "ir"):
            values["max_drift"] = DEFAULT_DRIFT_FROM_SOURCE
        settings = Settings(**{name: values.pop(name) for name in _SETTINGS.intersection(values)})
        if settings.inputs and model.data.sets and rules_digest(settings.inputs) != self.recorded_rules:
            fix = "Run `ovaction record --overwrite`" if settings.from_reference else "Remove the data"
            self.warnings.append(
                f"The input rules ({', '.join(settings.inputs)}) were not used for this model's test, which takes its "
                f"inputs from the test data. {fix} to use them, or remove them."
            )
        plan = Plan(model, settings, warnings=tuple(self.warnings), **values)
        return with_samples(_with_scorer(with_side_files(plan, self.options), self.options), self.options)

    def _set_tolerance(self, name: str, value: float | None, source: str) -> None:
        if value is not None:
            self.values |= {name: value, f"{name}_source": source}
            self._drop_recorded_tolerances()

    def _drop_recorded_tolerances(self) -> None:
        self.values["recorded"] = beyond_tolerances(self.values["recorded"])
        self.values["recorded_sets"] = {
            name: replace(one, outputs=one.outputs and beyond_tolerances(one.outputs))
            for name, one in self.values["recorded_sets"].items()
        }

    def _located(self, rule: InputRule) -> InputRule:
        return replace(rule, file=rule.file and os.path.abspath(self.options.config_folder / rule.file))


def with_side_files(plan: Plan, options: Options) -> Plan:
    if not plan.side_files:
        return plan
    model, warnings = plan.model, plan.warnings
    folder = os.path.dirname(model.path)
    taken = {model.path, *model.weights, *model.side_files.values()}
    added: dict[str, str] = {}
    for pattern in plan.side_files:
        search = FileSearch([os.path.realpath(folder), *model.roots], options.disk)
        paths = list(filter(os.path.isfile, search.matches(folder, pattern)))
        added |= {os.path.relpath(path, folder): path for path in paths if path not in taken}
        if search.refused:
            warnings += (f'side-files "{pattern}" leads outside every source, where nothing is read. Move them in.',)
        elif not paths:
            warnings += (f'side-files "{pattern}" matches no file. The glob starts from the model\'s folder.',)
    return replace(plan, model=replace(model, side_files=model.side_files | added), warnings=warnings)


def _with_scorer(plan: Plan, options: Options) -> Plan:
    if not plan.scorer:
        return plan
    path = options.file_from_config(plan.scorer)
    if not os.path.isfile(path):
        return replace(plan, problem=f'scorer = "{plan.scorer}" is no file. The path starts from the config\'s folder.')
    return replace(plan, model=replace(plan.model, scorer=path))


def with_samples(plan: Plan, options: Options) -> Plan:
    is_scored = bool(plan.settings.labels or plan.scorer)
    if not plan.samples:
        unused = "It has labels or a scorer, but no samples, so nothing was scored. Name them with samples."
        return replace(plan, warnings=(*plan.warnings, unused)) if is_scored else plan
    find = samples_by_flag if options.samples else samples_by_rule
    model, warnings, problem = find(plan.model, plan.samples, is_scored, options.disk)
    model = with_label_files(model, plan.settings.labels, bool(options.labels), options.disk)
    if model.label_files and not plan.settings.labels:  # a data.yaml brings its own
        plan = replace(plan, settings=replace(plan.settings, labels=plan.samples))
    return replace(plan, model=model, warnings=(*warnings, *plan.warnings), problem=plan.problem or problem)


def beyond_tolerances(measured: dict[str, Bound | None]) -> dict[str, Bound | None]:
    """What the user's rtol and atol don't replace: that an output can't be compared, and the bounds of integers."""
    return {name: bound for name, bound in measured.items() if bound is None or bound.integers}


def ruled(name: str, model_id: str, options: Options) -> Any:
    """What the rules set a key to, for those who must know before the model is on disk."""
    values = (getattr(rule, name) for rule in reversed(options.rules_for(model_id)))
    return next((value for value in values if value is not None), None)


def source_of(model_id: str, options: Options) -> str | None:
    source: str | None = ruled("derived_from", model_id, options)
    return source


def is_derived(model_id: str, options: Options) -> bool:
    return source_of(model_id, options) is not None


def unmatched_rules(options: Options, ids: list[str]) -> list[str]:
    """A warning for each rule and `--xfail` that names no model. A spent `accept` is left in peace."""
    used = {position for model_id in ids for position in options.rule_index.matching(model_id)}
    unused = [rule for position, rule in enumerate(options.config.model) if position not in used]
    matches = [rule.match for rule in unused if not rule.only_accepts]
    xfails = [pattern for pattern in options.xfail if not any(found_in((pattern,), model_id) for model_id in ids)]
    return [
        *(f'The rule "{match}" matches no model. Correct or remove it.' for match in matches),
        *(f'--xfail "{pattern}" matches no model.' for pattern in xfails),
    ]
