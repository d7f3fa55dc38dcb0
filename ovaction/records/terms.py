"""The words that all records use."""

from typing import Literal, get_args

import msgspec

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
    "cache-mismatch",
    "crash",
    "timeout",
    "out-of-memory",
    "no-inputs",
    "no-reference",
    "nondeterministic",
]

Verdict = Literal["ok", "fixed", "known", "flaky", "failing", "regressed", "changed"]

TaskName = Literal["classify", "regress", "detect", "segment", "embed", "rank", "tag", "transcribe", "generate"]
Usage = Literal["cache", "batch", "defaults"]  # a way of running a model, as it is deployed
Precision = Literal["f32", "bf16", "f16", "native"]

FailOn = Literal["failure", "regression", "never"]

Conclusion = Literal["success", "failure", "cancelled"]

STAGES: tuple[Stage, ...] = get_args(Stage)

USAGES: tuple[Usage, ...] = get_args(Usage)

IMPORT_STAGES: tuple[Stage, ...] = ("validate", "import")


class Record(msgspec.Struct, frozen=True, gc=False):
    """Records hold no cycles, so the garbage collector needn't walk 18,000 models' worth of them."""
