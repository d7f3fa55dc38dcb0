"""An output's bound, from its magnitude, the precision and the reference's own noise. OpenVINO has no say in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ovaction.records.checks import Bound
from ovaction.text import round_up
from ovaction.worker.model.values import Value, is_float, widened


@dataclass(frozen=True)
class Grade:
    name: str
    epsilon: float  # the relative error of one operator
    rtol: float
    share: float  # the least atol, as a share of the output's typical value
    margin: float  # how many times the reference's noise is allowed


GRADES = {
    "f32": Grade("f32", 2**-20, 1e-3, 1e-4, 10),
    "f16": Grade("f16", 2**-10, 2**-8, 2**-8, 5),
    "bf16": Grade("bf16", 2**-7, 2**-5, 2**-5, 5),
}
# Rounding to 8 bits makes noise that doesn't shrink with its cause, so the reference's is as large as any runtime's.
_QUANTIZED_MARGIN = 3
# Where the noise is that large, the bound on each value is wide, and one on the whole output keeps the test sharp.
_RMS_MARGIN = 2
_ZERO_ATOL = 1e-7
_HUGE = 1e299


def grade_of(precision: str, types: dict[str, onnx.ValueInfoProto]) -> Grade:
    """The coarser of what the device computes in and what the model's tensors are."""
    kinds = {value.type.tensor_type.elem_type for value in types.values()}
    narrow = [
        name for name, kind in (("f16", onnx.TensorProto.FLOAT16), ("bf16", onnx.TensorProto.BFLOAT16)) if kind in kinds
    ]
    return max((GRADES.get(name, GRADES["f32"]) for name in (precision, *narrow)), key=lambda grade: grade.epsilon)


class Noise:
    """How far the reference's other runs strayed from its first, for one output."""

    def __init__(self, expected: Value) -> None:
        self.expected = expected
        self.unstable = not isinstance(expected, np.ndarray)
        self.sizes: Any = None if self.unstable or expected.dtype.kind in "OU" else _magnitudes(expected)
        self.largest: Any = None  # for each value
        self.most_changed = self.trials = 0
        self.relative_rms = 0.0

    def add(self, value: Value) -> None:
        self.trials += 1
        self.unstable |= not isinstance(value, np.ndarray) or value.shape != np.shape(self.expected)
        changed = 0 if self.unstable else int(np.count_nonzero(value != self.expected))
        self.most_changed = max(self.most_changed, changed)
        if not changed or self.sizes is None:
            return
        with np.errstate(all="ignore"):
            error = _magnitudes(widened(value.reshape(-1)) - widened(self.expected.reshape(-1)))
            norm = np.linalg.norm(self.sizes)
            if 0 < norm < np.inf:
                self.relative_rms = max(self.relative_rms, float(np.linalg.norm(error) / norm))
        self.largest = error if self.largest is None else np.maximum(self.largest, error)


def _magnitudes(array: Value) -> Any:
    """Flat, with 0 for what isn't finite."""
    sizes = np.abs(widened(array.reshape(-1)))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


@dataclass(frozen=True)
class Exposure:
    """What rounding can do to one output, by the operators that lead to it."""

    selected: bool  # flip a tie
    quantized: bool
    requantized: bool


def bound_for(noise: Noise, grade: Grade, exposure: Exposure) -> Bound | None:
    """None for an output that must be exact."""
    if is_float(noise.expected):
        return _float_bound(noise, grade, exposure)
    if exposure.selected and noise.most_changed:
        source = f"measured: at near ties, the reference itself changes up to {noise.most_changed} values"
        return Bound(0.0, 0.0, source, outliers=2 * noise.most_changed, integers=True, measured=True)
    steps = 0.0 if noise.largest is None else float(noise.largest.max())
    if exposure.quantized and not exposure.selected and (steps or exposure.requantized):
        source = f"measured: quantized, and rounding moves the reference by up to {steps:g}"
        return Bound(0.0, max(1.0, 2 * steps - 1), source, integers=True, measured=True)
    return None


def is_coarse(noise: Noise, grade: Grade, exposure: Exposure) -> bool:
    """Whether the noise is that of few bits, which is much the same in any runtime."""
    return (exposure.quantized or grade.name != "f32") and noise.relative_rms > grade.rtol


def _float_bound(noise: Noise, grade: Grade, exposure: Exposure) -> Bound:
    sizes = noise.sizes
    typical = _typical(sizes)
    # The noise of a few values is itself less certain than that of many.
    doubt = 2 if sizes.size < 1000 else 1
    margin = doubt * _QUANTIZED_MARGIN if exposure.quantized else grade.margin
    atol = grade.share * typical or _ZERO_ATOL
    outliers, largest = 0, 0.0
    if noise.largest is not None:
        largest = float(noise.largest.max())
        excess = margin * noise.largest - grade.rtol * sizes
        # A flipped tie moves a few values a long way. Those are counted, and the rest keep a tight bound.
        has_ties = exposure.selected and not exposure.quantized
        atol = max(atol, float(np.quantile(excess, 0.9) if has_ties else excess.max()))
        outliers = 2 * int(np.count_nonzero(excess > atol))
    rms_margin = doubt * _RMS_MARGIN if is_coarse(noise, grade, exposure) and not outliers else margin
    rms = max(grade.rtol + grade.share, rms_margin * noise.relative_rms)
    facts = f"{'quantized, ' * exposure.quantized}{grade.name}, typical value {typical:.2g}"
    source = f"measured: {facts}" + f", reference noise {largest:.2g}" * bool(noise.trials)
    return Bound(grade.rtol, round_up(min(atol, _HUGE)), source, outliers, round_up(min(rms, _HUGE)), measured=True)


def _typical(sizes: Any) -> float:
    """The median of the distinct values, so that padding such as 0 or -10000 doesn't set the scale."""
    distinct = np.unique(sizes[:: 1 + sizes.size // 2**16])
    return float(np.median(distinct[distinct > 0])) if distinct.any() else float(sizes.max(initial=0))
