"""What a result means for the merge. Pure functions."""

from collections.abc import Iterable

from ovaction.config.plan import Xfail
from ovaction.gate.baseline import Entry
from ovaction.records.results import Result
from ovaction.records.runs import Judged
from ovaction.records.terms import IMPORT_STAGES, STAGES, Conclusion, FailOn, Record, Verdict


class Judgement(Record, frozen=True):
    verdict: Verdict
    note: str = ""
    xfail: str | None = None

    def closes_gate(self, fail_on: FailOn) -> bool:
        if fail_on == "never":
            return False
        uncovered = fail_on == "failure" and self.verdict == "known" and self.xfail is None
        return uncovered or self.verdict in ("failing", "regressed")


def judge(result: Result, xfail: Xfail | None, before: Entry | None) -> Judgement:
    if result.status == "skipped":
        return Judgement("ok")
    if before and before.status == "skipped":
        before = None
    return _judge_failure(result, xfail, before) if result.failed else _judge_pass(result, xfail, before)


def _judge_failure(result: Result, xfail: Xfail | None, before: Entry | None) -> Judgement:
    if xfail and _covers(xfail, result):
        return Judgement("known", xfail=xfail.reason)
    uncovered = f" Its {xfail.test} xfail doesn't cover {result.reason} at {result.stage}." if xfail else ""
    if before is None:
        return Judgement("failing", uncovered.strip())
    newly_fatal = result.status != "failed" and result.status != before.status
    if before.status == "passed" or newly_fatal or _stops_earlier(result, before):
        return Judgement("regressed", _was(before) + uncovered)
    return Judgement("known", _was(before) if (result.stage, result.reason) != (before.stage, before.reason) else "")


def _judge_pass(result: Result, xfail: Xfail | None, before: Entry | None) -> Judgement:
    if before and _stops_earlier(result, before):
        note = f"{_was(before)} Now it stops at {result.stage}, so less is checked."
        # An xfail is the way to accept any regression, this one too.
        return Judgement("known", note, xfail.reason) if xfail else Judgement("regressed", note)
    if result.flaky:
        return Judgement("flaky")
    # An xfail is disproved only by a run that got to what it is about.
    if xfail and (result.stage == "compare" or (xfail.test == "import" and result.stage != "validate")):
        return Judgement("fixed", "It passes, though an xfail expects a failure. Remove the xfail.", xfail.reason)
    if before and before.status != "passed":
        return Judgement("fixed", _was(before))
    return Judgement("ok")


def _covers(xfail: Xfail, result: Result) -> bool:
    return result.reason != "external-data-escapes" and (xfail.test == "import" or result.stage not in IMPORT_STAGES)


def _stops_earlier(result: Result, before: Entry) -> bool:
    return STAGES.index(result.stage) < STAGES.index(before.stage)


def _was(before: Entry) -> str:
    reason = f" ({before.reason})" if before.reason else ""
    return f"In the baseline it {before.status.replace('_', ' ')} at {before.stage}{reason}."


def conclude(models: Iterable[Judged], complete: bool = True) -> Conclusion:
    if not complete:
        return "cancelled"
    return "failure" if any(model.closes_gate for model in models) else "success"
