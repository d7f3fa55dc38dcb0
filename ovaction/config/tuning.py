"""Config rules with the tightest limits that would pass a run."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ovaction.config.options import Options
from ovaction.config.plan import DEFAULT_RTOL, source_of
from ovaction.config.rules import rule_text, toml_string
from ovaction.errors import ConfigError
from ovaction.records.checks import OutputCheck
from ovaction.records.runs import Judged, Run
from ovaction.text import log_safe, one_line, percent, round_up

_SUFFIXES = "fp16|f16|bf16|float16|q?u?int[48]|quantized|quant|qdq|q[48](?:f16)?|bnb4"
# Optimum names the processor after the type, as in model_qint8_avx512.onnx.
_COPY = re.compile(rf"(?P<stem>.+?)(?:[_.-](?:{_SUFFIXES}))+(?:_(?:arm64|avx\w+))?(?P<extension>\.onnx)", re.IGNORECASE)


def likely_sources(ids: Collection[str]) -> dict[str, str]:
    """For each copy's id, the name of the model beside it that it seems to be made from."""
    sources = {}
    for model_id in ids:
        folder, name = posixpath.split(model_id)
        copy = _COPY.fullmatch(name)
        if copy and posixpath.join(folder, copy["stem"] + copy["extension"]) in ids:
            sources[model_id] = copy["stem"] + copy["extension"]
    return sources


# A tolerance above this share of an output would let real faults through.
ABSURD = 0.1
# An output of all zeros drifts by this much.
ABSURD_DRIFT = 1.0


@dataclass
class _Advice:
    comments: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


def tuned_rules(run: Run, everything: bool, options: Options) -> str:
    """No two rules have the same `match` and `device`. A rule can't ask for a precision, so it serves all of them."""
    if run.mode != "run":
        raise ConfigError("These results are from `ovaction validate`, which compares nothing. Use `ovaction run`.")
    several_devices = len({model.device for model in run.models}) > 1
    results: dict[tuple[str, str], list[Judged]] = {}
    for model in run.models:
        results.setdefault((model.id, model.device if several_devices else ""), []).append(model)
    advice = {key: _advice_for(models, everything) for key, models in results.items()}
    for model_id, source in _unchecked_copies(run, options).items():
        own = advice.setdefault((model_id, ""), _Advice())
        own.comments.append("By its name it is a copy. With derived-from, it is compared with the original too.")
        own.lines.append(f"derived-from = {toml_string(source)}")
    rules = [_as_text(model_id, device, own) for (model_id, device), own in sorted(advice.items()) if own != _Advice()]
    return "\n\n".join(rules) or "# No model needs another tolerance."


def _as_text(model_id: str, device: str, advice: _Advice) -> str:
    comments = [log_safe(f"# {one_line(comment)}") for comment in advice.comments]
    return "\n".join([*comments, *([rule_text(model_id, advice.lines, device)] if advice.lines else [])])


def _unchecked_copies(run: Run, options: Options) -> dict[str, str]:
    compared = {model.id for model in run.models if any(check.origin == "source" for check in model.checks)}
    copies = likely_sources({model.id for model in run.models})
    return {copy: source for copy, source in copies.items() if copy not in compared and not source_of(copy, options)}


def _advice_for(models: list[Judged], everything: bool) -> _Advice:
    """`models` has one result for each precision."""
    tunable = [model for model in models if model.reason == "mismatch" or not model.failed]
    checks = [check for model in tunable for check in model.checks]
    own = [check for check in checks if check.origin != "source"]
    with_source = [check for check in checks if check.origin == "source"]
    advice, faults = _Advice(), []
    if beyond_limits := list(filter(_needs_its_own_rule, tunable)):
        return _advice_of_the_run(beyond_limits)
    for some, tune in ((own, _tune_tolerances), (with_source, _tune_drift)):
        has_failed = not all(check.passed for check in some)
        fault = tune(some, advice) if some and (has_failed or everything) else None
        if fault and has_failed:
            faults.append(one_line(fault))
    if faults:
        comment = f"This is a fault, not drift: {faults[0]}. Find it with `ovaction explain`."
        advice = _Advice([comment], ['xfail = "execute"', f"reason = {toml_string(faults[0])}"])
    if advice.lines and len(tunable) > 1:
        precisions = " and ".join(sorted(str(model.precision) for model in tunable))
        advice.comments.append(f"It holds for {precisions} alike. To keep them apart, give each its own config.")
    return advice


def _needs_its_own_rule(model: Judged) -> bool:
    """Only its run has tried a rule on a copy's answers and parts, or on a way of running it."""
    failed = [check for check in model.checks if not check.passed]
    has_more_than_drift = model.agreement or model.quality or model.findings
    is_a_copy = has_more_than_drift and any(check.origin == "source" for check in failed)
    return bool(is_a_copy or (model.rule and failed and all(check.usage for check in failed)))


def _advice_of_the_run(copies: list[Judged]) -> _Advice:
    rules = {model.rule for model in copies if model.failed}
    if len(rules) == 1 and all(rules):
        found = copies[0].agreement
        return _Advice([f"On its samples: {found.in_words}."] if found else [], list(rules.pop()))
    return _Advice([f"{copies[0].id} differs from its source by more than a limit should allow. Make it again."])


def _tune_drift(checks: list[OutputCheck], advice: _Advice) -> str | None:
    """Adds to the advice, or returns why no limit should."""
    for check in checks:
        if not check.passed and (check.drift is None or check.drift >= ABSURD_DRIFT):
            return f'the output "{check.output}" {check.problem}'
    # A check can pass beyond max-drift, where the source's own noise is larger.
    deciding = [check for check in checks if not check.passed] or [check for check in checks if _within_drift(check)]
    if deciding:
        drift = max(check.drift or 0.0 for check in deciding)
        caution = " That is much: make sure of it with real `samples`." if drift > ABSURD else ""
        advice.comments.append(f"It drifts by {percent(drift)} from its source.{caution}")
        advice.lines.append(f"max-drift = {round_up(drift)!r}")
    return None


def _within_drift(check: OutputCheck) -> bool:
    limit = check.bound.relative_rms if check.bound else None
    return check.drift is not None and limit is not None and check.drift <= limit


def _tune_tolerances(checks: list[OutputCheck], advice: _Advice) -> str | None:
    """Adds to the advice, or returns why no tolerance should."""
    floats = [check for check in checks if check.bound and "float" in check.dtype]
    rtol, atol = _tightest(floats)
    fault = _beyond_any_tolerance(checks) or _beyond_a_sane_tolerance(floats, rtol, atol)
    if floats and not fault:
        advice.comments.append(f"The largest error is {max(check.largest_error for check in floats):.2g}.")
        if any(check.bound and check.bound.relative_rms is not None for check in floats):
            advice.comments.append("This replaces the measured bounds of every set, and their limit on a whole output.")
        advice.lines += [f"rtol = {rtol!r}", f"atol = {atol!r}"]
    return fault


def _tightest(checks: list[OutputCheck]) -> tuple[float, float]:
    """One pair for all checks. Each knows the least atol at its own rtol, and that holds for any larger rtol."""
    rtol = max((check.bound.rtol for check in checks if check.bound), default=DEFAULT_RTOL)
    atol = max((check.passing_atol or 0.0 for check in checks), default=0.0)
    if checks and all(check.passing_rtol is not None for check in checks) and _blinds_any(checks, atol):
        # One output's atol would swallow a smaller one, so raise the rtol in its place.
        rtol = max(check.passing_rtol or 0.0 for check in checks)
        atol = max(check.bound.atol for check in checks if check.bound)
    return round_up(rtol), round_up(atol)


def _blinds_any(checks: list[OutputCheck], atol: float) -> bool:
    loosened = [check for check in checks if check.bound and atol > round_up(check.bound.atol)]
    return any(atol > ABSURD * check.magnitude for check in loosened if check.magnitude or not check.passed)


def _beyond_any_tolerance(checks: list[OutputCheck]) -> str | None:
    for check in checks:
        if check.problem and not check.passed:
            return f'the output "{check.output}" {check.problem}'
        if check.only_reused:
            return f'the output "{check.output}" is wrong only on an infer request that has run before'
        # A measured bound of integers stays in force, with the few misses that it allows.
        keeps_its_bound = check.passed and "float" not in check.dtype
        if check.differing and check.passing_atol is None and not keeps_its_bound:
            return f'no tolerance passes the output "{check.output}" ({check.dtype})'
    return None


def _beyond_a_sane_tolerance(floats: list[OutputCheck], rtol: float, atol: float) -> str | None:
    widest = max((check.bound.rtol for check in floats if check.bound), default=0.0)
    if not floats or (rtol <= max(ABSURD, round_up(widest)) and not _blinds_any(floats, atol)):
        return None
    worst = max(floats, key=lambda check: check.passing_atol or 0.0)
    return f'the output "{worst.output}" is off by {worst.largest_error:.2g}, with values up to {worst.magnitude:.2g}'
