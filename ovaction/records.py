"""What `results.json` holds. A `Result` says what happened; a `Judged` adds what that means for the merge."""

from typing import Literal, get_args

import msgspec

RESULTS_FORMAT = 1

Status = Literal["passed", "failed", "crashed", "timed_out", "skipped"]
Stage = Literal["validate", "import", "compile", "execute", "compare"]
Reason = Literal[
    "not-onnx",
    "lfs-pointer",
    "external-data-escapes",
    "external-data-missing",
    "external-data-corrupt",
    "unsupported-op",
    "import-error",
    "compile-error",
    "bad-test-data",
    "execute-error",
    "mismatch",
    "crash",
    "timeout",
    "out-of-memory",
    "no-inputs",
    "no-reference",
    "nondeterministic",
]
Verdict = Literal["ok", "fixed", "known", "flaky", "failing", "regressed"]
Precision = Literal["f32", "bf16", "f16", "native"]
FailOn = Literal["failure", "regression", "never"]
Finding = Literal["node", "fusion", "drift", "data", "none", "unknown"]
Conclusion = Literal["success", "failure", "cancelled"]

STAGES: tuple[Stage, ...] = get_args(Stage)
IMPORT_STAGES: tuple[Stage, ...] = ("validate", "import")


class Record(msgspec.Struct, frozen=True, gc=False):
    """Records hold no cycles, so the garbage collector needn't walk 18,000 models' worth of them."""


class Bound(Record, frozen=True, omit_defaults=True):
    """A value passes if |got - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float
    source: str  # where the bound came from, in words
    outliers: int = 0  # how many values may miss it, because the reference itself flips them at a near tie
    relative_rms: float | None = None  # a further limit on |got - expected| / |expected| over the whole output
    integers: bool = False  # for an integer output, to which the user's rtol and atol don't apply


class Worst(Record, frozen=True):
    """The values are text because JSON has no NaN, and no exact int64."""

    index: tuple[int, ...]
    got: str
    expected: str


class OutputCheck(Record, frozen=True, omit_defaults=True):
    """One output of one data set, compared."""

    data_set: str
    output: str
    dtype: str
    shape: tuple[int, ...]
    passed: bool
    bound: Bound | None = None  # None: compared exactly
    problem: str | None = None  # a difference that no tolerance mends, such as another shape
    differing: int = 0
    worst: Worst | None = None
    largest_error: float = 0.0  # among the finite values
    magnitude: float = 0.0  # the largest finite expected value
    passing_atol: float | None = None  # the smallest that passes with the bound's rtol; None if none does
    passing_rtol: float | None = None  # likewise, with the bound's atol
    vacuous: bool = False  # an output of all zeros would pass too
    # Mismatches only: how many errors are up to 1e-3, 1e-2, ... 1e6 times their tolerance, and how many are beyond.
    histogram: tuple[int, ...] = ()


HISTOGRAM_EDGES = tuple(10.0**power for power in range(-3, 7))


class Operator(Record, frozen=True):
    domain: str  # "ai.onnx" for the standard one
    op_type: str
    opset: int
    count: int
    unsupported: bool = False

    @property
    def name(self) -> str:
        return f"{self.domain}::{self.op_type}"


class GeneratedInputs(Record, frozen=True):
    seed: int
    shapes: dict[str, tuple[int, ...]]
    reference: str  # its name and version


class Diagnosis(Record, frozen=True):
    """What `explain.json` holds. `node`, `op_type` and `output` are None where nothing diverges."""

    message: str
    node: str | None = None
    op_type: str | None = None
    output: str | None = None
    kind: Finding = "unknown"
    reproducer_nodes: int = 0
    hints: tuple[str, ...] = ()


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


class Judged(Result, frozen=True, kw_only=True):
    """One entry of `models`."""

    id: str
    device: str
    precision: Precision
    verdict: Verdict
    closes_gate: bool = False
    xfail: str | None = None  # the reason of the xfail that covers this failure, or that expected one
    note: str = ""  # why this verdict, where the result alone doesn't say
    cached: bool = False
    file: str | None = None  # from the working folder; None for a model that lies elsewhere
    data_digest: str | None = None  # of the shipped test data


class Environment(Record, frozen=True):
    ovaction: str
    cpu: str
    python: str = ""
    openvino: str | None = None  # the release that really ran; None for `validate`
    openvino_build: str | None = None
    onnx: str | None = None
    reference: str | None = None
    devices: dict[str, str] = {}  # the full name of each device


class Selection(Record, frozen=True):
    sources: tuple[str, ...] = ()  # without credentials
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    digest: str = ""  # of the selected ids in all shards, by which `merge` knows that they saw one zoo


class Shard(Record, frozen=True):
    index: int  # from 1
    count: int


class Removed(Record, frozen=True, order=True):
    id: str
    device: str
    precision: Precision


class Weakening(Record, frozen=True, order=True):
    """One way in which a change relaxes its own check."""

    kind: str
    subject: str  # a model id or a config key
    detail: str


class OperatorCoverage(Record, frozen=True):
    domain: str
    op_type: str
    opset: int
    models: int
    imported: int
    passed: int  # with values compared


class Blocker(Record, frozen=True):
    domain: str
    op_type: str
    models: int  # how many it blocks
    unblocks: int  # how many have no other unsupported operator


class Coverage(Record, frozen=True):
    operators: tuple[OperatorCoverage, ...] = ()
    untested: tuple[str, ...] = ()  # standard operators that no model uses
    unsupported: tuple[Blocker, ...] = ()


class Run(Record, frozen=True, kw_only=True):
    format: int = RESULTS_FORMAT
    conclusion: Conclusion
    complete: bool = True
    mode: Literal["run", "validate"] = "run"
    command: tuple[str, ...] = ()  # repeats the run; without credentials
    selection: Selection = Selection()
    shard: Shard | None = None
    fail_on: FailOn = "regression"
    precision: Precision = "f32"  # unless a rule gives a model another
    baseline: str | None = None  # where it came from, in words
    environment: Environment
    revisions: dict[str, str] = {}  # the commit or hash of each downloaded source
    seconds: float = 0.0
    unfinished: int = 0  # selected models that a cancelled run didn't get to
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    weakened: tuple[Weakening, ...] = ()
    removed: tuple[Removed, ...] = ()
    models: tuple[Judged, ...] = ()
    coverage: Coverage = Coverage()
