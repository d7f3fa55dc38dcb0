"""The import test: OpenVINO's ONNX frontend loads and converts a model."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace
from openvino.frontend import FrontEndManager

from ovaction.config.schema import Frontend
from ovaction.records.results import Operator
from ovaction.worker.faults import Fault, fault_from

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


def import_model(path: str, mode: Frontend, operators: Sequence[Operator]) -> Any:
    # One for each model: a frontend keeps state from the last conversion.
    frontend = _manager().load_by_framework("onnx")
    try:
        loaded = frontend.load(path)
        return frontend.convert(loaded) if mode == "convert" else _decode_and_convert(frontend, loaded)
    except Exception as error:
        fault = fault_from(error, "import-error")
        said = str(error)
    if fault.reason == "out-of-memory":
        raise fault
    if mode == "decode":
        # Where the one-step path fails too, it says more about why.
        import_model(path, "convert", operators)
        raise fault
    names = _named_unsupported(said) or _left_unconverted(path)
    raise Unsupported(operators, names) if names & set(map(_short_name, operators)) else fault


def _decode_and_convert(frontend: Any, loaded: Any) -> Any:
    model = frontend.decode(loaded)
    if early := {node.get_type_name() for node in model.get_ops() if not _is_framework_node(node)} - _DECODED_NODES:
        raise Fault("import-error", f"After decode, the graph already holds {', '.join(sorted(early))}.")
    frontend.convert(model)
    if left := {node.get_type_name() for node in _all_nodes(model) if _is_framework_node(node)}:
        raise Fault("import-error", f"After convert, the graph still holds {', '.join(sorted(left))}.")
    return model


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
    except Exception:
        return set()


def _all_nodes(model: Any) -> Iterator[Any]:
    for node in model.get_ops():
        yield node
        for getter in ("get_function", "get_then_body", "get_else_body"):
            if hasattr(node, getter) and (getter != "get_function" or not hasattr(node, "get_then_body")):
                yield from _all_nodes(getattr(node, getter)())
