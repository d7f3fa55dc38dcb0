"""Measures the bounds of a model's outputs, by running the reference again with other rounding and random numbers."""

import itertools

import numpy as np
import onnx
from onnx import helper

from ovaction.protocol import Bounds
from ovaction.worker.model.dataflow import NOISE_SOURCES, downstream, is_random, random_tensors, replace_nodes
from ovaction.worker.model.graph import text_of, with_nested
from ovaction.worker.model.operators import VARYING_WORK
from ovaction.worker.model.values import Value
from ovaction.worker.noise.jitter import Sensitivity
from ovaction.worker.noise.noise import Exposure, Noise, bound_for, grade_of
from ovaction.worker.runtimes.reference import ReferenceRuntime, RunModel, unless_refused

_GAIN = "ovaction gain"
# A plain repeat can agree by chance, as where noise is compared with a threshold. The large gains come last,
# because with noise that does reach an output they can make it huge.
_GAINS = (1, 30, -30)


class Randomness:
    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: ReferenceRuntime
    ) -> None:
        self._model, self._types, self._reference = model, types, reference
        self.tensors = random_tensors(model)
        self._run: RunModel | None = None
        self._always: set[str] = set()
        if self.tensors:
            # Draws from a few values, and those in functions, can't be amplified.
            amplified = {tuple(node.output) for node in with_nested(model.graph.node) if node.op_type in NOISE_SOURCES}
            self._always = downstream(
                model, lambda node: is_random(node) and tuple(node.output) not in amplified, via_shapes=True
            )

    def varying_outputs(self, inputs: list[Value], expected: list[Value]) -> set[str]:
        names = [port.name for port in self._model.graph.output]
        suspects = self.tensors.intersection(names)
        steady = suspects - self._always
        for gain in _GAINS:
            if not steady:
                break
            repeated: list[Value] = [None] * len(names)
            with unless_refused():
                self._run = self._run or self._reference.open(self._amplified())
                repeated = self._run([*inputs, np.array(gain, np.float32)])
            steady &= {name for name, *pair in zip(names, expected, repeated, strict=True) if _same(*pair)}
        return suspects - steady

    def _amplified(self) -> onnx.ModelProto:
        """A copy that draws other numbers, and multiplies them by one more input."""
        copy, numbers = onnx.ModelProto(), itertools.count(1)
        copy.CopyFrom(self._model)
        copy.graph.input.append(helper.make_tensor_value_info(_GAIN, onnx.TensorProto.FLOAT, []))

        def rewritten(node: onnx.NodeProto) -> list[onnx.NodeProto]:
            if node.op_type not in NOISE_SOURCES:
                return [node]
            number, target = next(numbers), node.output[0]
            kind = self._types[target].type.tensor_type.elem_type if target in self._types else 0
            for attribute in node.attribute:
                if attribute.name == "seed":
                    attribute.f = number if attribute.f != number else number + 1
            node.output[0], gain = f"ovaction drawn {number}", f"{_GAIN} {number}"
            cast = helper.make_node("Cast", [_GAIN], [gain], to=kind or onnx.TensorProto.FLOAT)
            return [node, cast, helper.make_node("Mul", [node.output[0], gain], [target])]

        replace_nodes(copy.graph, rewritten)
        return copy


def _same(first: Value, second: Value) -> bool:
    return isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and np.array_equal(first, second)


_TRIALS, _TRIALS_WITH_TIES = 3, 8
_MANY_VALUES = 5000


class Measurer:
    """Opens each variant of the model once, for all sets."""

    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: ReferenceRuntime, precision: str
    ) -> None:
        self.model, self.reference, self.grade = model, reference, grade_of(precision, types)
        self._names = [port.name for port in model.graph.output]
        self.sensitivity = Sensitivity(model, types, has_exact_sums=self.grade.name == "f32")
        self._randomness = Randomness(model, types, reference)
        self._jittered: dict[int, RunModel | None] = {}  # by seed
        self.random = self._randomness.tensors

    @property
    def is_smooth(self) -> bool:
        """Rounding moves its outputs a little: it flips no tie, no quantizer's step and no shape."""
        jumpy = self.random | self.sensitivity.quantized | self.sensitivity.selected
        is_fixed = VARYING_WORK.isdisjoint(node.op_type for node in self.model.graph.node) and not self.model.functions
        return is_fixed and self.grade.name == "f32" and jumpy.isdisjoint(self._names)

    def bounds(self, inputs: list[Value], expected: list[Value]) -> Bounds:
        return self._bounds_from(self._noises(inputs, expected))

    def least_bounds(self, inputs: list[Value], expected: list[Value]) -> Bounds:
        """Of a smooth model, as if it had no noise."""
        return self._bounds_from(list(map(Noise, expected)))

    def _noises(self, inputs: list[Value], expected: list[Value]) -> list[Noise]:
        random = self._randomness.varying_outputs(inputs, expected)
        noises = [Noise(None if name in random else value) for name, value in zip(self._names, expected, strict=True)]
        for trial in range(_TRIALS_WITH_TIES):
            if self._has_seen_enough(noises, trial):
                break
            # A variant that the reference can't run adds no noise, which leaves the bound tighter.
            with unless_refused():
                run = self._jittered_session(trial)
                if run:
                    _add(noises, run(inputs))
        return noises

    def _bounds_from(self, noises: list[Noise]) -> Bounds:
        found: Bounds = {}
        for name, noise in zip(self._names, noises, strict=True):
            bound = None if noise.unstable else bound_for(noise, self.grade, self._exposure(name))
            if noise.unstable or (bound and bound.outliers > noise.expected.size // 2):
                found[text_of(name)] = None
            elif bound:
                found[text_of(name)] = bound
        return found

    def _exposure(self, name: str) -> Exposure:
        found = self.sensitivity
        return Exposure(name in found.selected, name in found.quantized, name in found.requantized)

    def _has_seen_enough(self, noises: list[Noise], trials: int) -> bool:
        """A tie or a quantizer's step flips only now and then, unless it has been seen to move many values."""
        stable = [noise for noise in noises if not noise.unstable]
        if not stable:
            return True
        if trials < _TRIALS or self.sensitivity.selected.intersection(self._names):
            return False
        return not self.sensitivity.quantized or all(noise.most_changed >= _MANY_VALUES for noise in stable)

    def _jittered_session(self, trial: int) -> RunModel | None:
        seed = trial if self.reference.repeats_random_numbers else 0
        if seed not in self._jittered:
            self._jittered = {seed: None}
            jittered = self.sensitivity.jittered(self.model, self.grade.epsilon, seed)
            self._jittered[seed] = None if jittered is None else self.reference.open(jittered)
        return self._jittered[seed]


def _add(noises: list[Noise], outputs: list[Value]) -> None:
    for noise, value in zip(noises, outputs, strict=True):
        noise.add(value)
