"""A decoder held to its source in tokens, for which their ports needn't match."""

from msgspec.structs import replace

from ovaction.records.changes import OutputDrift
from ovaction.records.checks import OutputCheck
from ovaction.records.results import Result
from ovaction.worker.checks.copy_checks import Wording, drift_bound, with_checks, with_quality
from ovaction.worker.compare.decoders import DecoderStudy
from ovaction.worker.faults import Fault

_TOKENS = "decoded tokens"


def with_figures(result: Result, study: DecoderStudy) -> Result:
    found = study.decoding
    decoding = replace(result.decoding or found, kl=found.kl, same_token=found.same_token)
    decoding = replace(decoding, continuations=found.continuations)
    return replace(result, decoding=decoding, warnings=(*result.warnings, *study.notes))


def with_token_checks(result: Result, study: DecoderStudy, wording: Wording, max_drift: float) -> Result:
    quality, outputs, lost = study.quality, study.outputs, study.lost
    if quality and quality.direction == "unsure" and all(output.same for output in outputs):
        quality = replace(quality, direction="no-worse", samples_needed=None)
    result = with_quality(result, quality, wording)
    if lost:
        problem = "was not compared (it fails on tokens that its source takes)"
        check = replace(wording.blank("every text", "logits"), problem=problem, fault="error")
        result = with_checks(result, [check], Fault("execute-error", f"{lost.first}{wording.suffix}: {lost.error}"))
    scored = quality.outputs if quality and quality.direction else ()
    for output in (output for output in outputs if output.output not in scored):
        check = _check(output, wording, max_drift)
        evidence = f'{output.data_set or _TOKENS}: {wording.opening} "{output.output}" {check.problem}.'
        fault = None if check.passed else wording.mismatch(result, evidence, output.drift)
        result = with_checks(result, [check], fault)
    return result


def _check(output: OutputDrift, wording: Wording, max_drift: float) -> OutputCheck:
    check = replace(wording.blank(_TOKENS, output.output), bound=drift_bound(max_drift), drift=output.drift)
    if output.same or (output.drift is not None and output.drift <= max_drift):
        return replace(check, passed=True)
    return replace(check, problem=wording.problem(output.drift, output.problem, max_drift), fault="norm")
