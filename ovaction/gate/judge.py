"""What a result means for the merge. Pure functions."""

from collections.abc import Iterable

from msgspec.structs import replace

from ovaction.config.plan import Xfail
from ovaction.gate.compare import Trend
from ovaction.gate.entries import CheckEntry, Entry
from ovaction.records.changes import Change
from ovaction.records.runs import Judged
from ovaction.records.terms import IMPORT_STAGES, Conclusion, FailOn, Record, Verdict


class Judgement(Record, frozen=True):
    verdict: Verdict
    note: str = ""
    xfail: str | None = None
    check: CheckEntry | None = None  # the one that regressed
    only_in_batches: bool = False  # all that regressed is that its rows depend on each other

    def closes_gate(self, fail_on: FailOn) -> bool:
        if fail_on == "never":
            return False
        uncovered = fail_on == "failure" and self.verdict == "known" and self.xfail is None
        return uncovered or self.verdict in ("failing", "regressed", "changed")

    def with_change(self, change: Change | None) -> "Judgement":
        needs_accepting = change is not None and bool(change.concerns) and not change.accepted
        # A model may be meant to mix its rows. Where the comparison shows that, it can be accepted as any change can.
        if self.only_in_batches and change and "outputs" in change.concerns:
            return replace(self, verdict="changed" if needs_accepting else "known")
        if needs_accepting and self.verdict not in ("failing", "regressed"):
            return replace(self, verdict="changed")
        return self


def judge(
    after: Entry, before: Entry | None, comparison: Trend | None, xfail: Xfail | None, flaky: bool = False
) -> Judgement:
    """`comparison` is that of the two entries, where there are two."""
    if after.status == "skipped":
        return Judgement("ok")
    if not after.failed:
        return _judge_pass(after, comparison or Trend("same"), xfail, flaky)
    if xfail and _covers(xfail, after):
        fails_otherwise = comparison and before and before.failed
        return Judgement("known", comparison.note if comparison and fails_otherwise else "", xfail.reason)
    uncovered = f" Its {xfail.test} xfail doesn't cover {after.reason} at {after.stage}." if xfail else ""
    if comparison is None:
        return Judgement("failing", uncovered.strip())
    if comparison.direction == "worse":
        failing = {(check.usage, check.gave_output) for check in after.checks if not check.passed}
        only_in_batches = failing == {("batch", True)} and after.reason == "mismatch"
        return Judgement("regressed", comparison.note + uncovered, None, comparison.check, only_in_batches)
    return Judgement("known", comparison.note)


def _judge_pass(after: Entry, comparison: Trend, xfail: Xfail | None, flaky: bool) -> Judgement:
    if comparison.direction == "worse":
        # An xfail is the way to accept any regression, this one too.
        return Judgement("known", comparison.note, xfail.reason) if xfail else Judgement("regressed", comparison.note)
    if flaky:
        return Judgement("flaky")
    if comparison.direction == "unproven":
        return Judgement("ok", comparison.note)
    if xfail and _disproves(after, xfail):
        return Judgement("fixed", "It passes, though an xfail expects a failure. Remove the xfail.", xfail.reason)
    return Judgement("fixed", comparison.note) if comparison.direction == "better" else Judgement("ok")


def _covers(xfail: Xfail, entry: Entry) -> bool:
    return entry.reason != "external-data-escapes" and (xfail.test == "import" or entry.stage not in IMPORT_STAGES)


def _disproves(entry: Entry, xfail: Xfail) -> bool:
    """Only a run that got to what the xfail is about."""
    return entry.stage == "compare" or (xfail.test == "import" and entry.stage != "validate")


def conclude(models: Iterable[Judged], complete: bool = True) -> Conclusion:
    if not complete:
        return "cancelled"
    return "failure" if any(model.closes_gate for model in models) else "success"
