"""Measures the bounds of a model's outputs, by running the reference again with other rounding."""

from collections import Counter

import onnx
from msgspec.structs import replace

from ovaction.protocol.reference import Bounds
from ovaction.worker.datasets import Value
from ovaction.worker.generate.exact import INTEGER_PRODUCTS
from ovaction.worker.generate.jitter import Sensitivity
from ovaction.worker.generate.noise import Exposure, Noise, bound_for, grade_of, is_coarse
from ovaction.worker.generate.randomness import Randomness
from ovaction.worker.generate.reference import OnnxRuntime, ReferenceRuntime, RunModel, unless_refused
from ovaction.worker.graph import text_of, with_nested

_TRIALS, _TRIALS_WITH_TIES = 3, 8
_MANY_VALUES = 5000


class Measurer:
    """Opens each variant of the model once, for all sets."""

    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: ReferenceRuntime, precision: str
    ) -> None:
        self._model, self._reference, self._grade = model, reference, grade_of(precision, types)
        self._names = [port.name for port in model.graph.output]
        self._sensitivity = Sensitivity(model, types, has_exact_sums=self._grade.name == "f32")
        self._randomness = Randomness(model, types, reference)
        self._jittered: dict[int, RunModel | None] = {}  # by seed
        self.random = self._randomness.tensors

    def bounds(self, inputs: list[Value], expected: list[Value]) -> Bounds:
        return self.bounds_from(self.noises(inputs, expected))

    def noises(self, inputs: list[Value], expected: list[Value]) -> list[Noise]:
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

    def bounds_from(self, noises: list[Noise]) -> Bounds:
        found: Bounds = {}
        for name, noise in zip(self._names, noises, strict=True):
            bound = None if noise.unstable else bound_for(noise, self._grade, self._exposure(name))
            if noise.unstable or (bound and bound.outliers > noise.expected.size // 2):
                found[text_of(name)] = None
            elif bound:
                found[text_of(name)] = bound
        return found

    def format_1_bounds(self, inputs: list[Value], noises: list[Noise]) -> Bounds:
        """What the release of baseline format 1 held the first set to, as near as can be told. Adds to the noises.

        It took the optimiser's losses for noise, limited the whole output only where noise is coarse, and compared
        neither what depends on a random operator or on a sum of whole numbers that it took for a near tie, nor a
        model whose 8-bit weights share a tensor.
        """
        nodes = list(with_nested(self._model.graph.node))
        if isinstance(self._reference, OnnxRuntime):
            if _share_signed_weights(nodes, self._model.graph):
                return dict.fromkeys(map(text_of, self._names))
            if any(node.op_type == "DequantizeLinear" for node in nodes):
                with unless_refused():
                    _add(noises, self._reference.open_optimised(self._model)(inputs))
        bounds = self.bounds_from(noises)
        uncompared = self.random | self._sensitivity.after_exact_selection(self._model)
        for name, noise in zip(self._names, noises, strict=True):
            bound = bounds.get(text_of(name))
            if name in uncompared:
                bounds[text_of(name)] = None
            elif bound and (bound.outliers or not is_coarse(noise, self._grade, self._exposure(name))):
                bounds[text_of(name)] = replace(bound, relative_rms=None)
        return bounds

    def _exposure(self, name: str) -> Exposure:
        found = self._sensitivity
        return Exposure(name in found.selected, name in found.quantized, name in found.requantized)

    def _has_seen_enough(self, noises: list[Noise], trials: int) -> bool:
        """A tie or a quantizer's step flips only now and then, unless it has been seen to move many values."""
        stable = [noise for noise in noises if not noise.unstable]
        if not stable:
            return True
        if trials < _TRIALS or self._sensitivity.selected.intersection(self._names):
            return False
        return not self._sensitivity.quantized or all(noise.most_changed >= _MANY_VALUES for noise in stable)

    def _jittered_session(self, trial: int) -> RunModel | None:
        seed = trial if self._reference.repeats_random_numbers else 0
        if seed not in self._jittered:
            self._jittered = {seed: None}
            jittered = self._sensitivity.jittered(self._model, self._grade.epsilon, seed)
            self._jittered[seed] = None if jittered is None else self._reference.open(jittered)
        return self._jittered[seed]


def _add(noises: list[Noise], outputs: list[Value]) -> None:
    for noise, value in zip(noises, outputs, strict=True):
        noise.add(value)


def _share_signed_weights(nodes: list[onnx.NodeProto], graph: onnx.GraphProto) -> bool:
    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    readers = Counter[str]()
    for node in nodes:
        for pair in INTEGER_PRODUCTS.get(node.op_type, {}).items() if node.op_type != "ConvInteger" else ():
            readers.update(name for position, name in enumerate(node.input) if position in pair and name in signed)
    return any(count > 1 for count in readers.values())
