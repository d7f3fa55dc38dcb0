"""Config rules with the tightest tolerances that would pass a run."""

from collections.abc import Iterator

from ovaction.config.plan import DEFAULT_RTOL
from ovaction.config.rules import toml_match, toml_string
from ovaction.errors import ConfigError
from ovaction.records.checks import OutputCheck
from ovaction.records.runs import Judged, Run
from ovaction.text import log_safe, one_line, round_up

# A tolerance above this share of an output would let real faults through.
ABSURD = 0.1
# In a rule that a message suggests. Results are cached by content, so they can't hold the id.
UNFILLED_MATCH = "match = MODEL_ID"


def tuned_rules(run: Run, everything: bool) -> str:
    if run.mode != "run":
        raise ConfigError("These results are from `ovaction validate`, which compares nothing. Use `ovaction run`.")
    several_devices = len({model.device for model in run.models}) > 1
    chosen = [m for m in run.models if m.reason == "mismatch" or (everything and m.checks and not m.failed)]
    rules = ["\n".join(lines) for model in chosen if (lines := list(_rule(model, several_devices)))]
    return "\n\n".join(rules) or "# No model needs another tolerance."


def _rule(model: Judged, name_device: bool) -> Iterator[str]:
    head = ["[[model]]", f"match = {toml_match(model.id)}"]
    head += [f"device = {toml_string(model.device)}"] if name_device else []
    floats = [check for check in model.checks if check.bound and "float" in check.dtype]
    rtol, atol = _tightest(floats)
    if fault := _fault(model, floats, rtol, atol):
        if model.failed:
            yield log_safe(f"# This is a fault, not drift: {one_line(fault)}. Find it with `ovaction explain`.")
            yield from (*head, 'xfail = "execute"', f"reason = {toml_string(one_line(fault))}")
    elif floats:
        yield f"# The largest error is {max(check.largest_error for check in floats):.2g}."
        yield from (*head, f"rtol = {rtol!r}", f"atol = {atol!r}")


def _tightest(checks: list[OutputCheck]) -> tuple[float, float]:
    """One pair for all outputs. Each check knows the least atol at its own rtol, and that holds for any larger rtol."""
    rtol = max((check.bound.rtol for check in checks if check.bound), default=DEFAULT_RTOL)
    atol = max((check.passing_atol or 0.0 for check in checks), default=0.0)
    if checks and all(check.passing_rtol is not None for check in checks) and _blinded(checks, atol):
        # One output's atol would swallow a smaller one, so raise the rtol in its place.
        rtol = max(check.passing_rtol or 0.0 for check in checks)
        atol = max(check.bound.atol for check in checks if check.bound)
    return round_up(rtol), round_up(atol)


def _blinded(checks: list[OutputCheck], atol: float) -> OutputCheck | None:
    looser = (c for c in checks if c.bound and atol > round_up(c.bound.atol) and (c.magnitude or not c.passed))
    return next((check for check in looser if atol > ABSURD * check.magnitude), None)


def _fault(model: Judged, floats: list[OutputCheck], rtol: float, atol: float) -> str | None:
    for check in model.checks:
        if check.problem and not check.passed:
            return f'the output "{check.output}" {check.problem}'
        if check.differing and check.passing_atol is None:
            return f'no tolerance passes the output "{check.output}" ({check.dtype})'
    widest = max((check.bound.rtol for check in floats if check.bound), default=0.0)
    if floats and (rtol > max(ABSURD, round_up(widest)) or _blinded(floats, atol)):
        worst = max(floats, key=lambda check: check.passing_atol or 0.0)
        return (
            f'the output "{worst.output}" is off by {worst.largest_error:.2g}, with values up to {worst.magnitude:.2g}'
        )
    return None


def with_match(message: str, model_id: str) -> str:
    return message.replace(f"\n{UNFILLED_MATCH}\n", f"\nmatch = {toml_match(model_id)}\n")
