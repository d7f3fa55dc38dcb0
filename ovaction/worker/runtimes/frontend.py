"""The import test: OpenVINO's ONNX frontend loads and converts a model."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from msgspec.structs import replace
from onnx import TensorProto
from openvino.frontend import FrontEndManager

from ovaction.config.schema import Frontend
from ovaction.records.results import Operator
from ovaction.worker.faults import Fault, fault_from, native_text, raise_machine_trouble
from ovaction.worker.model.graph import tensors_in, with_nested
from ovaction.worker.model.ir_operators import RAW_TYPES

# A NullNode stands for an optional input that is left out.
_DECODED_NODES = {"Parameter", "Constant", "Result", "NullNode"}


class Unsupported(Fault):
    def __init__(self, operators: Sequence[Operator], names: set[str]) -> None:
        self.operators = tuple(replace(op, unsupported=_short_name(op) in names) for op in operators)
        missing = [op for op in self.operators if op.unsupported]
        listed = ", ".join(f"{op.name} (opset {op.opset}, {op.count}x)" for op in missing)
        super().__init__("unsupported-op", "", ", ".join(dict.fromkeys(op.name for op in missing)))
        self.message = f"OpenVINO's ONNX frontend doesn't support {listed}."
        self.args = (self.message,)


@functools.cache
def _manager() -> Any:
    return FrontEndManager()


def has_onnx_frontend() -> bool:
    return "onnx" in _manager().get_available_front_ends()


def import_model(path: str, mode: Frontend, operators: Sequence[Operator], graph: onnx.GraphProto) -> Any:
    # One for each model: a frontend keeps state from the last conversion.
    frontend = _manager().load_by_framework("onnx")
    try:
        loaded = frontend.load(path)
        return _decode_and_convert(frontend, loaded) if mode == "decode" else frontend.convert(loaded)
    except Exception as error:
        fault = fault_from(error, "import-error")
        said, blames_type = str(error), "type" in native_text(error)
    if fault.reason == "out-of-memory":
        raise fault
    if mode == "decode":
        # Where the one-step path fails too, it says more about why.
        import_model(path, "convert", operators, graph)
        raise fault
    names = _named_unsupported(said) or _left_unconverted(path)
    if names & set(map(_short_name, operators)):
        raise Unsupported(operators, names)
    # OpenVINO says "Unsupported type", but not which.
    lacking = _lacking_types(graph) if blames_type else ""
    if lacking:
        message = f"{fault.message.rstrip('.')}. The model uses {lacking}, which the frontend lacks."
        raise Fault(fault.reason, message, f"unsupported type {lacking}")
    raise fault


def _decode_and_convert(frontend: Any, loaded: Any) -> Any:
    model = frontend.decode(loaded)
    early = {node.get_type_name() for node in model.get_ops() if not _is_framework_node(node)} - _DECODED_NODES
    if early:
        raise Fault("import-error", f"After decode, the graph already holds {', '.join(sorted(early))}.")
    frontend.convert(model)
    left = {node.get_type_name() for node in _all_nodes(model) if _is_framework_node(node)}
    if left:
        raise Fault("import-error", f"After convert, the graph still holds {', '.join(sorted(left))}.")
    return model


def _lacking_types(graph: onnx.GraphProto) -> str:
    kinds = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output, *graph.value_info)}
    kinds.update(tensor.data_type for tensor in tensors_in(graph))
    kinds.update(a.i for node in with_nested(graph.node) for a in node.attribute if a.name in ("to", "output_dtype"))
    known = {*range(TensorProto.COMPLEX64), *RAW_TYPES.values()} - {TensorProto.UINT2}  # the frontend refuses it
    return ", ".join(name.lower() for name, kind in TensorProto.DataType.items() if kind in kinds - known)


def _is_framework_node(node: Any) -> bool:
    kind = node.get_type_info()
    while kind is not None and "FrameworkNode" not in kind.name and kind.name != "NotSupportedONNXNode":
        kind = kind.parent
    return kind is not None


def _short_name(operator: Operator) -> str:
    """As OpenVINO spells it."""
    return operator.op_type if operator.domain == "ai.onnx" else f"{operator.domain}.{operator.op_type}"


def _named_unsupported(error: str) -> set[str]:
    lists = re.findall(r"(?:No conversion rule found for|does not support the following ONNX) operations: (.*)", error)
    return {re.sub(r"^ai\.onnx\.(?=[A-Z])|-\d+$", "", name.strip()) for names in lists for name in names.split(", ")}


def _left_unconverted(path: str) -> set[str]:
    """For an error that names no operator, though one may be its cause."""
    frontend = _manager().load_by_framework("onnx")
    try:
        # It must outlive get_attributes, which otherwise segfaults.
        loaded = frontend.load(path)
        nodes = list(_all_nodes(frontend.convert_partially(loaded)))
        left = [node.get_attributes() for node in nodes if node.get_type_name() == "ONNXFrameworkNode"]
        return {f"{found['ONNX_META_domain']}.{found['ONNX_META_type']}".lstrip(".") for found in left}
    except Exception as error:
        raise_machine_trouble(error)
        return set()


def _all_nodes(model: Any) -> Iterator[Any]:
    for node in model.get_ops():
        yield node
        if hasattr(node, "get_then_body"):
            yield from _all_nodes(node.get_then_body())
            yield from _all_nodes(node.get_else_body())
        elif hasattr(node, "get_function"):
            yield from _all_nodes(node.get_function())
