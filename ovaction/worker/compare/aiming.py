"""Puts aimed sets through two versions, and keeps the differences that the usual sets don't account for."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ovaction.worker.cases.aimed.sets import Aim, AimedSet
from ovaction.worker.cases.aimed.weights import is_only_tuned, paired_weights
from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.compare.movements import Movement, by_position
from ovaction.worker.compare.pair import Pair
from ovaction.worker.compare.reach import unreached_weights
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import distance
from ovaction.worker.metrics.engine import evaluate
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.dataflow import has_few_bits, is_quantized
from ovaction.worker.model.values import Value, is_float, widened
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

_MOST_USUAL = 12  # sets that the aimed ones are made from
_ROUNDING = 1e-5  # of an output's largest value
# How far extreme inputs are nudged, to learn what the old version makes of rounding and of a slight change.
_FINE, _ROUGH = 2**-17, 2**-7
_NUDGE_MARGIN = 3
_WIDEST_IN_16_BITS = 1000
_FLIPPED = 0.05  # the share of values that a slight change may flip, where huge inputs make a step of each curve


@dataclass(frozen=True)
class _Usual:
    """The most that the usual sets show of one output."""

    drift: float
    error: float
    magnitude: float

    @classmethod
    def of(cls, movements: Sequence[Movement]) -> "_Usual":
        found = [movement.distance for movement in movements if not movement.unstable]
        drift = max(each.drift or 0.0 for each in found)
        return cls(drift, max(each.largest_error for each in found), max(each.magnitude for each in found))


class AimedStudy:
    """`usual` has the two versions on their usual sets. Ask it first, each time."""

    def __init__(self, usual: Pair) -> None:
        self.usual = usual
        self.pair = Pair(usual.old, usual.new, usual.old.context)
        self.old, self.new = Wiring(usual.old), Wiring(usual.new)
        self.weights = paired_weights(self.old, self.new, usual.outputs.positions)
        self._extreme: set[str] = set()
        self._sweeps: set[str] = set()
        self._nudged: dict[tuple[str, int, float], float | None] = {}  # the drift, by set, output and nudge

    def ask_old(self, session: Session) -> None:
        answered = [shared for shared in self.usual.sets.sets if shared in self.usual.truth]
        usual = ([shared for shared in answered if shared.origin == "generated"] or answered)[:_MOST_USUAL]
        inputs = [shared.old for shared in usual]
        if not (inputs and all(isinstance(value, np.ndarray) for value in inputs[0])):
            return
        self.pair.sets.precision = self.usual.sets.precision
        output_bytes = sum(getattr(value, "nbytes", 0) for value in self.usual.truth(usual[0]) or ())
        # The model's own test reports a rule for its inputs that can't be used.
        with contextlib.suppress(Fault):
            for aimed in Aim(self.old, self.new, inputs, output_bytes).sets(self.weights, self._widest):
                self._ask_old(aimed, session)

    def _ask_old(self, aimed: AimedSet, session: Session) -> None:
        try:
            outputs = session.run(aimed.inputs)
            for size in (_FINE, _ROUGH) if aimed.extreme else ():
                nudged = session.run(_nudged(aimed, size))
                for position, (ours, theirs) in enumerate(zip(nudged, outputs, strict=True)):
                    found = distance(ours, theirs, as_labels=position in self.pair.outputs.labels)
                    self._nudged[aimed.name, position, size] = found.drift
        except Fault:
            return  # nobody promised that these inputs are valid
        shared = self.pair.sets.add(LoadedSet(aimed.name, aimed.inputs, []), "generated", self.pair.old)
        if shared and shared.name == aimed.name:
            self.pair.truth.keep(shared, outputs)
            self._extreme.update([aimed.name] if aimed.extreme else [])
            self._sweeps.update([aimed.name] if aimed.is_sweep else [])

    def ask_new(self, session: Session) -> None:
        pair = self.pair
        faults = evaluate(pair.sets.sets, lambda shared: session.run(shared.new), pair.truth, [self])
        # OpenVINO may give the old version an answer where ONNX defines none.
        pair.sets.measure(shared for shared in pair.sets.sets if shared.name in faults)
        pair.faults = {name: fault for name, fault in faults.items() if name not in pair.sets.undefined}

    def add(self, case: SharedSet, got: list[Value], expected: list[Value]) -> None:
        for output in self.pair.outputs.of(got, expected):
            self.pair.movements.add(case, output)

    @functools.cached_property
    def _rounds_otherwise(self) -> bool:
        """A version with few bits isn't meant to follow the other to extremes, unless both round alike."""
        before, after = ((has_few_bits(side.model), is_quantized(side.model)) for side in (self.old, self.new))
        if before != after:
            return True
        return any(after) and any(pair.differs for pair in self.weights if pair.new.constant.size > 1)

    @property
    def _widest(self) -> float:
        """Quantization is calibrated for real inputs, and takes the place of clips. Float16 overflows."""
        if not self._rounds_otherwise:
            return math.inf
        return 0 if is_quantized(self.old.model) or is_quantized(self.new.model) else _WIDEST_IN_16_BITS

    @functools.cached_property
    def _has_other_weights(self) -> bool:
        return any(pair.old and pair.new.constant.size > 1 and pair.old.key != pair.new.key for pair in self.weights)

    def movements(self, outputs: Collection[str]) -> list[Movement]:
        """Those of these outputs that tell of a change. The usual sets must have been judged."""
        usual = by_position([movement for movement in self.usual.movements.all if not movement.unstable])
        known = {position: _Usual.of(movements) for position, movements in usual.items()}
        differing = [each for each in self.pair.movements.all if each.moved and each.output in outputs]
        suspects = [each for each in differing if not self._is_explained(each, known[each.position])]
        self.pair.movements.hold_to_bounds(suspects)
        if self.pair.new.settings.max_drift:
            for labels in by_position(
                [each for each in self.pair.movements.all if each.labels and each.output in outputs]
            ).values():
                self.pair.movements.excuse_near_ties(labels)
        return [each for each in suspects if each.moved and each.shared.name not in self.pair.sets.undefined]

    @property
    def set_count(self) -> int:
        return len(self.pair.truth) - len(self.pair.faults)

    def unreached(self) -> tuple[str, ...]:
        any_moved = any(not each.distance.equal and not each.unstable for each in self._all_movements)
        return unreached_weights(self.weights, self._answers_otherwise, any_moved)

    @property
    def _all_movements(self) -> list[Movement]:
        return [*self.usual.movements.all, *self.pair.movements.all]

    def _answers_otherwise(self, variant: Version) -> bool:
        """Than the new version did, by as little as one bit."""
        session, outputs = variant.compiled(), self.pair.outputs
        by_set: dict[str, list[Movement]] = defaultdict(list)
        for movement in self._all_movements:
            if movement.shared.name not in self.pair.sets.undefined and not movement.unstable:
                by_set[movement.shared.name].append(movement)
        for movements in by_set.values():
            answer = session.run(movements[0].shared.new)
            # Outputs are post-processed in pairs, so these stand in for the old version's too.
            as_old = [
                answer[outputs.positions.get(position, 0)] for position in range(len(self.old.version.output_names))
            ]
            got = {output.position: output.new for output in outputs.of(answer, as_old)}
            if any(not distance(got[each.position], each.new).equal for each in movements):
                return True
        return False

    def _is_explained(self, movement: Movement, usual: _Usual) -> bool:
        """By rounding, or as more of what the usual sets show."""
        found, factor = movement.distance, 4 if self._rounds_otherwise else 2
        if found.fault == "nan":
            return _is_finite_where(movement.new, movement.old)
        if found.fault in ("norm", "values") and is_float(movement.old):
            rounding = _ROUNDING * max(usual.magnitude, found.magnitude)
            if found.largest_error <= max(rounding, factor * usual.error):
                return True
        if found.drift is not None and found.drift <= factor * usual.drift:
            return True
        # Labels can hide a slight change from the usual sets.
        has_moved = usual.drift > _ROUNDING or bool(movement.labels and self._has_other_weights)
        if has_moved and movement.shared.name in self._sweeps and self._is_only_tuned:
            return True
        return movement.shared.name in self._extreme and self._is_magnified(movement, usual, has_moved)

    @functools.cached_property
    def _is_only_tuned(self) -> bool:
        return is_only_tuned(self.old, self.new, self.weights)

    def _is_magnified(self, movement: Movement, usual: _Usual, has_moved: bool) -> bool:
        size = _ROUGH if has_moved else _FINE
        drift, nudged = movement.distance.drift, self._nudged[movement.shared.name, movement.position, size]
        if nudged is None or drift is None:
            return nudged is None
        allowed = _NUDGE_MARGIN * max(nudged * max(1, usual.drift / size), usual.drift)
        return (_drift_without_flips(movement) if has_moved else drift) <= allowed


def _nudged(aimed: AimedSet, size: float) -> list[Value]:
    inputs, random = list(aimed.inputs), np.random.default_rng(0)
    for position in aimed.extreme:
        value = inputs[position]
        with np.errstate(over="ignore"):
            inputs[position] = np.asarray(value * random.uniform(1 - size, 1 + size, value.shape)).astype(value.dtype)
    return inputs


def _is_finite_where(new: Value, old: Value) -> bool:
    """Where the old version has no number, it is no oracle."""
    return bool(np.isfinite(widened(new))[np.isfinite(widened(old))].all())


def _drift_without_flips(movement: Movement) -> float:
    new, old = widened(movement.new).ravel(), widened(movement.old).ravel()
    # A flip in a softmax moves two values.
    count = min(max(2, round(_FLIPPED * old.size)), old.size // 2)
    with np.errstate(invalid="ignore"):
        flipped = np.argsort(-np.abs(new - old))[:count]
    new[flipped] = old[flipped]
    return distance(new, old, bool(movement.labels)).drift or 0.0
