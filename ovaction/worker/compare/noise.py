"""Whether a difference is only noise. Each function gives the drifts anew, with `same` or `unstable` where due."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ovaction.records.checks import Bound
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.metrics.drift import CaseDrift, DriftMetric, by_position, worst_of
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.model.dataflow import random_tensors
from ovaction.worker.model.values import converted, is_float
from ovaction.worker.noise.noise import grade_of

_MOST_TIES = 0.6  # of an output's labels; even a toss of a coin leaves half of them as they were


def with_pooled_labels(metric: DriftMetric, sets: SharedSets) -> list[CaseDrift]:
    """A set may hold a single label, so an output's drift is the share of all its labels that differ."""
    max_drift, pooled = sets.new.settings.max_drift, {}
    for of_output in by_position(drift for drift in metric.drifts if drift.labels).values():
        excused = of_output
        if max_drift and max_drift < _share_of_flips(of_output, metric):
            excused = without_near_ties(of_output, metric, sets)
        share = _share_of_flips(excused, metric)
        for before, after in zip(of_output, excused, strict=True):
            pooled[before] = replace(after, distance=replace(after.distance, drift=0.0 if after.same else share))
    return [pooled.get(drift, drift) for drift in metric.drifts]


def without_near_ties(of_output: Sequence[CaseDrift], metric: DriftMetric, sets: SharedSets) -> list[CaseDrift]:
    """Where drift is allowed, so are as many flips of an output's labels as float16 causes in the reference."""
    if _share_of_flips(of_output, metric) > _MOST_TIES:
        return list(of_output)
    name = sets.old.output_names[of_output[0].position]
    flipped = [drift.case for drift in of_output if drift.moved]
    bounds = {made.name: made.bounds[name] for made in sets.measured(flipped, "f16") if name in made.bounds}

    def excused(drift: CaseDrift) -> CaseDrift:
        bound = bounds[drift.case.name]
        return replace(drift, same=bound is None or drift.flips <= bound.outliers / 2)

    return [excused(drift) if drift.case.name in bounds else drift for drift in of_output]


def _share_of_flips(of_output: Sequence[CaseDrift], metric: DriftMetric) -> float:
    position = of_output[0].position
    flips = sum(drift.flips for drift in of_output if drift.moved) + metric.dropped_flips[position]
    return flips / (sum(drift.labels for drift in of_output) + metric.dropped_labels[position])


def without_rounding(
    drifts: Sequence[CaseDrift],
    sets: SharedSets,
    matters: Callable[[CaseDrift], bool],
    most_excused: float,
    in_parts: Collection[str],
) -> list[CaseDrift]:
    """Asks the reference for no further bound for an output that has already moved beyond one.

    `in_parts` are the outputs of which a part has moved. Whether that counts depends on the whole bound.
    """
    suspects = [drift for drift in drifts if drift.moved and matters(drift)]
    held: dict[CaseDrift, CaseDrift] = {}

    def hold(chosen: list[CaseDrift]) -> None:
        held.update(zip(chosen, held_to_bounds(chosen, sets), strict=True))

    def still_open() -> list[CaseDrift]:
        moved = {drift.position for drift in held.values() if drift.moved}
        return [drift for drift in suspects if drift not in held and drift.position not in moved]

    hold([drift for drift in suspects if drift.case.bounds is not None])
    if sets.is_smooth:
        held |= {drift: drift for drift in still_open() if (drift.distance.drift or 0.0) > most_excused}
        plain = [drift for drift in still_open() if drift.distance.fault == "norm" and drift.output not in in_parts]
        least = {drift: _least_bound(drift, sets) for drift in plain}
        held |= {one: replace(one, bound=least[one], same=True) for one in plain if _is_within(one, least[one])}
        hold(list(map(worst_of, by_position(still_open()).values())))
    hold(still_open())
    return [held.get(drift, drift) for drift in drifts]


def held_to_bounds(drifts: Sequence[CaseDrift], sets: SharedSets) -> list[CaseDrift]:
    """Asks the reference for the bounds that are missing."""
    if not drifts:
        return []
    sets.measure([drift.case for drift in drifts])
    random = random_tensors(sets.old.file.proto)
    return [_held(drift, sets, sets.old.graph.output[drift.position].name in random) for drift in drifts]


def _held(drift: CaseDrift, sets: SharedSets, is_random: bool) -> CaseDrift:
    bounds, name = drift.case.bounds, sets.old.output_names[drift.position]
    is_unstable = is_random if bounds is None else name in bounds and bounds[name] is None
    if is_unstable:
        why = "depends on a random operator" if is_random else "changes with the least rounding"
        return replace(drift, unstable=why)
    if drift.distance.fault not in ("norm", "values"):
        return drift
    bound = _least_bound(drift, sets) if bounds is None else bounds.get(name)
    return replace(drift, bound=bound, same=_is_within(drift, bound), unmeasured=bounds is None)


def _least_bound(drift: CaseDrift, sets: SharedSets) -> Bound | None:
    """What a measured bound comes to where the reference shows no noise."""
    if not is_float(drift.old):
        return None
    grade = grade_of(sets.precision, sets.old.computed_types)
    return Bound(grade.rtol, grade.share * drift.distance.magnitude, grade.name, relative_rms=grade.share)


def _is_within(drift: CaseDrift, bound: Bound | None) -> bool:
    if bound is None:
        return False
    new = converted(drift.new, drift.old.dtype)
    return new is not None and compare(new, drift.old, bound, "", "").passed


def capped(drifts: Sequence[CaseDrift], most_excused: float) -> list[CaseDrift]:
    """A quantized model's bound can be wider than damage moves it, so it excuses only so much drift."""

    def is_beyond(drift: CaseDrift) -> bool:
        allowed = drift.bound.relative_rms if drift.bound else None
        return min(allowed or 0.0, drift.distance.drift or 0.0) > most_excused

    return [replace(drift, same=False) if is_beyond(drift) else drift for drift in drifts]
