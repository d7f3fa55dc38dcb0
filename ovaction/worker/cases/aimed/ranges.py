"""Which values an aimed set may give an input, by its type, its role and the user's rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ovaction.config.schema import InputRule
from ovaction.worker.cases.generate.values import NARROW_INTEGERS, Input

_WIDEST = 2**31 - 1  # OpenVINO computes wider integers in 32 bits


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_real: bool
    is_data: bool  # any value in the range is as good as another
    chooses_rows: bool  # as tokens do, and not as positions
    allows_zero: bool

    def holds(self, values: Any) -> Any:
        is_whole = self.is_real or values == np.floor(values)
        return (values >= self.low) & (values <= self.high) & is_whole & (self.allows_zero | (values != 0))

    def spread(self, unit: Any) -> Any:
        """Integers from all over the range, with both of its ends."""
        values = np.array(np.floor(self.low + unit * (self.high - self.low + 1)))
        values.flat[:2] = (self.high, self.low)
        return values

    def beside(self, value: float, sign: int, unit: Any) -> Any:
        """On one side of the value, from very near to a few times its size away."""
        room = max(self.high - value if sign > 0 else value - self.low, 0)
        farthest = min(3 * abs(value) or 1, room)
        # Half are near, and half anywhere. A lone value is far.
        is_near = np.arange(unit.size).reshape(unit.shape) % 2 == 1
        away = farthest * np.where(is_near, 0.005**unit, 0.1 + 0.9 * unit)
        if self.is_real:
            return value + sign * away
        return np.floor(value + away) + 1 if sign > 0 else np.ceil(value - away) - 1


def range_of(given: Input, rule: InputRule | None, sets_sizes: bool) -> Range | None:
    """None for an input that must keep its usual values. With `sets_sizes`, a large one could take any memory."""
    role, rule = given.role, rule or InputRule()
    chooses_rows = bool(role.indexes or role.depth)
    is_fixed = _gives_values(rule) or role.exactly or role.distinct or role.setting or role.scales
    has_a_job = given.convention not in (None, "state", "positions", "type ids") or role.mask or given.is_lengths
    # An integer may be a row's number by a detour, so it still gets the values that the graph names.
    is_parameter = role.parameter and given.is_real
    if is_fixed or has_a_job or is_parameter or role.steers or role.noise_gains or given.dtype.kind in "bOc":
        return None
    low, high = _limits_of(given)
    rows = min(filter(None, (role.below, role.depth)), default=None)
    if chooses_rows or role.positive:
        low, high = 0, high if rows is None else min(high, rows - 1)
    if rule.range:
        low, high = max(low, rule.range[0]), min(high, rule.range[1])
    is_convention = given.convention in ("positions", "type ids")
    is_data = not (chooses_rows or is_convention or role.parameter or sets_sizes)
    return Range(low, high, given.is_real, is_data, chooses_rows and not is_convention, not role.divisor)


def holds_flags(given: Input, rule: InputRule | None) -> bool:
    """Booleans that may be all alike. A lone one is a switch, which the usual sets try both ways."""
    is_free = rule is None or not (_gives_values(rule) or rule.range)
    return is_free and given.dtype.kind == "b" and given.unit.size > 1 and not (given.is_mask or given.role.steers)


def _gives_values(rule: InputRule) -> bool:
    return rule.value is not None or bool(rule.file)


def _limits_of(given: Input) -> tuple[float, float]:
    name = given.dtype.name
    if name in NARROW_INTEGERS:
        return (0 if name.startswith("u") else -NARROW_INTEGERS[name] - 1), NARROW_INTEGERS[name]
    if given.dtype.kind in "iu":
        return max(np.iinfo(given.dtype).min, -_WIDEST), min(np.iinfo(given.dtype).max, _WIDEST)
    largest = float(np.finfo(given.dtype if given.dtype.kind == "f" and "8" not in name else np.float16).max)
    return -largest, largest
