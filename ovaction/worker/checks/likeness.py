"""Holds a copy to the model that it was made from, by drift and by labels."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import OutputCheck
from ovaction.records.quality import Quality
from ovaction.records.results import Finding, Result
from ovaction.text import counted, one_line
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.checks.copy_checks import SAMPLES, Wording, drift_bound, with_checks, with_quality
from ovaction.worker.compare.movements import Movement, by_position, top1_agreement
from ovaction.worker.compare.pair import Pair
from ovaction.worker.compare.rounding import excuse_rounding
from ovaction.worker.compare.silence import silence_in
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.values import dtype_name
from ovaction.worker.runtimes.sessions import Session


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

    @property
    def _quality(self) -> Quality | None:
        """However few the samples, a copy that differs only by rounding has lost nothing."""
        quality = self.pair.quality
        if quality and quality.direction == "unsure" and not quality.broke and all(m.same for m in self.movements):
            return replace(quality, direction="no-worse", samples_needed=None)
        return quality

    @property
    def _scored(self) -> tuple[str, ...]:
        """The outputs that labels judge, in place of their drift."""
        quality = self.pair.quality
        return quality.outputs if quality and quality.direction else ()

    def compare(self, session: Session) -> None:
        """`session` has the copy."""
        pair = self.pair
        pair.ask_new(session)
        if pair.samples_fault:
            raise pair.samples_fault
        # The original's own noise passes too: in a quantized model, it can be more than max-drift.
        faulted = {finding.output for finding in pair.findings if finding.problem}
        doubtful = [one for one in self.movements if self._fails(one) or (one.moved and one.output in faulted)]
        pair.movements.hold_to_bounds(doubtful)
        if pair.quality and pair.quality.direction == "unsure" and not pair.quality.broke:
            scored = [one for one in self.movements if one.moved and one.output in self._scored]
            pair.movements.hold_to_bounds(scored)
            excuse_rounding(pair, scored)

    def added_to(self, result: Result, finding: str = "") -> Result:
        checks, quality = self._checks(), self._quality
        result = replace(result, warnings=result.warnings + self._warnings(checks))
        result = replace(result, findings=result.findings + self.pair.findings)
        if checks:
            result = with_checks(result, checks, self._fault(result, checks, finding))
        result = with_quality(result, quality, self.wording)
        return result if result.failed or result.reason or result.checks else self._unchecked(result)

    def _fault(self, result: Result, checks: Sequence[OutputCheck], finding: str) -> Fault | None:
        wording, worst = self.wording, self.worst
        for name, fault in () if result.failed else self._lost.items():
            return Fault(fault.reason, f"{name}{wording.suffix}: {fault.message}", fault.cause)
        if worst:
            return wording.mismatch(result, self._evidence(worst), worst.distance.drift, finding)
        for check in (check for check in checks if check.compared and not check.passed):
            return wording.mismatch(result, f'{check.data_set}: {wording.opening} "{check.output}" {check.problem}.')
        return None

    @property
    def _lost(self) -> dict[str, Fault]:
        return self.pair.faults | (self.pair.samples.faults if self.pair.samples else {})

    def _unchecked(self, result: Result) -> Result:
        if self.movements:
            return replace(result, stage="execute", reason="nondeterministic", message=result.warnings[-1], warnings=())
        return replace(result, reason="no-inputs", message=result.warnings[-1], warnings=())

    def _fails(self, movement: Movement) -> bool:
        drift = movement.distance.drift
        return movement.moved and movement.output not in self._scored and (drift is None or drift > self.max_drift)

    def _checks(self) -> tuple[OutputCheck, ...]:
        judged = [one for one in self.movements if not one.unstable and one.output not in self._scored]
        many = [one for one in judged if self.pair.samples and one.shared.origin == "sample"]
        checks = [self._check(one, self._blank(one.shared, one.output)) for one in judged if one not in many]
        for of_output in by_position(many).values():
            worst = max(of_output, key=lambda one: (self._fails(one), one.severity))
            checks.append(self._check(worst, self.wording.blank(SAMPLES, worst.output)))
        findings = [finding for finding in self.pair.findings if finding.problem and finding.output not in self._scored]
        return (*checks, *self._checks_of_lost(), *map(self._check_of, findings))

    def _checks_of_lost(self) -> Iterator[OutputCheck]:
        pair = self.pair
        names = [label_of(self.copy.output_names[position]) for position in pair.outputs.positions.values()]
        lost = [(self._blank(one, ""), pair.faults[one.name]) for one in self.sets.sets if one.name in pair.faults]
        for fault in list(pair.samples.faults.values())[:1] if pair.samples else ():
            lost.append((self.wording.blank("every sample", ""), fault))
        for check, fault in lost:
            problem = f"was not compared ({fault.cause})"
            yield from (replace(check, output=name, problem=problem, fault="error") for name in names)

    def _check_of(self, finding: Finding) -> OutputCheck:
        name = f"{finding.data_set or 'all sets'}, {finding.part or finding.metric}"
        problem = f"differs in {finding.part}, which {finding.problem}" if finding.part else finding.problem
        return replace(self.wording.blank(name, finding.output), problem=problem, fault="norm")

    def _blank(self, shared: SharedSet, output: str) -> OutputCheck:
        return replace(self.wording.blank(shared.name, output), inputs=shared.digest)

    def _check(self, movement: Movement, blank: OutputCheck) -> OutputCheck:
        found, old, fails = movement.distance, movement.old, self._fails(movement)
        is_tensor = isinstance(old, np.ndarray)
        return replace(
            blank,
            dtype=dtype_name(old) if is_tensor else "",
            shape=old.shape if is_tensor else (),
            passed=not fails,
            bound=drift_bound(self.max_drift),
            problem=self._problem(movement) if fails else None,
            fault=found.fault if fails else None,
            drift=found.drift,
            largest_error=found.largest_error,
            magnitude=found.magnitude,
        )

    def _problem(self, movement: Movement) -> str:
        return self.wording.problem(movement.distance.drift, movement.distance.problem, self.max_drift)

    def _evidence(self, worst: Movement) -> str:
        sentences = [f'{worst.shared.name}: {self.wording.opening} "{worst.output}" {self._problem(worst)}.']
        of_output = by_position(self.movements)[worst.position]
        if top1_agreement(of_output) is not None:
            agreeing, rows = (sum(movement.top1[side] for movement in of_output) for side in (0, 1))
            sentences.append(f"Top-1 agreement on the samples is {agreeing / rows:.0%} ({agreeing:,} of {rows:,}).")
        return " ".join(sentences)

    def _warnings(self, checks: Sequence[OutputCheck]) -> tuple[str, ...]:
        original, compared = self.wording.original, {check.output for check in checks}
        unstable = {m.output: m.unstable for m in self.movements if m.unstable and m.output not in compared}
        warnings = [f'Not compared with {original}: "{name}" {why}.' for name, why in list(unstable.items())[:5]]
        warnings += self.pair.samples.notes if self.pair.samples else ()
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
