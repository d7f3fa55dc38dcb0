"""Makes the branches of an If, and the body of a Loop or a Scan, into models of their own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ovaction.worker.explain.cutouts import Cutout, described, prune
from ovaction.worker.explain.subject import ReferenceTrace, Tracer, Types, copy_of
from ovaction.worker.model.dataflow import known_types
from ovaction.worker.model.graph import declared_shape
from ovaction.worker.model.values import Value

CONTROL_FLOW = ("If", "Loop", "Scan")
_MOST_ITERATIONS = 8


@dataclass(frozen=True)
class Body:
    attribute: str  # that holds the subgraph
    model: onnx.ModelProto
    types: Types
    trace: ReferenceTrace


def bodies_of(cutout: Cutout, tracer: Tracer, runs: bool) -> Iterator[Body]:
    """Of the cut-out's last node. With `runs`, the branch that is taken or the first iterations; else each once."""
    node = cutout.model.graph.node[-1]
    if node.op_type in CONTROL_FLOW:
        # A node that is malformed, or of Scan's first opset, is still the suspect as a whole.
        with contextlib.suppress(KeyError, IndexError, ValueError):
            yield from _bodies(node, cutout, tracer, runs)


def _bodies(node: onnx.NodeProto, cutout: Cutout, tracer: Tracer, runs: bool) -> Iterator[Body]:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    given = [_value_of(name, cutout) for name in node.input]
    if node.op_type == "If":
        branches = ["then_branch", "else_branch"]
        if runs and given[0] is not None:
            branches = branches[:1] if given[0].all() else branches[1:]
        for branch in branches:
            yield _hoisted(cutout, branch, attributes[branch], [], tracer)
    else:
        iterations = _loop if node.op_type == "Loop" else _scan
        for body in iterations(cutout, attributes, given, tracer):
            yield body
            if not (runs and body.trace.values):
                return


def _loop(cutout: Cutout, attributes: dict[str, Any], given: list[Value], tracer: Tracer) -> Iterator[Body]:
    trips, _, *carried = given
    count = _MOST_ITERATIONS if trips is None else min(trips.item(), _MOST_ITERATIONS)
    for iteration in range(max(count, 1)):
        counters = [np.array(iteration, np.int64), np.array(True)]
        ports = attributes["body"].input[:2]
        # Some exporters give these two the shape [1].
        counters = [
            value.reshape([1] * len(declared_shape(port) or ())) for value, port in zip(counters, ports, strict=True)
        ]
        body = _hoisted(cutout, "body", attributes["body"], counters + carried, tracer)
        yield body
        goes_on, *carried = _outputs_of(body)[: 1 + len(carried)]
        if not np.all(goes_on):
            return


def _scan(cutout: Cutout, attributes: dict[str, Any], given: list[Value], tracer: Tracer) -> Iterator[Body]:
    count = attributes["num_scan_inputs"]
    if any(value is None for value in given):
        yield _hoisted(cutout, "body", attributes["body"], [], tracer)
        return
    axes, backwards = (attributes.get(name, [0] * count) for name in ("scan_input_axes", "scan_input_directions"))
    carried = given[:-count]
    scanned = [
        np.moveaxis(value, axis, 0)[:: -1 if is_backwards else 1]
        for value, axis, is_backwards in zip(given[-count:], axes, backwards, strict=True)
    ]
    for iteration in range(min(len(scanned[0]), _MOST_ITERATIONS)):
        slices = [np.array(value[iteration]) for value in scanned]
        body = _hoisted(cutout, "body", attributes["body"], carried + slices, tracer)
        yield body
        carried = _outputs_of(body)[: len(carried)]


def _hoisted(cutout: Cutout, attribute: str, body: onnx.GraphProto, inputs: list[Value], tracer: Tracer) -> Body:
    """The cut-out with the subgraph's nodes in place of its last node."""
    given = {port.name: value for port, value in zip(body.input, inputs, strict=False) if value is not None}
    model = copy_of(cutout.model)
    graph = model.graph
    del graph.node[-1]
    del graph.output[:]
    graph.node.extend(body.node)
    graph.initializer.extend(body.initializer)
    graph.sparse_initializer.extend(body.sparse_initializer)
    graph.value_info.extend(body.value_info)
    graph.output.extend(body.output)
    for port in body.input:
        graph.input.append(described(port.name, given.get(port.name), port, dynamic=declared_shape(port) is not None))
    prune(model)
    types = known_types(model)
    return Body(attribute, model, types, tracer.trace(model, types, cutout.trace.values | given))


def _outputs_of(body: Body) -> list[Value]:
    return [body.trace.values.get(port.name) for port in body.model.graph.output]


def _value_of(name: str, cutout: Cutout) -> Value:
    if name in cutout.trace.values:
        return cutout.trace.values[name]
    graph = cutout.model.graph
    stored: list[Any] = [tensor for tensor in graph.initializer if tensor.name == name]
    stored += [
        helper.get_attribute_value(node.attribute[0])
        for node in graph.node
        if node.op_type == "Constant" and name in node.output
    ]
    if not stored:
        return None
    if not isinstance(stored[0], onnx.TensorProto):
        return np.array(stored[0])
    return None if stored[0].external_data else numpy_helper.to_array(stored[0])
