"""A model's inputs and outputs, as its callers see them."""

import onnx

from ovaction.records.results import Interface, Port
from ovaction.text import printable
from ovaction.worker.graph import declared_shape, fed_inputs, text_of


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
