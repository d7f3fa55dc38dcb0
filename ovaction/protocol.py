"""What the parent asks of a worker, and what it hears back."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec

from ovaction.config.plan import Plan, Settings
from ovaction.config.schema import Frontend, Properties
from ovaction.models import Model
from ovaction.records.changes import FileUse, ModelDifference
from ovaction.records.checks import Bound, GeneratedInputs, Origin
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Agreement, Quality
from ovaction.records.results import Diagnosis, Finding, Interface, Mending, Operator, Result
from ovaction.records.terms import Precision, Reason, Record, Stage


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Entering(Record, frozen=True):
    """Noted before a stage, since a worker that dies in it can't say so afterwards.

    It goes into a file in memory, which the parent reads only after a death. Waking it for each would cost more.
    """

    stage: Stage
    operators: tuple[Operator, ...] = ()
    so_far: Result | None = None  # what a death from here on would leave
    named: tuple[tuple[int, bytes], ...] = ()  # as in Checked


class Clock(Message, frozen=True):
    """The reference runtime's time doesn't count against the model."""

    action: Literal["stop", "start"]


class Advanced(Message, frozen=True):
    """The job has got through more of its cases, so its time starts anew: a large set is no reason for a timeout."""

    done: int
    total: int  # 0 while it is unknown


class Needs(Message, frozen=True):
    """The worker waits until this much memory is free for it."""

    memory: int


class Idle(Message, frozen=True):
    """The job's model is released, and the worker survived that."""

    spent: bool  # it has grown, or its state is in doubt
    shortage: int | None = None  # the errno of the machine's trouble, which ended the job with no answer


OLDEST_OPENVINO = "2025.0.0"


class Probe(Record, frozen=True):
    """Is there an OpenVINO that takes this device and these settings?"""

    device: str
    frontend: Frontend
    configurations: tuple[tuple[Precision, Properties], ...]
    uses_openvino: bool = True


class Probed(Message, frozen=True):
    onnx: str = ""
    openvino_build: str | None = None
    device_name: str = ""
    driver: str = ""
    standard_operators: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    problem: str | None = None


class ListData(Record, frozen=True):
    path: str


class Listed(Message, frozen=True):
    locations: tuple[bytes, ...]


class Check(Record, frozen=True):
    model: Model
    settings: Settings
    until: Stage = "compare"
    hooks: bytes | None = None  # a pickled Hooks
    in_turn: bool = False  # no two steps run side by side, so that a death is blamed on the right one


class Hooks(msgspec.Struct, frozen=True):
    """The Python objects of a `Runner`."""

    backend: object = None
    postprocess: tuple[Callable[[list[Any]], Sequence[Any]], ...] = ()


class RecordData(Record, frozen=True):
    model: Model
    settings: Settings
    folder: str


class Checked(Message, frozen=True):
    result: Result
    # Each external data location, after the position of the file that names it: the model, then its test data.
    named: tuple[tuple[int, bytes], ...] = ()
    repeatable: bool = True  # False where the machine's state may have shaped the result


# By output. One that is left out is exact, and None can't be compared by value.
Bounds = dict[str, Bound | None]
NoData = Literal["no-inputs", "no-reference", "nondeterministic", "bad-test-data"]


class GivenSet(Record, frozen=True):
    """Inputs that the caller has already."""

    name: str
    origin: Origin
    inputs: tuple[bytes, ...]  # TensorProtos, in the model's order; empty for a value that is no tensor


class MakeData(Record, frozen=True):
    """For the reference runtime: give the outputs and their bounds, for given inputs and generated ones."""

    path: str
    settings: Settings
    precision: str  # what the device computes in
    given: tuple[GivenSet, ...] = ()
    generate: bool = True
    first_only: bool = False  # generate no set but the first
    may_spare_noise: bool = False  # measuring it takes four fifths of the time


class MadeSet(Record, frozen=True):
    name: str
    origin: Origin
    inputs: tuple[bytes, ...]  # as in GivenSet
    outputs: tuple[bytes, ...]
    bounds: Bounds


class MadeData(Message, frozen=True):
    generated: GeneratedInputs | None = None  # None where no set was generated
    sets: tuple[MadeSet, ...] = ()  # the generated ones, then the given ones
    refused: dict[str, str] = {}  # the given sets that the reference can't run, and why
    # Why nothing can be compared. Only "nondeterministic" comes with sets.
    reason: NoData | None = None
    why: str = ""  # a clause, such as "the reference is turned off"
    message: str = ""  # for a model that has no test data
    rule: tuple[str, ...] = ()  # as in Result
    warnings: tuple[str, ...] = ()
    repeatable: bool = True
    spared_noise: bool = False  # the model is smooth, so measuring it could only widen these bounds


class CompareModels(Record, frozen=True):
    old: Plan
    new: Plan
    hooks: bytes | None = None  # as in Check
    old_openvino: tuple[str, ...] | None = None  # what to put first on the path, where the old side has another release
    on_reference: bool = False  # OpenVINO doesn't run the old model, so the reference runs both


class Measurements(Message, frozen=True):
    """All that a comparison of two versions found, with no verdict in it."""

    difference: ModelDifference
    repeatable: bool = True
    quality: Quality | None = None
    decoding: Decoding | None = None
    findings: tuple[Finding, ...] = ()
    agreement: Agreement | None = None
    used: dict[str, FileUse] = {}  # what the samples exercised of the new version's side files
    reads_otherwise: bool = False  # those differ between the versions, so equal outputs needn't be equal answers
    # Where one is an IR: the old and the new interface, without what only conversion has changed.
    interfaces: tuple[Interface, Interface] | None = None


class OpenSession(Record, frozen=True):
    """For a worker's helper: load this model, and keep it for any number of `RunSession`."""

    model: Model
    settings: Settings
    on_reference: bool


class RunSession(Record, frozen=True):
    request: int  # jobs with one number share an infer request
    inputs: bytes  # pickled


class SessionAnswer(Message, frozen=True):
    value: bytes = b""  # pickled: the precision, or the outputs
    reason: Reason | None = None
    message: str = ""


class Explain(Record, frozen=True):
    model: Model
    settings: Settings
    result: Result  # the failure to explain
    repro: str | None = None  # the folder for the reproducer
    model_changed: bool = False  # the model differs from its earlier self, and its test data doesn't
    # For a regression of OpenVINO: what to put first on the path for a release without it. The reproducer keeps
    # the difference between the two, and is the whole model where no node is at fault.
    good_openvino: tuple[str, ...] | None = None


class Explained(Message, frozen=True):
    diagnosis: Diagnosis


class MendCopy(Record, frozen=True):
    """Finds the layers that quantization damaged. Its `Advanced` counts trials, and has the number of layers."""

    source: Plan
    copy: Plan
    folder: str  # for the mended copy
    budget: float  # the seconds of the search


class Mended(Message, frozen=True):
    mending: Mending


class ChooseInputs(Record, frozen=True):
    """Writes the inputs that both sides get. It is a job apart, so that making them isn't weighed."""

    old: Plan
    new: Plan
    old_file: str
    new_file: str


class LoadModel(Record, frozen=True):
    """Compiles the model, runs it once, and keeps it."""

    model: Model
    settings: Settings
    inputs: str  # a file of ChooseInputs


class TakeTurn(Record, frozen=True):
    inferences: int


class Timed(Message, frozen=True):
    """The answer to each of these jobs: what the compiling took, or the quickest inference of the turn."""

    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    memory: int = 0  # the peak so far, above that of OpenVINO with no model
    first_token: "Timed | None" = None  # of a decoder's prompt; the turn's own seconds are then those of a later token
    problem: str | None = None


TimingJob = ChooseInputs | LoadModel | TakeTurn


Job = (
    Probe
    | Check
    | ListData
    | Explain
    | MendCopy
    | RecordData
    | MakeData
    | CompareModels
    | OpenSession
    | RunSession
    | TimingJob
)
Answer = Probed | Checked | Listed | Explained | Mended | MadeData | Measurements | SessionAnswer | Timed
WorkerMessage = Clock | Advanced | Needs | Idle | Answer
