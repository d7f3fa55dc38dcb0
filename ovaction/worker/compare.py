"""Compares one output with what is expected of it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import HISTOGRAM_EDGES, Bound, OutputCheck, Worst, bound_in_words
from ovaction.text import counted, one_line, round_up, shape_in_words
from ovaction.worker.datasets import Value, dtype_name

_CHUNK = 2**20  # values at a time, so that comparing needs little memory beyond the outputs'
_LARGEST = float(np.finfo(np.float64).max)
EXACT = Bound(0.0, 0.0, "exact")
_CAUSES = {"type": "wrong type", "shape": "wrong shape", "norm": "wrong values", "nan": "NaN or infinity differs"}


def is_float(array: Value) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def widened(array: Value) -> Any:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def compare(got: Value, expected: Value, bound: Bound | None, data_set: str, output: str) -> OutputCheck:
    """Without a bound, values must be equal."""
    check = OutputCheck(data_set, output, dtype_name(expected), expected.shape, False, bound)
    if dtype_name(got) != check.dtype:
        return replace(check, problem=f"has the type {dtype_name(got)}, not {check.dtype}", fault="type")
    if got.shape != expected.shape:
        problem = f"has the shape {shape_in_words(got.shape)}, not {shape_in_words(expected.shape)}"
        return replace(check, problem=problem, fault="shape")
    flat_got, flat_expected = got.reshape(-1), expected.reshape(-1)
    if check.dtype == "string":
        flat_got, flat_expected = (np.array([as_text(v) for v in flat], object) for flat in (flat_got, flat_expected))
    tally = _Tally(bound or EXACT)
    with np.errstate(all="ignore"):
        for start in range(0, expected.size, _CHUNK):
            tally.add(flat_got[start : start + _CHUNK], flat_expected[start : start + _CHUNK], start)
    limit, drift = tally.bound.relative_rms, tally.relative_rms
    too_far = limit is not None and (drift > limit or tally.hopeless)
    check = replace(
        check,
        passed=tally.differing <= tally.bound.outliers and not too_far,
        differing=tally.differing,
        largest_error=_finite(tally.largest_error),
        magnitude=_finite(tally.magnitude),
        vacuous=tally.zeros_differing <= tally.bound.outliers and not (limit and limit < 1 and tally.magnitude),
    )
    if bound and is_float(expected) and not tally.hopeless:
        check = replace(check, passing_atol=_suggest(tally.passing_atol), passing_rtol=_suggest(tally.passing_rtol))
    if check.passed:
        return check
    if tally.differing <= tally.bound.outliers and not tally.hopeless:
        return replace(check, problem=f"is off by {drift:.2%} of its norm, and {limit:.2%} is allowed", fault="norm")
    index = tuple(int(i) for i in np.unravel_index(tally.worst_at, expected.shape))
    worst = Worst(index, _show(flat_got[tally.worst_at]), _show(flat_expected[tally.worst_at]))
    histogram = tuple(map(int, tally.histogram)) if bound else ()
    return replace(check, worst=worst, histogram=histogram, fault="nan" if tally.hopeless else "values")


@dataclass
class _Tally:
    bound: Bound
    differing: int = 0
    zeros_differing: int = 0  # how many would differ if the output were all zeros
    hopeless: bool = False  # a NaN or an infinity differs, which no tolerance mends
    largest_error: float = 0.0
    magnitude: float = 0.0
    passing_atol: float = 0.0
    passing_rtol: float = 0.0
    worst_excess: float = -1.0
    worst_at: int = 0
    squared_error: float = 0.0
    squared_norm: float = 0.0
    histogram: Any = field(default_factory=lambda: np.zeros(len(HISTOGRAM_EDGES) + 1, np.int64))

    @property
    def relative_rms(self) -> float:
        return math.sqrt(self.squared_error / self.squared_norm) if self.squared_norm else 0.0

    def add(self, got: Any, expected: Any, start: int) -> None:
        error, size = self._errors(got, expected)
        rtol, atol = self.bound.rtol, self.bound.atol
        allowed = np.minimum(atol + rtol * size, _LARGEST)
        outside = error > allowed
        finite = np.isfinite(error)
        self.differing += int(np.count_nonzero(outside))
        self.zeros_differing += int(np.count_nonzero(size > allowed))
        self.hopeless |= not finite.all()
        self.largest_error = max(self.largest_error, float(error.max(initial=0, where=finite)))
        self.magnitude = max(self.magnitude, float(size.max()))
        self.passing_atol = max(self.passing_atol, float((error - rtol * size).max()))
        self.passing_rtol = max(self.passing_rtol, float(((error - atol) / size).max(initial=0, where=error > atol)))
        if self.bound.relative_rms is not None:
            self.squared_error += float(np.square(error[finite]).sum())
            self.squared_norm += float(np.square(size).sum())
        ratio = np.where(error > 0, error / allowed, 0)
        self.histogram += np.bincount(np.searchsorted(HISTOGRAM_EDGES, ratio), minlength=len(self.histogram))
        if outside.any():
            excess = np.where(outside, error - allowed, -1)
            if excess[at := int(excess.argmax())] > self.worst_excess:
                self.worst_excess, self.worst_at = float(excess[at]), start + at

    def _errors(self, got: Any, expected: Any) -> tuple[Any, Any]:
        """Each value's error, infinite where no tolerance applies, and the size of the expected value."""
        if expected.dtype.kind == "O":
            return np.where(got == expected, 0.0, 1.0), (expected != "").astype(np.float64)
        wide_got, wide = widened(got), widened(expected)
        error, size = np.abs(wide_got - wide), np.abs(wide)
        if not is_float(expected):
            # Large integers that differ can be one float64.
            return np.where(got == expected, 0, np.maximum(error, 1)), size
        if (special := ~np.isfinite(error)).any():
            same = (wide_got == wide) | (np.isnan(wide_got) & np.isnan(wide))
            error[special] = np.where(same[special], 0, np.inf)
            self.zeros_differing += int(np.count_nonzero(~np.isfinite(size)))
            size[~np.isfinite(size)] = 0
        return error, size


def as_text(value: str | bytes) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _finite(value: float) -> float:
    return min(value, _LARGEST)


def _suggest(value: float) -> float | None:
    # The margin outweighs the rounding in atol + rtol * size.
    return round_up(value * (1 + 1e-9)) if value < 1e299 else None


def _show(value: Any) -> str:
    return one_line(f'"{value}"', 80) if isinstance(value, str) else str(value)


def describe(check: OutputCheck) -> str:
    subject = f'{check.data_set}: the output "{check.output}"'
    if check.problem or not check.worst:
        return f"{subject} {check.problem}."
    bound, worst = check.bound, check.worst
    count = f"{check.differing:,} of {counted(math.prod(check.shape), 'value')}"
    limit = f"outside {bound_in_words(bound)}" if bound else "wrong"
    passing = [f"{k}={v:g}" for k, v in (("atol", check.passing_atol), ("rtol", check.passing_rtol)) if v is not None]
    if passing:
        advice = f"{' or '.join(passing)} would pass."
    else:
        advice = (
            "No tolerance would pass." if "float" in check.dtype else f"rtol and atol don't apply to {check.dtype}."
        )
    return (
        f"{subject} ({check.dtype}, {shape_in_words(check.shape)}) has {count} {limit}. "
        f"Worst at {list(worst.index)}: got {worst.got}, expected {worst.expected}. {advice}"
    )


def cause_of(check: OutputCheck) -> str:
    if check.fault in _CAUSES:
        return _CAUSES[check.fault]
    if "float" not in check.dtype:
        return {"string": "wrong strings", "bool": "wrong booleans"}.get(check.dtype, "wrong integers")
    return "floats slightly outside the tolerance" if check.largest_error <= 0.01 * check.magnitude else "wrong floats"
