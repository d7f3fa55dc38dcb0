"""What the graph does with an input, and so which values are valid for it."""

from collections import defaultdict
from dataclasses import dataclass

import onnx

from ovaction.worker.graph import declared_shape, with_nested

# The values of the first input pass through these unchanged.
_PASS_THROUGH = {
    "Identity",
    "Cast",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Transpose",
    "Slice",
    "Expand",
    "Tile",
}
_PASS_THROUGH |= {"Gather", "Split"}
# The position of the indices, and the table's default axis; None where the indices address any axis.
_INDEXERS = {
    "Gather": (1, 0),
    "GatherBlockQuantized": (1, 0),
    "GatherElements": (1, 0),
    "ScatterElements": (1, 0),
    "Scatter": (1, 0),
    "GatherND": (1, None),
    "ScatterND": (1, None),
    "NegativeLogLikelihoodLoss": (1, 1),
    "SoftmaxCrossEntropyLoss": (1, 1),
    "RoiAlign": (2, 0),
}
# The position of the input that is the shape of the output.
_SHAPERS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Resize": 3, "AffineGrid": 1, "MaxUnpool": 2}
# The position of the sequence lengths.
_RECURRENT = {"LSTM": 4, "GRU": 4, "RNN": 4}
# Positions that take a small setting, such as an axis or a count, rather than data.
_SETTINGS = {"Slice": (1, 2, 3, 4), "Pad": (1, 3), "Tile": (1,), "TopK": (1,), "Squeeze": (1,), "Unsqueeze": (1,)}
_SETTINGS |= {"CumSum": (1,), "Split": (1,), "Trilu": (1,), "DFT": (1, 2), "Loop": (0,), "BitShift": (1,), "Pow": (1,)}


@dataclass
class Role:
    below: int | None = None  # the size of the smallest table that it indexes
    indexes: bool = False
    distinct: bool = False  # it says where to write, and writing twice to one place has no defined result
    exactly: tuple[int, ...] | None = None
    setting: bool = False
    operand: bool = False  # of arithmetic, where ONNX leaves open what an overflow gives
    minuend: bool = False


class Roles:
    def __init__(self, graph: onnx.GraphProto, types: dict[str, onnx.ValueInfoProto]) -> None:
        self._types = types
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in with_nested(graph.node):
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))

    def of(self, name: str) -> Role:
        role, pending, seen = Role(), [name], {name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                if (node.op_type in _PASS_THROUGH and position == 0) or node.op_type == "Concat":
                    pending += set(filter(None, node.output)) - seen
                    seen.update(node.output)
                else:
                    self._learn(role, node, position, direct=node.input[position] == name)
        return role

    def _learn(self, role: Role, node: onnx.NodeProto, position: int, direct: bool) -> None:
        kind, table = node.op_type, self._shape(node.input[0])
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if kind in _INDEXERS and position == _INDEXERS[kind][0]:
            axis = attributes.get("axis", _INDEXERS[kind][1])
            sizes = table if axis is None else table[axis:][:1]
            limits = [size for size in (*sizes, role.below) if isinstance(size, int)]
            role.below, role.indexes = min(limits, default=None), True
            role.distinct |= kind.startswith("Scatter")
        elif _RECURRENT.get(kind) == position and len(table) == 3:
            length = table[attributes.get("layout", 0) == 1]
            role.exactly = (length,) if isinstance(length, int) else None
        elif _SHAPERS.get(kind) == position or position in _SETTINGS.get(kind, ()) or (position and "Reduce" in kind):
            role.setting = True
            result = self._shape(node.output[0])
            if direct and kind in _SHAPERS and result and all(isinstance(size, int) for size in result):
                role.exactly = tuple(map(int, result))
        elif kind in ("Add", "Sub", "Mul", "BitShift", "Pow"):
            role.operand = True
            role.minuend |= (kind, position) == ("Sub", 0)

    def _shape(self, name: str) -> tuple[int | str, ...]:
        return (declared_shape(self._types[name]) if name in self._types else None) or ()
