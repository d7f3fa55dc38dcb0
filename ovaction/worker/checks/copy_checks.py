"""The checks of a copy against the model that it was made from, as a result holds them and its message tells them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.quality import Quality
from ovaction.records.results import Result
from ovaction.records.terms import Stage
from ovaction.text import counted, first_few, one_line, round_up
from ovaction.worker.faults import Fault

SAMPLES = "the samples"  # one set, however many they are


@dataclass(frozen=True)
class Wording:
    suffix: str  # after a set's name, which the model's own checks use too
    opening: str  # of a sentence about the copy's output
    original: str
    remedy: str
    cause: str
    compared_with: Literal["source", "onnx"]

    def blank(self, data_set: str, output: str) -> OutputCheck:
        return OutputCheck(data_set + self.suffix, output, "", (), False, origin="source")

    def problem(self, drift: float | None, otherwise: str | None, max_drift: float) -> str:
        if drift is None:
            return f"{otherwise}, compared with {self.original}"
        return f"drifts by {drift:.3g} from {self.original}, and max-drift is {max_drift:g}"

    def mismatch(self, result: Result, evidence: str, drift: float | None = None, finding: str = "") -> Fault:
        """After a failure of the model's own tests, it has no advice."""
        if result.failed:
            return Fault("mismatch", evidence)
        rule = () if drift is None else (f"max-drift = {round_up(drift)}",)
        offer = "If this drift is acceptable, this rule passes it:" if rule else ""
        return Fault("mismatch", " ".join(filter(None, [evidence, finding, self.remedy, offer])), self.cause, rule)


def drift_bound(max_drift: float) -> Bound:
    return Bound(0.0, 0.0, "max-drift", relative_rms=max_drift)


def with_checks(result: Result, checks: Sequence[OutputCheck], fault: Fault | None) -> Result:
    """A failure of the model's own tests keeps its reason, and its message comes first."""
    result = replace(result, checks=(*result.checks, *checks))
    if not result.failed:
        # Its own tests may have had nothing to compare with, which the reader should still learn.
        warnings = (one_line(result.message, 500),) if result.reason else ()
        result = replace(result, stage="compare", reason=None, message="", rule=(), warnings=result.warnings + warnings)
    return failed(result, fault) if fault else result


def with_quality(result: Result, quality: Quality | None, wording: Wording) -> Result:
    """Where there is a direction, it is a check."""
    if quality is None or (result.quality and not result.quality.passes):
        return result
    if quality.direction is None:
        return replace(result, quality=quality)
    result = replace(result, quality=replace(quality, compared_with=wording.compared_with))
    check = wording.blank(f"{quality.metric} on {SAMPLES}", next(iter(quality.outputs), ""))
    if quality.passes:
        return with_checks(result, [replace(check, passed=True)], None)
    if quality.direction == "worse":
        names = [f'"{name}"' for name in quality.worse_classes]
        classes = f", in {first_few(names, 3)}" if names else ""
        problem, advice = f"is worse than {wording.original}{classes}", wording.remedy
    else:
        needed = f": about {quality.samples_needed:,} would settle it" if quality.samples_needed else ""
        problem, advice = f"may be worse than {wording.original}", f"Give it more samples{needed}."
    style = ".1%" if quality.metric == "accuracy" else ".4g"
    figures = (
        f"{quality.metric} {quality.new:{style}} against {quality.old:{style}}, on {counted(quality.samples, 'sample')}"
    )
    fault = Fault("mismatch", f"It {problem}: {figures}. {advice}".strip(), "it may be worse on labelled samples")
    return with_checks(result, [replace(check, problem=problem, fault="norm")], fault)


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
