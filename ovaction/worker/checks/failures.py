"""Adds further checks and failures to a result that has some already."""

from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.records.checks import OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Stage
from ovaction.text import one_line
from ovaction.worker.faults import Fault


def with_checks(result: Result, checks: Sequence[OutputCheck], fault: Fault | None) -> Result:
    """A failure of the model's own tests keeps its reason, and its message comes first."""
    result = replace(result, checks=(*result.checks, *checks))
    if not result.failed:
        # Its own tests may have had nothing to compare with, which the reader should still learn.
        warnings = (one_line(result.message, 500),) if result.reason else ()
        result = replace(result, stage="compare", reason=None, message="", rule=(), warnings=result.warnings + warnings)
    return failed(result, fault) if fault else result


def failed(result: Result, fault: Fault) -> Result:
    """After an earlier failure, this one only adds to what is said."""
    if result.failed and fault.reason != "out-of-memory":
        if fault.message == result.message:
            return result
        if result.rule:
            # The message ends by leading up to the rule.
            return replace(result, warnings=(*result.warnings, fault.message))
        return replace(result, message=f"{result.message} Also: {fault.message}")
    stage: Stage = "compare" if fault.reason == "mismatch" else "execute"
    return replace(
        result,
        status="failed",
        stage=stage,
        reason=fault.reason,
        message=fault.message,
        cause=fault.cause,
        rule=fault.rule,
    )
