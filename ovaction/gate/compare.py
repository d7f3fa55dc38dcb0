"""The gate's one question: what differs between a model as it was and as it is? Pure functions of two entries."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from ovaction.gate.entries import CheckEntry, Entry
from ovaction.ports import earlier_names
from ovaction.records.checks import CheckFault
from ovaction.records.terms import Record
from ovaction.text import counted

# A known error may grow by this factor, which leaves room for another CPU's rounding.
MOST_ERROR_GROWTH = 10

_GRAVITY: dict[CheckFault | None, int] = {None: 0, "values": 1, "norm": 1, "nan": 2, "shape": 3, "type": 4}
_NO_OUTPUT = 5
_FAULTS: dict[CheckFault | None, str] = {
    "values": "has wrong values",
    "norm": "has wrong values",
    "nan": "has a NaN or an infinity",
    "shape": "has a wrong shape",
    "type": "has a wrong type",
    "error": "can't be computed",
    "bad-data": "has unusable data",
}


class Trend(Record, frozen=True):
    # "unproven": it passes, but only because the checks that failed are gone.
    direction: Literal["same", "worse", "better", "unproven"]
    note: str = ""
    check: CheckEntry | None = None  # the first that got worse


class CheckPairs:
    """Finds each check's earlier self, across a renaming of its output."""

    def __init__(self, before: Entry, after: Entry) -> None:
        self._before = before
        self._earlier = {(check.set, check.output): check for check in before.checks}
        self._names: dict[str, str] = {}
        if before.interface and after.interface and before.interface != after.interface:
            self._names = earlier_names(before.interface.outputs, after.interface.outputs)
        self._later = {(check.set, self.earlier_output(check)): check for check in after.checks}
        self._still_made = {(name, _whole_output(output)) for name, output in self._later}
        self._is_unchanged = bool(before.digest) and (before.digest, before.data) == (after.digest, after.data)

    def earlier_output(self, check: CheckEntry) -> str:
        return self._names.get(check.output, check.output)

    def earlier(self, check: CheckEntry) -> CheckEntry | None:
        return self._earlier.get((check.set, self.earlier_output(check)))

    def later(self, check: CheckEntry) -> CheckEntry | None:
        return self._later.get((check.set, check.output))

    def is_still_made(self, check: CheckEntry) -> bool:
        return (check.set, _whole_output(check.output)) in self._still_made

    def only_looks_harder(self, check: CheckEntry) -> bool:
        """Whether the earlier entry doesn't list this check, though neither the model nor its data has changed."""
        if not self._is_unchanged or any(_may_be_one_check(earlier, check) for earlier in self._before.checks):
            return False
        if check.origin in ("shipped", "generated") or check.usage:
            return True
        # No digest covers samples or a source, so only their inputs can show that they were there before.
        return check.origin == "sample" and any(earlier.inputs == check.inputs for earlier in self._before.checks)


def _may_be_one_check(earlier: CheckEntry, check: CheckEntry) -> bool:
    other_inputs = earlier.inputs and check.inputs and earlier.inputs != check.inputs
    if earlier.set != check.set or other_inputs:
        return False
    return not check.gave_output or _whole_output(earlier.output) == _whole_output(check.output)


def _whole_output(output: str) -> str:
    """A sequence "y" is checked as "y[0]", "y[1]" and so on, unless it fails as a whole."""
    return output.partition("[")[0]


def compare(before: Entry, after: Entry, place: str = "Before") -> Trend:
    """Neither model was skipped. `place` starts a sentence about `before`."""
    if not before.failed and not after.failed and not after.stops_before(before):
        return Trend("same")
    comparison = _of_failure(before, after, place) if after.failed else _of_pass(before, after, place)
    if comparison.direction == "worse" and before.checks and after.checks:
        was, now = (entry.computed_in or entry.precision for entry in (before, after))
        if was != now:
            return replace(comparison, note=f"{comparison.note} The device computed in {was} then, and in {now} now.")
    return comparison


def without_reference(entry: Entry) -> Entry:
    """What is left of a result for a model that no reference can run, and that is held to the other side."""
    if entry.stage != "compare":
        return entry
    kept = tuple(check for check in entry.checks if not check.passed or check.origin in ("shipped", "source"))
    return replace(entry, stage="execute", checks=kept)


def _of_pass(before: Entry, after: Entry, place: str) -> Trend:
    was = _was(before, place)
    if after.stops_before(before):
        return Trend("worse", f"{was} Now it stops at {after.stage}, so less is checked.")
    pairs = CheckPairs(before, after)
    # Data that couldn't be read is mended under any name.
    failed = [check for check in before.checks if not check.passed and check.fault != "bad-data"]
    lost = [check for check in failed if not pairs.is_still_made(check)]
    lost_its_data = before.data and not after.data and before.stage in ("execute", "compare")
    if lost or lost_its_data:
        return Trend("unproven", f"{was} The check that failed is gone, so this pass is no fix.")
    return Trend("better", was)


def _of_failure(before: Entry, after: Entry, place: str) -> Trend:
    pairs = CheckPairs(before, after)
    failing = [check for check in after.checks if not check.passed]
    held = [check for check in failing if not pairs.only_looks_harder(check)]
    new = [check for check in failing if pairs.only_looks_harder(check)]
    if new and not held and not before.failed:
        return Trend("same", _only_new_checks(new, place))
    if _only_new_checks_stop_it(held, new):
        after = replace(after, status="failed", stage="compare", reason="mismatch")
    newly_fatal = after.status not in ("failed", before.status)
    worse = [check for check in held if _worsening(check, pairs, before)]
    if not before.failed or newly_fatal or after.stops_before(before):
        first = min(worse or held, key=after.rank_of, default=None)
        return Trend("worse", _was(before, place), first)
    if worse:
        more = f" {counted(len(worse) - 1, 'other check')} got worse too." if worse[1:] else ""
        return Trend("worse", f"{place}, {_worsening(worse[0], pairs, before)}.{more}", worse[0])
    if (after.stage, after.reason) != (before.stage, before.reason):
        return Trend("same", _was(before, place))
    return Trend("same", _only_new_checks(new, place) if new and not held else "")


def _only_new_checks_stop_it(held: Sequence[CheckEntry], new: Sequence[CheckEntry]) -> bool:
    """Then its status and stage, which the gravest failure gives, say nothing of the older checks."""
    return all(check.gave_output for check in held) and not all(check.gave_output for check in new)


def _worsening(check: CheckEntry, pairs: CheckPairs, before: Entry) -> str | None:
    """How a failing check is worse than it was, as the end of a sentence."""
    if not before.digest:
        return None
    subject, now = f'the output "{check.output}" on {check.set}', _FAULTS[check.fault]
    earlier = pairs.earlier(check)
    if earlier is None:
        output = pairs.earlier_output(check)
        was_wrong = any(other.output == output and not other.passed for other in before.checks)
        is_news = before.stage == "compare" and not was_wrong
        return f'no check of the output "{check.output}" failed; now it {now} on {check.set}' if is_news else None
    if earlier.passed:
        return f"{subject} passed; now it {now}"
    if _GRAVITY.get(check.fault, _NO_OUTPUT) > _GRAVITY.get(earlier.fault, _NO_OUTPUT):
        return f"{subject} failed too, but now it {now}"
    if check.error and earlier.error and check.error > MOST_ERROR_GROWTH * earlier.error:
        return f"{subject} was off by {earlier.error:g}; now it is off by {check.error:g}"
    return None


def _only_new_checks(new: Sequence[CheckEntry], place: str) -> str:
    return f"{place}, the check that fails ({new[0].set}) wasn't made, so this is a new finding and no regression."


def _was(before: Entry, place: str) -> str:
    reason = f" ({before.reason})" if before.reason else ""
    return f"{place} it {before.status.replace('_', ' ')} at {before.stage}{reason}."
