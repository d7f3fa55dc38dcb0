"""Sets that are aimed at a change, and those of their differences that the usual sets don't account for."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ovaction.gate.verdict import Limits, is_within
from ovaction.records.results import Finding
from ovaction.worker.cases.aimed.sets import Aim, AimedSet
from ovaction.worker.cases.aimed.weights import is_only_tuned, paired_weights
from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.engine import Reply, Series, Side, in_turn
from ovaction.worker.compare.noise import held_to_bounds, without_near_ties
from ovaction.worker.compare.reach import unreached_weights
from ovaction.worker.compare.sets import OutputMetrics, SetSeries
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import distance
from ovaction.worker.metrics.drift import CaseDrift, by_position
from ovaction.worker.metrics.parts import Parts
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
    def of(cls, drifts: Sequence[CaseDrift]) -> "_Usual":
        found = [drift.distance for drift in drifts if not drift.unstable]
        drift = max(each.drift or 0.0 for each in found)
        return cls(drift, max(each.largest_error for each in found), max(each.magnitude for each in found))


class AimedSeries(Series[SharedSet]):
    """Its sets are made from the usual ones, so it comes after them."""

    def __init__(self, usual: SetSeries) -> None:
        super().__init__(usual.context)
        old, new = usual.sets.old, usual.sets.new
        self._usual, self.sets, self._metrics = usual, SharedSets(old, new), OutputMetrics(old, new)
        self.old, self.new = Wiring(old), Wiring(new)
        self.weights = paired_weights(self.old, self.new, self._metrics.outputs.positions)
        self._extreme: set[str] = set()
        self._parts: dict[SharedSet, Parts] = {}
        self._sweeps: set[str] = set()
        self._nudged: dict[tuple[str, int, float], float | None] = {}  # the drift, by set, output and nudge

    def replies(self, side: Side, session: Session) -> Iterator[tuple[SharedSet, Reply | Fault]]:
        if side == "new":
            return in_turn(self.answered["old"], lambda case: session.run(case.new))
        return self._old_replies(session)

    def _old_replies(self, session: Session) -> Iterator[tuple[SharedSet, list[Value]]]:
        answered = self._usual.answered["old"]
        usual = ([case for case in answered if case.origin == "generated"] or answered)[:_MOST_USUAL]
        inputs = [case.old for case in usual]
        if not (inputs and all(isinstance(value, np.ndarray) for value in inputs[0])):
            return
        self.sets.precision = self._usual.sets.precision
        output_bytes = sum(getattr(value, "nbytes", 0) for value in self._usual.old_reply(usual[0]) or ())
        for aimed in Aim(self.old, self.new, inputs, output_bytes).sets(self.weights, self._widest):
            try:
                outputs = self._with_nudges(aimed, session)
            except Fault:
                continue  # nobody promised that these inputs are valid
            case = self.sets.add(LoadedSet(aimed.name, aimed.inputs, []), "generated", self.sets.old)
            if case and case.name == aimed.name and case not in self.kept:
                self._extreme.update([aimed.name] if aimed.extreme else [])
                self._sweeps.update([aimed.name] if aimed.is_sweep else [])
                yield case, outputs

    def _with_nudges(self, aimed: AimedSet, session: Session) -> list[Value]:
        """Gives the old version's outputs, and notes how far they move when extreme inputs are nudged."""
        outputs = session.run(aimed.inputs)
        for size in (_FINE, _ROUGH) if aimed.extreme else ():
            nudged = session.run(_nudged(aimed, size))
            for position, (ours, theirs) in enumerate(zip(nudged, outputs, strict=True)):
                found = distance(ours, theirs, as_labels=position in self._metrics.outputs.labels)
                self._nudged[aimed.name, position, size] = found.drift
        return outputs

    @functools.cached_property
    def lost(self) -> dict[SharedSet, Fault]:
        """The sets on which only the new version fails. OpenVINO may answer where ONNX defines no answer."""
        self.sets.measure(self.faults["new"])
        return {case: fault for case, fault in self.faults["new"].items() if case.name not in self.sets.undefined}

    def compare(self, case: SharedSet, new: Reply, old: Reply) -> None:
        for output in self._metrics.outputs.of(new, old):
            self._metrics.drift.add(case, output)
            # A larger drift shows by itself, and extreme values would drown all others.
            if case.name not in self._extreme and is_within(
                output.distance.drift, Limits(self.sets.new.settings.max_drift)
            ):
                parts = self._parts[case] = self._parts.get(case) or Parts(self.sets.old, self.sets.new)
                parts.add(output)

    def findings(self, outputs: Collection[str]) -> list[Finding]:
        """Of the first valid set on which a part of one of these outputs dies or drifts."""
        if self._rounds_otherwise:
            return []
        for case, parts in self._parts.items():
            found = [replace(each, data_set=case.name) for each in parts.findings if each.output in outputs]
            self.sets.measure([case] if found else [])
            if found and case.name not in self.sets.undefined:
                return found
        return []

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

    def drifts(self, usual: Sequence[CaseDrift], outputs: Collection[str]) -> list[CaseDrift]:
        """The drifts of these outputs that tell of a change, and any new NaN. `usual` are those of the usual sets."""
        known = {at: _Usual.of(each) for at, each in by_position(one for one in usual if not one.unstable).items()}
        own = [each for each in self._metrics.drift.drifts if each.output in outputs or self._is_plain_nan(each, known)]
        suspects = [each for each in own if each.moved and not self._is_explained(each, known[each.position])]
        held = dict(zip(suspects, held_to_bounds(suspects, self.sets), strict=True))
        if self.sets.new.settings.max_drift:
            for labels in by_position(each for each in own if each.labels).values():
                excused = without_near_ties([held.get(each, each) for each in labels], self._metrics.drift, self.sets)
                held |= {before: after for before, after in zip(labels, excused, strict=True) if before in held}
        return [each for each in held.values() if each.moved and each.case.name not in self.sets.undefined]

    @property
    def set_count(self) -> int:
        return len(self.kept) - len(self.lost)

    def unreached(self, usual: Sequence[CaseDrift]) -> tuple[str, ...]:
        """The weights that differ, and that no input has reached."""
        drifts = [each for each in (*usual, *self._stable_drifts()) if not each.unstable]
        any_moved = any(not each.distance.equal for each in drifts)
        return unreached_weights(self.weights, functools.partial(self._answers_otherwise, drifts), any_moved)

    def _is_plain_nan(self, drift: CaseDrift, known: Collection[int]) -> bool:
        return drift.distance.new_nan and drift.case.name not in self._extreme and drift.position in known

    def _stable_drifts(self) -> list[CaseDrift]:
        """All but those that the reference, where it was asked, found to change with chance or rounding."""

        def is_stable(drift: CaseDrift) -> bool:
            return (drift.case.bounds or {}).get(self.sets.old.output_names[drift.position], True) is not None

        return list(filter(is_stable, self._metrics.drift.drifts))

    def _answers_otherwise(self, known: Sequence[CaseDrift], variant: Version) -> bool:
        """Whether this variant gives other outputs than the new version did, even by one bit."""
        session, outputs = variant.compiled(), self._metrics.outputs
        by_set: dict[str, list[CaseDrift]] = defaultdict(list)
        for drift in known:
            if drift.case.name not in self.sets.undefined:
                by_set[drift.case.name].append(drift)
        for drifts in by_set.values():
            answer = session.run(drifts[0].case.new)
            # Outputs are post-processed in pairs, so these stand in for the old version's too.
            as_old = [
                answer[outputs.positions.get(position, 0)] for position in range(len(self.old.version.output_names))
            ]
            got = {output.position: output.new for output in outputs.of(answer, as_old)}
            if any(not distance(got[each.position], each.new).equal for each in drifts):
                return True
        return False

    def _is_explained(self, drift: CaseDrift, usual: _Usual) -> bool:
        """Whether it is rounding, or only more of what the usual sets show."""
        found, factor = drift.distance, 4 if self._rounds_otherwise else 2
        if found.fault == "nan":
            return _is_finite_where(drift.new, drift.old)
        if found.fault in ("norm", "values") and is_float(drift.old):
            rounding = _ROUNDING * max(usual.magnitude, found.magnitude)
            if found.largest_error <= max(rounding, factor * usual.error):
                return True
        if found.drift is not None and found.drift <= factor * usual.drift:
            return True
        # Labels can hide a slight change from the usual sets.
        has_moved = usual.drift > _ROUNDING or bool(drift.labels and self._has_other_weights)
        if has_moved and drift.case.name in self._sweeps and self._is_only_tuned:
            return True
        return drift.case.name in self._extreme and self._is_magnified(drift, usual, has_moved)

    @functools.cached_property
    def _is_only_tuned(self) -> bool:
        return is_only_tuned(self.old, self.new, self.weights)

    def _is_magnified(self, drift: CaseDrift, usual: _Usual, has_moved: bool) -> bool:
        """Whether a nudge of the same extreme inputs moves the old version about as far."""
        size = _ROUGH if has_moved else _FINE
        found, nudged = drift.distance.drift, self._nudged[drift.case.name, drift.position, size]
        if nudged is None or found is None:
            return nudged is None
        allowed = _NUDGE_MARGIN * max(nudged * max(1, usual.drift / size), usual.drift)
        return (_drift_without_flips(drift) if has_moved else found) <= allowed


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


def _drift_without_flips(drift: CaseDrift) -> float:
    new, old = widened(drift.new).ravel(), widened(drift.old).ravel()
    # A flip in a softmax moves two values.
    count = min(max(2, round(_FLIPPED * old.size)), old.size // 2)
    with np.errstate(invalid="ignore"):
        flipped = np.argsort(-np.abs(new - old))[:count]
    new[flipped] = old[flipped]
    return distance(new, old, bool(drift.labels)).drift or 0.0
