"""What the tensors of a graph depend on, and what is known of their types."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import onnx

from ovaction.worker.graph import fed_inputs, reads, subgraphs, with_nested

Test = Callable[[onnx.NodeProto], bool]

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_SHAPE_ONLY = {"Shape", "Size"}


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
            fed = (via_shapes or node.op_type not in _SHAPE_ONLY) and not reached.isdisjoint(reads(node))
            for graph in subgraphs(node):
                reached.update(value.name for value in graph.input if fed)
                spread(graph.node)
            if fed or holds_source([node]):
                reached.update(filter(None, node.output))

    spread(model.graph.node)
    return reached


def varying(model: onnx.ModelProto) -> set[str]:
    """The tensors that depend on the inputs' values, not just on their shapes or on weights."""
    return downstream(model, lambda _: False, [port.name for port in fed_inputs(model.graph)])


def random_tensors(model: onnx.ModelProto) -> set[str]:
    return downstream(model, lambda node: node.op_type in _RANDOM, via_shapes=True)


def known_types(skeleton: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """What is declared or can be inferred of each tensor, subgraphs included."""
    with contextlib.suppress(Exception):
        skeleton = onnx.shape_inference.infer_shapes(skeleton)
    found: dict[str, onnx.ValueInfoProto] = {}
    for graph in _graphs(skeleton.graph):
        found |= {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            found[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    return found


def _graphs(top: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield top
    for node in with_nested(top.node):
        yield from subgraphs(node)
