"""What the parent asks of a worker, and what it hears back."""

from typing import Literal

import msgspec

from ovaction.config.plan import Settings
from ovaction.config.schema import Frontend, Properties
from ovaction.models import Model
from ovaction.records import Bound, Diagnosis, GeneratedInputs, Operator, Precision, Record, Result, Stage


class Probe(Record, frozen=True):
    """Is there an OpenVINO that takes this device and these settings?"""

    device: str
    frontend: Frontend
    configurations: tuple[tuple[Precision, Properties], ...]
    uses_openvino: bool = True


class Check(Record, frozen=True):
    model: Model
    settings: Settings
    until: Stage = "compare"
    hooks: bytes | None = None  # a pickled Hooks


class Hooks(msgspec.Struct, frozen=True):
    """The Python objects of a `Runner`."""

    backend: object = None
    postprocess: tuple[object, ...] = ()


class ListData(Record, frozen=True):
    path: str


class Explain(Record, frozen=True):
    model: Model
    settings: Settings
    result: Result  # the failure to explain
    repro: str | None = None  # the folder for the reproducer


class RecordData(Record, frozen=True):
    model: Model
    settings: Settings
    folder: str
    replaces: tuple[str, ...] = ()  # files of older test data


class MakeData(Record, frozen=True):
    """For the reference runtime: generate inputs, and give the outputs and their bounds."""

    path: str
    settings: Settings
    precision: str  # that of the device


Job = Probe | Check | ListData | Explain | RecordData | MakeData


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Entering(Message, frozen=True):
    """Sent before a stage, since a worker that dies in it can't say so afterwards."""

    stage: Stage
    operators: tuple[Operator, ...] = ()


class Clock(Message, frozen=True):
    """The reference runtime's time doesn't count against the model."""

    action: Literal["stop", "start"]


class Needs(Message, frozen=True):
    """The worker waits until this much memory is free for it."""

    memory: int


class Idle(Message, frozen=True):
    """The job's model is released, and the worker survived that."""

    spent: bool  # it has grown, or its state is in doubt


class Probed(Message, frozen=True):
    onnx: str = ""
    openvino_build: str | None = None
    device_name: str = ""
    driver: str = ""
    standard_operators: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    problem: str | None = None


class Checked(Message, frozen=True):
    result: Result
    # Each external data location, after the position of the file that names it: the model, then its test data.
    named: tuple[tuple[int, bytes], ...] = ()
    repeatable: bool = True  # False where the machine's state may have shaped the result


class Listed(Message, frozen=True):
    locations: tuple[bytes, ...]


class Explained(Message, frozen=True):
    diagnosis: Diagnosis


class MadeData(Message, frozen=True):
    generated: GeneratedInputs | None = None  # None where `reason` and `message` say why there is none
    inputs: tuple[bytes, ...] = ()  # TensorProtos
    outputs: tuple[bytes, ...] = ()
    bounds: dict[str, Bound | None] = {}  # as in tolerance_files.Recorded
    reason: Literal["no-inputs", "no-reference", "nondeterministic", "bad-test-data"] | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    repeatable: bool = True


Answer = Probed | Checked | Listed | Explained | MadeData
Event = Entering | Clock | Needs | Idle | Answer
