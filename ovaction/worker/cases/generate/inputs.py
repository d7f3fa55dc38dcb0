"""Seeded inputs for a model, made to a recipe and to the user's rules."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from ovaction.config.schema import InputRule
from ovaction.errors import did_you_mean
from ovaction.worker.cases.generate.recipes import LADDER, STYLES, Recipe, Shape, Sizes, Switch, input_shapes
from ovaction.worker.cases.generate.roles import Role, Roles
from ovaction.worker.cases.generate.values import Input, between, switch_values, values_for
from ovaction.worker.faults import Fault, bad_data, native_text, raise_machine_trouble
from ovaction.worker.model.data_sets import check_inputs
from ovaction.worker.model.graph import declared_shape, fed_inputs, text_of, with_nested
from ovaction.worker.model.values import Value, is_float


def ruled_values(rule: InputRule, given: Input) -> Any:
    """None where the rule leaves them open."""
    if rule.value is not None:
        return _convert(rule.value, given.dtype, given.name)
    if not rule.range:
        return None
    low, high = rule.range
    if is_float(np.empty(0, given.dtype)):
        return low + given.unit * (high - low)
    return between(given.unit, low, high)


def dtype_of(port: onnx.ValueInfoProto) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def ruled_array(rule: InputRule, port: onnx.ValueInfoProto) -> Value:
    """The whole array, where the rule gives one."""
    try:
        if rule.file and rule.file.endswith(".npy"):
            array = np.load(rule.file, allow_pickle=False)
        elif rule.file:
            array = numpy_helper.to_array(onnx.load_tensor(rule.file, format="protobuf"))
        elif isinstance(rule.value, list):
            array = _convert(rule.value, dtype_of(port), port.name)
        else:
            return None
        array = array if rule.shape is None else array.reshape(rule.shape)
    except Fault:
        raise
    except Exception as error:
        raise_machine_trouble(error)
        raise bad_data(f'The rule for the input "{port.name}" can\'t be used: {native_text(error)}.') from None
    check_inputs([array], [port], "The input rules")
    return array


def _convert(value: Any, dtype: Any, name: str) -> Value:
    try:
        array = np.array(value, dtype)
        if is_float(array) or array.tolist() == value:
            return array
    except (ValueError, OverflowError, TypeError):
        pass
    raise bad_data(f'The value that a rule gives the input "{name}" is not of its type, {dtype.name}.')


MAX_VALUES = 2**27  # in all inputs of one set
_TOO_LARGE = f"its inputs would hold more than {MAX_VALUES:,} values, the limit"
_MOST_SWITCHES = 8


class Generator:
    def __init__(
        self, graph: onnx.GraphProto, types: dict[str, onnx.ValueInfoProto], rules: dict[str, InputRule], seed: int
    ) -> None:
        self.ports, self.seed = fed_inputs(graph), seed
        names = [text_of(port.name) for port in self.ports]
        for name in rules.keys() - names:
            raise bad_data(f'A rule sets the input "{name}", which the model lacks.{did_you_mean(name, names)}')
        for port, name in zip(self.ports, names, strict=True):
            if not port.type.tensor_type.elem_type:
                raise Fault("no-inputs", f'the input "{name}" is not a tensor')
        # This operator reads a mask only as a length, leaves its cache undefined beyond that, and limits its batches.
        self.has_plain_rows = all(node.op_type != "GroupQueryAttention" for node in with_nested(graph.node))
        roles = Roles(graph, types)
        self.roles = [roles.of(port.name) for port in self.ports]
        arrays = {port.name: ruled_array(rules[port.name], port) for port in self.ports if port.name in rules}
        self._arrays = {name: array for name, array in arrays.items() if array is not None}
        self._rules = rules | {name: replace(rules[name], shape=array.shape) for name, array in self._arrays.items()}

    def candidates(self, draw: int = 0) -> Iterator[tuple[Recipe, list[Value]]]:
        """For the first set, the likeliest first."""
        ladder = [Sizes(size) for size in LADDER if self._fits(Sizes(size))]
        if not ladder:
            raise Fault("no-inputs", _TOO_LARGE)
        recipes = [Recipe(sizes, "usual", draw) for sizes in ladder]
        recipes += [Recipe(ladder[0], style, draw) for style in STYLES[1:]]
        if any(role.later_shape and not role.exactly for role in self.roles):
            with_shapes = [dataclasses.replace(recipe, later_shapes=True) for recipe in recipes]
            recipes = with_shapes if self._picks_channels(self.values(recipes[0])) else recipes + with_shapes
        tried = set()
        for usual in recipes:
            recipe, values = usual, self.values(usual)
            if self._resizes_channels(values):
                recipe = dataclasses.replace(usual, resizes=True)
                values = self.values(recipe)
            digest = digest_of(values)
            if digest not in tried:
                tried.add(digest)
                yield recipe, values

    def values(self, recipe: Recipe, stream: str | None = None) -> list[Value]:
        """Each stream has other random numbers. The first set has none."""
        if not self._fits(recipe.sizes):
            raise Fault("no-inputs", _TOO_LARGE)
        values = []
        for given in self._inputs(recipe, stream):
            made = self._arrays.get(given.name)
            if made is None:
                made = ruled_values(self._rules.get(given.name, InputRule()), given)
            if made is None:
                made = values_for(given, recipe, is_first=stream is None)
            values.append(np.broadcast_to(made, given.unit.shape).astype(given.dtype, order="C"))
        check_inputs(values, self.ports, "The input rules")
        return values

    def switches(self, first: Recipe) -> list[Switch]:
        found = []
        for given, usual in zip(self._inputs(first, None), self.values(first), strict=True):
            if not self._has_ruled_values(given.name):
                found += [Switch(given.name, value) for value in switch_values(given, usual)]
        return found[:_MOST_SWITCHES]

    def _has_ruled_values(self, name: str) -> bool:
        rule = self._rules.get(name, InputRule())
        return (rule.value, rule.range, rule.file) != (None, None, None)

    def _resizes_channels(self, values: list[Value]) -> bool:
        """Valid by ONNX, but no model that takes its scales as an input is meant for that."""
        return any(
            role.scales and value.size > 2 and (value.flat[:2] != 1).any() and not self._has_ruled_values(port.name)
            for port, role, value in zip(self.ports, self.roles, values, strict=True)
        )

    def _picks_channels(self, values: list[Value]) -> bool:
        """Likewise for sizes. OpenVINO refuses these in this one mode, so no baseline holds a pass on them."""
        return any(
            role.nearest_sizes and value.size > 2 and role.later_shape and tuple(value.flat[:2]) != role.later_shape[:2]
            for role, value in zip(self.roles, values, strict=True)
        )

    def _fits(self, sizes: Sizes) -> bool:
        return self.count(sizes) <= MAX_VALUES

    def count(self, sizes: Sizes) -> int:
        """Of the values in all inputs."""
        return sum(map(math.prod, input_shapes(self.ports, self._rules, sizes)))

    def described(self, shapes: list[Shape]) -> list[Input]:
        return list(self._shaped(shapes, 0, ""))

    def _inputs(self, recipe: Recipe, stream: str | None) -> Iterator[Input]:
        return self._shaped(input_shapes(self.ports, self._rules, recipe.sizes), recipe.draw, stream)

    def _shaped(self, shapes: list[Shape], draw: int, stream: str | None) -> Iterator[Input]:
        for port, shape, role in zip(self.ports, shapes, self.roles, strict=True):
            name, dtype = text_of(port.name), dtype_of(port)
            seed = f"{self.seed} {draw} {name}"
            # A parameter that is valid in the first set may be so by luck.
            is_kept = stream is None or (role.parameter and not role.indexes)
            unit = _uniform(seed if is_kept else f"{seed} {stream}", shape)
            yield Input(name, dtype, role, unit, self._length(None if stream is None else role, shapes))

    def _length(self, role: Role | None, shapes: list[Shape]) -> int | None:
        """That of the sequence: as the graph has it, or else the second dimension of the first input that has one."""
        dim = role and role.lengths_of
        if isinstance(dim, int):
            return dim
        for port, shape in zip(self.ports, shapes, strict=True):
            declared = declared_shape(port) or ()
            if dim != "?" and dim in declared:
                return shape[declared.index(dim)]
        return next((shape[1] for shape in shapes if len(shape) > 1), None)


def digest_of(values: list[Value]) -> bytes:
    digest = hashlib.sha256(repr([value.shape for value in values]).encode())
    for value in values:
        digest.update(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
    return digest.digest()


def _uniform(seed: str, shape: Shape) -> Any:
    """In [0, 1). NumPy promises a stable stream only for the raw bits, and 24 of them are exact in float32."""
    bits = np.random.PCG64(int.from_bytes(hashlib.sha256(seed.encode()).digest())).random_raw(math.prod(shape))
    return ((bits >> np.uint64(40)) / 2**24).reshape(shape)
