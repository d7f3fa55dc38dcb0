"""The job of the reference runtime."""

from typing import Literal

from ovaction.config.plan import Settings
from ovaction.protocol.messages import Message
from ovaction.records.checks import Bound
from ovaction.records.generated import GeneratedInputs
from ovaction.records.terms import Record


class MakeData(Record, frozen=True):
    """For the reference runtime: generate inputs, and give the outputs and their bounds."""

    path: str
    settings: Settings
    precision: str  # that of the device


class MadeData(Message, frozen=True):
    generated: GeneratedInputs | None = None  # None where `reason` and `message` say why there is none
    inputs: tuple[bytes, ...] = ()  # TensorProtos
    outputs: tuple[bytes, ...] = ()
    bounds: dict[str, Bound | None] = {}  # as in tolerance_files.Recorded
    reason: Literal["no-inputs", "no-reference", "nondeterministic", "bad-test-data"] | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    repeatable: bool = True
