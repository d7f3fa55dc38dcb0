"""Finds which outputs really vary with a model's random operators, on given inputs."""

import itertools

import numpy as np
import onnx
from onnx import helper

from ovaction.worker.dataflow import NOISE_SOURCES, downstream, is_random, random_tensors, replace_nodes
from ovaction.worker.datasets import Value
from ovaction.worker.generate.reference import ReferenceRuntime, RunModel, unless_refused
from ovaction.worker.graph import with_nested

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
