"""Where in the graph two models part."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import openvino as ov
from msgspec.structs import replace

from ovaction.records.changes import GraphDifference, TensorDrift
from ovaction.text import one_line
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.compare.twins import stores_weights_otherwise
from ovaction.worker.faults import unless_faulty
from ovaction.worker.metrics.distance import distance
from ovaction.worker.model.dataflow import in_order, upstream, varying
from ovaction.worker.model.graph import fed_inputs, reads, text_of
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.on_openvino import OpenVino
from ovaction.worker.runtimes.version import Version

MAX_TENSORS = 2000
_VALUES_KEPT = 8192  # of each tensor, so that tracing needs little more memory than an inference
_MOST_VALUES = 2**25  # of the tensors that leave the graph whole
_POINTS = 48
_LEAST_MOVEMENT = 1e-5  # above the rounding of float32
_SHARE_OF_OUTPUT = 1e-3  # a drift that much smaller than the output's is not its cause
_WITH_ROUNDED_WEIGHTS = (2**-10, 0.1)  # these two, where 16 bits move every tensor a little


def with_trace(
    graph: GraphDifference, old: Version, new: Version, shared: SharedSet, output: int, drift: float | None
) -> GraphDifference:
    """`output` is the position of the new model's output that moved, and `drift` how far."""
    operators = _matched(old, new)
    before = _values_inside(old, operators, shared.old)
    after = _values_inside(new, before, shared.new)
    names = [name for name in operators if name in after]
    drifts = {name: distance(after[name], before[name]).drift for name in names}
    tensors = [
        TensorDrift(one_line(text_of(name), 200), operators[name], position, found)
        for position, (name, found) in enumerate(drifts.items(), start=1)
    ]
    floor, share = _WITH_ROUNDED_WEIGHTS if stores_weights_otherwise(old, new) else (_LEAST_MOVEMENT, _SHARE_OF_OUTPUT)
    least = max(floor, share * min(drift or 0.0, 1.0))
    still = {name for name, found in drifts.items() if found is not None and found < least}
    end = new.graph.output[output].name
    # A drift that a later step undoes is no cause. The values kept of the output may miss those that moved.
    causes = upstream(new.graph, [end], barriers=still - {end}) - still
    first = next((tensor for name, tensor in zip(names, tensors, strict=True) if name in causes), None)
    if first is None:
        return graph
    return replace(graph, first_moved=first.name, tensors=_thinned(tensors, first), traced_set=shared.name)


def without_a_trace(graph: GraphDifference, old: Version, new: Version) -> GraphDifference | None:
    """For versions that differ only in weights. Where one node reads all of those, its output is the first to move."""
    changed = set(graph.changed_weights)
    readers = [node for node in new.graph.node if not changed.isdisjoint(map(text_of, reads(node)))]
    if graph.changed_weight_count > len(changed) or len(readers) != 1 or len(readers[0].output) != 1:
        return None
    [name] = readers[0].output
    return replace(graph, first_moved=one_line(text_of(name), 200)) if name in _matched(old, new) else None


def _matched(old: Version, new: Version) -> dict[str, str]:
    """The operator of each tensor that depends on the inputs and has one name in both graphs, in the new order."""
    shared = varying(old.file.proto) & varying(new.file.proto)
    before = {name: node.op_type for node in old.graph.node for name in node.output}
    outputs = {port.name for port in new.graph.output}
    # Exporters number their tensors, so one name with two operators is seldom one tensor. Conversion keeps the names.
    trusted = shared if old.ir != new.ir else outputs
    matched = [
        (name, one_line(text_of(node.overload if new.ir else node.op_type), 200))
        for node in in_order(new.graph.node)
        for name in node.output
        if name in shared and name in before and (before[name] == node.op_type or name in trusted)
    ]
    return dict(matched[:: 1 + len(matched) // MAX_TENSORS])


def _values_inside(version: Version, names: Collection[str], inputs: list[Value]) -> dict[str, Value]:
    imported = version.imported()
    if not isinstance(imported, OpenVino):
        return {}
    # With fixed sizes, a graph of so many outputs compiles several times quicker.
    pairs = zip(fed_inputs(version.graph), inputs, strict=True)
    with unless_faulty():
        imported.reshape({text_of(port.name): np.shape(value) for port, value in pairs})
    model = imported.model
    nodes = (node for node in model.get_ordered_ops() if node.get_type_name() != "Result")
    outputs = (output for node in nodes for output in node.outputs())
    floats = (output for output in outputs if output.get_element_type().is_real())
    found = {name: output for output in floats for name in _names_of(output) if name in names}
    if not found:
        return {}
    sizes = [math.prod(each.shape) if each.partial_shape.is_static else math.inf for each in found.values()]
    whole = [size < _MOST_VALUES / len(found) for size in sizes]
    traced = (each if is_whole else _some_values(each) for each, is_whole in zip(found.values(), whole, strict=True))
    model.add_results(list(map(ov.opset13.result, traced)))
    ports = [onnx.ValueInfoProto()] * len(model.outputs)
    graph = onnx.GraphProto(node=version.graph.node, input=fed_inputs(version.graph), output=ports)
    session = version.session_with(model, graph)
    session.compile()
    values = (np.ravel(value).astype(np.float32) for value in session.run(inputs)[-len(found) :])
    return {name: value[:: value.size // _VALUES_KEPT + 1].copy() for name, value in zip(found, values, strict=True)}


def _names_of(output: Value) -> set[str]:
    """An IR's outline calls a tensor that has no name after its layer."""
    node = output.get_node()
    return set(output.get_names()) or ({node.get_friendly_name()} if node.get_output_size() == 1 else set())


def _some_values(output: Value) -> Value:
    """Evenly spaced ones, picked inside the graph so that OpenVINO can free the rest."""
    ops = ov.opset13
    zero, one, kept = (ops.constant(np.array([number], np.int64)) for number in (0, 1, _VALUES_KEPT))
    flat = ops.reshape(output, np.array([-1], np.int64), special_zero=False)
    size = ops.shape_of(flat)
    step = ops.add(ops.divide(size, kept), one)
    return ops.convert(ops.slice(flat, zero, size, step), "f32").output(0)


def _thinned(tensors: Sequence[TensorDrift], first: TensorDrift) -> tuple[TensorDrift, ...]:
    step = 1 + len(tensors) // _POINTS
    wanted = {*range(1, len(tensors), step), first.position - 1, first.position, len(tensors)}
    return tuple(tensor for tensor in tensors if tensor.position in wanted)
