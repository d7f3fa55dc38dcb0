"""How far one value of an output lies from another."""

import math
from dataclasses import dataclass

import numpy as np

from ovaction.records.checks import CheckFault
from ovaction.text import counted, shape_in_words
from ovaction.worker.model.values import Value, as_text, dtype_name, fingerprint, is_float, widened

_CHUNK = 2**20  # values at a time, so that this needs little memory beyond the outputs'
_LARGEST = 1e300  # JSON has no infinity


@dataclass(frozen=True)
class Distance:
    drift: float | None = 0.0  # None where `problem` says why there is none
    equal: bool = False
    problem: str | None = None
    fault: CheckFault = "norm"
    largest_error: float = 0.0
    magnitude: float = 0.0  # the largest finite old value
    new_nan: bool = False  # the new value has a NaN or an infinity where the old one has a number


def distance(new: Value, old: Value, as_labels: bool = False) -> Distance:
    """The drift of labels is the share of them that differ."""
    if not (isinstance(new, np.ndarray) and isinstance(old, np.ndarray)):
        if fingerprint(new) == fingerprint(old):
            return Distance(equal=True)
        return Distance(None, problem="differs, and is no tensor", fault="type", new_nan=_has_nan(new) > _has_nan(old))
    if new.shape != old.shape:
        problem = f"has the shape {shape_in_words(new.shape)}, not {shape_in_words(old.shape)}"
        return Distance(None, problem=problem, fault="shape", new_nan=_has_nan(new) > _has_nan(old))
    kinds = {dtype_name(new), dtype_name(old)}
    if kinds == {"string"}:
        return _between_strings(new, old)
    if "string" in kinds:
        return Distance(None, problem=f"has the type {dtype_name(new)}, not {dtype_name(old)}", fault="type")
    with np.errstate(all="ignore"):
        found = _between_numbers(new.reshape(-1), old.reshape(-1))
    if as_labels and not found.equal:
        return Distance(float(np.mean(new != old)), largest_error=found.largest_error, magnitude=found.magnitude)
    return found


def furthest_rows(new: Value, old: Value, as_labels: bool, count: int) -> list[int]:
    """The rows with the greatest distances, where a new NaN ranks first, and a tie goes to the larger values."""
    ours, theirs = (widened(side).reshape(len(side), -1) for side in (new, old))
    differs = (new != old).reshape(ours.shape) & ~(np.isnan(ours) & np.isnan(theirs))
    with np.errstate(all="ignore"):
        sizes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        drifts = np.linalg.norm(np.where(differs, ours - theirs, 0), axis=1) / np.linalg.norm(sizes, axis=1)
    drifts = differs.mean(axis=1) if as_labels else np.where(np.isfinite(drifts), drifts, np.inf)
    is_spoilt, moves = (~np.isfinite(ours) & np.isfinite(theirs)).any(axis=1), differs.any(axis=1)
    order = np.lexsort((-sizes.max(axis=1), -np.where(moves, drifts, 0), ~moves, ~is_spoilt))
    return list(map(int, order[:count]))


def _has_nan(value: Value) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_nan, value.values() if isinstance(value, dict) else value))
    return value is not None and is_float(np.asarray(value)) and bool(np.isnan(widened(np.asarray(value))).any())


def _between_strings(new: Value, old: Value) -> Distance:
    differing = sum(as_text(ours) != as_text(theirs) for ours, theirs in zip(new.flat, old.flat, strict=True))
    if not differing:
        return Distance(equal=True)
    return Distance(None, problem=f"differs in {differing:,} of {counted(old.size, 'string')}", fault="values")


def _between_numbers(new: Value, old: Value) -> Distance:
    error_norm = old_norm = largest_error = magnitude = 0.0
    special = spoilt = 0  # values that differ, of which one is not finite; and those where that is the new one
    for start in range(0, old.size, _CHUNK):
        ours, theirs = new[start : start + _CHUNK], old[start : start + _CHUNK]
        if plain := _of_plain_floats(ours, theirs):
            error_norm, old_norm = math.hypot(error_norm, plain[0]), math.hypot(old_norm, plain[1])
            largest_error, magnitude = max(largest_error, plain[2]), max(magnitude, plain[3])
            continue
        wide_ours, wide_theirs = widened(ours), widened(theirs)
        finite = np.isfinite(wide_ours) & np.isfinite(wide_theirs)
        agree = (wide_ours == wide_theirs) | (np.isnan(wide_ours) & np.isnan(wide_theirs))
        special += int(np.count_nonzero(~finite & ~agree))
        spoilt += int(np.count_nonzero(~finite & np.isfinite(wide_theirs)))
        error = np.minimum(np.abs(wide_ours - wide_theirs), _LARGEST)
        if not (is_float(ours) or is_float(theirs)):
            # Large integers that differ can be one float64.
            error = np.maximum(error, ours != theirs)
        error, size = error[finite], np.abs(wide_theirs[finite])
        error_norm, old_norm = math.hypot(error_norm, _norm(error)), math.hypot(old_norm, _norm(size))
        largest_error = max(largest_error, float(error.max(initial=0)))
        magnitude = max(magnitude, float(size.max(initial=0)))
    if special:
        problem = f"differs by a NaN or an infinity in {special:,} of {counted(old.size, 'value')}"
        return Distance(None, False, problem, "nan", largest_error, magnitude, new_nan=spoilt > 0)
    if not error_norm:
        return Distance(equal=True, magnitude=magnitude)
    if not old_norm:
        return Distance(None, False, f"has values up to {largest_error:.3g}, not all zeros", "values", largest_error)
    return Distance(min(error_norm / old_norm, _LARGEST), largest_error=largest_error, magnitude=magnitude)


def _of_plain_floats(new: Value, old: Value) -> tuple[float, float, float, float] | None:
    """The norms of the error and of the old values, and the largest of each. None unless all are finite float32."""
    if not new.dtype == old.dtype == np.float32:
        return None
    wide = old.astype(np.float64)
    error = new - wide
    norms = math.sqrt(error @ error), math.sqrt(wide @ wide)
    largest = float(max(error.max(), -error.min())), float(max(old.max(), -old.min()))
    return (*norms, *largest) if math.isfinite(sum(norms)) else None


def _norm(sizes: Value) -> float:
    """Scaled first, since the squares of a float64's extremes overflow or vanish."""
    largest = float(sizes.max(initial=0))
    return min(largest * float(np.linalg.norm(sizes / largest)), _LARGEST) if largest else 0.0
