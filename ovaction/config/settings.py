"""Every setting, declared once. Its flag, Action input, Runner keyword, schema and place in a plan follow from here.

The class that declares a setting says where it counts:

    ResultSettings     top level or rule; can change a model's result, so it is in the cache key
    ComparisonLimits   top level or rule; only judges a result
    Rule               rule only
    Config             top level only
    Switches           flag, input and keyword, but no key of the config
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ovaction.config.declaration import Declared, Group, Weakens, declared_in, setting
from ovaction.config.values import (
    Frontend,
    InputRule,
    PostprocessStep,
    Preprocess,
    Properties,
    Ratio,
    ReferenceName,
    Seconds,
    Seed,
    Share,
    Table,
    Text,
    Tolerance,
    UsageChoice,
    check_properties,
    check_regex,
    parse_size,
)
from ovaction.records.runs import Shard
from ovaction.records.terms import FailOn, Precision, TaskName

_ON_MODELS = ("run", "validate", "record", "explain", "bisect", "diff")
MODELS = Group("models", _ON_MODELS)
LIMITS = Group("limits", _ON_MODELS)
CACHE_FOLDER = Group("cache", (*_ON_MODELS, "cache"))
CACHED_RESULTS = Group("cache", ("run", "explain", "bisect", "diff"))
GATE = Group("gate", ("run", "validate"))
RUN_GATE = Group("gate", ("run",))
TIMING = Group("limits", ("run", "bisect", "diff"))
EXECUTION = Group("execution", ("run", "record", "explain", "bisect", "diff"))
TOLERANCES = Group("tolerances", ("run", "explain", "bisect", "diff"))
OPENVINO = Group("OpenVINO", ("run", "record", "explain", "bisect", "diff"))
IMPORT = Group("OpenVINO", ("run", "explain", "bisect", "diff"))
RELEASE = Group("OpenVINO", ("run", "record", "explain", "diff"))
DIAGNOSIS = Group("limits", ("run",))
SAMPLES = Group("samples", ("run", "record", "explain", "bisect", "diff"))

ANY_CHANGE = Weakens("changed", "changed setting")
HIGHER_LIMIT = Weakens("limit raised", "looser limit")

# The formatter would give each argument of each setting a line.
# fmt: off


class ResultSettings(Table, frozen=True, kw_only=True):
    device: Annotated[Text, setting(
        "Any OpenVINO device.",
        group=OPENVINO, metavar="NAME", weakens=Weakens("changed", "changed setting", whole_run=True),
    )] = "CPU"
    precision: Annotated[Precision, setting(
        "What the device computes in; native leaves that to the device.",
        group=EXECUTION, weakens=Weakens("changed", "changed precision"),
    )] = "f32"
    properties: Annotated[Properties, setting(
        "A table of OpenVINO properties for compiling. A rule adds to it.",
        weakens=Weakens("changed", "changed properties"),
    )] = {}
    frontend: Annotated[Frontend, setting(
        "How OpenVINO reads a model: in one step, in the frontend's two steps, or by way of an IR with fp16 weights. "
        "A rule can't choose decode.",
        group=IMPORT, weakens=Weakens("changed", "changed setting", whole_run=True),
    )] = "convert"
    timeout: Annotated[Seconds, setting(
        "The seconds that one model may take. The reference gets as many again.",
        group=LIMITS, metavar="SECONDS", weakens=HIGHER_LIMIT,
    )] = 600.0
    rtol: Annotated[Tolerance | None, setting(
        "The relative tolerance of each value.",
        group=TOLERANCES, unset="1e-3 for shipped test data, else measured", weakens="by its effect",
    )] = None
    atol: Annotated[Tolerance | None, setting(
        "The absolute tolerance of each value.",
        group=TOLERANCES, unset="1e-7 for shipped test data, else measured", weakens="by its effect",
    )] = None
    tolerance: Annotated[Literal["default", "measured"], setting(
        "With measured, shipped test data gets measured bounds too, where no rtol or atol is set.",
        group=TOLERANCES, weakens=Weakens("turned on", "looser tolerance"),
    )] = "default"
    max_drift: Annotated[Tolerance | None, setting(
        "How far a model's outputs may move from the other side's, or from its source's, as a share of their norm.",
        group=TOLERANCES, metavar="DRIFT", unset="none; 0.01 for a derived model and for the frontend ir",
        weakens=Weakens("tolerance raised", "looser limit"),
    )] = None
    max_drop: Annotated[Tolerance, setting(
        "The loss on labelled samples that passes: in points (0.01 is one), or as a share of a figure that has none.",
        group=TOLERANCES, metavar="DROP", weakens=Weakens("tolerance raised", "looser limit"),
    )] = 0.01
    min_agreement: Annotated[Share | None, setting(
        "With samples and no labels, the share of the old version's answers that the new one must give too.",
        group=TOLERANCES, metavar="SHARE", weakens=Weakens("floor lowered", "looser limit"),
    )] = None
    task: Annotated[TaskName | None, setting(
        "What the model's outputs mean.",
        group=SAMPLES, unset="from the side files and ports", weakens=Weakens("changed", "changed labels"),
    )] = None
    hide_samples: Annotated[bool, setting(
        "Leave the pictures and the text of samples out of every report.", group=SAMPLES, weakens="never",
    )] = False
    reference: Annotated[ReferenceName, setting(
        "The runtime that gives the expected outputs for generated inputs and samples.",
        group=EXECUTION, weakens=Weakens("turned off", "changed reference", needs_reference=True),
    )] = "onnxruntime"
    seed: Annotated[Seed, setting(
        "The seed of generated inputs.",
        group=EXECUTION, metavar="N", weakens=Weakens("changed", "changed inputs", needs_reference=True),
    )] = 0
    corners: Annotated[bool, setting(
        "Also generate unusual values, such as wide integers, ties, NaN and infinity.",
        group=EXECUTION, weakens=Weakens("turned off", "changed inputs", needs_reference=True),
    )] = False
    usage: Annotated[tuple[UsageChoice, ...] | None, setting(
        "The ways of running a model that must give the same answers.",
        group=TOLERANCES, unset="all; none for a model that ships test data and is not being compared",
        weakens=Weakens("changed", "changed setting"),
    )] = None
    reshape: Annotated[bool | None, setting(
        "Fix dynamic sizes before compiling, to those of the input rules or else of the first set.",
        group=IMPORT, unset="true on an NPU", weakens=Weakens("changed", "changed setting"),
    )] = None


class ComparisonLimits(Table, frozen=True, kw_only=True):
    max_slowdown: Annotated[Ratio, setting(
        "The ratio of a model's time to the other side's that passes. 0 turns the measurement off.",
        group=TIMING, metavar="RATIO", weakens=HIGHER_LIMIT,
    )] = 1.25
    max_memory_growth: Annotated[Ratio, setting(
        "The ratio of a model's memory to the other side's that passes. 0 turns the measurement off.",
        group=TIMING, metavar="RATIO", weakens=HIGHER_LIMIT,
    )] = 1.5


PER_MODEL = (*declared_in(ResultSettings), *declared_in(ComparisonLimits))
# A run has one device. In a rule, that key says when the rule applies.
OVERRIDABLE = tuple(declared for declared in PER_MODEL if declared.name != "device")

if TYPE_CHECKING:
    class _PerModel(ResultSettings, ComparisonLimits, frozen=True): ...
    class _Overrides(Table, frozen=True): ...
else:
    # A Struct can't inherit fields from two classes.
    _PerModel = msgspec.defstruct(
        "_PerModel", [(one.name, one.annotation, one.default) for one in PER_MODEL], bases=(Table,), kw_only=True,
    )
    _Overrides = msgspec.defstruct(
        "_Overrides", [(one.name, one.annotation | None, None) for one in OVERRIDABLE], bases=(Table,), kw_only=True,
    )


class Rule(_Overrides, frozen=True, kw_only=True):
    """Settings for the models that `match` names."""

    match: Annotated[Text, Meta(description='A glob on the model id; with no "/", on any one folder or file name')]
    device: Annotated[Text | None, setting(
        "The rule applies only when this is the run's device.", unset="any", weakens="by its effect",
    )] = None
    xfail: Annotated[Literal["import", "execute"] | None, setting(
        "Expect a failure: execute from the compile stage on, import at any stage.", weakens="by its effect",
    )] = None
    skip: Annotated[bool | None, setting(
        "List the model as skipped, without opening it.", unset="false", weakens="by its effect",
    )] = None
    accept: Annotated[Text | None, setting(
        "The token of one change of the model, which then passes. It needs a reason.", weakens="by its effect",
    )] = None
    reason: Annotated[str | None, setting(
        "Why the model is expected to fail, is skipped or has changed. The reports show it.", weakens="never",
    )] = None
    inputs: Annotated[dict[str, InputRule], setting(
        "For an input's name, a table that says how to generate it: shape, and one of range, value and file.",
        weakens=Weakens("changed", "changed inputs", needs_reference=True),
    )] = {}
    samples: Annotated[Text | None, setting(
        "A glob from the model's folder, of real inputs: images, audio, .txt, .csv, .jsonl, .npz or a data.yaml.",
        weakens=Weakens("turned off", "changed inputs"),
    )] = None
    labels: Annotated[Text | None, setting(
        "Where the right answers are: folder for its folder's name, a column, an .npz key, or the path of labels.",
        weakens=Weakens("turned off", "changed labels"),
    )] = None
    layout: Annotated[Text | None, setting(
        "How a detector's outputs are read. The message that asks for it lists the names that fit.",
        unset="from the side files and ports", weakens=Weakens("changed", "changed labels"),
    )] = None
    threshold: Annotated[float | None, setting(
        "The score from which an answer counts, as the model is deployed.",
        unset="from the side files; else 0.25 for boxes and 0.5 for the rest",
        weakens=Weakens("changed", "changed setting"),
    )] = None
    group_by: Annotated[Text | None, setting(
        "A table's column whose groups are guarded as classes are.", weakens=Weakens("changed", "changed labels"),
    )] = None
    preprocess: Annotated[Preprocess | None, setting(
        "A table that says how images become inputs: size, crop, fit, pad, mean, std, scale and order.",
        unset="from the side files", weakens=Weakens("changed", "changed inputs"),
    )] = None
    scorer: Annotated[Text | None, setting(
        "A Python file, from the config's folder, with score(outputs, sample), and optionally prepare(sample).",
        weakens="by its effect",
    )] = None
    side_files: Annotated[tuple[Text, ...] | None, setting(
        "More globs, from the model's folder, of files that are deployed with it.",
        unset="the usual names", weakens=Weakens("turned off", "changed setting"),
    )] = None
    replaces: Annotated[Text | None, setting(
        "The id of the model on the other side that this one succeeds.", weakens="by its effect",
    )] = None
    derived_from: Annotated[Text | None, setting(
        "The ONNX model that this one was made from, as a path from this one's folder.",
        weakens=Weakens("turned off", "changed reference"),
    )] = None
    postprocess: Annotated[tuple[PostprocessStep, ...] | None, setting(
        "A list of steps that change outputs before they are compared.",
        weakens=Weakens("turned on", "new post-processing"),
    )] = None

    def __post_init__(self) -> None:
        check_properties(self.given.get("properties", {}))
        if self.given.get("frontend") == "decode":
            raise ValueError('frontend = "decode" holds for a whole run, so set it at the top level, not')
        if self.accept and not (self.reason or "").strip():
            raise ValueError('"accept" needs a "reason" that says why the model changed')

    @property
    def given(self) -> dict[str, Any]:
        """The keys that it sets, spelt as attributes."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value not in (None, {})}

    @property
    def only_accepts(self) -> bool:
        return self.given.keys() - {"device"} == {"match", "accept", "reason"}


class Config(_PerModel, frozen=True, kw_only=True):
    """The settings of ovaction. Paths start from the config's folder."""

    sources: Annotated[tuple[Text, ...], setting(
        "Where the models are: folders, models, archives, URLs, hf:// and zoo://.",
        unset="$ONNX_HOME, else ~/.onnx", weakens="by its effect",
    )] = ()
    include: Annotated[tuple[str, ...], setting(
        "Test only the models whose id holds one of these regular expressions.",
        group=MODELS, metavar="RE", unset="all", weakens="by its effect",
    )] = ()
    exclude: Annotated[tuple[str, ...], setting(
        "Leave out the models whose id holds one of these regular expressions.",
        group=MODELS, metavar="RE", weakens="by its effect",
    )] = ()
    formats: Annotated[tuple[Literal["onnx", "ir"], ...], setting(
        "Which files are models.",
        group=MODELS, unset="onnx; and ir for a source with no ONNX model", weakens="by its effect",
    )] = ()
    presets: Annotated[tuple[Literal["onnx-model-zoo"], ...], setting(
        "Rules for a well-known zoo.",
        group=MODELS, flag="preset", weakens="by its effect",
    )] = ()
    zoo_url: Annotated[Text | None, setting(
        "Where zoo:// models are downloaded from.",
        group=MODELS, metavar="URL", unset="the ONNX Model Zoo's own places", weakens=ANY_CHANGE,
    )] = None
    zoo_index: Annotated[Text | None, setting(
        "The URL or path of the ONNX Model Zoo's index.",
        group=MODELS, metavar="URL|FILE", unset="the zoo's own", weakens=ANY_CHANGE,
    )] = None
    against: Annotated[Text | None, setting(
        "The other side to compare with: git:REVISION, openvino:RELEASE, any source, or base in the Action. "
        "It takes the place of a baseline. An empty flag sets the config's aside.",
        group=RUN_GATE, metavar="SIDE", weakens=Weakens("turned off", "changed setting"),
    )] = None
    baseline: Annotated[Text | None, setting(
        "The file of accepted results, which the baseline command writes.",
        group=RUN_GATE, metavar="FILE", weakens="by its effect",
    )] = None
    fail_on: Annotated[FailOn, setting(
        "What closes the gate: any failure that no xfail expects, only what got worse or changed, or nothing.",
        group=GATE, weakens="by its effect",
    )] = "regression"
    openvino: Annotated[Text | None, setting(
        "The OpenVINO to test: a release, latest, or the path of a wheel.",
        group=RELEASE, metavar="RELEASE|WHEEL", unset="the installed one", weakens=ANY_CHANGE,
    )] = None
    jobs: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, setting(
        "How many models run at a time.",
        group=LIMITS, metavar="N", unset="the usable cores", weakens="never",
    )] = None
    memory_limit: Annotated[str | None, setting(
        "The memory that one worker may use, such as 4G. Mapped files don't count.",
        group=LIMITS, metavar="SIZE", weakens=HIGHER_LIMIT,
    )] = None
    explain_budget: Annotated[float, Meta(ge=0, le=1e6), setting(
        "The seconds that a run may spend on finding faulty nodes. 0 turns that off.",
        group=DIAGNOSIS, metavar="SECONDS", weakens="never",
    )] = 60.0
    max_unpacked_size: Annotated[str, setting(
        "The most that one archive may unpack to.",
        group=LIMITS, metavar="SIZE", weakens="never",
    )] = "100G"
    max_archive_members: Annotated[int, Meta(ge=1), setting(
        "The most members that one archive may have.",
        group=LIMITS, metavar="N", weakens="never",
    )] = 500_000
    cache_dir: Annotated[Text | None, setting(
        "The folder for downloads and results. In CI, choose one outside the checkout.",
        group=CACHE_FOLDER, metavar="DIR", unset="~/.cache/ovaction", weakens="never",
    )] = None
    result_cache_size: Annotated[str, setting(
        "The most that cached results may take.",
        group=CACHED_RESULTS, metavar="SIZE", weakens="never",
    )] = "256M"
    model: Annotated[tuple[Rule, ...], setting(
        "The rules, each a [[model]] table.", weakens="by its effect",
    )] = ()

    def __post_init__(self) -> None:
        check_properties(self.properties)
        for declared in declared_in(Config):
            if declared.metavar == "SIZE" and getattr(self, declared.name) is not None:
                parse_size(getattr(self, declared.name))
        for pattern in (*self.include, *self.exclude):
            check_regex(pattern)


class Switches(msgspec.Struct, frozen=True, kw_only=True):
    """A pull request can't change these in the config, only in the workflow, which is listed as a whole."""

    xfail: Annotated[tuple[str, ...], setting(
        "Expect the models whose id holds one of these regular expressions to fail, at any stage.",
        group=GATE, metavar="RE", weakens="by its effect",
    )] = ()
    samples: Annotated[Text | None, setting(
        "A glob from the working folder, of real inputs for every model, or a data.yaml.",
        group=SAMPLES, metavar="GLOB", weakens="by its effect",
    )] = None
    labels: Annotated[Text | None, setting(
        "Where the right answers are: folder for its folder's name, a column, an .npz key, or the path of labels.",
        group=SAMPLES, metavar="WHERE", weakens="by its effect",
    )] = None
    no_xfail: Annotated[bool, setting(
        "Ignore every xfail.", group=GATE, weakens="never",
    )] = False
    no_baseline: Annotated[bool, setting(
        "Ignore the baseline, as for the run from which the first one is written.", group=RUN_GATE, weakens="never",
    )] = False
    no_cache: Annotated[bool, setting(
        "Run every model again. Downloads stay cached.", group=CACHED_RESULTS, weakens="never",
    )] = False
    shard: Annotated[Shard | None, setting(
        "Test only the I-th of N parts of the zoo, counted from 1. The merge command joins the parts.",
        group=GATE, metavar="I/N", weakens="never",
    )] = None


# fmt: on

RUN_SETTINGS = (*declared_in(Config), *declared_in(Switches))


def flags_of(command: str) -> list[Declared]:
    return [declared for declared in RUN_SETTINGS if declared.group and command in declared.group.commands]
