"""Seeded inputs for a model: a short series of candidates, of which the reference picks a valid one."""

import hashlib
import math
import re
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from ovaction.config.schema import InputRule
from ovaction.errors import did_you_mean
from ovaction.worker.compare import is_float
from ovaction.worker.datasets import Value, bad_data, check_inputs
from ovaction.worker.faults import Fault, native_text
from ovaction.worker.generate.roles import Role, Roles
from ovaction.worker.generate.shapes import LADDER, STATE, input_shapes
from ovaction.worker.graph import fed_inputs, text_of

MAX_VALUES = 2**27  # in all inputs together

# What to do with inputs that neither the graph nor their name explains.
Style = Literal["usual", "ones", "zeros", "counting", "above-one"]
_STYLES: tuple[Style, ...] = ("usual", "ones", "zeros", "counting", "above-one")
_NARROW_INTEGERS = {"int4": 7, "uint4": 15, "int2": 1, "uint2": 3}
_WORDS = ("red", "green", "blue", "one", "two", "three", "sun", "moon")


class Generator:
    def __init__(
        self, graph: onnx.GraphProto, types: dict[str, onnx.ValueInfoProto], rules: dict[str, InputRule]
    ) -> None:
        self.ports = fed_inputs(graph)
        names = [text_of(port.name) for port in self.ports]
        for name in rules.keys() - names:
            raise bad_data(f'A rule sets the input "{name}", which the model lacks.{did_you_mean(name, names)}')
        for port, name in zip(self.ports, names, strict=True):
            if not port.type.tensor_type.elem_type:
                raise Fault("no-inputs", f'the input "{name}" is not a tensor')
        roles = Roles(graph, types)
        self._roles = [roles.of(port.name) for port in self.ports]
        given = {p.name: _given(rules[p.name], p) for p in self.ports if p.name in rules}
        self._given = {name: array for name, array in given.items() if array is not None}
        self._rules = rules | {name: replace(rules[name], shape=array.shape) for name, array in self._given.items()}

    def candidates(self, seed: int, draw: int = 0) -> Iterator[list[Value]]:
        ladder = dict.fromkeys(tuple(input_shapes(self.ports, self._rules, size)) for size in LADDER)
        fitting = [shapes for shapes in ladder if sum(map(math.prod, shapes)) <= MAX_VALUES]
        if not fitting:
            raise Fault("no-inputs", f"its inputs would hold more than {MAX_VALUES:,} values, the limit")
        tried = set()
        for style in _STYLES:
            for shapes in fitting if style == "usual" else fitting[:1]:
                values = self._values(shapes, style, f"{seed} {draw}")
                check_inputs(values, self.ports, "The input rules")
                mark = hashlib.sha256(repr(shapes).encode())
                for value in values:
                    mark.update(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
                if mark.digest() not in tried:
                    tried.add(mark.digest())
                    yield values

    def _values(self, shapes: tuple[tuple[int, ...], ...], style: Style, seed: str) -> list[Value]:
        values = []
        for port, shape, role in zip(self.ports, shapes, self._roles, strict=True):
            name, dtype = text_of(port.name), _dtype(port)
            unit = _uniform(f"{seed} {name}", shape)
            rule = self._rules.get(name, InputRule())
            if name in self._given:
                made = self._given[name]
            elif rule.value is not None:
                made = _convert(rule.value, dtype, name)
            elif rule.range:
                low, high = rule.range
                made = low + unit * (high - low) if is_float(np.empty(0, dtype)) else _between(unit, low, high)
            else:
                made = _by_purpose(name.lower(), dtype, unit, role, style, shapes)
            values.append(np.broadcast_to(made, shape).astype(dtype, order="C"))
        return values


def _dtype(port: onnx.ValueInfoProto) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def _uniform(seed: str, shape: tuple[int, ...]) -> Any:
    """In [0, 1). NumPy promises a stable stream only for the raw bits, and 24 of them are exact in float32."""
    bits = np.random.PCG64(int.from_bytes(hashlib.sha256(seed.encode()).digest())).random_raw(math.prod(shape))
    return ((bits >> np.uint64(40)) / 2**24).reshape(shape)


def _between(unit: Any, low: float, high: float) -> Any:
    return np.floor(math.ceil(low) + unit * (math.floor(high) - math.ceil(low) + 1)).astype(np.int64)


def _by_purpose(name: str, dtype: Any, unit: Any, role: Role, style: Style, shapes: tuple[tuple[int, ...], ...]) -> Any:
    if dtype.kind == "O":
        return np.array(_WORDS, object)[_between(unit, 0, len(_WORDS) - 1)]
    if role.exactly and len(role.exactly) in (1, unit.size):
        return np.array(role.exactly if unit.ndim else role.exactly[0])
    is_real = is_float(np.empty(0, dtype)) and not role.indexes
    if (conventional := _by_name(name, is_real, unit, shapes)) is not None:
        return conventional if role.below is None else np.minimum(conventional, role.below - 1)
    if is_real:
        return unit + (style == "above-one")
    if dtype.kind == "b":
        # A lone flag is a switch, such as training_mode, and off is its plain setting.
        return unit < 0.5 if unit.size > 1 else style == "ones"
    counting = np.arange(unit.size).reshape(unit.shape)
    if role.distinct:
        return np.indices(unit.shape).sum(axis=0) % (role.below or 1)
    if style in ("ones", "zeros", "counting"):
        return {"ones": 1, "zeros": 0, "counting": counting}[style]
    if role.setting:
        return _between(unit, 1, 2)
    if role.operand and not role.indexes:
        return _between(unit, 1, 9) + 10 * role.minuend
    highest = min(_NARROW_INTEGERS.get(dtype.name, 99), (role.below or 100) - 1)
    return _between(unit, 1 if highest > 9 else 0, highest)


def _by_name(name: str, is_real: bool, unit: Any, shapes: tuple[tuple[int, ...], ...]) -> Any:
    if "mask" in name:
        return 1
    if re.search(r"type_ids?$|segment_ids?$", name) or (is_real and STATE.search(name) and "hidden_states" not in name):
        return 0
    if re.search(r"^sr$|sampl(e|ing)_?rate", name):
        return 16000
    if is_real:
        return 1 if re.search(r"^(speed|scales|\w*(length|noise)_scale\w*|scale_factor)$", name) else None
    if re.search(r"position_ids?$", name) and unit.ndim:
        return np.arange(unit.shape[-1])
    if re.search(r"(^|_)len(gth)?s?$", name) and (sequence := next((s for s in shapes if len(s) > 1), None)):
        return sequence[1]
    return None


def _given(rule: InputRule, port: onnx.ValueInfoProto) -> Value:
    """The whole array, where the rule gives one."""
    try:
        if rule.file and rule.file.endswith(".npy"):
            array = np.load(rule.file, allow_pickle=False)
        elif rule.file:
            array = numpy_helper.to_array(onnx.load_tensor(rule.file, format="protobuf"))
        elif isinstance(rule.value, list):
            array = _convert(rule.value, _dtype(port), port.name)
        else:
            return None
        array = array if rule.shape is None else array.reshape(rule.shape)
    except Fault:
        raise
    except Exception as error:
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
