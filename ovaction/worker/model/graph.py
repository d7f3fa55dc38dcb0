"""Questions about an ONNX graph: its ports, its nodes and its tensors."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import Message

from ovaction.records.results import Interface, Operator, Port
from ovaction.text import printable


def text_of(name: str | bytes) -> str:
    """Protobuf hands over a name that isn't UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_nested(graph.node)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {*(value.name for value in graph.input), *weight_names(graph)}
        local.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in local]
    return names


def weight_names(graph: onnx.GraphProto) -> set[str]:
    return {
        *(tensor.name for tensor in graph.initializer),
        *(sparse.values.name for sparse in graph.sparse_initializer),
    }


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights as inputs too."""
    weights = weight_names(graph)
    return [value for value in graph.input if value.name not in weights]


def declared_shape(value: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
    """A dynamic dimension is its name, or "?". None where the rank is unknown."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text_of(dim.dim_param) or "?"
        for dim in tensor.shape.dim
    )


def operators_of(model: onnx.ModelProto) -> tuple[Operator, ...]:
    counts = Counter[tuple[str, str, int]]()
    bodies = [(model.graph.node, model.opset_import), *((f.node, f.opset_import) for f in model.functions)]
    for nodes, imports in bodies:
        opsets = {entry.domain or "ai.onnx": entry.version for entry in (*model.opset_import, *imports)}
        for node in with_nested(nodes):
            domain = node.domain or "ai.onnx"
            counts[text_of(domain), text_of(node.op_type), opsets.get(domain, 0)] += 1
    return tuple(Operator(printable(d), printable(op), v, count) for (d, op, v), count in sorted(counts.items()))


def tensors_in(root: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, found by reflection: onnx's own walk misses functions, sparse tensors and training info."""
    pending = [root]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type and _may_hold_tensors(field.message_type):
                pending += [value] if isinstance(value, Message) else reversed(value)


@functools.cache
def _may_hold_tensors(descriptor: Any) -> bool:
    reached, pending = {descriptor}, [descriptor]
    while pending:
        inner = {field.message_type for field in pending.pop().fields if field.message_type} - reached
        reached |= inner
        pending += inner
    return onnx.TensorProto.DESCRIPTOR in reached


def interface_of(graph: onnx.GraphProto) -> Interface:
    return Interface(tuple(map(_port, fed_inputs(graph))), tuple(map(_port, graph.output)))


def _port(value: onnx.ValueInfoProto) -> Port:
    shape = declared_shape(value)
    if shape is not None:
        shape = tuple(printable(size) if isinstance(size, str) else size for size in shape)
    return Port(printable(text_of(value.name)), _type_name(value.type), shape)


def _type_name(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return _element_name(kind.tensor_type.elem_type)
        case "sparse_tensor_type":
            return f"sparse {_element_name(kind.sparse_tensor_type.elem_type)}"
        case "sequence_type":
            return f"sequence of {_type_name(kind.sequence_type.elem_type)}"
        case "optional_type":
            return f"optional {_type_name(kind.optional_type.elem_type)}"
        case "map_type":
            return f"map from {_element_name(kind.map_type.key_type)} to {_type_name(kind.map_type.value_type)}"
    return "unknown"


def _element_name(kind: int) -> str:
    if kind == onnx.TensorProto.STRING:
        return "string"
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(kind).name)
    except KeyError:
        return "unknown"
