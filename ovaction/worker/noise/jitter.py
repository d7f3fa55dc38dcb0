"""A copy of the model for the reference alone, in which results are rounded at random, as another runtime might."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

import onnx
from onnx import TensorProto, helper

from ovaction.worker.model.dataflow import FLOAT_TYPES, downstream, replace_nodes, small_constants, varying
from ovaction.worker.model.graph import with_nested
from ovaction.worker.model.operators import PASS_THROUGH, names

# "spread" is relative to the tensor's mean, so that it can cross zero.
Manner = Literal["relative", "absolute", "spread"]

_FIRST_OPSET_WITH_SIGN = 9
# From this opset on, ONNX Runtime has no kernel for the random operators. It has one for Dropout.
_FIRST_OPSET_WITHOUT_RANDOM = 22


class _Nodes(list[onnx.NodeProto]):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.append(helper.make_node(op_type, inputs, [f"{self._prefix} noise {len(self)}"], **attributes))
        return self[-1].output[0]

    def constant(self, value: float, kind: int = TensorProto.FLOAT) -> str:
        return self.add("Constant", value=helper.make_tensor("", kind, [], [value]))


def perturbed(
    source: str, target: str, kind: int, size: float, manner: Manner, seed: int, opset: int
) -> list[onnx.NodeProto]:
    nodes = _Nodes(target)
    if manner == "spread" and opset < _FIRST_OPSET_WITH_SIGN:
        manner = "relative"
    centre = 1.0 if manner == "relative" else 0.0
    if opset < _FIRST_OPSET_WITHOUT_RANDOM:
        limits = {"low": centre - size, "high": centre + size}
        noise = nodes.add("RandomUniformLike", source, seed=float(seed), dtype=TensorProto.FLOAT, **limits)
    else:
        noise = _noise_from_dropout(nodes, source, centre, size, seed)
    if kind != TensorProto.FLOAT:
        noise = nodes.add("Cast", noise, to=kind)
    if manner == "spread":
        mean = nodes.add("ReduceMean", nodes.add("Abs", source), keepdims=0)
        noise = nodes.add("Mul", nodes.add("Mul", noise, nodes.add("Sign", source)), mean)
    return [*nodes, helper.make_node("Mul" if manner == "relative" else "Add", [source, noise], [target])]


def _noise_from_dropout(nodes: _Nodes, like: str, centre: float, size: float, seed: int) -> str:
    """Two values, by the toss of a coin, with the variance of the uniform distribution."""
    floats = nodes.add("Cast", like, to=TensorProto.FLOAT)
    kept = nodes.add("Dropout", floats, nodes.constant(0.5), nodes.constant(True, TensorProto.BOOL), seed=seed)
    coins = f"{kept} mask"
    nodes[-1].output.append(coins)
    deviation = size / math.sqrt(3)
    return nodes.add("Where", coins, nodes.constant(centre + deviation), nodes.constant(centre - deviation))


# Their results depend on the order of a sum, or on an approximation.
_INEXACT = names(
    "Conv ConvTranspose MatMul FusedMatMul MatMulNBits Gemm Einsum Attention LSTM GRU RNN Softmax LogSoftmax Exp Log "
    "Pow Sqrt Softplus Gelu FastGelu DFT STFT ReduceMean ReduceSum ReduceL2 CumSum AveragePool GlobalAveragePool"
)
# These have values up to 1 and an absolute error, which for a small value is a large relative one.
_BOUNDED = {"Sigmoid", "Tanh", "Erf", "Sin", "Cos"}
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
# At a near tie, the least noise changes their result by a whole step.
_THRESHOLDS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign"}
_ROUNDERS = {"Round", "Floor", "Ceil"}
_SELECTORS = {"ArgMax", "ArgMin", "TopK", "Hardmax", "NonMaxSuppression", *_ROUNDERS, *_THRESHOLDS}
# Whole numbers come out where they go into the first input of these, and into every input of the next.
_KEEP_WHOLE = {"ReduceSum", "ReduceMax", "ReduceMin", "CumSum", "Neg", "Abs", *PASS_THROUGH}
_COMBINE_WHOLE = {"Add", "Sub", "Mul", "Min", "Max", "Clip", "Concat"}

_QUANTIZER_JITTER = 2**-12
# Wider than any error that passes, so that a few trials are sure to find each tie that could flip.
_SELECTOR_MARGIN = 64
_QUANTIZED_SELECTOR_JITTER = 2**-4


def _is_inexact(node: onnx.NodeProto) -> bool:
    return node.op_type in _INEXACT or node.op_type in _BOUNDED or "Normalization" in node.op_type


def _is_selector(node: onnx.NodeProto) -> bool:
    to_integer = node.op_type == "Cast" and any(a.name == "to" and a.i not in FLOAT_TYPES for a in node.attribute)
    return node.op_type in _SELECTORS or to_integer


def _requantizes(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith("QLinear") or node.op_type == "QGemm"


class Sensitivity:
    """Which tensors rounding can move, and how."""

    def __init__(self, model: onnx.ModelProto, types: dict[str, onnx.ValueInfoProto], has_exact_sums: bool) -> None:
        """With few bits, not even a sum of whole numbers is exact."""
        self._types = types
        self._whole = self._whole_numbers(model.graph) if has_exact_sums else set()
        self._varying = varying(model)
        self._opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)

        def varies(node: onnx.NodeProto) -> bool:
            return not self._varying.isdisjoint(node.output)

        self.requantized = downstream(model, lambda node: _requantizes(node) and varies(node))
        self.quantized = self.requantized | downstream(model, lambda node: node.op_type in _QUANTIZERS and varies(node))
        self._inexact = self.quantized | downstream(model, lambda node: _is_inexact(node) and varies(node))
        self.selected = downstream(model, self._selects, via_shapes=True)

    def jittered(self, model: onnx.ModelProto, epsilon: float, seed: int) -> onnx.ModelProto | None:
        """None where there is nothing to round."""
        if not self._inexact:
            return None
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        numbers = itertools.count(seed * 100_000 + 1)
        replace_nodes(copy.graph, lambda node: self._with_noise(node, epsilon, numbers))
        return copy

    def _selects(self, node: onnx.NodeProto) -> bool:
        return _is_selector(node) and any(self._is_noisy(name) for name in node.input[:2])

    def _whole_numbers(self, graph: onnx.GraphProto) -> set[str]:
        """The float tensors that hold whole numbers, such as the durations in a speech model, and their sums."""
        constants = {name for name, value in small_constants(graph).items() if float(value).is_integer()}
        whole: set[str] = set()
        for node in with_nested(graph.node):
            operands = set(filter(None, node.input[:1] if node.op_type in _KEEP_WHOLE else node.input))
            from_integers = node.op_type == "Cast" and self._kind(node.input[0]) not in FLOAT_TYPES
            stays_whole = node.op_type in _KEEP_WHOLE | _COMBINE_WHOLE and operands - constants <= whole
            if node.op_type in _ROUNDERS or from_integers or stays_whole:
                whole.update(node.output)
        return whole

    def _kind(self, name: str) -> int:
        return (self._types[name].type.tensor_type.elem_type if name in self._types else 0) or TensorProto.FLOAT

    def _is_noisy(self, name: str) -> bool:
        return name in self._inexact and name not in self._whole and self._kind(name) in FLOAT_TYPES

    def _with_noise(self, node: onnx.NodeProto, epsilon: float, numbers: Iterator[int]) -> list[onnx.NodeProto]:
        nodes = []
        for position, size in self._input_jitter(node, epsilon):
            source, target = node.input[position], f"ovaction jitter {next(numbers)}"
            manner: Manner = "spread" if node.op_type in _THRESHOLDS else "relative"
            nodes += perturbed(source, target, self._kind(source), size, manner, next(numbers), self._opset)
            node.input[position] = target
        nodes.append(node)
        if _is_inexact(node) and node.output and self._is_noisy(node.output[0]):
            source, target = f"ovaction jitter {next(numbers)}", node.output[0]
            node.output[0] = source
            size, manner = (epsilon / 8, "absolute") if node.op_type in _BOUNDED else (epsilon, "relative")
            nodes += perturbed(source, target, self._kind(target), size, manner, next(numbers), self._opset)
        return nodes

    def _input_jitter(self, node: onnx.NodeProto, epsilon: float) -> Iterator[tuple[int, float]]:
        if node.op_type in _QUANTIZERS and node.input[0] in self._varying and self._kind(node.input[0]) in FLOAT_TYPES:
            yield 0, max(epsilon, _QUANTIZER_JITTER)
        elif node.op_type == "Attention" and node.input[0] in self._varying:
            # It rounds its scores inside, and the softmax magnifies that.
            yield 0, epsilon
        elif self._selects(node):
            for position, name in enumerate(node.input[:2]):
                if self._is_noisy(name):
                    margin = _QUANTIZED_SELECTOR_JITTER if name in self.quantized else epsilon * _SELECTOR_MARGIN
                    yield position, min(margin, _QUANTIZED_SELECTOR_JITTER)
