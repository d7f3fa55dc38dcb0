"""What differs between a model as it was and as it is: its graph, its outputs, its time and its memory."""

from typing import Literal

from ovaction.records.terms import Record


class OutputDrift(Record, frozen=True, omit_defaults=True):
    """One output, on the set of inputs that moves it most."""

    output: str
    drift: float | None = None  # |new - old| / |old|; None where `problem` says why there is none
    data_set: str = ""
    same: bool = False  # within the measured bound on every set
    top1_agreement: float | None = None  # on the samples, where the output is class scores
    problem: str | None = None  # completes 'The output "y" …', with no full stop
    by_set: dict[str, float] = {}  # the drift on each set of inputs, or on the dozen that move it most
    only_aimed: bool = False  # only sets that were aimed at the change, such as `data_set`, move it this far
    new_nan: bool = False  # it has a NaN or an infinity where the old version has a number


class TensorDrift(Record, frozen=True):
    """A tensor that both graphs have."""

    name: str
    operator: str  # that which makes it
    position: int  # among the matched tensors, in the order of the new graph, from 1
    drift: float | None  # estimated from some thousands of its values; None for a NaN or another size


class GraphDifference(Record, frozen=True, omit_defaults=True):
    """Of opsets and operators, only those that differ."""

    opsets: dict[str, tuple[int, int]] = {}  # old and new, by domain; 0 where there is none
    operators: dict[str, tuple[int, int]] = {}  # old and new count
    changed_weights: tuple[str, ...] = ()  # the first few
    changed_weight_count: int = 0  # weights of the new model with values that the old one lacked
    weight_count: int = 0
    first_moved: str | None = None  # the first tensor of both graphs whose values differ
    tensors: tuple[TensorDrift, ...] = ()  # a few dozen along the graph, with `first_moved` and the last among them
    traced_set: str = ""  # the set of inputs on which they were compared


class LostSets(Record, frozen=True):
    """The sets of inputs that the old model runs, and the new one fails on."""

    count: int
    first: str  # its name
    shapes: dict[str, tuple[int, ...]]  # of its inputs
    error: str


class ModelDifference(Record, frozen=True, omit_defaults=True):
    outputs: tuple[OutputDrift, ...] = ()  # those that both models have
    graph: GraphDifference | None = None
    sizes: tuple[int, int] | None = None  # old and new, in bytes, with the external data
    problem: str | None = None  # why no output could be compared, or the set that only the old model can run
    set_count: int = 0  # how many sets of inputs both models ran
    identical: bool = False  # the same graph, weights and settings, so that nothing had to run
    same_work: bool = False  # only the values of weights differ, and no value decides how much is computed
    notes: tuple[str, ...] = ()  # what wasn't compared, in sentences
    parts: tuple[str, ...] = ()  # the roles of an encoder-decoder's parts that differ
    lost: LostSets | None = None
    unreached_weights: tuple[str, ...] = ()  # live, and different beyond rounding, yet no input reached them
    on_reference: bool = False  # OpenVINO runs neither model, so the reference ran both
    quantized_copy: bool = False  # only the new model has quantizers, which `explain` can take out
    on_samples: bool = False  # each output's `drift` is that of the samples

    @property
    def drift(self) -> float | None:
        return max((output.drift for output in self.outputs if output.drift is not None), default=None)


# About the time alone: a model that is too quick to time may still be weighed.
TimingState = Literal["measured", "too-quick", "noisy", "unfinished", "off"]


class Ratio(Record, frozen=True):
    """A median, with its 99% interval."""

    value: float
    low: float
    high: float


class Timing(Record, frozen=True, omit_defaults=True):
    state: TimingState
    time: Ratio | None = None
    memory_ratio: float | None = None  # of the peaks; None where the model is too small to weigh
    compile_ratio: float | None = None
    first_token: Ratio | None = None  # of a decoder, whose `time` is that of each token after the first
    slower: bool = False  # beyond max-slowdown, and confirmed in fresh processes
    larger: bool = False  # likewise for max-memory-growth
    note: str = ""  # why there is no figure, or no verdict


Concern = Literal["interface", "quality", "outputs", "side-files", "time", "memory"]


class PortChange(Record, frozen=True, omit_defaults=True):
    """One difference of the interface."""

    side: Literal["input", "output"]
    port: str  # its name; that of before where it is renamed, and empty for "order"
    kind: Literal["removed", "added", "renamed", "type", "shape", "axis", "order"]
    breaks: bool  # whether it can break a caller
    was: str = ""  # the type, the shape, the order, or an axis's size, which may be "dynamic"
    now: str = ""  # likewise, or the new name, or where it was added
    axis: str = ""  # its name, or such as "axis 0"


class SideFileChange(Record, frozen=True):
    file: str
    what: str  # such as "image_mean: was 0.485, is 0.5"
    harmless: bool = False  # it is only noted: the file is new, or a figure covers it


class FileUse(Record, frozen=True):
    """The part of a side file that shaped a version's answers to the samples. None stands for all of it."""

    keys: tuple[str, ...] | None = None  # at its top level
    entries: tuple[int, ...] | None = None  # the numbers of the classes or tokens that the samples exercised


# fmt: off
ObjectionKind = Literal[
    "lost", "failed", "nan", "died", "worse", "unsure", "disagrees",
    "part", "drift", "uncompared", "unreached", "side-file",
]
# fmt: on


class Objection(Record, frozen=True, omit_defaults=True):
    """One reason for which the comparison stops a change."""

    kind: ObjectionKind
    subject: str = ""  # an output or a side file

    @property
    def concern(self) -> Concern:
        if self.kind == "side-file":
            return "side-files"
        return "quality" if self.kind in ("worse", "unsure", "disagrees") else "outputs"


class Change(Record, frozen=True, kw_only=True):
    """A figure is None where it wasn't measured."""

    token: str  # what an `accept` rule needs for exactly this change
    accepted: bool = False
    interface: tuple[str, ...] = ()  # a line for each difference, the harmless ones too
    ports: tuple[PortChange, ...] = ()  # the same, as fields
    drift: float | None = None
    time_ratio: float | None = None
    memory_ratio: float | None = None
    size_ratio: float | None = None
    concerns: tuple[Concern, ...] = ()  # what makes the model `changed`, unless it is accepted
    objections: tuple[Objection, ...] = ()  # why the comparison has those of its concerns
    reason: str | None = None  # that of the rule which accepts it
    max_drift: float | None = None  # what was allowed
    difference: ModelDifference | None = None
    timing: Timing | None = None
    side_files: tuple[SideFileChange, ...] = ()
    circumstances: tuple[str, ...] = ()  # what else differs between the sides, such as "precision f32 to bf16"
    replaces: str | None = None  # the id that it was compared with, where that isn't its own
