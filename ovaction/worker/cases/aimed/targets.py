"""What two versions give away about where they may differ: constants that they compare with, rows, and lengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.model import operators as ops
from ovaction.worker.model.dataflow import attributes_of

# A constant of these can limit how far a sequence is heeded.
_LIMITERS = ops.names("Slice Trilu Mod Range Add Sub")
_LIMITING_ATTRIBUTES = ops.names("ends local_window_size left_window_size window_size")
_THRESHOLD_ATTRIBUTES = {
    "Clip": ("min", "max"),
    "ThresholdedRelu": ("alpha",),
    "Shrink": ("lambd",),
    "Binarizer": ("threshold",),
    "Imputer": ("replaced_value_float", "replaced_value_int64"),
    "LabelEncoder": ("keys_int64s", "keys_floats"),
    "TreeEnsembleClassifier": ("nodes_values",),
    "TreeEnsembleRegressor": ("nodes_values",),
}
_EQUALITIES = ops.names("Equal Imputer LabelEncoder")
# A value that all of the first input holds comes out of these as it went in, or often does.
_KEEP_VALUES = ops.PASS_THROUGH | ops.names("CastLike Abs Relu Clip Mod Floor Round ReduceMax ReduceMin ReduceMean")
_MOST_VALUES = 4096  # in a constant of thresholds
_MOST_STEPS = 32


@dataclass(frozen=True)
class Origin:
    """A tensor that is `factor * input + offset`."""

    input: int
    factor: float = 1.0
    offset: float = 0.0

    def input_for(self, value: float) -> float:
        return (value - self.offset) / self.factor


def origin_of(name: str, wiring: Wiring) -> Origin | None:
    factor, offset = 1.0, 0.0
    for _ in range(_MOST_STEPS):
        if name in wiring.inputs:
            return Origin(wiring.inputs.index(name), factor, offset)
        node = wiring.makers.get(name)
        if node is None or not node.input:
            return None
        step = (node.input[0], 1.0, 0.0) if node.op_type in _KEEP_VALUES else _linear_step(node, wiring)
        if step is None:
            return None
        name, times, plus = step
        factor, offset = factor * times, offset + factor * plus
    return None


def _linear_step(node: NodeProto, wiring: Wiring) -> tuple[str, float, float] | None:
    """The operand, what it is multiplied by, and what is added."""
    if node.op_type == "Neg":
        return node.input[0], -1, 0
    if node.op_type not in ("Add", "Sub", "Mul", "Div") or len(node.input) != 2:
        return None
    position = int(wiring.number(node.input[0]) is not None)
    operand, number = node.input[position], wiring.number(node.input[1 - position])
    if number is None or not math.isfinite(number):
        return None
    match node.op_type, position:
        case "Add", _:
            return operand, 1, number
        case "Sub", _:
            return (operand, -1, number) if position else (operand, 1, -number)
        case "Mul", _ if number:
            return operand, number, 0
        case "Div", 0 if number:
            return operand, 1 / number, 0
    return None


@dataclass(frozen=True)
class Threshold:
    """A constant that a version compares with, or clips at."""

    value: float  # as the input would hold it
    operator: str
    input: int | None  # None for a tensor deeper in the graph

    @property
    def is_equality(self) -> bool:
        return self.operator in _EQUALITIES

    @property
    def is_clip(self) -> bool:
        return self.operator in ops.CLIPS


def thresholds_of(wiring: Wiring) -> list[Threshold]:
    found = []
    for node in wiring.nodes:
        tested = next((name for name in node.input if name in wiring.varying), None)
        values = [value for value in _tested_against(node, wiring) if math.isfinite(value)] if tested else []
        origin = origin_of(tested, wiring) if tested and values else None
        for value in values:
            at = origin.input_for(value) if origin else value
            found.append(Threshold(at, node.op_type, origin.input if origin else None))
    return list(dict.fromkeys(found))


def _tested_against(node: NodeProto, wiring: Wiring) -> Iterator[float]:
    if node.op_type in ops.COMPARISONS | ops.CLIPS:
        for constant in filter(None, map(wiring.constant, node.input)):
            if constant.size <= _MOST_VALUES and constant.tensor.data_type != TensorProto.STRING:
                yield from np.unique(constant.read().real.astype(np.float64)).tolist()
    for name in _THRESHOLD_ATTRIBUTES.get(node.op_type, ()):
        yield from np.ravel(attributes_of(node).get(name, [])).astype(np.float64).tolist()


def length_constants(wiring: Wiring) -> set[tuple[str, int]]:
    """The operators and numbers that may tell positions, or sizes, apart."""
    found = set()
    for node in wiring.nodes:
        numbers: list[float] = [
            value for each in node.attribute if each.name in _LIMITING_ATTRIBUTES for value in (*each.ints, each.i)
        ]
        of_positions = any(name in wiring.sized or _counts_positions(name, wiring) for name in node.input)
        if node.op_type in ("Slice", "Trilu") or (
            of_positions and node.op_type in ops.COMPARISONS | ops.CLIPS | _LIMITERS
        ):
            numbers += (wiring.number(name) or 0 for name in node.input)
        found |= {(node.op_type, int(abs(number))) for number in numbers if 1 < abs(number) < 2**24}
    return found


def _counts_positions(name: str, wiring: Wiring) -> bool:
    return name in wiring.makers and wiring.makers[name].op_type == "CumSum"


def longest_sequence(wiring: Wiring, usual: int) -> int | None:
    """How many positions its tables have. A table with no more than the usual length is of something else."""
    sizes = [size for node in wiring.nodes for size in _position_tables(node, wiring) if size > usual]
    if not sizes:
        return None
    # RoBERTa and its like keep two rows for padding.
    return min(sizes) - 2 if min(sizes) % 8 == 2 else min(sizes)


def _position_tables(node: NodeProto, wiring: Wiring) -> Iterator[int]:
    table = wiring.constant(node.input[0]) if node.op_type in ("Gather", "Slice") and node.input[1:] else None
    if table is None or not table.tensor.dims:
        return
    dims = table.tensor.dims
    if node.op_type == "Slice":
        axis = wiring.number(node.input[3]) if node.input[3:] else 0
        if not wiring.sized.isdisjoint(node.input[1:3]):
            yield dims[int(axis)] if axis is not None and abs(axis) < len(dims) else max(dims)
    elif node.input[1] in wiring.sized or any(
        _gives_positions(name, wiring) for name in wiring.sources(node.input[1:2])
    ):
        yield dims[attributes_of(node).get("axis", 0) % len(dims)]


def _gives_positions(name: str, wiring: Wiring) -> bool:
    return _counts_positions(name, wiring) or (name in wiring.inputs and "position" in str(name).lower())
