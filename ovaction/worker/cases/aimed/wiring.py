"""A version's graph with its subgraphs as one: who makes and who reads each tensor, and the constants' values."""

import contextlib
import copy
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, inliner, numpy_helper

from ovaction.worker.model import operators as ops
from ovaction.worker.model.dataflow import SHAPE_ONLY, downstream, graphs_in, varying
from ovaction.worker.model.external_data import External, load_externals
from ovaction.worker.model.graph import fed_inputs, subgraphs, text_of
from ovaction.worker.runtimes.reference import read_with_weights_on_disk
from ovaction.worker.runtimes.version import Version

Use = tuple[NodeProto, int]  # a node, and the position at which it reads a tensor

# These hand on a constant, in another type.
CONVERTERS = ops.names("Identity Cast CastLike DequantizeLinear")
_LISTS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


@dataclass(eq=False)
class Constant:
    name: str
    tensor: TensorProto
    owner: str  # the file of its model
    graph: int  # which of the model's graphs holds it; the top one is 0

    @property
    def size(self) -> int:
        return math.prod(self.tensor.dims)

    def read(self) -> Any:
        """A large one is mapped, and costs no memory."""
        if self.tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(self.tensor)
        external = External(self.owner, self.tensor)
        dtype = helper.tensor_dtype_to_np_dtype(self.tensor.data_type)
        if self.size and external.size == self.size * dtype.itemsize:
            offset = int(external.keys.get("offset", 0))
            return np.asarray(np.memmap(external.path, dtype, "r", offset, self.size)).reshape(self.tensor.dims)
        packed = TensorProto()
        packed.CopyFrom(self.tensor)
        load_externals(self.owner, packed)
        return numpy_helper.to_array(packed)


class Wiring:
    def __init__(self, version: Version) -> None:
        self.version, self.model = version, _without_functions(version)
        _set_names_apart(self.model.graph, {}, set())
        self.inputs = [port.name for port in fed_inputs(self.model.graph)]
        self.nodes: list[NodeProto] = []
        self.constants: list[Constant] = []
        self.graph_of: dict[str, int] = {}  # by the name of a node's result
        for number, graph in enumerate(graphs_in(self.model.graph)):
            self.nodes += graph.node
            self.constants += (Constant(name, tensor, version.path, number) for name, tensor in _tensors_of(graph))
            self.graph_of |= {name: number for node in graph.node for name in node.output}
        self._constants = {constant.name: constant for constant in self.constants}
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[Use]] = defaultdict(list)
        for node in self.nodes:
            for position, name in enumerate(node.input):
                self.readers[name].append((node, position))

    @functools.cached_property
    def varying(self) -> set[str]:
        return varying(self.model)

    @functools.cached_property
    def sized(self) -> set[str]:
        """The tensors that depend on the inputs' shapes, and not on their values."""
        return downstream(self.model, lambda _: False, self.inputs, via_shapes=True) - self.varying

    def constant(self, name: str) -> Constant | None:
        """That which the tensor holds, though maybe in another type or shape."""
        seen = set()
        while name not in self._constants and name not in seen:
            seen.add(name)
            node = self.makers.get(name)
            if node and node.input and node.op_type in (*CONVERTERS, "Unsqueeze", "Squeeze"):
                name = node.input[0]
        return self._constants.get(name)

    def number(self, name: str) -> float | None:
        constant = self.constant(name)
        if constant is None or constant.size != 1 or constant.tensor.data_type == TensorProto.STRING:
            return None
        return float(constant.read().item().real)

    def uses(self, name: str) -> Iterator[Use]:
        """Beyond any conversion."""
        names = [name]
        for tensor in names:
            for node, position in self.readers[tensor]:
                if node.op_type in CONVERTERS and position == 0:
                    names += (result for result in node.output if result not in names)
                else:
                    yield node, position

    def sources(self, names: Iterable[str]) -> set[str]:
        """The tensors whose values flow into these, as data or as indices, and not as a shape or an axis."""
        reached, pending = set(), list(names)
        while pending:
            name = pending.pop()
            node = self.makers.get(name)
            if node and name not in reached and node.op_type not in SHAPE_ONLY:
                pending += (read for position, read in enumerate(node.input) if not _is_setting(node, position))
                pending += (port.name for graph in subgraphs(node) for port in graph.output)
            reached.add(name)
        return reached

    def inputs_that_set_sizes(self) -> set[str]:
        """Their values decide how large a tensor is, or how long a loop runs."""
        uses = ((node, position) for node in self.nodes for position in range(len(node.input)))
        sizes = [node.input[at] for node, at in uses if _is_setting(node, at) or node.op_type == "Range"]
        return self.sources(sizes).intersection(self.inputs)


def _is_setting(node: NodeProto, position: int) -> bool:
    return ops.SHAPERS.get(node.op_type) == position or ops.is_setting(node.op_type, position)


def _without_functions(version: Version) -> onnx.ModelProto:
    if version.ir:
        return copy.deepcopy(version.file.proto)
    model = read_with_weights_on_disk(version.path)
    if model.functions:
        # A function that can't be inlined stays one operator, of which nothing is known.
        with contextlib.suppress(Exception):
            return inliner.inline_local_functions(model)
    return model


def _set_names_apart(graph: onnx.GraphProto, outer: dict[str, str], taken: set[str]) -> None:
    """Two branches may each use one name for a tensor of their own."""
    holders: list[Any] = [*graph.input, *graph.initializer]
    own = {*(each.name for each in holders), *(name for node in graph.node for name in node.output)} - {""}
    renamed = outer | {name: f"{text_of(name)} ({len(taken)})" for name in own & taken}
    taken.update(renamed.get(name, name) for name in own)
    for named in (*holders, *graph.output, *graph.value_info):
        if named.name in renamed:
            named.name = renamed[named.name]
    for node in graph.node:
        for names in (node.input, node.output):
            if renamed and not renamed.keys().isdisjoint(names):
                names[:] = [renamed.get(name, name) for name in names]
        for inner in subgraphs(node):
            _set_names_apart(inner, renamed, taken)


def _tensors_of(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    """A Constant that holds plain numbers is given a tensor in their place."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" and node.output else ():
            if attribute.name in _LISTS:
                values = np.array(helper.get_attribute_value(attribute), _LISTS[attribute.name])
                attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
            if attribute.HasField("t"):
                yield node.output[0], attribute.t
