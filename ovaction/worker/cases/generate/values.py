"""The values of one input that no rule sets: in the first set, and in the later sets and the corners."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ovaction.worker.cases.generate.recipes import STATE, Recipe
from ovaction.worker.cases.generate.roles import Role
from ovaction.worker.model.values import is_float

NARROW_INTEGERS = {"int4": 7, "uint4": 15, "int2": 1, "uint2": 3}
_WORDS = ("red", "green", "blue", "one", "two", "three", "sun", "moon")
_GAIN = re.compile(r"^(speed|scales|\w*(length|noise)_scale\w*|scale_factor)$")
_TRUE_MASK = re.compile(r"masks?(?![a-z])")
SAMPLE_RATES = (16000, 8000)

Convention = Literal["mask", "type ids", "state", "sample rate", "gain", "positions", "lengths"]


@dataclass
class Input:
    """An input, with the shape that it has in one set."""

    name: str
    dtype: Any
    role: Role
    unit: Any
    length: int | None = None  # of the sequence that the set holds

    @property
    def is_real(self) -> bool:
        return is_float(np.empty(0, self.dtype)) and not self.role.indexes

    @property
    def convention(self) -> Convention | None:
        """What its name says."""
        name = self.name.lower()
        if "mask" in name:
            return "mask"
        if re.search(r"type_ids?$|segment_ids?$", name):
            return "type ids"
        if self.is_real and STATE.search(name) and "hidden_states" not in name:
            return "state"
        if re.search(r"^sr$|sampl(e|ing)_?rate", name):
            return "sample rate"
        if self.is_real:
            return "gain" if _GAIN.search(name) else None
        if re.search(r"position_ids?$", name) and self.unit.ndim:
            return "positions"
        return "lengths" if re.search(r"(^|_)len(gth)?s?$", name) and self.length is not None else None

    @property
    def is_mask(self) -> bool:
        """`masked_image` is none, and a single value can't be padded."""
        return (self.role.mask or bool(_TRUE_MASK.search(self.name.lower()))) and self.unit.shape[-1:] > (1,)

    @property
    def is_lengths(self) -> bool:
        return self.length is not None and (self.convention == "lengths" or self.role.lengths_of is not None)


def between(unit: Any, low: float, high: float) -> Any:
    return np.floor(math.ceil(low) + unit * (math.floor(high) - math.ceil(low) + 1)).astype(np.int64)


def first_values(given: Input, recipe: Recipe) -> Any:
    """Baselines rely on these, so they must never change."""
    role, unit = given.role, given.unit
    if given.dtype.kind == "O":
        return np.array(_WORDS, object)[between(unit, 0, len(_WORDS) - 1)]
    if role.exactly and len(role.exactly) in (1, unit.size):
        return np.array(role.exactly if unit.ndim else role.exactly[0])
    if given.convention:
        conventional = _conventional(given)
        return conventional if role.below is None else np.minimum(conventional, role.below - 1)
    return unnamed_values(given, recipe)


def _conventional(given: Input) -> Any:
    if given.convention == "positions":
        return np.arange(given.unit.shape[-1])
    constants = {"mask": 1, "gain": 1, "sample rate": SAMPLE_RATES[0], "lengths": given.length}
    return constants.get(given.convention or "", 0)


def unnamed_values(given: Input, recipe: Recipe) -> Any:
    role, unit, style = given.role, given.unit, recipe.style
    if given.is_real:
        return unit + (style == "above-one")
    if given.dtype.kind == "b":
        # A lone flag is a switch, such as training_mode, and off is its plain setting.
        return unit < 0.5 if unit.size > 1 else style == "ones"
    if recipe.later_shapes and role.later_shape and unit.shape == (len(role.later_shape),):
        return np.array(role.later_shape)
    if role.distinct:
        return np.indices(unit.shape).sum(axis=0) % (role.below or 1)
    if style in ("ones", "zeros", "counting"):
        return {"ones": 1, "zeros": 0, "counting": np.arange(unit.size).reshape(unit.shape)}[style]
    if role.setting:
        return between(unit, 1, 2)
    if role.operand and not role.indexes:
        return between(unit, 1, 9) + 10 * role.minuend
    highest = min(NARROW_INTEGERS.get(given.dtype.name, 99), (role.below or 100) - 1)
    return between(unit, 1 if highest > 9 else 0, highest)


_MOST_SWITCH_VALUES = 4
_WIDEST = 2**40  # beyond 32 bits, and exact in the float64 through which references compute
# Exact in every float type. The halves are ties for rounding.
_TIED = np.array([-1.5, -0.5, 0, 0.5, 1, 2.5])


def values_for(given: Input, recipe: Recipe, is_first: bool) -> Any:
    role = given.role
    if given.dtype.kind == "O":
        return first_values(given, recipe)
    if recipe.switch and recipe.switch.input == given.name:
        return _scales(given, recipe.switch.value) if role.scales else recipe.switch.value
    if role.scales and recipe.resizes:
        return _scales(given, 2)
    if is_first or role.scales:
        return first_values(given, recipe)
    values = np.broadcast_to(_later_values(given, recipe), given.unit.shape).copy()
    for gain in role.noise_gains if recipe.quiet else ():
        values.reshape(-1)[gain] = 0
    return values


def switch_values(given: Input, first: Any) -> Sequence[float]:
    """The other values of an input that chooses what the model does."""
    role = given.role
    if role.scales:
        # Exact in binary, so that no size or coordinate is a matter of rounding.
        return [factor for factor in (2, 0.5) if (_scales(given, factor) != first).any()]
    if first.size != 1 or role.steers or given.dtype.kind == "O":
        return []
    if given.dtype.kind == "b":
        return [not first.item()]
    known = set(SAMPLE_RATES) if given.convention == "sample rate" else set()
    if given.dtype.kind in "iu" and not role.parameter:
        known |= role.compared_with
    return sorted(known - {first.item()})[:_MOST_SWITCH_VALUES]


def _scales(given: Input, factor: float) -> Any:
    """An image's batch and channels keep their size."""
    scales = np.full(given.unit.size, float(factor))
    scales[: 2 if scales.size > 2 else 0] = 1
    return scales.reshape(given.unit.shape)


def _later_values(given: Input, recipe: Recipe) -> Any:
    role, convention = given.role, given.convention
    if given.is_mask and (convention or given.dtype.kind == "b"):
        size = given.unit.shape[-1]
        return np.arange(size) < _row_lengths(given.unit.shape[:-1], size)[..., None] if recipe.padded else 1
    if given.is_lengths and given.length:
        return _row_lengths(given.unit.shape, given.length) if recipe.padded else given.length
    if role.suggested and recipe.whole_tables:
        return role.suggested
    if (role.below or role.depth) and recipe.whole_tables and convention != "positions":
        return _indices(given, recipe)
    if role.exactly or convention == "sample rate" or (convention and not recipe.varied):
        return first_values(given, recipe)
    if convention in ("gain", "positions", "type ids"):
        return _varied(given, recipe)
    plain = unnamed_values(given, recipe)
    if role.parameter or role.indexes or given.dtype.kind == "b":
        return plain
    return _floats(given, recipe, plain) if given.is_real else _integers(given, recipe, plain)


def _row_lengths(shape: tuple[int, ...], full: int) -> Any:
    """The first row of several is whole, as in a padded batch, and none is empty."""
    rows = shape[0] if shape else 1
    shares = np.array([1, 0.4, 0.7] if rows > 1 else [0.6])
    lengths = np.maximum(1, full * np.resize(shares, rows)).astype(np.int64)
    return lengths.reshape((rows,) + (1,) * (len(shape) - 1)) if shape else lengths[0]


def _indices(given: Input, recipe: Recipe) -> Any:
    role = given.role
    size = min(filter(None, (role.below, role.depth)))
    if role.distinct:
        indices = np.array(unnamed_values(given, recipe))
    else:
        # A float is exact only so far, and an index must fit its type.
        most = 2**8 if given.dtype.kind not in "iu" else np.iinfo(given.dtype).max
        highest = min(size - 1, most) if given.dtype.kind != "b" else min(size - 1, 1)
        indices = np.array(between(given.unit, 0, highest))
        indices.flat[-1:] = highest
    fits_negative = given.dtype.kind == "i" and size <= np.iinfo(given.dtype).max
    if recipe.corner == "negative indices" and role.from_the_end and fits_negative and not role.distinct:
        return indices - size
    return indices


def _varied(given: Input, recipe: Recipe) -> Any:
    if given.convention == "gain":
        return 0.75 + given.unit / 2
    if given.convention == "positions":
        positions = first_values(given, recipe) + 3
        return np.minimum(positions, given.role.below - 1) if given.role.below else positions
    return between(given.unit, 0, min(2, given.role.below or 2) - 1)


def _floats(given: Input, recipe: Recipe, plain: Any) -> Any:
    unit, role = given.unit, given.role
    reach = recipe.magnitude if recipe.corner == "large floats" else recipe.signed
    values = np.array(plain, float)
    if recipe.signed and not role.positive:
        values = np.array((2 * unit - 1) * reach)
        values.flat[:1] = -np.abs(values.flat[:1])
    elif recipe.corner == "large floats":
        values *= reach
    match recipe.corner:
        case "ties":
            choices = _TIED[_TIED > 0] if role.positive or role.divisor or not recipe.signed else _TIED
            return choices[between(unit, 0, len(choices) - 1)]
        case "zeros" if not role.divisor:
            return 0
        case "NaN":
            values.flat[::5] = np.nan
        case "infinity":
            values.flat[::5] = np.copysign(np.inf, values.flat[::5])
    return values


def _integers(given: Input, recipe: Recipe, plain: Any) -> Any:
    unit, role, dtype = given.unit, given.role, given.dtype
    if role.compared_with and unit.size == 1:
        return plain
    values = np.array(np.broadcast_to(plain, unit.shape), np.int64)
    match recipe.corner:
        case "wide integers" if dtype.name not in NARROW_INTEGERS:
            # Half the range leaves room for a sum.
            widest = min(_WIDEST, np.iinfo(dtype).max // (2 if role.operand else 1))
            values = np.array(between(unit, 1, widest**recipe.magnitude))
        case "ties":
            values = np.array(between(unit, 1, 2) if dtype.name != "int2" else values)
        case "zeros" if not role.divisor:
            return 0
    if recipe.signed and dtype.name.startswith("int") and not role.positive:
        # Another part of the random number than the one that chose the size.
        negative = np.array(unit * 2**12 % 1 < 0.5)
        negative.flat[:1] = not role.divisor
        return np.where(negative, -values, values)
    return values
