"""Holds a copy to the model that it was made from, and gives the checks and the message for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.results import Finding, Interface, Port, Result
from ovaction.records.terms import Stage
from ovaction.text import counted, one_line, round_up, shape_in_words
from ovaction.worker.cases.datasets import dtype_name
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.evaluate.comparison import label_of
from ovaction.worker.evaluate.movements import (
    Movement,
    by_position,
    compared_outputs,
    top1_agreement,
)
from ovaction.worker.evaluate.pair import Pair
from ovaction.worker.evaluate.silence import silence_in
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.sessions import Session


def ports_differ(copy: Interface, source: Interface) -> Fault:
    facts = f"Its ports don't match its source's. It {_in_words(copy)}. Its source {_in_words(source)}."
    return Fault("mismatch", f"{facts} Make it again, or correct derived-from.", "the ports aren't the source's")


def _in_words(interface: Interface) -> str:
    return f"takes {_listed(interface.inputs)} and gives {_listed(interface.outputs)}"


def _listed(ports: Sequence[Port]) -> str:
    described = []
    for port in ports:
        shape = "any shape" if port.shape is None else shape_in_words(port.shape)
        described.append(f'"{port.name}" ({port.dtype}, {shape})')
    return one_line(", ".join(described), 400) or "nothing"


@dataclass(frozen=True)
class Wording:
    suffix: str  # after a set's name, which the model's own checks use too
    opening: str  # of a sentence about the copy's output
    original: str
    remedy: str
    cause: str


class Likeness:
    """The pair's old model is the original, and has been asked."""

    def __init__(self, pair: Pair, wording: Wording) -> None:
        self.pair, self.wording = pair, wording
        self.original, self.copy, self.sets, self.movements = pair.old, pair.new, pair.sets, pair.movements.all

    @property
    def max_drift(self) -> float:
        return self.copy.settings.max_drift or 0.0

    @property
    def worst(self) -> Movement | None:
        failing = filter(self._fails, self.movements)
        return max(failing, key=lambda movement: movement.severity, default=None)

    def compare(self, session: Session) -> None:
        """`session` has the copy."""
        self.pair.ask_new(session)
        # The original's own noise passes too: in a quantized model, it can be more than max-drift.
        faulted = {finding.output for finding in self.pair.findings if finding.problem}
        doubtful = [one for one in self.movements if self._fails(one) or (one.moved and one.output in faulted)]
        self.pair.movements.hold_to_bounds(doubtful)

    def added_to(self, result: Result, finding: str = "") -> Result:
        """A failure of the model's own tests keeps its reason, and its message comes first."""
        checks = self._checks()
        result = replace(result, checks=result.checks + checks, warnings=result.warnings + self._warnings(checks))
        result = replace(result, findings=result.findings + self.pair.findings)
        worst = self.worst
        if result.failed:
            return failed(result, Fault("mismatch", self._evidence(worst))) if worst else result
        if not checks:
            return result if result.reason or result.checks else self._unchecked(result)
        if result.reason:
            # Its own tests had nothing to compare with, which the reader should still learn.
            result = replace(result, warnings=(*result.warnings, one_line(result.message, 500)))
        result = replace(result, stage="compare", reason=None, message="", rule=())
        for name, fault in self.pair.faults.items():
            message = f"{name}{self.wording.suffix}: {fault.message}"
            return failed(result, Fault(fault.reason, message, fault.cause))
        if worst:
            return self._mismatch(result, worst, finding)
        for check in (check for check in checks if not check.passed):
            message = (
                f'{check.data_set}: {self.wording.opening} "{check.output}" {check.problem}. {self.wording.remedy}'
            )
            return failed(result, Fault("mismatch", message, self.wording.cause))
        return result

    def _unchecked(self, result: Result) -> Result:
        if self.movements:
            return replace(result, stage="execute", reason="nondeterministic", message=result.warnings[-1], warnings=())
        return replace(result, reason="no-inputs", message=result.warnings[-1], warnings=())

    def _fails(self, movement: Movement) -> bool:
        drift = movement.distance.drift
        return movement.moved and (drift is None or drift > self.max_drift)

    def _checks(self) -> tuple[OutputCheck, ...]:
        checks = [self._check(movement) for movement in self.movements if not movement.unstable]
        positions = compared_outputs(self.original, self.copy).values()
        names = [label_of(self.copy.output_names[position]) for position in positions]
        for shared in self.sets.sets:
            if shared.name in self.pair.faults:
                problem = f"was not compared ({self.pair.faults[shared.name].cause})"
                checks += [replace(self._blank(shared, name), problem=problem, fault="error") for name in names]
        return (*checks, *(self._check_of(finding) for finding in self.pair.findings if finding.problem))

    def _check_of(self, finding: Finding) -> OutputCheck:
        name = f"{finding.data_set or 'all sets'}, {finding.part or finding.metric}{self.wording.suffix}"
        problem = f"differs in {finding.part}, which {finding.problem}" if finding.part else finding.problem
        return OutputCheck(name, finding.output, "", (), False, None, problem, fault="norm", origin="source", since=3)

    def _blank(self, shared: SharedSet, output: str) -> OutputCheck:
        name = shared.name + self.wording.suffix
        return OutputCheck(name, output, "", (), False, origin="source", inputs=shared.digest, since=2)

    def _check(self, movement: Movement) -> OutputCheck:
        found, old, fails = movement.distance, movement.old, self._fails(movement)
        is_tensor = isinstance(old, np.ndarray)
        return replace(
            self._blank(movement.shared, movement.output),
            dtype=dtype_name(old) if is_tensor else "",
            shape=old.shape if is_tensor else (),
            passed=not fails,
            bound=Bound(0.0, 0.0, "max-drift", relative_rms=self.max_drift),
            problem=self._problem(movement) if fails else None,
            fault=found.fault if fails else None,
            drift=found.drift,
            largest_error=found.largest_error,
            magnitude=found.magnitude,
        )

    def _problem(self, movement: Movement) -> str:
        found, original = movement.distance, self.wording.original
        if found.drift is None:
            return f"{found.problem}, compared with {original}"
        return f"drifts by {found.drift:.3g} from {original}, and max-drift is {self.max_drift:g}"

    def _evidence(self, worst: Movement) -> str:
        sentences = [f'{worst.shared.name}: {self.wording.opening} "{worst.output}" {self._problem(worst)}.']
        of_output = by_position(self.movements)[worst.position]
        if top1_agreement(of_output) is not None:
            agreeing, rows = (sum(movement.top1[side] for movement in of_output) for side in (0, 1))
            sentences.append(f"Top-1 agreement on the samples is {agreeing / rows:.0%} ({agreeing:,} of {rows:,}).")
        return " ".join(sentences)

    def _mismatch(self, result: Result, worst: Movement, finding: str) -> Result:
        sentences = [self._evidence(worst), finding, self.wording.remedy]
        rule: tuple[str, ...] = ()
        if worst.distance.drift is not None:
            sentences.append("If this drift is acceptable, this rule passes it:")
            rule = (f"max-drift = {round_up(worst.distance.drift)}",)
        message = " ".join(filter(None, sentences))
        return replace(failed(result, Fault("mismatch", message, self.wording.cause)), rule=rule)

    def _warnings(self, checks: Sequence[OutputCheck]) -> tuple[str, ...]:
        original, compared = self.wording.original, {check.output for check in checks}
        unstable = {m.output: m.unstable for m in self.movements if m.unstable and m.output not in compared}
        warnings = [f'Not compared with {original}: "{name}" {why}.' for name, why in list(unstable.items())[:5]]
        if not self.movements and not checks:
            warnings.append(f"Not compared with {original}: {self.sets.why_none}.")
        silence = silence_in(self.original, self.movements)
        if silence:
            warnings.append(f"Weakly compared with {original}. {silence.sentence}")
        excused = max((m.distance.drift or 0.0 for m in self.movements if m.same), default=0.0)
        if excused > self.max_drift:
            facts = f"It drifts by {excused:.3g} from {original}, which is above max-drift"
            warnings.append(f"{facts}, and passes because rounding alone moves that model as far.")
        lacking = len(self.original.output_names) - len(self.copy.output_names)
        if lacking > 0:
            warnings.append(f"It has {counted(lacking, 'output')} fewer than {original}.")
        return tuple(one_line(warning, 500) for warning in warnings)


def failed(result: Result, fault: Fault) -> Result:
    """After an earlier failure, this one only adds to what is said."""
    if result.failed and fault.reason != "out-of-memory":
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
