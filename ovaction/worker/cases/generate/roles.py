"""What the graph does with an input, and so which values are valid for it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx

from ovaction.worker.model import operators as ops
from ovaction.worker.model.dataflow import FLOAT_TYPES, NOISE_SOURCES, SHAPE_ONLY, attributes_of, small_constants
from ovaction.worker.model.graph import declared_shape, with_nested

_Use = tuple[onnx.NodeProto, int]  # a node, and the position at which it reads a tensor


@dataclass
class Role:
    below: int | None = None  # the size of the smallest table that it indexes
    indexes: bool = False
    distinct: bool = False  # it says where to write, and writing twice to one place has no defined result
    exactly: tuple[int, ...] | None = None
    setting: bool = False
    operand: bool = False  # of arithmetic, where ONNX leaves open what an overflow gives
    minuend: bool = False
    # The first set must stay as it is, so it heeds none of the rest.
    parameter: bool = False  # not every value is valid
    positive: bool = False
    divisor: bool = False
    mask: bool = False
    depth: int | None = None  # of the OneHot whose indices it is
    from_the_end: bool = True  # a negative index is valid
    lengths_of: int | str | None = None  # the dimension along which it gives each row's length
    scales: bool = False  # of a Resize
    suggested: int | None = None  # the value that makes the declared shapes true
    later_shape: tuple[int, ...] | None = None  # the nearest that is declared after the node whose shape it gives
    nearest_sizes: bool = False  # of a Resize that takes the nearest pixel
    compared_with: set[int] = field(default_factory=set)
    steers: bool = False  # another value would make the model random, or endless
    noise_gains: list[int | slice] = field(default_factory=list)  # its values that multiply random noise


class Roles:
    def __init__(self, graph: onnx.GraphProto, types: dict[str, onnx.ValueInfoProto]) -> None:
        self._types, self._constants = types, small_constants(graph)
        self._readers: dict[str, list[_Use]] = defaultdict(list)
        sources: list[str] = []
        for node in with_nested(graph.node):
            sources += node.output if node.op_type in NOISE_SOURCES else []
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
        self._noise = self._reached(sources, frozenset({"Mul"}))

    def of(self, name: str) -> Role:
        role = Role()
        for node, position in self._uses(name):
            self._learn_limits(role, node, position, direct=node.input[position] == name)
            self._learn_meaning(role, node, position)
        is_float = self._types[name].type.tensor_type.elem_type in FLOAT_TYPES
        for node, position in self._uses(name, ops.ARITHMETIC):
            # Nothing is known of another domain's operators, but their integers are mostly counts or indices.
            is_standard = node.domain in ("", "ai.onnx")
            role.parameter |= not (ops.takes_data(node.op_type, position) if is_standard else is_float)
            role.steers |= (node.op_type, position) in (("Dropout", 2), ("Loop", 1))
        role.noise_gains = list(self._noise_gains(name))
        return role

    def _reached(self, start: list[str], through: frozenset[str]) -> set[str]:
        """The tensors that hold these values, moved about or changed by the given operators."""
        pending, seen = list(start), set(start)
        while pending:
            for node, position in self._readers[pending.pop()]:
                if _passes_on(node, position, through):
                    pending += set(filter(None, node.output)) - seen
                    seen.update(filter(None, node.output))
        return seen

    def _uses(self, name: str, through: frozenset[str] = frozenset({"Concat"})) -> Iterator[_Use]:
        for tensor in sorted(self._reached([name], through), key=repr):
            for node, position in self._readers[tensor]:
                if not _passes_on(node, position, through) and node.op_type not in SHAPE_ONLY:
                    yield node, position

    def _learn_limits(self, role: Role, node: onnx.NodeProto, position: int, direct: bool) -> None:
        kind, table, attributes = node.op_type, self._shape(node.input[0]), attributes_of(node)
        if kind in ops.INDEXERS and position == ops.INDEXERS[kind][0]:
            axis = attributes.get("axis", ops.INDEXERS[kind][1])
            sizes = table if axis is None else table[axis:][:1]
            limits = [size for size in (*sizes, role.below) if isinstance(size, int)]
            role.below, role.indexes = min(limits, default=None), True
            role.distinct |= kind.startswith("Scatter")
            role.from_the_end &= kind in ops.INDEX_FROM_THE_END
        elif kind in ops.RECURRENT and position == 4 and len(table) == 3:
            role.lengths_of = table[attributes.get("layout", 0) == 1]
            role.exactly = (role.lengths_of,) if isinstance(role.lengths_of, int) else None
        elif ops.SHAPERS.get(kind) == position or ops.is_setting(kind, position):
            role.setting = True
            result = self._shape(node.output[0])
            if direct and kind in ops.SHAPERS and result and all(isinstance(size, int) for size in result):
                role.exactly = tuple(map(int, result))
        elif kind in ("Add", "Sub", "Mul", "BitShift", "Pow"):
            role.operand = True
            role.minuend |= (kind, position) == ("Sub", 0)

    def _learn_meaning(self, role: Role, node: onnx.NodeProto, position: int) -> None:
        match node.op_type, position:
            case "Div" | "Mod", 1:
                role.divisor = True
            case "Attention", 3:
                role.mask = True
            case "ReverseSequence", 1:
                axis = attributes_of(node).get("time_axis", 0)
                role.lengths_of = next(iter(self._shape(node.input[0])[axis:]), None)
            case ("Resize", 2) | ("Upsample", 1):
                role.scales = True
            case "Resize", 1 if len(node.input) == 2:  # opset 10
                role.scales = True
            case "OneHot", 0:
                role.depth = self._integer(node.input[1]) or self._declared_depth(node)
            case "OneHot", 1:
                role.suggested = self._declared_depth(node)
            case "Equal", _:
                constant = self._integer(node.input[1 - position])
                role.compared_with |= set() if constant is None else {constant}
            case kind, 0 if kind in ops.NEED_POSITIVE:
                role.positive = True
            case kind, _ if ops.SHAPERS.get(kind) == position:
                role.later_shape = self._nearest_fixed_shape(node.output[0])
                role.nearest_sizes = kind == "Resize" and attributes_of(node).get("mode", b"nearest") == b"nearest"

    def _nearest_fixed_shape(self, start: str) -> tuple[int, ...] | None:
        tensors, seen = [start], {start}
        for tensor in tensors:
            shape = self._shape(tensor)
            if shape and all(isinstance(size, int) for size in shape):
                return tuple(map(int, shape))
            results = [name for node, _ in self._readers[tensor] for name in node.output if name not in seen]
            tensors += results
            seen.update(results)
        return None

    def _noise_gains(self, name: str) -> Iterator[int | slice]:
        picks: dict[str, int | slice] = {}
        for node, position in self._readers[name]:
            index = self._integer(node.input[1]) if (node.op_type, position) == ("Gather", 0) else None
            if index is not None:
                picks[node.output[0]] = index
        if name not in self._noise and len(self._shape(name)) <= 1:
            for tensor, pick in (picks or {name: slice(None)}).items():
                products = (node for node, _ in self._uses(tensor) if node.op_type == "Mul")
                if any(not self._noise.isdisjoint(node.input) for node in products):
                    yield pick

    def _declared_depth(self, one_hot: onnx.NodeProto) -> int | None:
        axis = attributes_of(one_hot).get("axis", -1)
        size = next(iter(self._shape(one_hot.output[0])[axis:]), None)
        return size if isinstance(size, int) else None

    def _integer(self, name: str) -> int | None:
        value = self._constants.get(name)
        return int(value) if value is not None and float(value).is_integer() else None

    def _shape(self, name: str) -> tuple[int | str, ...]:
        return (declared_shape(self._types[name]) if name in self._types else None) or ()


def _passes_on(node: onnx.NodeProto, position: int, through: frozenset[str]) -> bool:
    if node.op_type == "Clip" and position > 0:
        return False
    return node.op_type in through or (node.op_type in ops.PASS_THROUGH and position == 0)
