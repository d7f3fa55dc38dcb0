"""What came of each set, and the one result that they make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.records.checks import OutputCheck, bound_in_words, leading_failure
from ovaction.records.results import Result
from ovaction.text import abridged, counted, shape_in_words
from ovaction.worker.faults import Fault

_CAUSES = {"type": "wrong type", "shape": "wrong shape", "norm": "wrong values", "nan": "NaN or infinity differs"}


def describe(check: OutputCheck) -> str:
    subject = f'{check.data_set}: the output "{check.output}"'
    if check.problem or not check.worst:
        return f"{subject} {check.problem}."
    worst = check.worst
    count = f"{check.differing:,} of {counted(math.prod(check.shape), 'value')}"
    limit = f"outside {bound_in_words(check.bound)}" if check.bound else "wrong"
    return (
        f"{subject} ({check.dtype}, {shape_in_words(check.shape)}) has {count} {limit}. "
        f"Worst at {list(worst.index)}: got {worst.got}, expected {worst.expected}. {_what_would_pass(check)}"
    )


def _what_would_pass(check: OutputCheck) -> str:
    tolerances = {"atol": check.passing_atol, "rtol": check.passing_rtol}
    passing = [f"{name}={value:g}" for name, value in tolerances.items() if value is not None]
    if passing:
        return f"{' or '.join(passing)} would pass."
    return "No tolerance would pass." if "float" in check.dtype else f"rtol and atol don't apply to {check.dtype}."


def cause_of(check: OutputCheck) -> str:
    if check.fault in _CAUSES:
        return _CAUSES[check.fault]
    if "float" not in check.dtype:
        return {"string": "wrong strings", "bool": "wrong booleans"}.get(check.dtype, "wrong integers")
    return "floats slightly outside the tolerance" if check.largest_error <= 0.01 * check.magnitude else "wrong floats"


_ONLY_REUSED = " This shows only on an infer request that has run before; a fresh one is right."


@dataclass
class SetOutcome:
    checks: list[OutputCheck]
    warnings: list[str] = field(default_factory=list)
    fault: Fault | None = None  # why nothing was compared

    @property
    def failed(self) -> bool:
        return self.fault is not None or not all(check.passed for check in self.checks)

    def with_reused(self, reused: "SetOutcome") -> "SetOutcome":
        """This outcome of a fresh request, plus what only a reused request gets wrong."""
        if self.fault or not reused.failed:
            return self
        failures = {c.output: replace(c, only_reused=True) for c in reused.checks if not c.passed}
        if self.failed:
            checks = [failures.get(check.output, check) if check.passed else check for check in self.checks]
        else:
            checks = [failures.get(check.output, check) for check in reused.checks]
        return SetOutcome(checks, self.warnings, reused.fault)


def result_of(outcomes: dict[str, SetOutcome]) -> Result:
    """The outcomes are by the name of their set. With nothing to compare, it is a pass at the execute stage."""
    checks = tuple(check for outcome in outcomes.values() for check in outcome.checks)
    warnings = (*(warning for outcome in outcomes.values() for warning in outcome.warnings), *_vacuous(checks))
    result = Result("passed", "compare" if checks else "execute", checks=checks, warnings=warnings)
    leading = leading_failure(checks)
    if leading is None:
        return result
    failed = [check for check in checks if not check.passed]
    fault = None if leading.compared else outcomes[leading.data_set].fault
    if fault:
        result = replace(result, stage="execute", reason=fault.reason, cause=fault.cause, rule=fault.rule)
        message, others = fault.message, sum(check.data_set != leading.data_set for check in failed)
    else:
        result = replace(result, reason="mismatch", cause=cause_of(leading))
        message, others = describe(leading), len(failed) - 1
    if leading.only_reused:
        message = message.rstrip(".") + "." + _ONLY_REUSED
    if others:
        message = f"{message.rstrip('.')}. {counted(others, 'other comparison')} failed too."
    return replace(result, status="failed", message=abridged(message, 2200))


def _vacuous(checks: Sequence[OutputCheck]) -> list[str]:
    telling = {check.output for check in checks if not check.vacuous}
    vacuous = dict.fromkeys(check.output for check in checks if check.output not in telling)
    names = ", ".join(f'"{name}"' for name in vacuous)
    return [f"Vacuous test: all zeros would pass as {names}. Use other inputs, or a tighter atol."] if names else []
