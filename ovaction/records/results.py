"""What happened to one model."""

from ovaction.records.checks import OutputCheck
from ovaction.records.diagnosis import Diagnosis
from ovaction.records.generated import GeneratedInputs
from ovaction.records.terms import Reason, Record, Stage, Status


class Operator(Record, frozen=True):
    domain: str  # "ai.onnx" for the standard one
    op_type: str
    opset: int
    count: int
    unsupported: bool = False

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}"


class Result(Record, frozen=True):
    status: Status
    stage: Stage
    reason: Reason | None = None
    message: str = ""
    cause: str = ""  # the message without what is particular to this model; failures are grouped by it
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    stage_seconds: dict[str, float] = {}
    peak_memory: int = 0  # bytes
    flaky: bool = False
    confirmed: bool = False  # a second process saw the failure too
    checks: tuple[OutputCheck, ...] = ()
    operators: tuple[Operator, ...] = ()
    generated: GeneratedInputs | None = None
    diagnosis: Diagnosis | None = None

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")
