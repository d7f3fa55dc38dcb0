"""Where in a model a failure comes from."""

from typing import Literal

from ovaction.records.terms import Record

DiagnosisKind = Literal["node", "fusion", "drift", "data", "none", "unknown"]


class Diagnosis(Record, frozen=True):
    """What `explain.json` holds. `node`, `op_type` and `output` are None where nothing diverges."""

    message: str
    node: str | None = None
    op_type: str | None = None
    output: str | None = None
    kind: DiagnosisKind = "unknown"
    reproducer_nodes: int = 0
    hints: tuple[str, ...] = ()
