"""Which weight of the new version is which of the old, and where the two differ by more than rounding."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from ovaction.worker.cases.aimed.wiring import Constant, Wiring
from ovaction.worker.model import operators as ops
from ovaction.worker.model.dataflow import FLOAT_TYPES, attributes_of
from ovaction.worker.model.values import is_float

_SAMPLE = 64  # values, by which a weight is recognised
_CHUNK = 2**20
_SLIGHT = 0.05
_ROUNDING = 2**-8  # a step of bfloat16, or half a step of 8 bits
# Converters to float16 hold values to this range. Masks use any number beyond it for minus infinity.
_LEAST, _ENDLESS = 1e-7, 1e4


class Weight:
    def __init__(self, constant: Constant, wiring: Wiring, transposed: bool = False) -> None:
        self.constant, self.wiring, self._transposed = constant, wiring, transposed
        self.name = constant.name
        self.shape = tuple(constant.tensor.dims)[:: -1 if transposed else 1]
        self.is_float = constant.tensor.data_type in FLOAT_TYPES
        self.uses = list(wiring.uses(constant.name))

    def read(self) -> Any:
        return self.constant.read().T if self._transposed else self.constant.read()

    @functools.cached_property
    def sample(self) -> Any:
        places = np.linspace(0, self.constant.size - 1, min(_SAMPLE, self.constant.size)).astype(np.int64)
        return np.nan_to_num(self.read().flat[places].astype(np.float64), posinf=_ENDLESS, neginf=-_ENDLESS)

    @functools.cached_property
    def key(self) -> object:
        """Equal for equal weights. One number is the same weight only where it has the same job."""
        return self.shape, self.sample.tobytes(), self.jobs if self.constant.size == 1 else None

    @property
    def jobs(self) -> frozenset[tuple[str, int]]:
        return frozenset((node.op_type, position) for node, position in self.uses)

    @property
    def surroundings(self) -> object:
        """Its jobs, and the neighbours whose own constants an optimiser could fold into it."""
        wiring, nodes = self.wiring, [node for node, _ in self.uses]
        before = [wiring.makers[name] for node in nodes for name in node.input if name in wiring.makers]
        after = [reader for node in nodes for name in node.output for reader, _ in wiring.uses(name)]
        weighted = [node for node in (*before, *after) if any(map(wiring.constant, node.input[1:] or node.input))]
        return self.jobs, {node.op_type for node in weighted} - {"Cast", "Identity"}

    @property
    def lookups(self) -> list[NodeProto]:
        """The nodes that take rows from it."""
        gathers = [node for node, position in self.uses if node.op_type.startswith("Gather") and position == 0]
        return [node for node in gathers if attributes_of(node).get("axis", 0) in (0, -len(self.shape))]


@dataclass(eq=False)
class WeightPair:
    old: Weight | None  # None for a weight that was added
    new: Weight

    @functools.cached_property
    def by_row(self) -> Any:
        """For each row that both have: its largest difference beyond rounding, as a share of the value or the scale."""
        new = np.atleast_1d(self.new.read())
        old = np.atleast_1d(self.old.read()) if self.old else np.zeros_like(new)
        rows, step = min(len(old), len(new)), max(1, _CHUNK // new[:1].size)
        scale = _scale_of(old if self.old else new)
        blocks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
        return np.concatenate([_beyond_rounding(new[block], old[block], scale) for block in blocks])

    @property
    def differs(self) -> bool:
        return bool(self.by_row.any()) and not self._was_fused()

    @property
    def lost_rows(self) -> bool:
        return self.old is not None and self.old.shape[:1] > self.new.shape[:1]

    def worst_rows(self, most: int, only_the_worst: bool = False) -> Any:
        """The worst first. Mild changes would dilute those, so they can be left out."""
        rows = np.argsort(-self.by_row, kind="stable")[:most]
        least = self.by_row.max() / 2 if only_the_worst else 0
        return rows[self.by_row[rows] > least]

    def undone(self) -> Any:
        """The new weight with the old values. In a table, mild changes stay, so that they can't stand for the worst.

        A slight change is overdone, or else a label or a quantizer's step would swallow it though inputs do reach it.
        """
        values = np.array(self.new.read())
        if self.old is None:
            return np.zeros_like(values)
        is_table = self.new.lookups or self.old.shape != self.new.shape
        rows = np.flatnonzero(self.by_row >= self.by_row.max() / 2) if is_table else ...
        old, worst = self.old.read()[rows], self.by_row.max()
        is_threshold = any(op_type in ops.COMPARISONS | ops.CLIPS for op_type, _ in self.new.jobs)
        with np.errstate(all="ignore"):
            is_slight = worst < 1 and is_float(values) and not is_threshold
            values[rows] = values[rows] + (old - values[rows]) / worst if is_slight else old
        return values

    def _was_fused(self) -> bool:
        """That changes all its values, and takes a neighbour away."""
        if self.old is None or self.old.surroundings == self.new.surroundings:
            return False
        return bool(np.mean(self.old.sample != self.new.sample) > 0.5)


def _scale_of(values: Any) -> float:
    """The largest value, unless that is an outlier."""
    sizes = np.abs(values.flat[:: 1 + values.size // 2**14].astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(min(sizes.max(), 8 * np.median(sizes))) if sizes.size else 1.0


def _beyond_rounding(new: Any, old: Any, scale: float) -> Any:
    by_row = np.zeros(len(new))
    new, old = new.reshape(len(new), -1), old.reshape(len(old), -1)
    with np.errstate(all="ignore"):
        unequal = np.flatnonzero((new != old).any(axis=1))
        ours, theirs = new[unequal].astype(np.float64), old[unequal].astype(np.float64)
        if is_float(new) or is_float(old):
            limits = (-_ENDLESS, _ENDLESS if new.dtype != old.dtype else np.inf)
            ours, theirs = np.clip(ours, *limits), np.clip(theirs, *limits)
            allowed = _ROUNDING * np.maximum(np.abs(theirs), scale) + _LEAST
        else:
            is_quantized = new.dtype.itemsize == 1 and new.dtype != bool
            allowed = float(is_quantized)
        error, sizes = np.abs(ours - theirs), np.maximum(np.abs(theirs), scale)
        excused = (error <= allowed) & np.isfinite(error) | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        by_row[unequal] = np.where(excused, 0, np.nan_to_num(error / sizes, nan=1e300)).max(axis=1, initial=0)
    return by_row


def paired_weights(old: Wiring, new: Wiring, outputs: dict[int, int]) -> list[WeightPair]:
    """Those that lead to these outputs. A weight with no counterpart was folded or rearranged, or else added."""
    before, after = _live_weights(old, outputs.keys()), _live_weights(new, outputs.values())
    alike, named = defaultdict(list), {weight.name: weight for weight in before}
    for weight in before:
        alike[weight.key].append(weight)
    kept = {weight.key for weight in after}
    gone = [weight for weight in before if weight.key not in kept]
    pairs, unknown = [], []
    for weight in after:
        namesake, twins = named.get(weight.name), alike[weight.key]
        is_reused = twins and namesake not in twins and namesake not in gone
        if namesake and not is_reused and _are_comparable(namesake, weight):
            pairs.append(WeightPair(namesake, weight))
        elif twins:
            pairs.append(WeightPair(twins[0] if len(twins) == 1 else _equal_one(twins, weight), weight))
        else:
            unknown.append(weight)
    taken = {pair.old for pair in pairs}
    spare = [weight for weight in gone if weight not in taken]
    pairs += _by_likeness(spare, unknown)
    if not spare and _operators(old) <= _operators(new):
        pairs += (WeightPair(None, weight) for weight in unknown if len(set(weight.sample)) > 1)
    return pairs


def is_only_tuned(old: Wiring, new: Wiring, weights: Sequence[WeightPair]) -> bool:
    """Whether the operators and the lone numbers are the same, and no weight has moved far."""
    return _operators(old) == _operators(new) and all(
        pair.old and pair.by_row.max() <= (_SLIGHT if pair.new.constant.size > 1 else 0) for pair in weights
    )


def _live_weights(wiring: Wiring, positions: Any) -> list[Weight]:
    live = wiring.sources(wiring.model.graph.output[position].name for position in positions)
    not_numbers = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
    constants = [each for each in wiring.constants if each.size and each.tensor.data_type not in not_numbers]
    return [Weight(constant, wiring) for constant in constants if constant.name in live]


def _are_comparable(old: Weight, new: Weight) -> bool:
    """A table may have gained or lost rows. A quantized weight means something else than its source."""
    is_table = all(each.shape and (each.lookups or ("Slice", 0) in each.jobs) for each in (old, new))
    fits = old.shape == new.shape or (is_table and old.shape[1:] == new.shape[1:])
    return bool(fits) and old.is_float == new.is_float and (math.prod(new.shape) > 1 or old.jobs == new.jobs)


def _equal_one(twins: Sequence[Weight], weight: Weight) -> Weight:
    if weight.constant.size <= _SAMPLE:
        return twins[0]
    return next((twin for twin in twins if np.array_equal(twin.read(), weight.read())), twins[0])


def _by_likeness(spare: Sequence[Weight], unknown: Sequence[Weight]) -> Iterator[WeightPair]:
    turned = [Weight(each.constant, each.wiring, transposed=True) for each in spare if len(each.shape) == 2]
    for weight in unknown:
        candidates = [each for each in (*spare, *turned) if _are_comparable(each, weight)]
        if candidates:
            yield WeightPair(min(candidates, key=functools.partial(_unlikeness, weight)), weight)


def _unlikeness(weight: Weight, other: Weight) -> float:
    return float(np.abs(weight.sample - other.sample).sum()) if weight.shape == other.shape else math.inf


def _operators(wiring: Wiring) -> Counter[object]:
    """With their numeric attributes, such as an epsilon."""
    nodes = [node for node in wiring.nodes if node.op_type != "Constant"]
    return Counter((node.op_type, *(each.f for each in node.attribute)) for node in nodes)
