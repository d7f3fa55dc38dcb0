"""What happened to one model."""

from typing import Any, Literal

from ovaction.records.checks import GeneratedInputs, OutputCheck
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Agreement, Quality
from ovaction.records.terms import Reason, Record, Stage, Status

GUESSING = "it does no better than guessing"  # a cause

DiagnosisKind = Literal["node", "fusion", "drift", "data", "none", "unknown", "quantization"]


class Diagnosis(Record, frozen=True):
    """What `explain.json` holds. `node`, `op_type` and `output` are None where nothing diverges."""

    message: str
    node: str | None = None
    op_type: str | None = None
    output: str | None = None
    kind: DiagnosisKind = "unknown"
    reproducer_nodes: int = 0
    hints: tuple[str, ...] = ()


class Mending(Diagnosis, frozen=True):
    """What `explain.json` holds for a quantized copy. With no `layers`, there is no mended copy."""

    layers: tuple[str, ...] = ()  # the source's nodes to leave in float, the worst first
    ignored_scope: tuple[str, ...] = ()  # the names that make NNCF leave them so
    nodes_to_exclude: tuple[str, ...] = ()  # and ONNX Runtime
    quantized_layers: int = 0
    metric: str | None = None  # a quality's, or "agreement", or "drift"
    figures: dict[str, float] = {}  # of "source", "copy" and "mended", on the samples that the search didn't see
    passes: bool = False  # the mended copy is within the model's limits, on all samples
    time_ratio: float | None = None  # of the mended copy to the copy
    trials: int = 0  # how many models were compiled and measured


class Operator(Record, frozen=True):
    domain: str  # "ai.onnx" for the standard one
    op_type: str
    opset: int
    count: int
    unsupported: bool = False

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}"


class Port(Record, frozen=True):
    name: str
    dtype: str
    shape: tuple[int | str, ...] | None  # a dynamic dimension is its name, or "?"; None where the rank is unknown


class Interface(Record, frozen=True):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Finding(Record, frozen=True, omit_defaults=True):
    """What a metric found in one output. Every report shows it, knowing nothing of the metric."""

    metric: str  # in words, such as "label agreement"
    output: str
    value: float | None = None
    is_share: bool = False  # the value is shown as a percentage
    part: str = ""  # of the output, such as "column 4"
    data_set: str = ""
    problem: str | None = None  # makes it count against the model; completes a sentence about the part or the output
    is_fatal: bool = False  # the part died or a batch is wrong, which no figure and no limit excuses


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
    interface: Interface | None = None  # None where the file can't be read
    computed_in: str | None = None  # the precision that the device really used; None where it compiled nothing
    rule: tuple[str, ...] = ()  # the lines of a [[model]] rule that the message leads up to, all but its `match`
    inference_seconds: float | None = None  # the quickest run of the first set; None where nothing ran
    memory_growth: int = 0  # bytes that the model added to its worker, at the peak
    quality: Quality | None = None
    agreement: Agreement | None = None
    decoding: Decoding | None = None
    findings: tuple[Finding, ...] = ()
    side_files: dict[str, Any] | None = None  # a summary of each one's meaning; None where they weren't read
    quantized_copy: bool = False  # it has quantizers that its source lacks

    @property
    def misses_by_its_answers(self) -> bool:
        """Whether its samples' answers fail it, for which no node and no generated input is at fault."""
        is_guessing = self.cause == GUESSING
        return is_guessing or not all(one.passes for one in (self.quality, self.agreement) if one)

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")
