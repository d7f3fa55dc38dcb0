"""The execution test: runs each set of inputs, and compares every output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.records.checks import CheckFault, Origin, OutputCheck, leading_failure
from ovaction.records.results import Result
from ovaction.text import counted, one_line
from ovaction.worker.compare import cause_of, describe
from ovaction.worker.comparison import Comparison, label_of
from ovaction.worker.context import Context
from ovaction.worker.datasets import Sample, Value, bad_data
from ovaction.worker.faults import Fault
from ovaction.worker.fingerprint import fingerprint

__all__ = ["Comparison", "Execution", "InputSet"]

Run = Callable[[list[Value]], list[Value]]
_MAX_WARNINGS = 20


@dataclass(frozen=True)
class InputSet:
    """A set that is yet to be read, and what it is held to."""

    name: str
    read: Callable[[], Sample]
    comparison: Comparison
    origin: Origin = "shipped"
    since: int = 1


@dataclass
class _Outcome:
    checks: list[OutputCheck]
    warnings: list[str] = field(default_factory=list)
    fault: Fault | None = None  # why nothing was compared


class Execution:
    """Takes sets one after the other. A set that can't be read or run doesn't stop the rest."""

    def __init__(self, run: Run, context: Context, known: Result) -> None:
        self._run, self._context, self._known = run, context, known
        self._outcomes: dict[str, _Outcome] = {}

    @property
    def checks(self) -> tuple[OutputCheck, ...]:
        return tuple(check for outcome in self._outcomes.values() for check in outcome.checks)

    def run(self, sets: Sequence[InputSet]) -> None:
        for given in sets:
            self._outcomes[given.name] = self._outcome(given)

    def result(self) -> Result:
        checks = self.checks
        if not checks:
            faults = [outcome.fault for outcome in self._outcomes.values() if outcome.fault]
            fault = faults[0] if faults else _nothing_left()
            return Result("failed", "execute", fault.reason, fault.message, fault.cause)
        warnings = [warning for outcome in self._outcomes.values() for warning in outcome.warnings]
        warnings += _vacuous(checks)
        shown = tuple(one_line(warning, 500) for warning in warnings[:_MAX_WARNINGS])
        leading = leading_failure(checks)
        if leading is None:
            return Result("passed", "compare", checks=checks, warnings=shown)
        fault_of_set = self._outcomes[leading.data_set].fault
        if fault_of_set:
            others = sum(not check.passed and check.data_set != leading.data_set for check in checks)
            message = fault_of_set.message + _others_failed(others)
            return Result("failed", "execute", fault_of_set.reason, message, fault_of_set.cause, shown, checks=checks)
        others = sum(not check.passed for check in checks) - 1
        message = one_line(describe(leading) + _others_failed(others), 2000)
        return Result("failed", "compare", "mismatch", message, cause_of(leading), shown, checks=checks)

    def _outcome(self, given: InputSet) -> _Outcome:
        self._announce(given)
        inputs = ""
        try:
            sample = given.read()
            inputs = fingerprint(sample.inputs)
            got = self._outputs(sample)
            self._context.enter("compare")
            checks = given.comparison.checks(got, sample, shipped=given.origin == "shipped")
        except Fault as fault:
            if fault.reason == "out-of-memory":
                raise
            kind: CheckFault = "bad-data" if fault.reason == "bad-test-data" else "error"
            return _Outcome(_not_compared(given, kind, fault.cause, inputs), fault=fault)
        checks = [replace(check, origin=given.origin, inputs=inputs, since=given.since) for check in checks]
        return _Outcome(checks, sample.warnings)

    def _outputs(self, sample: Sample) -> list[Value]:
        try:
            return self._run(sample.inputs)
        except Fault as fault:
            raise Fault(fault.reason, f"{sample.name}: {fault.message}", fault.cause) from None

    def _announce(self, given: InputSet) -> None:
        self._context.enter("execute")


def _not_compared(given: InputSet, fault: CheckFault, why: str, inputs: str = "") -> list[OutputCheck]:
    problem = f"was not compared ({why})"
    check = OutputCheck(given.name, "", "", (), False, problem=problem, fault=fault, inputs=inputs)
    check = replace(check, origin=given.origin, since=given.since)
    return [replace(check, output=label_of(name)) for name in given.comparison.compared_names()]


def _nothing_left() -> Fault:
    return bad_data("No output is left to compare. Don't ignore them all; to leave the model out, use skip.")


def _others_failed(count: int) -> str:
    return f" {counted(count, 'other comparison')} failed too." if count else ""


def _vacuous(checks: Sequence[OutputCheck]) -> list[str]:
    telling = {check.output for check in checks if not check.vacuous}
    vacuous = dict.fromkeys(check.output for check in checks if check.output not in telling)
    names = ", ".join(f'"{name}"' for name in vacuous)
    return [f"Vacuous test: all zeros would pass as {names}. Use other inputs, or a tighter atol."] if names else []
