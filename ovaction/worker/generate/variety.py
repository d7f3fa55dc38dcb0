"""How the later sets, and the corners, depart from the first set's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ovaction.worker.generate.recipes import Recipe
from ovaction.worker.generate.values import NARROW_INTEGERS, SAMPLE_RATES, Input, between, first_values, unnamed_values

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
