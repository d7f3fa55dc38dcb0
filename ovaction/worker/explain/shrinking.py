"""Makes a reproducer small: drops what it doesn't need inside an If, a Loop or a Scan, and its large weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ovaction.worker.explain.bodies import CONTROL_FLOW, Body, bodies_of
from ovaction.worker.explain.cutouts import Cutout, described, keep_only, prune
from ovaction.worker.explain.nodes import fewest_failing
from ovaction.worker.explain.subject import ReferenceTrace, Tracer, copy_of
from ovaction.worker.explain.trials import Failure, Trials
from ovaction.worker.model.dataflow import in_order, known_types
from ovaction.worker.model.external_data import load_externals
from ovaction.worker.model.graph import declared_shape, reads, subgraphs, with_nested
from ovaction.worker.model.values import Value

_LARGE = 2**14  # values
_SLICE = 2**10


def large_weights(model: onnx.ModelProto) -> list[str]:
    """The smallest first."""
    sizes = {name: math.prod(tensor.dims) for graph in _graphs(model) for name, tensor in _weights(graph)}
    return sorted((name for name, size in sizes.items() if size >= _LARGE), key=sizes.__getitem__)


def repeat_slices(model: onnx.ModelProto, names: set[str], source: str) -> None:
    """`source` is the model beside which the external data lies."""
    for graph in _graphs(model):
        chosen = {name: tensor for name, tensor in _weights(graph) if name in names}
        added = []
        for name, tensor in chosen.items():
            load_externals(source, tensor)
            added.append(numpy_helper.from_array(_slice_of(numpy_helper.to_array(tensor)), f"{name}.slice"))
            added.append(numpy_helper.from_array(np.array(tensor.dims, np.int64), f"{name}.shape"))
        keep_only(graph.initializer, lambda tensor: tensor.name not in names)
        keep_only(graph.node, lambda node: node.op_type != "Constant" or names.isdisjoint(node.output))
        graph.initializer.extend(added)
        for name in chosen:
            graph.node.insert(0, helper.make_node("Expand", [f"{name}.slice", f"{name}.shape"], [name]))


def _slice_of(array: np.ndarray) -> np.ndarray:
    while array.size > _SLICE:
        array = array.take([0], axis=int(np.argmax(array.shape)))
    return array


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(graph for node in with_nested(model.graph.node) for graph in subgraphs(node))]


def _weights(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for tensor in graph.initializer:
        yield tensor.name, tensor
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t


# The attribute that holds a subgraph, and the name of a tensor in it.
Inner = tuple[str, str]


def keep_outputs(model: onnx.ModelProto, positions: list[int]) -> None:
    """For an If."""
    node = model.graph.node[-1]
    dropped = [position for position in range(len(node.output)) if position not in positions]
    names = {node.output[position] for position in dropped}
    keep_only(model.graph.output, lambda port: port.name not in names)
    for position in reversed(dropped):
        del node.output[position]
        for branch in subgraphs(node):
            del branch.output[position]


class InnerNodes:
    """Replaces nodes of the subgraphs by new inputs of the model. A node is known by its first output."""

    def __init__(self, model: onnx.ModelProto, bodies: Sequence[Body]) -> None:
        node = model.graph.node[-1]
        self._ports: dict[Inner, onnx.ValueInfoProto] = {}
        self.values: dict[str, Value] = {}  # of the new inputs
        self.replaceable: list[Inner] = []  # those near the outputs first
        for body in bodies:
            graph = helper.get_node_attr_value(node, body.attribute)
            fixed = _deciding_the_end(graph) if node.op_type == "Loop" else set()
            for inner in reversed(in_order(graph.node)):
                names = [name for name in inner.output if name]
                if inner.op_type != "Constant" and fixed.isdisjoint(names) and self._add_ports(body, names):
                    self.replaceable.append((body.attribute, names[0]))

    def keep(self, model: onnx.ModelProto, kept: list[Inner]) -> None:
        replaced = set(self.replaceable) - set(kept)
        for attribute in model.graph.node[-1].attribute:
            if attribute.HasField("g"):
                nodes = [new for old in attribute.g.node for new in self._in_place_of(old, attribute.name, replaced)]
                del attribute.g.node[:]
                attribute.g.node.extend(nodes)
        model.graph.input.extend(self._ports.values())

    def _in_place_of(self, node: onnx.NodeProto, attribute: str, replaced: set[Inner]) -> list[onnx.NodeProto]:
        names = [name for name in node.output if name]
        if not names or (attribute, names[0]) not in replaced:
            return [node]
        return [helper.make_node("Identity", [self._ports[attribute, name].name], [name]) for name in names]

    def _add_ports(self, body: Body, names: list[str]) -> bool:
        """False where too little is known of these tensors to make inputs of them."""
        for name in names:
            value = body.trace.values.get(name)
            port = described(f"cut_{len(self._ports)}", value, body.types.get(name), dynamic=True)
            if declared_shape(port) is None:
                return False
            self._ports[body.attribute, name] = port
            if isinstance(value, np.ndarray):
                self.values[port.name] = value
        return bool(names)


def _deciding_the_end(body: onnx.GraphProto) -> set[str]:
    """The tensors on which a Loop's condition depends, now or in a later iteration. Without them it may not end."""
    sources = {name: reads(node) for node in body.node for name in node.output}
    sources |= {port.name: [carried.name] for port, carried in zip(body.input[1:], body.output, strict=False)}
    found, pending = set(), [body.output[0].name]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += sources.get(name, [])
    return found


T = TypeVar("T")

# For each kind of change.
_MOST_TRIALS = 150


class Shrinker:
    """Each change is kept only if the failure still shows, against values that the reference gives anew."""

    def __init__(self, failure: Failure, trials: Trials, tracer: Tracer, source: str) -> None:
        self._failure, self._trials, self._tracer, self._source = failure, trials, tracer, source
        self._inputs = dict(failure.cutout.trace.values)

    def smallest(self) -> Failure:
        first = self._failure
        node = first.cutout.model.graph.node[-1]
        if node.op_type == "If":
            self._keep_fewest(range(len(node.output)), keep_outputs)
        if node.op_type in CONTROL_FLOW:
            cutout = Cutout(self._failure.cutout.model, ReferenceTrace(values=self._inputs))
            inner = InnerNodes(cutout.model, list(bodies_of(cutout, self._tracer, runs=False)))
            self._inputs |= inner.values
            self._keep_fewest(inner.replaceable, inner.keep)
        weights = large_weights(self._failure.cutout.model)
        self._keep_fewest(weights, lambda model, kept: repeat_slices(model, set(weights) - set(kept), self._source))
        if self._failure is first or self._trials.runs:
            return self._failure
        return Failure(self._traced(self._failure.cutout.model), self._failure.result)

    def _keep_fewest(self, items: Sequence[T], keep: Callable[[onnx.ModelProto, list[T]], None]) -> None:
        """`keep` changes a model so that, of the items, only the given ones are left."""
        whole, last_trial = self._failure.cutout.model, self._trials.count + _MOST_TRIALS

        def fails(kept: list[T]) -> bool:
            if self._trials.count >= last_trial:
                return False
            model = copy_of(whole)
            try:
                keep(model, kept)
            except (IndexError, TypeError, ValueError):
                return False  # a malformed node or weight, which may be the very fault
            prune(model)
            if model == self._failure.cutout.model:
                return True
            # A copy, since a message keeps the memory of all that was removed from it.
            model = copy_of(model)
            cutout = self._traced(model) if self._trials.runs else Cutout(model, ReferenceTrace())
            failure = self._trials.failure_of(cutout)
            self._failure = failure or self._failure
            return failure is not None

        fewest_failing(items, fails)

    def _traced(self, model: onnx.ModelProto) -> Cutout:
        return Cutout(model, self._tracer.trace(model, known_types(model), self._inputs))
