"""Turns the verdict on a copy and the model that it was made from into the checks and the message of a result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ovaction.config.tuning import ABSURD_DRIFT
from ovaction.gate.verdict import Limits, Ruling, is_allowed, verdict
from ovaction.protocol import Measurements
from ovaction.records.changes import Objection, OutputDrift
from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.quality import METRICS, Agreement, Quality
from ovaction.records.results import Finding, Result
from ovaction.text import counted, first_few, one_line, percent, round_up
from ovaction.worker.checks.failures import with_checks
from ovaction.worker.compare.calls import CallComparison
from ovaction.worker.compare.silence import silence_in
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.drift import CaseDrift, by_position, worst_of
from ovaction.worker.metrics.parts import PART_DRIFT
from ovaction.worker.model.values import dtype_name
from ovaction.worker.tasks.agreement import suggested_agreement

_SAMPLES = "the samples"  # one set, however many they are
_LEAST_SOUND = 0.8  # of agreement; no limit is offered to a copy below it
_TOKENS = "decoded tokens"


@dataclass(frozen=True)
class Original:
    """What a copy was made from, in the words of its checks."""

    name: str
    kind: Literal["source", "onnx"]
    suffix: str  # after a set's name, which the model's own checks use too
    opening: str  # of a sentence about the copy's output
    remedy: str
    cause: str

    def blank(self, data_set: str, output: str) -> OutputCheck:
        return OutputCheck(data_set + self.suffix, output, "", (), False, origin="source")

    def drift_check(self, data_set: str, output: OutputDrift, limits: Limits) -> OutputCheck:
        bound = Bound(0.0, 0.0, "max-drift", relative_rms=limits.max_drift)
        check = replace(self.blank(data_set, output.output), bound=bound, drift=output.drift, passed=True)
        if is_allowed(output, limits):
            return check
        problem = f"{output.problem}, compared with {self.name}"
        if output.drift is not None:
            allowed = percent(limits.max_drift or 0.0)
            problem = f"drifts by {percent(output.drift)} from {self.name}, and max-drift allows {allowed}"
        return replace(check, passed=False, problem=problem, fault="norm")

    def part_check(self, finding: Finding) -> OutputCheck:
        name = f"{finding.data_set or 'all sets'}, {finding.part or finding.metric}"
        problem = f"differs in {finding.part}, which {finding.problem}" if finding.part else finding.problem
        return replace(self.blank(name, finding.output), problem=problem, fault="norm")

    def mismatch(self, result: Result, evidence: str, limit: str = "", finding: str = "") -> Fault:
        """After a failure of the model's own tests, it has no advice."""
        if result.failed:
            return Fault("mismatch", evidence)
        rule = (limit,) if limit else ()
        offer = "If that is acceptable, this rule passes it:" if rule else ""
        return Fault("mismatch", " ".join(filter(None, [evidence, finding, self.remedy, offer])), self.cause, rule)


def with_token_checks(result: Result, measured: Measurements, original: Original, limits: Limits) -> Result:
    """For a decoder, which is held to its source in tokens."""
    ruling, lost = verdict(measured, limits), measured.difference.lost
    result = _with_answers(result, ruling, original)
    if lost:
        problem = "was not compared (it fails on tokens that its source takes)"
        check = replace(original.blank("every text", "logits"), problem=problem, fault="error")
        result = with_checks(result, [check], Fault("execute-error", f"{lost.first}{original.suffix}: {lost.error}"))
    for finding in _stopping(measured, ruling):
        check = original.part_check(finding)
        evidence = f'{original.opening.capitalize()} "{check.output}" {check.problem}.'
        result = replace(result, findings=(*result.findings, finding))
        result = with_checks(result, [check], original.mismatch(result, evidence))
    for output in (output for output in measured.difference.outputs if _is_judged(output, ruling)):
        check = original.drift_check(_TOKENS, output, limits)
        evidence = f'{output.data_set or _TOKENS}: {original.opening} "{output.output}" {check.problem}.'
        fault = None if check.passed else original.mismatch(result, evidence, _passing_limit(measured, limits))
        result = with_checks(result, [check], fault)
    return result


def _passing_limit(measured: Measurements, limits: Limits) -> str:
    """A line of a rule under which the verdict would be a pass. Empty where that would pass damage too."""
    agreement = measured.agreement
    if agreement:
        least = suggested_agreement(agreement.low)
        agreed = replace(measured, agreement=replace(agreement, min_agreement=least))
        is_sound = least >= _LEAST_SOUND and agreement.min_agreement is None
        if is_sound and not verdict(agreed, limits).objections:
            return f"min-agreement = {least:g}"
        if agreement.worse_classes or agreement.share < _LEAST_SOUND:
            return ""
    drifts = [output.drift or 0.0 for output in measured.difference.outputs if not output.same]
    parts = [one for one in measured.findings if one.problem]
    most = round_up(max([*drifts, *(one.value or 0.0 for one in parts)], default=0.0))
    # A part that only drifts is no finding under a limit above its drift.
    others = tuple(one for one in parts if one.is_fatal or one.metric != PART_DRIFT or one.value is None)
    passes = not verdict(replace(measured, findings=others), Limits(most)).objections
    return f"max-drift = {most}" if passes and 0 < most < ABSURD_DRIFT else ""


def _is_judged(output: OutputDrift, ruling: Ruling) -> bool:
    """Whether it has a check of its own. One that the figure covers has none, unless it stops the copy."""
    return output.output not in ruling.covered or output.new_nan or output.only_aimed


def _stopping(measured: Measurements, ruling: Ruling) -> list[Finding]:
    findings = (finding for finding in measured.findings if finding.problem)
    return [one for one in findings if Objection("died" if one.is_fatal else "part", one.output) in ruling.objections]


class CallChecks:
    """For a copy that answers in one call. It has a check for each output on each set, and on the samples as one."""

    def __init__(self, comparison: CallComparison, original: Original) -> None:
        self._comparison, self._original = comparison, original
        self._limits = Limits(comparison.sets.new.settings.max_drift or 0.0)
        outputs = {drift: _as_output(drift) for drift in self._one_for_each_check()}
        measured = comparison.measurements
        measured = replace(measured, difference=replace(measured.difference, outputs=tuple(outputs.values())))
        self._measured, self._ruling = measured, verdict(measured, self._limits)
        judged = {drift: output for drift, output in outputs.items() if _is_judged(output, self._ruling)}
        self._checks = {drift: self._check(drift, output) for drift, output in judged.items()}
        failing = [drift for drift, check in self._checks.items() if not check.passed]
        self.worst = worst_of(failing) if failing else None

    def _one_for_each_check(self) -> list[CaseDrift]:
        stable = [drift for drift in self._comparison.drifts if not drift.unstable]
        many = [drift for drift in stable if self._is_one_of_many(drift)]
        return [drift for drift in stable if drift not in many] + list(map(worst_of, by_position(many).values()))

    def _is_one_of_many(self, drift: CaseDrift) -> bool:
        return self._comparison.samples is not None and drift.case.origin == "sample"

    def _check(self, drift: CaseDrift, output: OutputDrift) -> OutputCheck:
        is_many, found, old = self._is_one_of_many(drift), drift.distance, drift.old
        check = self._original.drift_check(_SAMPLES if is_many else drift.case.name, output, self._limits)
        check = replace(check, largest_error=found.largest_error, magnitude=found.magnitude)
        check = replace(check, inputs="" if is_many else drift.case.digest, fault=check.fault and found.fault)
        return replace(check, dtype=dtype_name(old), shape=old.shape) if isinstance(old, np.ndarray) else check

    def added_to(self, result: Result, finding: str = "") -> Result:
        """`finding` is a sentence on the cause of the worst drift."""
        findings = self._comparison.measurements.findings
        stopping = _stopping(self._comparison.measurements, self._ruling)
        checks = (*self._checks.values(), *self._checks_of_lost(), *map(self._original.part_check, stopping))
        result = replace(result, warnings=result.warnings + self._warnings(checks), findings=result.findings + findings)
        result = replace(result, quantized_copy=self._comparison.measurements.difference.quantized_copy)
        if checks:
            result = with_checks(result, checks, self._fault(result, checks, finding))
        result = _with_answers(result, self._ruling, self._original)
        if result.failed or result.reason or result.checks:
            return result
        result = replace(result, reason="no-inputs", message=result.warnings[-1], warnings=())
        return replace(result, stage="execute", reason="nondeterministic") if self._comparison.drifts else result

    def _fault(self, result: Result, checks: Sequence[OutputCheck], finding: str) -> Fault | None:
        original, lost = self._original, self._lost()
        if lost and not result.failed:
            name, fault = next(iter(lost.items()))
            return Fault(fault.reason, f"{name}{original.suffix}: {fault.message}", fault.cause)
        limit = _passing_limit(self._measured, self._limits)
        if self.worst:
            return original.mismatch(result, self._evidence(self.worst), limit, finding)
        failing = next((check for check in checks if check.compared and not check.passed), None)
        if failing is None:
            return None
        evidence = f'{failing.data_set}: {original.opening} "{failing.output}" {failing.problem}.'
        return original.mismatch(result, evidence, limit)

    def _lost(self) -> dict[str, Fault]:
        samples = self._comparison.samples
        sets = {case.name: fault for case, fault in self._comparison.usual.faults["new"].items()}
        return sets | (samples.lost if samples else {})

    def _checks_of_lost(self) -> Iterator[OutputCheck]:
        comparison, blank = self._comparison, self._original.blank
        faults = comparison.usual.faults["new"].items()
        lost = [(replace(blank(case.name, ""), inputs=case.digest), fault) for case, fault in faults]
        if comparison.samples and comparison.samples.lost:
            lost.append((blank("every sample", ""), next(iter(comparison.samples.lost.values()))))
        for check, fault in lost:
            failing = replace(check, problem=f"was not compared ({fault.cause})", fault="error")
            yield from (replace(failing, output=name) for name in comparison.metrics.outputs.names.values())

    def _evidence(self, worst: CaseDrift) -> str:
        evidence = f'{worst.case.name}: {self._original.opening} "{worst.output}" {self._checks[worst].problem}.'
        gaps = [gap.what for one in (self._ruling.quality, self._ruling.agreement) if one for gap in one.gaps]
        if gaps:
            return f"{evidence} The samples don't cover that: {gaps[0].rstrip('.')}."
        if self._ruling.agreement:
            return f"{evidence} On the samples: {self._ruling.agreement.in_words}."
        top1 = self._comparison.metrics.drift.top1.get(worst.position)
        if top1 is None or top1.share is None:
            return evidence
        return f"{evidence} Top-1 agreement on the samples is {top1.share:.0%} ({top1.same:,} of {top1.count:,})."

    def _warnings(self, checks: Sequence[OutputCheck]) -> tuple[str, ...]:
        comparison, original, compared = self._comparison, self._original.name, {check.output for check in checks}
        drifts, sets = comparison.drifts, comparison.sets
        unstable = {each.output: each.unstable for each in drifts if each.unstable and each.output not in compared}
        warnings = [f'Not compared with {original}: "{name}" {why}.' for name, why in list(unstable.items())[:5]]
        warnings += comparison.samples.notes if comparison.samples else ()
        if not drifts and not checks:
            warnings.append(f"Not compared with {original}: {sets.why_none}.")
        if silence := silence_in(sets.old, drifts):
            warnings.append(f"Weakly compared with {original}. {silence.sentence}")
        excused = max((each.distance.drift or 0.0 for each in drifts if each.same), default=0.0)
        if not is_allowed(OutputDrift("", excused), self._limits):
            facts = f"It drifts by {percent(excused)} from {original}, which is above max-drift"
            warnings.append(f"{facts}, and passes because rounding alone moves that model as far.")
        lacking = len(sets.old.output_names) - len(sets.new.output_names)
        if lacking > 0:
            warnings.append(f"It has {counted(lacking, 'output')} fewer than {original}.")
        return tuple(one_line(warning, 500) for warning in warnings)


def _as_output(drift: CaseDrift) -> OutputDrift:
    found = drift.distance
    return OutputDrift(
        drift.output, found.drift, drift.case.name, drift.same, problem=found.problem, new_nan=found.new_nan
    )


def _with_answers(result: Result, ruling: Ruling, original: Original) -> Result:
    return _with_agreement(_with_quality(result, ruling.quality, original), ruling.agreement, original)


def _with_agreement(result: Result, agreement: Agreement | None, original: Original) -> Result:
    """Where `min-agreement` is set, it is a check."""
    if agreement is None or (result.agreement and not result.agreement.passes):
        return result
    result = replace(result, agreement=replace(agreement, compared_with=original.kind))
    if not agreement.is_judged:
        return result
    check = original.blank(f"agreement on {_SAMPLES}", next(iter(agreement.outputs), ""))
    if agreement.passes:
        return with_checks(result, [replace(check, passed=True)], None)
    problem = f"may agree with {original.name} less than min-agreement asks"
    fault = Fault("mismatch", f"It {problem}: {agreement.in_words}.", "its answers differ from its source's")
    return with_checks(result, [replace(check, problem=problem, fault="norm")], fault)


def _with_quality(result: Result, quality: Quality | None, original: Original) -> Result:
    """Where there is a direction, it is a check."""
    if quality is None or (result.quality and not result.quality.passes):
        return result
    if quality.direction is None:
        return replace(result, quality=quality)
    result = replace(result, quality=replace(quality, compared_with=original.kind))
    check = original.blank(f"{quality.metric} on {_SAMPLES}", next(iter(quality.outputs), ""))
    if quality.passes:
        return with_checks(result, [replace(check, passed=True)], None)
    problem, advice = _problem_and_advice(quality, original)
    metric = METRICS[quality.metric]
    figures = f"{metric.title} {metric.spelt(quality.new)} against {metric.spelt(quality.old or 0.0)}"
    message = f"It {problem}: {figures}, on {counted(quality.samples, quality.unit)}. {advice}".strip()
    fault = Fault("mismatch", message, "it may be worse on labelled samples")
    return with_checks(result, [replace(check, problem=problem, fault="norm")], fault)


def _problem_and_advice(quality: Quality, original: Original) -> tuple[str, str]:
    if quality.direction == "worse":
        names = [f'"{name}"' for name in quality.worse_classes]
        return f"is worse than {original.name}" + (f", in {first_few(names, 3)}" if names else ""), original.remedy
    needed = f": about {quality.samples_needed:,} would settle it" if quality.samples_needed else ""
    return f"may be worse than {original.name}", f"Give it more samples{needed}."
