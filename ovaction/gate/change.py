"""What a model that still works does differently, and whether someone has accepted that."""

import hashlib

from ovaction.config.plan import Plan
from ovaction.gate.entries import Entry
from ovaction.gate.interface import in_a_line, interface_differences
from ovaction.records.changes import Change, Concern, ModelDifference, OutputDrift, Timing
from ovaction.records.terms import Record


class Measured(Record, frozen=True):
    """What only a run with both sides can tell."""

    difference: ModelDifference | None = None
    timing: Timing | None = None
    circumstances: str = ""  # what differs between the sides, other than the model


def change_between(before: Entry, after: Entry, measured: Measured, plan: Plan) -> Change | None:
    interface = interface_differences(before.interface, after.interface)
    difference, timing = measured.difference, measured.timing
    if not (interface or difference or timing):
        return None
    max_drift = plan.settings.max_drift
    found: dict[Concern, bool] = {
        "interface": any(one.breaks for one in interface),
        "outputs": difference is not None and _outputs_moved(difference, max_drift),
        "time": timing is not None and timing.slower,
        "memory": timing is not None and timing.larger,
    }
    concerns = tuple(concern for concern, applies in found.items() if applies)
    token = _token(before, after, measured)
    reasons = [acceptance.reason for acceptance in plan.accepts if acceptance.token == token]
    sizes = difference.sizes if difference else None
    return Change(
        token=token,
        accepted=bool(reasons),
        interface=tuple(map(in_a_line, interface)),
        ports=tuple(interface),
        drift=difference.drift if difference else None,
        time_ratio=timing.time.value if timing and timing.time else None,
        memory_ratio=timing.memory_ratio if timing else None,
        size_ratio=sizes[1] / sizes[0] if sizes and sizes[0] else None,
        concerns=concerns,
        reason=reasons[-1] if reasons else None,
        max_drift=max_drift,
        difference=difference,
        timing=timing,
    )


def _outputs_moved(difference: ModelDifference, max_drift: float | None) -> bool:
    return difference.problem is not None or not all(_is_allowed(output, max_drift) for output in difference.outputs)


def _is_allowed(output: OutputDrift, max_drift: float | None) -> bool:
    if output.same:
        return True
    if output.problem or output.drift is None or max_drift is None:
        return False
    return output.drift <= max_drift


def _token(before: Entry, after: Entry, measured: Measured) -> str:
    """From contents and not from measurements, so that every machine finds the same one."""
    facts = f"{before.digest} {after.digest} {measured.circumstances}"
    return hashlib.sha256(facts.encode()).hexdigest()[:16]
