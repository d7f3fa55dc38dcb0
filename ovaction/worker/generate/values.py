"""The values of one input that no rule sets. `unit` is the input's own array of random numbers from [0, 1)."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ovaction.worker.compare import is_float
from ovaction.worker.generate.recipes import Recipe
from ovaction.worker.generate.roles import Role
from ovaction.worker.generate.shapes import STATE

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
