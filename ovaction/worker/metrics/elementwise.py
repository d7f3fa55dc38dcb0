"""Compares one output with what is expected of it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import HISTOGRAM_EDGES, Bound, CheckFault, OutputCheck, Worst
from ovaction.text import one_line, round_up, shape_in_words
from ovaction.worker.model.values import Value, as_text, dtype_name, is_float, widened

_CHUNK = 2**20  # values at a time, so that comparing needs little memory beyond the outputs'
_LARGEST = float(np.finfo(np.float64).max)
EXACT = Bound(0.0, 0.0, "exact")


def compare(got: Value, expected: Value, bound: Bound | None, data_set: str, output: str) -> OutputCheck:
    """Without a bound, values must be equal."""
    check = OutputCheck(data_set, output, dtype_name(expected), expected.shape, False, bound)
    if dtype_name(got) != check.dtype:
        return replace(check, problem=f"has the type {dtype_name(got)}, not {check.dtype}", fault="type")
    if got.shape != expected.shape:
        problem = f"has the shape {shape_in_words(got.shape)}, not {shape_in_words(expected.shape)}"
        return replace(check, problem=problem, fault="shape")
    flat_got, flat_expected = _flat(got), _flat(expected)
    tally = _Tally(bound or EXACT)
    with np.errstate(all="ignore"):
        for start in range(0, expected.size, _CHUNK):
            tally.add(flat_got[start : start + _CHUNK], flat_expected[start : start + _CHUNK], start)
    fault = tally.fault
    check = replace(
        check,
        passed=fault is None,
        fault=fault,
        differing=tally.differing,
        largest_error=_finite(tally.largest_error),
        magnitude=_finite(tally.magnitude),
        vacuous=tally.zeros_would_pass,
    )
    if bound and is_float(expected) and not tally.hopeless:
        check = replace(check, passing_atol=_suggest(tally.passing_atol), passing_rtol=_suggest(tally.passing_rtol))
    if fault is None:
        return check
    if fault == "norm":
        off, allowed = 100 * tally.relative_rms, 100 * (tally.bound.relative_rms or 0.0)
        problem = f"is off by {off:.3g}% of its norm, and {allowed:.3g}% is allowed"
        return replace(check, problem=problem)
    index = tuple(int(i) for i in np.unravel_index(tally.worst_at, expected.shape))
    worst = Worst(index, _show(flat_got[tally.worst_at]), _show(flat_expected[tally.worst_at]))
    return replace(check, worst=worst, histogram=tuple(map(int, tally.histogram)) if bound else ())


def _flat(array: Value) -> Any:
    if dtype_name(array) == "string":
        return np.array([as_text(item) for item in array.flat], object)
    return array.reshape(-1)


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

    @property
    def fault(self) -> CheckFault | None:
        if self.differing > self.bound.outliers:
            return "nan" if self.hopeless else "values"
        if self.bound.relative_rms is None:
            return None
        if self.hopeless:
            return "nan"  # as an outlier, it would escape the limit on the whole output too
        return "norm" if self.relative_rms > self.bound.relative_rms else None

    @property
    def zeros_would_pass(self) -> bool:
        limit = self.bound.relative_rms
        if limit is not None and limit < 1 and self.magnitude:
            return False
        return self.zeros_differing <= self.bound.outliers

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
        needed_rtol = (error - atol) / size
        self.passing_rtol = max(self.passing_rtol, float(needed_rtol.max(initial=0, where=error > atol)))
        if self.bound.relative_rms is not None:
            self.squared_error += float(np.square(error[finite]).sum())
            self.squared_norm += float(np.square(size).sum())
        ratio = np.where(error > 0, error / allowed, 0)
        self.histogram += np.bincount(np.searchsorted(HISTOGRAM_EDGES, ratio), minlength=len(self.histogram))
        if outside.any():
            excess = np.where(outside, error - allowed, -1)
            at = int(excess.argmax())
            if excess[at] > self.worst_excess:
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
        special = ~np.isfinite(error)
        if special.any():
            same = (wide_got == wide) | (np.isnan(wide_got) & np.isnan(wide))
            error[special] = np.where(same[special], 0, np.inf)
            self.zeros_differing += int(np.count_nonzero(~np.isfinite(size)))
            size[~np.isfinite(size)] = 0
        return error, size


def _finite(value: float) -> float:
    return min(value, _LARGEST)


def _suggest(value: float) -> float | None:
    # The margin outweighs the rounding in atol + rtol * size.
    return round_up(value * (1 + 1e-9)) if value < 1e299 else None


def _show(value: Any) -> str:
    return one_line(f'"{value}"', 80) if isinstance(value, str) else str(value)
