"""OpenVINO's types and operators in ONNX's terms, as far as the questions that are asked of a graph need them."""

import contextlib
from collections import Counter
from typing import Any

import onnx
from onnx import TensorProto

from ovaction.text import printable
from ovaction.worker.model.graph import with_nested

DOMAIN = "openvino"

# The types that NumPy lacks. Both libraries pack their bytes alike.
RAW_TYPES = {
    "bf16": TensorProto.BFLOAT16,
    "f8e4m3": TensorProto.FLOAT8E4M3FN,
    "f8e5m2": TensorProto.FLOAT8E5M2,
    "f8e8m0": TensorProto.FLOAT8E8M0,
    "f4e2m1": TensorProto.FLOAT4E2M1,
    "i4": TensorProto.INT4,
    "u4": TensorProto.UINT4,
    "u2": TensorProto.UINT2,
}
_TYPES: dict[str, int] = {
    **RAW_TYPES,
    **{f"i{bits}": getattr(TensorProto, f"INT{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(TensorProto, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    "f16": TensorProto.FLOAT16,
    "f32": TensorProto.FLOAT,
    "f64": TensorProto.DOUBLE,
    "boolean": TensorProto.BOOL,
    "bool": TensorProto.BOOL,
    "string": TensorProto.STRING,
}

_NAMED_ALIKE = (
    "Abs Acos Acosh Add Asin Concat Cos CumSum Einsum Equal Erf Exp Floor Gather GatherElements GatherND Greater "
    "Identity If Less Log LogSoftmax Loop MatMul Mod Multinomial NonZero OneHot RandomUniform Range ReduceMax "
    "ReduceMean ReduceMin ReduceProd ReduceSum Reshape Round Sigmoid Sin Slice Softmax Split Sqrt Squeeze Tanh Tile "
    "TopK Transpose Unsqueeze"
)
# The nearest of ONNX's operators: one that makes the same use of its operands. Nothing ever runs these nodes.
_NEAREST = {name: name for name in _NAMED_ALIKE.split()} | {
    "Broadcast": "Expand",
    "Ceiling": "Ceil",
    "Clamp": "Clip",
    "Convert": "Cast",
    "ConvertLike": "CastLike",
    "Convolution": "Conv",
    "Divide": "Div",
    "FakeQuantize": "QuantizeLinear",
    "FloorMod": "Mod",
    "GreaterEqual": "GreaterOrEqual",
    "GroupConvolution": "Conv",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "Multiply": "Mul",
    "Negative": "Neg",
    "NotEqual": "Equal",
    "Parameter": "Identity",
    "Power": "Pow",
    "ReLU": "Relu",
    "Result": "Identity",
    "ScatterElementsUpdate": "ScatterElements",
    "ScatterNDUpdate": "ScatterND",
    "Select": "Where",
    "ShapeOf": "Shape",
    "SoftMax": "Softmax",
    "StridedSlice": "Slice",
    "Subtract": "Sub",
    "VariadicSplit": "Split",
}


def element_type(name: str) -> int:
    """For "f32", or a port's "FP32". 0 where ONNX has none."""
    return _TYPES.get(name.lower().replace("fp", "f"), 0)


def node_for(kind: str, inputs: list[str], data: dict[str, str], axis: int | None = None) -> onnx.NodeProto:
    """`data` has the layer's attributes, and `axis` is the value of its third input, if that is a constant."""
    op_type = _NEAREST.get(kind) if inputs else None
    known: dict[str, Any] = {}
    with contextlib.suppress(KeyError, ValueError):  # OpenVINO refuses such a layer
        if op_type == "Gather" and axis is not None:
            inputs, known = inputs[:2], {"axis": axis}
        elif op_type == "Slice" and len(inputs) > 3:
            inputs = [*inputs[:3], "".join(inputs[4:5]), inputs[3]]
        elif op_type == "Cast":
            known = {"to": element_type(data["destination_type"])}
        elif op_type == "Clip":
            known = {"min": float(data["min"]), "max": float(data["max"])}
        elif op_type:
            known = {"axis": int(data["axis"][:9])}
    # With these two, nodes are equal only where their layers are.
    exact: dict[str, Any] = {"overload": kind, "data": repr(sorted(data.items()))}
    return onnx.helper.make_node(op_type or kind, inputs, [], domain="" if op_type else DOMAIN, **exact, **known)


def layer_counts(outline: onnx.ModelProto) -> dict[str, int]:
    """By the IR's own types, without its ports and constants."""
    counts = Counter(printable(node.overload) for node in with_nested(outline.graph.node))
    return {kind: count for kind, count in counts.items() if kind not in ("Parameter", "Result", "Const")}
