"""What the movements of two versions' outputs come to, as the fields of a `ModelDifference`."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.records.changes import LostSets, OutputDrift
from ovaction.text import one_line
from ovaction.worker.compare.movements import Movement, by_position, top1_agreement
from ovaction.worker.compare.pair import Pair

_LISTED_SETS = 12
_MOST_NOTES = 12


def output_drift(movements: Sequence[Movement]) -> OutputDrift:
    """Of one output. A set on which it is unstable counts only if all are."""
    name, telling = movements[0].output, [movement for movement in movements if not movement.unstable]
    if not telling:
        return OutputDrift(name, problem=f"{movements[0].unstable}, so it can't be compared by value")
    worst = max(_leading(telling), key=lambda movement: movement.severity)
    drifts = {m.shared.name: m.distance.drift for m in telling if m.distance.drift is not None}
    listed = sorted(drifts, key=drifts.__getitem__, reverse=True)[:_LISTED_SETS]
    by_set = {key: drift for key, drift in drifts.items() if key in listed}
    found = OutputDrift(name, data_set=worst.shared.name, top1_agreement=top1_agreement(telling), by_set=by_set)
    if worst.same:
        return replace(found, drift=worst.distance.drift or 0.0, same=True)
    return replace(found, drift=worst.distance.drift, problem=worst.distance.problem)


def _leading(movements: list[Movement]) -> list[Movement]:
    """Real inputs give the figure, unless they miss the change. What has no drift counts on any inputs."""
    real = [movement for movement in movements if movement.shared.origin == "sample"]
    if not real or (any(each.moved for each in movements) and not any(each.moved for each in real)):
        return movements
    return real + [movement for movement in movements if movement.moved and movement.distance.drift is None]


def with_aimed(usual: OutputDrift, movements: Sequence[Movement], max_drift: float) -> OutputDrift:
    """`movements` are those of aimed sets that tell of a change."""
    if not movements:
        return usual
    aimed = output_drift(movements)
    if passes(aimed, max_drift) and not usual.same:
        return usual
    by_set = dict(itertools.islice((aimed.by_set | usual.by_set).items(), _LISTED_SETS))
    return replace(aimed, top1_agreement=usual.top1_agreement, by_set=by_set, only_aimed=True)


def passes(output: OutputDrift, max_drift: float) -> bool:
    return output.same or (output.drift is not None and output.drift <= max_drift)


def why_no_inputs(pair: Pair) -> str:
    if pair.truth.faults:
        name, fault = next(iter(pair.truth.faults.items()))
        return f"The old model runs on none of the inputs. {name}: {fault.message}"
    if pair.sets.untaken:
        return "No set of inputs fits both models, since they take different inputs."
    return f"The two models can't be compared: {pair.sets.why_none}. Give the model samples, or a rule for its inputs."


def lost_sets(pair: Pair) -> LostSets | None:
    failed = [shared for shared in pair.sets.sets if shared.name in pair.faults]
    if pair.samples and pair.samples.faults:
        name, fault = next(iter(pair.samples.faults.items()))
        return LostSets(len(pair.samples.faults) + len(failed), name, {}, fault.message)
    if not failed:
        return None
    inputs = zip(pair.new.interface.inputs, failed[0].new, strict=True)
    shapes = {port.name: value.shape for port, value in inputs if hasattr(value, "shape")}
    return LostSets(len(failed), failed[0].name, shapes, pair.faults[failed[0].name].message)


def notes_on(pair: Pair) -> tuple[str, ...]:
    notes = list(pair.samples.notes) if pair.samples else []
    notes += [f"Left out: {fault.message}" for fault in pair.sets.unreadable[:1]]
    if pair.sets.untaken:
        notes.append(f"Left out, since only one of the models takes them: {_some(pair.sets.untaken)}.")
    if pair.truth.faults:
        notes.append(f"Left out, since the old model fails on them: {_some(list(pair.truth.faults))}.")
    for movements in by_position(pair.movements.all).values():
        unstable = [movement for movement in movements if movement.unstable]
        if 0 < len(unstable) < len(movements):
            where = _some([movement.shared.name for movement in unstable])
            notes.append(f'The output "{unstable[0].output}" {unstable[0].unstable}, and was not compared on: {where}.')
    if pair.old.ir != pair.new.ir:
        notes.append("One is an IR and the other is not, so their operators and weights are not listed.")
    if pair.movements.unmeasured:
        notes.append("The reference didn't run the old model, so the bounds allow for the precision alone.")
    return tuple(one_line(note, 500) for note in notes[:_MOST_NOTES])


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return "; ".join(distinct[:3]) + (f"; and {len(distinct) - 3} more" if distinct[3:] else "")
