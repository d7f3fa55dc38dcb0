"""Resolves the settings of one model, from the weakest layer to the strongest."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from ovaction.config.options import Options
from ovaction.config.presets import preset_rules
from ovaction.config.samples import find_samples
from ovaction.config.schema import Frontend, InputRule, PostprocessStep, Properties, ReferenceName, Rule
from ovaction.config.tolerance_files import FolderTolerances, read_tolerances
from ovaction.models import Model
from ovaction.records.checks import Bound
from ovaction.records.terms import Precision, Record

DEFAULT_RTOL = 1e-3
DEFAULT_ATOL = 1e-7


class Settings(msgspec.Struct, kw_only=True):
    """What can change a model's result. It is all part of the cache key."""

    device: str = "CPU"
    precision: Precision = "f32"
    properties: Properties = {}
    frontend: Frontend = "convert"
    timeout: float = 600.0
    rtol: float | None = None  # None where no one has set it
    atol: float | None = None
    rtol_source: str = "the default"
    atol_source: str = "the default"
    recorded: dict[str, Bound | None] = {}  # by output, from `ovaction record`; None: not comparable
    from_reference: bool = False  # the expected values are raw outputs too, so post-processing applies to both
    reference: ReferenceName = "onnxruntime"
    seed: int = 0
    corners: bool = False
    tolerance: Literal["default", "measured"] = "default"
    max_drift: float | None = None
    inputs: dict[str, InputRule] = {}
    postprocess: tuple[PostprocessStep, ...] = ()
    problem: str | None = None  # a tolerance file beside the model can't be understood
    since: int = 1  # as in OutputCheck: 2 where a tolerance comes from a file that format 1's release didn't read

    @property
    def sets_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def bound(self) -> Bound:
        same = self.rtol_source == self.atol_source
        return Bound(
            DEFAULT_RTOL if self.rtol is None else self.rtol,
            DEFAULT_ATOL if self.atol is None else self.atol,
            self.rtol_source if same else f"rtol: {self.rtol_source}; atol: {self.atol_source}",
        )


class Xfail(Record, frozen=True):
    test: Literal["import", "execute"]
    reason: str


class Acceptance(Record, frozen=True):
    token: str
    reason: str


class Plan(Record, frozen=True):
    """A model, how to run it, and what is expected of it."""

    model: Model
    settings: Settings
    xfail: Xfail | None = None
    skip: str | None = None  # the reason
    accepts: tuple[Acceptance, ...] = ()
    derived_from: str | None = None  # a path from the model's folder
    max_slowdown: float = 1.25
    max_memory_growth: float = 1.5
    warnings: tuple[str, ...] = ()  # about settings and files that can't be used

    @property
    def key(self) -> tuple[str, str, Precision]:
        """What a baseline knows it by."""
        return self.model.id, self.settings.device, self.settings.precision


def plan_for(model: Model, options: Options) -> Plan:
    config = options.config
    settings = Settings(
        device=config.device,
        precision=config.precision,
        properties=config.properties,
        frontend=config.frontend,
        timeout=config.timeout,
        reference=config.reference,
        seed=config.seed,
        corners=config.corners,
        tolerance=config.tolerance,
        max_drift=config.max_drift,
    )
    _set_tolerances(settings, config.rtol, None, "--rtol" if "rtol" in options.flags else "the config")
    _set_tolerances(settings, None, config.atol, "--atol" if "atol" in options.flags else "the config")
    for source, rule in preset_rules(dict.fromkeys(config.presets + model.presets), model.id):
        _apply(settings, rule, source, options)
    if model.data.sets:
        _apply_folder(settings, model.data.tolerance_files)
    xfail = Xfail("import", "matched by --xfail") if any(re.search(p, model.id) for p in options.xfail) else None
    skip = samples = derived_from = None
    accepts = []
    max_slowdown, max_memory_growth = config.max_slowdown, config.max_memory_growth
    for rule in config.model:
        if rule.device in (None, config.device) and matcher(rule.match)(model.id):
            _apply(settings, rule, f'the rule "{rule.match}"', options)
            reason = rule.reason or f'the rule "{rule.match}" gives no reason'
            if rule.xfail:
                xfail = Xfail(rule.xfail, reason)
            if rule.skip is not None:
                skip = reason if rule.skip else None
            if rule.accept:
                accepts.append(Acceptance(rule.accept, reason))
            samples, derived_from = rule.samples or samples, rule.derived_from or derived_from
            max_slowdown = max_slowdown if rule.max_slowdown is None else rule.max_slowdown
            max_memory_growth = max_memory_growth if rule.max_memory_growth is None else rule.max_memory_growth
    files, warnings = find_samples(model, samples) if samples else ((), [])
    model = msgspec.structs.replace(model, samples=files)
    xfail = None if options.no_xfail else xfail
    return Plan(
        model, settings, xfail, skip, tuple(accepts), derived_from, max_slowdown, max_memory_growth, tuple(warnings)
    )


def is_derived(model_id: str, options: Options) -> bool:
    """Whether a rule names the model that this one was made from."""
    rules = (rule for rule in options.config.model if rule.derived_from)
    return any(rule.device in (None, options.config.device) and matcher(rule.match)(model_id) for rule in rules)


def _apply(settings: Settings, rule: Rule, source: str, options: Options) -> None:
    _set_tolerances(settings, rule.rtol, rule.atol, source)
    for key in (
        "timeout",
        "precision",
        "reference",
        "seed",
        "postprocess",
        "frontend",
        "corners",
        "tolerance",
        "max_drift",
    ):
        if (value := getattr(rule, key)) is not None:
            setattr(settings, key, value)
    settings.properties = settings.properties | rule.properties
    for name, given in rule.inputs.items():
        file = given.file and os.path.abspath(options.config_folder / given.file)
        settings.inputs[name] = msgspec.structs.replace(given, file=file)


def _apply_folder(settings: Settings, files: Iterable[str]) -> None:
    for path in files:
        try:
            found: FolderTolerances = read_tolerances(path)
        except ValueError as error:
            settings.problem = str(error)
            continue
        _set_tolerances(settings, found.rtol, found.atol, os.path.basename(path))
        if found.ovaction:
            settings.recorded, settings.from_reference = found.ovaction.outputs, True
            if found.ovaction.loosest != (found.rtol, found.atol):
                # Someone has edited them, and means them.
                _set_tolerances(settings, found.rtol, found.atol, os.path.basename(path))


def _set_tolerances(settings: Settings, rtol: float | None, atol: float | None, source: str) -> None:
    if rtol is not None:
        settings.rtol, settings.rtol_source = rtol, source
    if atol is not None:
        settings.atol, settings.atol_source = atol, source
    if rtol is not None or atol is not None:
        settings.recorded = beyond_tolerances(settings.recorded)


def beyond_tolerances(measured: dict[str, Bound | None]) -> dict[str, Bound | None]:
    """What the user's rtol and atol don't replace: that an output can't be compared, and the bounds of integers."""
    return {name: bound for name, bound in measured.items() if bound is None or bound.integers}


@functools.cache
def matcher(pattern: str) -> Callable[[str], bool]:
    """Tests a model id against a rule's `match`. A pattern that names a folder covers all below it."""
    from wcmatch import glob

    anywhere = "" if "/" in pattern else "**/"
    path = anywhere + pattern.removeprefix("./").rstrip("/")
    compiled = glob.compile([path, f"{path}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
    # A wildcard never matches "..", with which the id of a file outside the working folder starts.
    return lambda model_id: compiled.match(model_id) or compiled.match(re.sub(r"^(\.\./)+", "", model_id))


def unmatched_rules(options: Options, ids: list[str]) -> list[str]:
    """A warning for each rule and `--xfail` that names no model."""
    rules = [rule.match for rule in options.config.model if not any(map(matcher(rule.match), ids))]
    xfails = [pattern for pattern in options.xfail if not any(re.search(pattern, model_id) for model_id in ids)]
    return [
        *(f'The rule "{match}" matches no model. Correct or remove it.' for match in rules),
        *(f'--xfail "{pattern}" matches no model.' for pattern in xfails),
    ]
