"""What the tensors of a graph depend on, and what is known of their types."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import onnx
from onnx import TensorProto, numpy_helper

from ovaction.worker.model.graph import fed_inputs, reads, subgraphs, tensors_in, text_of, with_nested

Test = Callable[[onnx.NodeProto], bool]

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
NOISE_SOURCES = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
SHAPE_ONLY = {"Shape", "Size"}
_QUANTIZED = re.compile(r"[Qq]uantize|^Q[A-Z]|Integer|NBits")
_NUMBER_TYPES = (*FLOAT_TYPES, TensorProto.INT32, TensorProto.INT64)


def in_order(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers before their readers. ONNX demands that, but runtimes load files that ignore it."""
    listed = list(nodes)
    producers = {name: index for index, node in enumerate(listed) for name in node.output}
    ordered, entered = [], set()
    pending = [(index, False) for index in reversed(range(len(listed)))]
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            ordered.append(listed[index])
        elif index not in entered:
            entered.add(index)
            pending += [(index, True), *((producers[n], False) for n in reads(listed[index]) if n in producers)]
    return ordered


def downstream(
    model: onnx.ModelProto, is_source: Test, start: Iterable[str] = (), via_shapes: bool = False
) -> set[str]:
    """The tensors that depend on `start` or on a node that passes the test, be it inside a subgraph or a function."""
    functions = {(function.domain, function.name): function for function in model.functions}
    sources: set[tuple[str, str]] = set()

    def holds_source(nodes: Iterable[onnx.NodeProto]) -> bool:
        return any(is_source(inner) or (inner.domain, inner.op_type) in sources for inner in with_nested(nodes))

    while more := {key for key, function in functions.items() if key not in sources and holds_source(function.node)}:
        sources |= more
    reached = set(start)

    def spread(nodes: Iterable[onnx.NodeProto]) -> None:
        for node in in_order(nodes):
            fed = (via_shapes or node.op_type not in SHAPE_ONLY) and not reached.isdisjoint(reads(node))
            for graph in subgraphs(node):
                reached.update(value.name for value in graph.input if fed)
                spread(graph.node)
            if fed or holds_source([node]):
                reached.update(filter(None, node.output))

    spread(model.graph.node)
    return reached


def upstream(graph: onnx.GraphProto, start: Iterable[str], barriers: Collection[str] = ()) -> set[str]:
    """The tensors whose values can reach `start` without passing a barrier, with those inside subgraphs."""
    producers = {name: node for node in graph.node for name in node.output}
    reached: set[str] = set()
    inner: set[str] = set()
    pending = list(start)
    while pending:
        name = pending.pop()
        if name in reached or name in barriers:
            continue
        reached.add(name)
        node = producers.get(name)
        if node is not None and node.op_type not in SHAPE_ONLY:
            pending += reads(node)
            inner.update(read for nested in with_nested([node]) if nested is not node for read in nested.input)
    return reached | inner


def varying(model: onnx.ModelProto) -> set[str]:
    """The tensors that depend on the inputs' values, not just on their shapes or on weights."""
    return downstream(model, lambda _: False, [port.name for port in fed_inputs(model.graph)])


def is_random(node: onnx.NodeProto) -> bool:
    return node.op_type in NOISE_SOURCES or node.op_type in ("Multinomial", "Bernoulli")


def random_tensors(model: onnx.ModelProto) -> set[str]:
    bodies = (model.graph.node, *(function.node for function in model.functions))
    if not any(is_random(node) for nodes in bodies for node in with_nested(nodes)):
        return set()
    return downstream(model, is_random, via_shapes=True)


def is_quantized(model: onnx.ModelProto) -> bool:
    return any(_QUANTIZED.search(text_of(node.op_type)) for node in with_nested(model.graph.node))


def has_quantizer_pairs(model: onnx.ModelProto) -> bool:
    """Whether it is quantized by QuantizeLinear and DequantizeLinear alone. An IR's FakeQuantize has the first name."""
    kinds = {node.op_type for node in model.graph.node if _QUANTIZED.search(text_of(node.op_type))}
    return bool(kinds) and kinds <= {"QuantizeLinear", "DequantizeLinear"}


def has_few_bits(model: onnx.ModelProto) -> bool:
    """Whether it is quantized, or has floats of under 32 bits."""
    kinds = {tensor.data_type for tensor in tensors_in(model)}
    kinds.update(port.type.tensor_type.elem_type for port in model.graph.input)
    kinds.update(attributes_of(node).get("to", 0) for node in with_nested(model.graph.node) if node.op_type == "Cast")
    return is_quantized(model) or not kinds.isdisjoint((TensorProto.FLOAT16, TensorProto.BFLOAT16))


def known_types(skeleton: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """What is declared or can be inferred of each tensor, subgraphs included."""
    with contextlib.suppress(Exception):
        skeleton = onnx.shape_inference.infer_shapes(skeleton)
    found: dict[str, onnx.ValueInfoProto] = {}
    for graph in graphs_in(skeleton.graph):
        found |= {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            found[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    return found


def graphs_in(top: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield top
    for node in with_nested(top.node):
        yield from subgraphs(node)


def small_constants(top: onnx.GraphProto) -> dict[str, Any]:
    """The tensors that hold one number, subgraphs included."""
    tensors: dict[str, TensorProto] = {}
    for graph in graphs_in(top):
        tensors |= {tensor.name: tensor for tensor in graph.initializer}
        constants = [node for node in graph.node if node.op_type == "Constant" and node.output]
        tensors |= {node.output[0]: each.t for node in constants for each in node.attribute if each.HasField("t")}
    found = {}
    for name, tensor in tensors.items():
        is_inline = tensor.data_location != TensorProto.EXTERNAL
        if is_inline and set(tensor.dims) <= {1} and tensor.data_type in _NUMBER_TYPES:
            with contextlib.suppress(ValueError):
                found[name] = numpy_helper.to_array(tensor).item()
    return found


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute if each.type}


def replace_nodes(graph: onnx.GraphProto, replacement: Callable[[onnx.NodeProto], list[onnx.NodeProto]]) -> None:
    """In the graph and its subgraphs."""
    nodes = []
    for node in graph.node:
        for inner in subgraphs(node):
            replace_nodes(inner, replacement)
        nodes += replacement(node)
    # The nodes belong to the graph, so they are copied before it is cleared.
    copied = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(copied.node)
