"""What the drifts of single cases come to, as the fields of a `ModelDifference`."""

import itertools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ovaction.gate.verdict import Limits, is_within
from ovaction.records.changes import LostSets, ModelDifference, OutputDrift
from ovaction.text import counted, one_line
from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.compare.sets import SetSeries
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.drift import CaseDrift, SameCount, by_position, worst_of

_LISTED_SETS = 12
_MOST_NOTES = 12


def output_drift(drifts: Sequence[CaseDrift], top1: SameCount | None = None) -> OutputDrift:
    """Sums up the drifts of one output. A set on which it is unstable counts only if all are."""
    name, telling = drifts[0].output, [drift for drift in drifts if not drift.unstable]
    if not telling:
        return OutputDrift(name, problem=f"{drifts[0].unstable}, so it can't be compared by value")
    worst = worst_of(_leading(telling))
    figures = {each.case.name: each.distance.drift for each in telling if each.distance.drift is not None}
    listed = sorted(figures, key=figures.__getitem__, reverse=True)[:_LISTED_SETS]
    by_set = {key: figure for key, figure in figures.items() if key in listed}
    found = OutputDrift(name, data_set=worst.case.name, top1_agreement=top1.share if top1 else None, by_set=by_set)
    if worst.same:
        return replace(found, drift=worst.distance.drift or 0.0, same=True)
    return replace(found, drift=worst.distance.drift, problem=worst.distance.problem, new_nan=worst.distance.new_nan)


def _leading(drifts: list[CaseDrift]) -> list[CaseDrift]:
    """Real inputs give the figure, unless they miss the change. What has no drift counts on any inputs."""
    real = [drift for drift in drifts if drift.case.origin == "sample"]
    if not real or (any(each.moved for each in drifts) and not any(each.moved for each in real)):
        return drifts
    return real + [drift for drift in drifts if drift.moved and drift.distance.drift is None]


def with_aimed(usual: OutputDrift, drifts: Sequence[CaseDrift], limits: Limits) -> OutputDrift:
    """`drifts` are those of aimed sets that tell of a change."""
    if not drifts:
        return usual
    aimed = output_drift(drifts)
    if is_within(aimed.drift, limits) and not usual.same:
        return usual
    by_set = dict(itertools.islice((aimed.by_set | usual.by_set).items(), _LISTED_SETS))
    return replace(aimed, top1_agreement=usual.top1_agreement, by_set=by_set, only_aimed=True)


def why_no_inputs(usual: SetSeries) -> str:
    if usual.faults["old"]:
        case, fault = next(iter(usual.faults["old"].items()))
        return f"The old model runs on none of the inputs. {case.name}: {fault.message}"
    if usual.sets.untaken:
        return "No set of inputs fits both models, since they take different inputs."
    why = usual.sets.why_none
    return f"The two models can't be compared: {why}. Give the model samples, or a rule for its inputs."


def lost_sets(sets: SharedSets, faults: Mapping[SharedSet, Fault]) -> LostSets | None:
    """`faults` are those of the new version."""
    if not faults:
        return None
    first, fault = next(iter(faults.items()))
    inputs = zip(sets.new.interface.inputs, first.new, strict=True)
    shapes = {port.name: value.shape for port, value in inputs if hasattr(value, "shape")}
    return LostSets(len(faults), first.name, shapes, fault.message)


def with_lost(difference: ModelDifference, lost: LostSets | None) -> ModelDifference:
    if lost is None or difference.lost:
        return difference
    facts = f"The new model fails on {counted(lost.count, 'set')} of inputs that the old one runs."
    return replace(difference, lost=lost, problem=f"{facts} {lost.first}: {lost.error}")


def notes_on(usual: SetSeries, samples: SampleSeries | None, drifts: Sequence[CaseDrift]) -> tuple[str, ...]:
    """Sentences on what wasn't compared."""
    sets, notes = usual.sets, list(samples.notes) if samples else []
    notes += [f"Left out: {fault.message}" for fault in sets.unreadable[:1]]
    if sets.untaken:
        notes.append(f"Left out, since only one of the models takes them: {_some(sets.untaken)}.")
    if usual.faults["old"]:
        names = [case.name for case in usual.faults["old"]]
        notes.append(f"Left out, since the old model fails on them: {_some(names)}.")
    for of_output in by_position(drifts).values():
        unstable = [drift for drift in of_output if drift.unstable]
        if 0 < len(unstable) < len(of_output):
            where = _some([drift.case.name for drift in unstable])
            notes.append(f'The output "{unstable[0].output}" {unstable[0].unstable}, and was not compared on: {where}.')
    if any(drift.unmeasured for drift in drifts) and not sets.old.ir:
        notes.append("The reference didn't run the old model, so the bounds allow for the precision alone.")
    return tuple(one_line(note, 500) for note in notes[:_MOST_NOTES])


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return "; ".join(distinct[:3]) + (f"; and {len(distinct) - 3} more" if distinct[3:] else "")
