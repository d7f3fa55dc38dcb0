"""A failed comparison in words."""

import math

from ovaction.records.checks import OutputCheck, bound_in_words
from ovaction.text import counted, shape_in_words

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
