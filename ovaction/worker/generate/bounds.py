"""Each output's bound, from its magnitude, the precision and the reference's own noise. OpenVINO has no say in it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace

from ovaction.records.checks import Bound
from ovaction.text import round_up
from ovaction.worker.compare import is_float, widened
from ovaction.worker.dataflow import random_tensors
from ovaction.worker.datasets import Value
from ovaction.worker.generate.jitter import Sensitivity
from ovaction.worker.generate.reference import Reference
from ovaction.worker.graph import text_of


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
_TRIALS, _TRIALS_WITH_TIES = 3, 8
_ZERO_ATOL = 1e-7


def grade_of(precision: str, types: dict[str, onnx.ValueInfoProto]) -> Grade:
    """The coarser of what the device computes in and what the model's tensors are."""
    kinds = {value.type.tensor_type.elem_type for value in types.values()}
    narrow = [
        name for name, kind in (("f16", onnx.TensorProto.FLOAT16), ("bf16", onnx.TensorProto.BFLOAT16)) if kind in kinds
    ]
    return max((GRADES.get(name, GRADES["f32"]) for name in (precision, *narrow)), key=lambda grade: grade.epsilon)


class _Noise:
    """How far the reference's other runs strayed from its first, for one output."""

    def __init__(self, expected: Value) -> None:
        self.expected, self.unstable = expected, not isinstance(expected, np.ndarray)
        self.largest: Any = None  # for each value
        self.most_changed, self.relative_rms = 0, 0.0

    def add(self, value: Value) -> None:
        self.unstable |= not isinstance(value, np.ndarray) or value.shape != np.shape(self.expected)
        if self.unstable or not (changed := int(np.count_nonzero(value != self.expected))):
            return
        self.most_changed = max(self.most_changed, changed)
        if value.dtype.kind not in "OU":
            with np.errstate(all="ignore"):
                error = np.nan_to_num(np.abs(widened(value) - widened(self.expected)), nan=0, posinf=0)
                norm = np.linalg.norm(_sizes(self.expected))
            self.relative_rms = max(self.relative_rms, float(np.linalg.norm(error) / norm) if norm else 0.0)
            error = error.astype(np.float32).reshape(-1)
            self.largest = error if self.largest is None else np.maximum(self.largest, error)


def _sizes(array: Value) -> Any:
    return np.nan_to_num(np.abs(widened(array)), nan=0, posinf=0).reshape(-1)


class Measurer:
    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: Reference, precision: str
    ) -> None:
        self._model, self._reference, self._grade = model, reference, grade_of(precision, types)
        self._sensitivity = Sensitivity(model, types)
        self.random = random_tensors(model)

    def bounds(self, inputs: list[Value], expected: list[Value]) -> dict[str, Bound | None]:
        """By output. One that is left out is exact; None can't be compared."""
        names = [port.name for port in self._model.graph.output]
        noises = [_Noise(None if name in self.random else value) for name, value in zip(names, expected, strict=True)]
        if not all(noise.unstable for noise in noises):
            for outputs in self._other_runs(inputs):
                for noise, value in zip(noises, outputs, strict=True):
                    noise.add(value)
                if all(noise.unstable for noise in noises):
                    break
        found: dict[str, Bound | None] = {}
        for name, noise in zip(names, noises, strict=True):
            bound = None if noise.unstable else self._bound(name, noise)
            if noise.unstable or (bound and bound.outliers > noise.expected.size // 2):
                found[text_of(name)] = None
            elif bound:
                found[text_of(name)] = replace(bound, measured=True)
        return found

    def _other_runs(self, inputs: list[Value]) -> Iterator[list[Value]]:
        # A variant that the reference can't run adds no noise, which leaves the bound tighter.
        if self._reference.has_levels:
            with contextlib.suppress(Exception):
                yield self._reference.open(self._model, optimised=True)(inputs)
        session, sensitivity = None, self._sensitivity
        for trial in range(_TRIALS_WITH_TIES if sensitivity.selected or sensitivity.quantized else _TRIALS):
            with contextlib.suppress(Exception):
                if session is None or self._reference.repeats_random_numbers:
                    if (jittered := sensitivity.jittered(self._model, self._grade.epsilon, trial)) is None:
                        return
                    session = self._reference.open(jittered)
                    del jittered
                yield session(inputs)
            if session is None:
                return

    def _bound(self, name: str, noise: _Noise) -> Bound | None:
        selected, quantized = name in self._sensitivity.selected, name in self._sensitivity.quantized
        if is_float(noise.expected):
            return self._float_bound(noise, selected, quantized)
        if selected and noise.most_changed:
            source = f"measured: at near ties, the reference itself changes up to {noise.most_changed} values"
            return Bound(0.0, 0.0, source, outliers=2 * noise.most_changed, integers=True)
        steps = 0.0 if noise.largest is None else float(noise.largest.max())
        if quantized and not selected and (steps or name in self._sensitivity.requantized):
            source = f"measured: quantized, and rounding moves the reference by up to {steps:g}"
            return Bound(0.0, max(1.0, 2 * steps - 1), source, integers=True)
        return None

    def _float_bound(self, noise: _Noise, selected: bool, quantized: bool) -> Bound:
        grade, sizes = self._grade, _sizes(noise.expected)
        # The noise of a few values is itself less certain than that of many.
        doubt = 2 if sizes.size < 1000 else 1
        margin = doubt * _QUANTIZED_MARGIN if quantized else grade.margin
        # Distinct values, so that padding such as 0 or -10000 doesn't set the scale.
        distinct = np.unique(sizes[:: 1 + sizes.size // 2**16])
        typical = float(np.median(distinct[distinct > 0])) if distinct.any() else float(sizes.max(initial=0))
        atol, outliers, largest = grade.share * typical or _ZERO_ATOL, 0, 0.0
        if noise.largest is not None:
            excess, largest = margin * noise.largest - grade.rtol * sizes, float(noise.largest.max())
            # A flipped tie moves a few values a long way. Those are counted, and the rest keep a tight bound.
            atol = max(atol, float(np.quantile(excess, 0.9) if selected and not quantized else excess.max()))
            outliers = 2 * int(np.count_nonzero(excess > atol))
        coarse = (quantized or grade.name != "f32") and noise.relative_rms > grade.rtol and not outliers
        facts = f"{'quantized, ' * quantized}{grade.name}, typical value {typical:.2g}, reference noise {largest:.2g}"
        rms = round_up(doubt * _RMS_MARGIN * noise.relative_rms) if coarse else None
        return Bound(grade.rtol, round_up(min(atol, 1e299)), f"measured: {facts}", outliers, rms)
