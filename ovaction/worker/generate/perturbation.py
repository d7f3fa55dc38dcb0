"""The nodes that move a tensor's values at random."""

import math
from typing import Any, Literal

import onnx
from onnx import TensorProto, helper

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
