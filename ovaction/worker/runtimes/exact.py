"""A copy of the model on which ONNX Runtime's integer arithmetic is exact.

On x86 without VNNI, its products of uint8 and int8 saturate, and those of uint8 and uint8 don't. Adding 128 to an
int8 operand and to its zero point leaves the product as ONNX defines it.
"""

import itertools
from collections.abc import Iterator

import onnx
from onnx import TensorProto, helper

from ovaction.worker.model.dataflow import graphs_in, replace_nodes
from ovaction.worker.model.graph import with_nested

# The position of each right-hand operand, and of its zero point.
INTEGER_PRODUCTS = {
    "MatMulInteger": {1: 3},
    "ConvInteger": {1: 3},
    "QLinearMatMul": {3: 5},
    "QLinearConv": {3: 5},
    "QGemm": {3: 5},
    "QAttention": {1: 7},
    "MatMulIntegerToFloat": {1: 5},
    "DynamicQuantizeMatMul": {1: 3},
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
}
# The position of the left-hand operand's zero point.
_LEFT_ZERO_POINTS = {"MatMulIntegerToFloat": 4, "QAttention": 6}


def with_exact_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself where it has no such product."""
    kinds = {node.op_type for node in with_nested(model.graph.node)}
    if kinds.isdisjoint({*INTEGER_PRODUCTS, "MatMulNBits"}):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    signed, names = _signed_tensors(copy.graph), (f"ovaction exact {number}" for number in itertools.count())

    def rewritten(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if node.op_type == "MatMulNBits":
            _compute_in_floats(node)
        return [*_make_unsigned(node, signed, names), node]

    replace_nodes(copy.graph, rewritten)
    return copy


def _signed_tensors(top: onnx.GraphProto) -> set[str]:
    found = set()
    for graph in graphs_in(top):
        values = (*graph.input, *graph.value_info)
        found |= {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.INT8}
        found |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
        for node in graph.node:
            if node.op_type == "Constant" and any(a.t.data_type == TensorProto.INT8 for a in node.attribute):
                found.update(node.output)
    return found


def _compute_in_floats(node: onnx.NodeProto) -> None:
    """The attribute is the least accuracy that the model allows, and ONNX Runtime takes no more than that."""
    for attribute in node.attribute:
        if attribute.name == "accuracy_level":
            attribute.i = 0


def _make_unsigned(node: onnx.NodeProto, signed: set[str], names: Iterator[str]) -> list[onnx.NodeProto]:
    """Changes the node's inputs, and gives the nodes that compute the new ones."""
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [next(names)], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def constant(kind: int) -> str:
        return add("Constant", value=helper.make_tensor("", kind, [], [128]))

    def shifted(name: str) -> str:
        wide = add("Cast", name, to=TensorProto.INT32)
        return add("Cast", add("Add", wide, constant(TensorProto.INT32)), to=TensorProto.UINT8)

    inputs = dict(enumerate(node.input))
    left = {inputs.get(0), inputs.get(_LEFT_ZERO_POINTS.get(node.op_type, 2))}
    if node.op_type not in INTEGER_PRODUCTS or not signed.isdisjoint(left):
        return []
    for operand, zero_point in INTEGER_PRODUCTS[node.op_type].items():
        if signed.isdisjoint({inputs.get(operand), inputs.get(zero_point)}):
            continue
        node.input.extend([""] * (zero_point + 1 - len(node.input)))
        node.input[operand] = shifted(node.input[operand])
        given = node.input[zero_point]
        node.input[zero_point] = shifted(given) if given else constant(TensorProto.UINT8)
    return nodes
