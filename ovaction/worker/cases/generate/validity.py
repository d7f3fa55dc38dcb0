"""Decides whether inputs are valid for a model: the reference runs them, and ONNX defines the result."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from ovaction.worker.cases.generate.recipes import Recipe
from ovaction.worker.cases.generate.remarks import GIVES_NAN
from ovaction.worker.cases.generate.search import RunFailedError
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.model.dataflow import FLOAT_TYPES, attributes_of, small_constants, varying
from ovaction.worker.model.graph import text_of, with_nested
from ovaction.worker.model.operators import DEFINED_FOR_NAN
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.runtimes.reference import ReferenceRuntime

_POOLS = {"MaxPool", "AveragePool", "LpPool"}
_PARTIAL_FUNCTIONS = {"Sqrt", "Log", "Pow", "Acos", "Asin", "Acosh", "Atanh", "ReduceLogSum", "Reciprocal"}
_INTEGERS = {
    getattr(onnx.TensorProto, f"{sign}INT{bits}"): np.iinfo(f"{sign.lower()}int{bits}")
    for sign in ("", "U")
    for bits in (8, 16, 32, 64)
}


def _total(values: Any) -> Any:
    return np.abs(values).sum()


def _total_product(*operands: Any) -> Any:
    return np.prod([_total(operand) for operand in operands])


# In float64: the result of each integer operator, or a limit on its size. Then how many inputs that needs.
_INTEGER_RESULTS: dict[str, tuple[Callable[..., Any], int]] = {
    "Add": (np.add, 2),
    "Sub": (np.subtract, 2),
    "Mul": (np.multiply, 2),
    "Pow": (lambda base, exponent: np.where(exponent < 0, np.inf, base**exponent), 2),
    "BitShift": (lambda value, places: value * 2**places, 2),
    "ReduceProd": (lambda values: np.maximum(np.abs(values), 1).prod(), 1),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceL1", "CumSum"), (_total, 1)),
    **dict.fromkeys(("ReduceSumSquare", "ReduceL2"), (lambda values: _total(values**2), 1)),
    **dict.fromkeys(("MatMul", "Gemm", "Einsum"), (_total_product, 2)),
}


@dataclass(frozen=True)
class Condition:
    """What must hold of some tensors inside the graph."""

    tensors: list[str]
    holds: Callable[..., Any]
    otherwise: str
    of_shapes: bool = False  # it is given the tensors' shapes. Only these apply to the first set.
    of_floats: bool = False  # it doesn't apply where NaN or infinity is the point


def conditions(graph: onnx.GraphProto, types: dict[str, onnx.ValueInfoProto], varying: set[str]) -> list[Condition]:
    """Those of the top graph. The tensors of a subgraph can't be watched."""
    kinds = {name: value.type.tensor_type.elem_type for name, value in types.items()}
    constants = small_constants(graph)
    found: list[Condition] = []
    for node in graph.node:
        if node.domain not in ("", "ai.onnx") or not node.input or not node.output:
            continue
        if node.op_type in _POOLS:
            otherwise = "a pooling window is larger than what reaches it"
            found.append(Condition([node.input[0]], partial(_window_fits, node), otherwise, of_shapes=True))
        elif not varying.isdisjoint(node.output):
            found += _conditions_on_values(node, kinds, constants)
    return found


def _conditions_on_values(
    node: onnx.NodeProto, kinds: dict[str, int], constants: dict[str, Any]
) -> Iterator[Condition]:
    op_type, taken, given = node.op_type, kinds.get(node.input[0], 0), kinds.get(node.output[0], 0)
    if op_type in ("Div", "Mod") and node.input[1] not in constants:
        yield Condition([node.input[1]], np.all, f"a {op_type} divides by zero", of_floats=taken in FLOAT_TYPES)
    elif op_type in ("Cast", "CastLike") and taken in FLOAT_TYPES and given in _INTEGERS:
        otherwise = "a float is cast to an integer type that can't hold it"
        yield Condition([node.input[0]], partial(_fits, given, np.trunc), otherwise)
    elif op_type == "DynamicQuantizeLinear":
        yield Condition([node.input[0]], np.any, "a DynamicQuantizeLinear has only zeros, and so no scale")
    elif op_type in _INTEGER_RESULTS and given in _INTEGERS and attributes_of(node).get("direction") != b"RIGHT":
        result, count = _INTEGER_RESULTS[op_type]
        yield Condition(node.input[:count], partial(_fits, given, result), f"an integer {op_type} overflows")
    elif op_type in _PARTIAL_FUNCTIONS and (op_type != "Pow" or constants.get(node.input[1]) not in (2, 3)):
        yield Condition([node.output[0]], _is_finite, f"a {op_type} has no finite result", of_floats=True)


def _is_finite(values: Value) -> bool:
    return bool(np.isfinite(values).all())


def _fits(kind: int, result: Callable[..., Any], *operands: Value) -> bool:
    with np.errstate(all="ignore"):
        values = result(*(np.asarray(operand, np.float64) for operand in operands))
    return bool(np.all((values >= _INTEGERS[kind].min) & (values <= _INTEGERS[kind].max)))


def _window_fits(pool: onnx.NodeProto, shape: Value) -> bool:
    """ONNX Runtime pools an image that is smaller than the window. ONNX gives that no result, and OpenVINO refuses."""
    attributes = attributes_of(pool)
    kernel = np.array(attributes["kernel_shape"])
    padding = np.reshape(attributes.get("pads", [0, 0]), (2, -1)).sum(axis=0)
    window = (kernel - 1) * np.array(attributes.get("dilations", 1)) + 1
    return attributes.get("auto_pad", b"").startswith(b"SAME") or bool((window <= shape[2:] + padding).all())


class Validator:
    """One session gives the outputs, and the inner tensors that the conditions watch."""

    def __init__(
        self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], reference: ReferenceRuntime
    ) -> None:
        graph, self._count = model.graph, len(model.graph.output)
        variable = varying(model)
        reached = {text_of(node.op_type) for node in with_nested(graph.node) if not variable.isdisjoint(node.output)}
        self._undefined_for_nan = sorted(reached - DEFINED_FOR_NAN)

        def can_be_watched(name: str) -> bool:
            kind = types[name].type.tensor_type.elem_type if name in types else 0
            return isinstance(name, str) and reference.carries(kind)

        found = conditions(graph, types, variable)
        self._conditions = [each for each in found if each.of_shapes or all(map(can_be_watched, each.tensors))]
        watchers = _watchers(self._conditions)
        graph.node.extend(watchers)
        graph.output.extend(onnx.ValueInfoProto(name=watcher.output[0]) for watcher in watchers)
        try:
            self._run = reference.open(model)
        finally:
            del graph.node[len(graph.node) - len(watchers) :], graph.output[self._count :]

    def run(self, inputs: list[Value]) -> list[Value]:
        return self._run(inputs)[: self._count]

    def judge(self, inputs: list[Value], recipe: Recipe | None) -> list[Value]:
        """The outputs of valid inputs. The first set, which has no recipe here, is held to less."""
        wants_nan = recipe is not None and recipe.corner in ("NaN", "infinity")
        if wants_nan and self._undefined_for_nan:
            raise Fault("no-inputs", f"ONNX doesn't say what {self._undefined_for_nan[0]} makes of such values")
        try:
            values = self._run(inputs)
        except Exception as error:
            raise RunFailedError.of(fault_from(error, "no-inputs")) from None
        outputs, watched = values[: self._count], iter(values[self._count :])
        for condition in self._conditions:
            tensors = list(itertools.islice(watched, len(condition.tensors)))
            applies = condition.of_shapes or (recipe is not None and not (wants_nan and condition.of_floats))
            if applies and not condition.holds(*tensors):
                raise Fault("no-inputs", condition.otherwise)
        floats = [value for value in outputs if isinstance(value, np.ndarray) and is_float(value)]
        if not wants_nan and any(np.isnan(value).any() for value in floats):
            raise Fault("no-inputs", GIVES_NAN)
        return outputs


def _watchers(watched: list[Condition]) -> list[onnx.NodeProto]:
    reads = [("Shape" if each.of_shapes else "Identity", tensor) for each in watched for tensor in each.tensors]
    return [onnx.helper.make_node(kind, [name], [f"ovaction watched {n}"]) for n, (kind, name) in enumerate(reads)]
