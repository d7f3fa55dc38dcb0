"""Cuts any set of nodes out of a model, as a model of its own."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ovaction.worker.dataflow import in_order, varying
from ovaction.worker.datasets import Value
from ovaction.worker.graph import declared_shape, fed_inputs, reads, with_nested


@dataclass(frozen=True)
class Cutout:
    model: onnx.ModelProto
    inputs: list[str]
    outputs: list[str]


class Cutter:
    """Nodes are known by their position in `nodes`, where each comes after all that it reads."""

    def __init__(self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto]) -> None:
        self._model, self._types = model, types
        self.nodes = in_order(model.graph.node)
        self._reads = [reads(node) for node in self.nodes]
        self._producers = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self._own_inputs = {port.name: port for port in fed_inputs(model.graph)}
        self._varying = varying(model)
        self.values: dict[str, Value] = {}  # what the reference computed, where it could

    def steps(self, outputs: Iterable[str]) -> list[int]:
        """The nodes that compute these outputs, in order, Constants aside."""
        return sorted(self.ancestors([self._producers[name] for name in outputs if name in self._producers]))

    def ancestors(self, start: list[int], fed_only: bool = False) -> list[int]:
        """The nodes themselves, then those that they depend on, nearest first."""
        found, seen = list(dict.fromkeys(start)), set(start)
        for index in found:
            for name in self._reads[index]:
                producer = self._producers.get(name)
                if producer is not None and producer not in seen and (name in self._varying or not fed_only):
                    seen.add(producer)
                    found.append(producer)
        return [index for index in found if self.nodes[index].op_type != "Constant"]

    def crossing(self, steps: list[int], count: int, outputs: Iterable[str]) -> list[str]:
        """What the first `count` steps hand to the rest."""
        needed = {*outputs, *(name for index in steps[count:] for name in self._reads[index])}
        return [name for index in steps[:count] for name in self.nodes[index].output if name and name in needed]

    def cut(self, chosen: Iterable[int], outputs: list[str], dynamic: bool = False) -> Cutout:
        """What the nodes read becomes an input if the model's inputs move it, and a weight if they don't."""
        kept = self._closed(chosen)
        nodes = [self.nodes[index] for index in sorted(kept)]
        outside = dict.fromkeys(n for i in sorted(kept) for n in self._reads[i] if self._producers.get(n) not in kept)
        computed = [name for name in outside if name in self._producers or name in self._own_inputs]
        frozen = [name for name in computed if name not in self._varying and self.is_array(name)]
        inputs = [name for name in computed if name not in frozen]
        source = self._model.graph
        graph = helper.make_graph(
            nodes,
            "cutout",
            [self._own_inputs.get(name) or self._described(name, dynamic) for name in inputs],
            [self._described(name, dynamic=True) for name in outputs],
            [tensor for tensor in source.initializer if tensor.name in outside],
            sparse_initializer=[sparse for sparse in source.sparse_initializer if sparse.values.name in outside],
        )
        graph.initializer.extend(numpy_helper.from_array(self.values[name], name) for name in frozen)
        called = {(node.domain, node.op_type) for node in with_nested(nodes)}
        functions = self._model.functions if any((f.domain, f.name) in called for f in self._model.functions) else []
        # Before version 4, every weight had to be an input too.
        version = max(self._model.ir_version, 4)
        model = onnx.ModelProto(
            ir_version=version, graph=graph, opset_import=self._model.opset_import, functions=functions
        )
        return Cutout(model, inputs, outputs)

    def is_array(self, name: str) -> bool:
        return isinstance(self.values.get(name), np.ndarray)

    def _closed(self, chosen: Iterable[int]) -> set[int]:
        """Adds the producers of what can be neither fed nor frozen, such as a sequence."""
        kept = list(chosen)
        seen = set(kept)
        for index in kept:
            for name in self._reads[index]:
                producer = self._producers.get(name)
                typed = name in self._types and declared_shape(self._types[name]) is not None
                can_cut = self.is_array(name) or (typed and name in self._varying and not self.values)
                if producer is not None and producer not in seen and not can_cut:
                    seen.add(producer)
                    kept.append(producer)
        return seen

    def _described(self, name: str, dynamic: bool) -> onnx.ValueInfoProto:
        known = self._types.get(name)
        if not self.is_array(name):
            return known or onnx.ValueInfoProto(name=name)
        value = self.values[name]
        shape: list[int | None] = list(value.shape)
        if dynamic:
            dims = declared_shape(known) if known else None
            shape = [
                n if dims and len(dims) == len(shape) and dims[axis] == n else None for axis, n in enumerate(shape)
            ]
        kind = onnx.TensorProto.STRING if value.dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, kind, shape)
