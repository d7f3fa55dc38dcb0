"""Cuts any set of nodes out of a model, as a model of its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ovaction.records.checks import Bound
from ovaction.worker.explain.subject import ReferenceTrace, Types
from ovaction.worker.model.dataflow import in_order, varying
from ovaction.worker.model.graph import declared_shape, fed_inputs, reads, subgraphs, with_nested
from ovaction.worker.model.values import Value


@dataclass(frozen=True)
class Cutout:
    model: onnx.ModelProto
    trace: ReferenceTrace  # has the values of its inputs and outputs, where the reference gave any

    @property
    def inputs(self) -> list[str]:
        return [port.name for port in fed_inputs(self.model.graph)]

    @property
    def outputs(self) -> list[str]:
        return [port.name for port in self.model.graph.output]

    @property
    def bounds(self) -> dict[str, Bound | None]:
        return {name: self.trace.bounds[name] for name in self.outputs if name in self.trace.bounds}

    @property
    def has_inputs(self) -> bool:
        return self._has(self.inputs)

    @property
    def has_values(self) -> bool:
        return self._has(self.inputs + self.outputs)

    def _has(self, names: list[str]) -> bool:
        return all(isinstance(self.trace.values.get(name), np.ndarray) for name in names)


class Cutter:
    """Nodes are known by their position in `nodes`, where each comes after all that it reads."""

    def __init__(self, model: onnx.ModelProto, types: Types, trace: ReferenceTrace) -> None:
        self._model, self._types, self.trace = model, types, trace
        self.nodes = in_order(model.graph.node)
        self._reads = [reads(node) for node in self.nodes]
        self._producers = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self._own_inputs = {port.name: port for port in fed_inputs(model.graph)}
        self._varying = varying(model)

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
        read = [name for index in sorted(kept) for name in self._reads[index]]
        outside = dict.fromkeys(name for name in read if self._producers.get(name) not in kept)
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
        graph.initializer.extend(numpy_helper.from_array(self.trace.values[name], name) for name in frozen)
        called = {(node.domain, node.op_type) for node in with_nested(nodes)}
        calls_functions = any((function.domain, function.name) in called for function in self._model.functions)
        functions = self._model.functions if calls_functions else []
        # Before version 4, every weight had to be an input too.
        version = max(self._model.ir_version, 4)
        model = onnx.ModelProto(
            ir_version=version, graph=graph, opset_import=self._model.opset_import, functions=functions
        )
        return Cutout(model, self.trace)

    def is_array(self, name: str) -> bool:
        return isinstance(self.trace.values.get(name), np.ndarray)

    def _closed(self, chosen: Iterable[int]) -> set[int]:
        """Adds the producers of what can be neither fed nor frozen, such as a sequence."""
        kept = list(chosen)
        seen = set(kept)
        for index in kept:
            for name in self._reads[index]:
                producer = self._producers.get(name)
                typed = name in self._types and declared_shape(self._types[name]) is not None
                can_cut = self.is_array(name) or (typed and name in self._varying and not self.trace.values)
                if producer is not None and producer not in seen and not can_cut:
                    seen.add(producer)
                    kept.append(producer)
        return seen

    def _described(self, name: str, dynamic: bool) -> onnx.ValueInfoProto:
        return described(name, self.trace.values.get(name), self._types.get(name), dynamic)


def described(name: str, value: Value, known: onnx.ValueInfoProto | None, dynamic: bool) -> onnx.ValueInfoProto:
    """A port for this value. With `dynamic`, only the sizes that are known beforehand are fixed."""
    if not isinstance(value, np.ndarray):
        return onnx.ValueInfoProto(name=name, type=known.type if known else None)
    shape: list[int | None] = list(value.shape)
    if dynamic:
        declared = declared_shape(known) if known else None
        fixed = declared if declared and len(declared) == len(shape) else [None] * len(shape)
        shape = [size if size == known_size else None for size, known_size in zip(shape, fixed, strict=True)]
    kind = onnx.TensorProto.STRING if value.dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, kind, shape)


def prune(model: onnx.ModelProto) -> None:
    """Removes the nodes, weights and inputs that no output needs, in subgraphs too."""
    needed = _prune_graph(model.graph)
    keep_only(model.graph.input, lambda port: port.name in needed)


def _prune_graph(graph: onnx.GraphProto) -> set[str]:
    needed = {port.name for port in graph.output}
    for node in reversed(in_order(graph.node)):
        if not needed.isdisjoint(node.output):
            for inner in subgraphs(node):
                _prune_graph(inner)
            needed.update(reads(node))
    keep_only(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep_only(graph.initializer, lambda tensor: tensor.name in needed)
    keep_only(graph.sparse_initializer, lambda sparse: sparse.values.name in needed)
    keep_only(graph.value_info, lambda value: value.name in needed)
    return needed


def keep_only(repeated: Any, is_kept: Callable[[Any], bool]) -> None:
    """Filters a repeated field of a protobuf message in place."""
    for position in reversed(range(len(repeated))):
        if not is_kept(repeated[position]):
            del repeated[position]


def working_nodes(nodes: Iterable[onnx.NodeProto]) -> int:
    return sum(node.op_type != "Constant" for node in nodes)
