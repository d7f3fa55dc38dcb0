"""The ways in which a model is held to less than it was, as its two entries show them."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from ovaction.gate.compare import CheckPairs
from ovaction.gate.entries import CheckEntry, Entry, Labelled
from ovaction.records.checks import Bound, bound_in_words
from ovaction.records.runs import Weakening
from ovaction.text import counted, first_few

_EXACT = Bound(0.0, 0.0, "exact")
_HELD_TO = attrgetter("checks", "data", "status", "labelled")


def weaker_checks(before: Entry, after: Entry) -> list[Weakening]:
    if _HELD_TO(before) == _HELD_TO(after):
        return []
    return [Weakening(kind, after.id, detail) for kind, detail in _kinds_and_details(before, after)]


def is_looser(old: Bound, new: Bound) -> bool:
    if old.relative_rms is not None and (new.relative_rms is None or new.relative_rms > old.relative_rms):
        return True
    return new.rtol > old.rtol or new.atol > old.atol or new.outliers > old.outliers


def _kinds_and_details(before: Entry, after: Entry) -> Iterator[tuple[str, str]]:
    if after.status == "skipped":
        if before.digest:
            yield "new skip", "It was tested, and now a rule skips it."
        return
    if not before.digest:
        if before.data not in (None, after.data):
            yield "changed test data", "It is not the data that the baseline was written from."
        return
    if not after.failed:
        yield from _of_labelled(before.labelled, after.labelled)
    # Of raw samples only a few are checked, and any new one may change which.
    # The ways of running depend on whether a model is being compared, and their setting is listed by itself.
    lasting = (check for check in before.checks if not (check.usage or _is_of_a_raw_sample(check, before)))
    before = replace(before, checks=tuple(lasting))
    pairs = CheckPairs(before, after)
    # A failure that ends the model's tests loses checks too, but it has a verdict to say so.
    if not after.failed or after.stage == "compare":
        yield from _of_lost_checks(before, after, pairs)
    kept = [(old, new) for old in before.checks if (new := pairs.later(old))]
    yield from _of_other_data(kept, is_same_model=before.digest == after.digest)
    loosened = [(old, new) for old, new in kept if _is_loosened(old, new)]
    if loosened:
        old, new = loosened[0]
        change = f"{_bound(old)} becomes {_bound(new)}"
        yield "looser tolerance", f'Output "{new.output}": {change}.{_others(len(loosened) - 1)}'


def _is_of_a_raw_sample(check: CheckEntry, entry: Entry) -> bool:
    """Only an .npz without labels is a set of inputs as it stands."""
    return check.origin == "sample" and (entry.labelled is not None or not check.set.lower().endswith(".npz"))


def _of_labelled(old: Labelled | None, new: Labelled | None) -> Iterator[tuple[str, str]]:
    count = new.samples if new else 0
    if old and count < old.samples:
        yield "changed samples", f"Its quality was measured on {counted(old.samples, 'sample')}, and now on {count:,}."
    elif old and count == old.samples and new != old:
        yield "changed samples", "Some of its samples have other labels."


def _of_lost_checks(before: Entry, after: Entry, pairs: CheckPairs) -> Iterator[tuple[str, str]]:
    lost = [check for check in before.checks if not pairs.is_still_made(check)]
    sets = {check.set for check in after.checks}
    outputs = {pairs.earlier_output(check) for check in after.checks}
    # Which generated sets are valid follows from the model, so another model may well have others.
    keeps_generated = any(check.origin == "generated" and check.set in sets for check in before.checks)
    if before.digest != after.digest and keeps_generated:
        lost = [check for check in lost if check.origin != "generated" or check.output not in outputs]
    lost_data = [check for check in lost if check.set not in sets and check.origin in ("shipped", "sample")]
    lost_others = [check for check in lost if check not in lost_data]
    if lost_data:
        yield "changed test data", f"Gone: {_first_sets(lost_data)}."
    if lost_others:
        first = lost_others[0]
        what = f'The output "{first.output}" is no longer compared on {first.set}.'
        yield "lost check", what + _others(len(lost_others) - 1)


def _of_other_data(kept: Sequence[tuple[CheckEntry, CheckEntry]], is_same_model: bool) -> Iterator[tuple[str, str]]:
    differing = [new for old, new in kept if _differs(old.inputs, new.inputs) or _differs(old.expected, new.expected)]
    given = [check for check in differing if check.origin in ("shipped", "sample")]
    generated = [check for check in differing if check.origin == "generated"]
    if given:
        yield "changed test data", f"Other values in {_first_sets(given)}."
    if generated and is_same_model:
        yield "changed inputs", f"Other values in {_first_sets(generated)}."


def _differs(old_digest: str, new_digest: str) -> bool:
    return bool(old_digest and new_digest) and old_digest != new_digest


def _is_loosened(old: CheckEntry, new: CheckEntry) -> bool:
    has_bounds = all(check.fault not in ("shape", "type") and check.gave_output for check in (old, new))
    if not has_bounds or new.bound is None:
        return False
    # No one chose either, and another machine or model measures other figures.
    was_measured = old.bound.measured if old.bound else old.origin != "shipped"
    if was_measured and new.bound.measured:
        return False
    return is_looser(old.bound or _EXACT, new.bound)


def _bound(check: CheckEntry) -> str:
    return bound_in_words(check.bound, with_source=False) if check.bound else "an exact comparison"


def _others(number: int) -> str:
    return f" Likewise {counted(number, 'other check')}." if number else ""


def _first_sets(checks: Sequence[CheckEntry]) -> str:
    names = list(dict.fromkeys(check.set for check in checks))
    return first_few(names, 3)
