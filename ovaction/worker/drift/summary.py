"""Sums up the movements of two versions' outputs, and says what was left out."""

from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.records.drift import OutputDrift
from ovaction.text import counted, one_line
from ovaction.worker.drift.input_sets import SharedSets
from ovaction.worker.drift.movements import Movement, Outputs, top1_agreement

_LISTED_SETS = 12
_MOST_NOTES = 12


def output_drift(movements: Sequence[Movement]) -> OutputDrift:
    """Of one output. A set on which it is unstable counts only if all are."""
    name, telling = movements[0].output, [movement for movement in movements if not movement.unstable]
    if not telling:
        return OutputDrift(name, problem=f"{movements[0].unstable}, so it can't be compared by value")
    worst = max(telling, key=lambda movement: movement.severity)
    drifts = {m.shared.name: m.distance.drift for m in telling if m.distance.drift is not None}
    listed = sorted(drifts, key=drifts.__getitem__, reverse=True)[:_LISTED_SETS]
    by_set = {key: drift for key, drift in drifts.items() if key in listed}
    found = OutputDrift(name, data_set=worst.shared.name, top1_agreement=top1_agreement(telling), by_set=by_set)
    if worst.same:
        return replace(found, drift=worst.distance.drift or 0.0, same=True)
    return replace(found, drift=worst.distance.drift, problem=worst.distance.problem)


def why_no_inputs(sets: SharedSets, before: Outputs) -> str:
    if before.faults:
        name, fault = next(iter(before.faults.items()))
        return f"The old model runs on none of the inputs. {name}: {fault.message}"
    if sets.untaken:
        return "No set of inputs fits both models, since they take different inputs."
    return f"The two models can't be compared: {sets.why_none}. Give the model samples, or a rule for its inputs."


def lost_sets(after: Outputs) -> str | None:
    if not after.faults:
        return None
    name, fault = next(iter(after.faults.items()))
    count = counted(len(after.faults), "set")
    return f"The new model fails on {count} of inputs that the old one runs. {name}: {fault.message}"


def notes_on(
    sets: SharedSets, before: Outputs, by_output: Sequence[Sequence[Movement]], unmeasured: bool
) -> tuple[str, ...]:
    notes = []
    if sets.untaken:
        notes.append(f"Left out, since only one of the models takes them: {_some(sets.untaken)}.")
    if before.faults:
        notes.append(f"Left out, since the old model fails on them: {_some(list(before.faults))}.")
    for movements in by_output:
        unstable = [movement for movement in movements if movement.unstable]
        if 0 < len(unstable) < len(movements):
            where = _some([movement.shared.name for movement in unstable])
            notes.append(f'The output "{unstable[0].output}" {unstable[0].unstable}, and was not compared on: {where}.')
    if unmeasured:
        notes.append("The reference didn't run the old model, so the bounds allow for the precision alone.")
    return tuple(one_line(note, 500) for note in notes[:_MOST_NOTES])


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return "; ".join(distinct[:3]) + (f"; and {len(distinct) - 3} more" if distinct[3:] else "")
