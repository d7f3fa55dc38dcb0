"""The answer that every report leads with. It is all figures and our own words, so it needs no quoting."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from ovaction.records.runs import Judged, Run
from ovaction.records.terms import Record
from ovaction.reports.changes import says_something
from ovaction.reports.evidence import other_precision
from ovaction.reports.headlines import blamed, changed_under_xfail, has_other_oracle, headline_of, unchecked
from ovaction.text import counted

Mood = Literal["passed", "caution", "failed", "cancelled"]


class Counts(Record, frozen=True):
    """`passed`, `failed`, `skipped` and `unchanged` add up to `total`. The others overlap with them."""

    total: int
    passed: int
    failed: int  # crashes and timeouts too
    skipped: int  # by a rule
    unchanged: int  # not run, being the same on the other side
    compared: int  # passed, with values compared
    unchecked: int  # passed, with no value checked
    regressed: int
    changed: int  # and not accepted
    worse: int  # of the changed ones, by their labelled samples
    unsure: int
    better: int
    accepted: int
    failing: int
    known: int
    fixed: int
    flaky: int
    closing: int  # these close the gate
    known_closing: int  # known failures that close it, under --fail-on failure
    cached: int

    @property
    def otherwise_changed(self) -> int:
        return self.changed - self.worse - self.unsure

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.among(run.models)

    @classmethod
    def among(cls, models: Sequence[Judged]) -> Self:
        statuses = Counter([model.status for model in models])
        verdicts = Counter([model.verdict for model in models])
        closing = [model.verdict for model in models if model.closes_gate]
        directions = Counter([(one.verdict, one.quality.direction) for one in models if one.quality and one.change])
        unchanged = sum([model.unchanged for model in models])
        early = sum(map(unchecked, models))
        return cls(
            total=len(models),
            passed=statuses["passed"],
            failed=len(models) - statuses["passed"] - statuses["skipped"],
            skipped=statuses["skipped"] - unchanged,
            unchanged=unchanged,
            compared=statuses["passed"] - early,
            unchecked=early,
            regressed=verdicts["regressed"],
            changed=verdicts["changed"],
            worse=directions["changed", "worse"],
            unsure=sum([model.verdict == "changed" and _is_only_unsure(model) for model in models]),
            better=directions["ok", "better"],
            accepted=sum([model.change.accepted for model in models if model.change]),
            failing=verdicts["failing"],
            known=verdicts["known"],
            fixed=verdicts["fixed"],
            flaky=verdicts["flaky"],
            closing=len(closing),
            known_closing=closing.count("known"),
            cached=sum([model.cached for model in models]),
        )


def _is_only_unsure(model: Judged) -> bool:
    return headline_of(model).label == "Unsure"


def mood(run: Run) -> Mood:
    """The colour of the answer. "caution" is an open gate that shouldn't look all green."""
    if not run.complete or run.conclusion == "cancelled":
        return "cancelled"
    if run.conclusion == "failure":
        return "failed"
    counts = Counts.of(run)
    something_compared = counts.compared or any(map(has_other_oracle, run.models))
    nothing_compared = run.mode == "run" and counts.total > counts.unchanged and not something_compared
    in_doubt = run.weakened or run.alerts or nothing_compared or _lacking_precisions(run)
    return "caution" if in_doubt or any(map(blamed, run.models)) else "passed"


def headline(run: Run) -> str:
    """The answer, in one line."""
    counts, state = Counts.of(run), mood(run)
    faults = listed(
        (counts.regressed, f"{counts.regressed:,} regressed"),
        (counts.worse, f"{counts.worse:,} worse"),
        (counts.unsure, f"{counts.unsure:,} unsure"),
        (counts.otherwise_changed, f"{counts.otherwise_changed:,} changed"),
        (counts.failing, f"{counts.failing:,} failing"),
        (counts.known_closing, f"{counted(counts.known_closing, 'known failure')} with no xfail"),
    )
    subject = "Validation" if run.mode == "validate" else "Gate"
    if state == "cancelled":
        left = f", {run.unfinished:,} did not" if run.unfinished else ""
        line = f"Cancelled, so there is no verdict: {extent(run.models)} finished{left}"
        line += f"; so far {faults}" if faults else ""
    elif state == "failed":
        line = f"{subject} failed: {faults or 'see below'}, out of {extent(run.models)}"
    elif faults:
        line = f"{subject} not enforced (--fail-on never): {faults}, out of {extent(run.models)}"
    else:
        line = f"{subject} passed: {_good_news(run, counts)}"
    if run.shard:
        line += f" (shard {run.shard.index}/{run.shard.count})"
    caveats = [f"{counts.better:,} got better"] if faults and counts.better else []
    caveats += _lacking_precisions(run)
    if run.weakened:
        caveats.append("this change weakens its own check")
    if run.alerts:
        caveats.append(f"see {counted(len(run.alerts), 'important warning')}")
    return "; ".join([line, *caveats])


def _lacking_precisions(run: Run) -> list[str]:
    pairs = {(model.precision, other_precision(model)) for model in run.models if model.precision != "native"}
    lines = set()
    for asked, computed in pairs:
        if computed:
            name = computed if re.fullmatch(r"(bf|f|i|u)[0-9]{1,2}", computed) else "another precision"
            lines.add(f"computed in {name} where {asked} was asked for")
    return sorted(lines)


def _good_news(run: Run, counts: Counts) -> str:
    removed = (len(run.removed) if run.against else 0, f"{len(run.removed):,} removed")
    if not counts.total:
        return listed((True, "no model to test"), removed)
    if counts.unchanged == counts.total:
        if run.removed:
            return f"{counted(len(run.removed), 'model')} removed, and no other changed"
        return f"no model changed, out of {extent(run.models)}"
    tested = [model for model in run.models if not model.unchanged]
    if run.mode == "validate":
        lead, caveat = f"{counts.passed:,} of {extent(tested)} valid", "nothing was run"
    else:
        lead = f"{counts.passed:,} of {extent(tested)} passed"
        caveat = f"{counts.unchecked:,} with no value checked" if counts.compared else "no value was checked"
    return listed(
        (counts.better, f"{counted(counts.better, 'model')} got better"),
        (counts.better < len(tested), lead),
        (counts.accepted, counted(counts.accepted, "accepted change")),
        (counts.fixed, f"{counts.fixed:,} fixed"),
        (counts.flaky, f"{counts.flaky:,} flaky"),
        (counts.known, counted(counts.known, "known failure")),
        (counts.skipped, f"{counts.skipped:,} skipped"),
        (counts.unchecked or not (counts.compared or any(map(has_other_oracle, tested))), caveat),
        (counts.unchanged, f"{counts.unchanged:,} unchanged"),
        removed,
    )


def extent(results: Sequence[Judged]) -> str:
    models = len({result.id for result in results})
    if models == len(results):
        return counted(models, "model")
    return f"{len(results):,} results for {counted(models, 'model')}"


def listed(*parts: tuple[int, str]) -> str:
    return ", ".join(text for shown, text in parts if shown)


def noteworthy(model: Judged) -> bool:
    """Whether the model gets a line under the answer."""
    passes_with_a_remark = model.verdict == "ok" and model.status == "passed" and (model.note or model.new)
    return _is_news(model) or bool(model.quality or model.agreement or model.moved_from or passes_with_a_remark)


def has_news(run: Run) -> bool:
    """Whether a pull request's reader needs to be told anything."""
    if mood(run) in ("failed", "cancelled") or run.weakened or run.removed or run.alerts:
        return True
    return any(map(_is_news, run.models))


def _is_news(model: Judged) -> bool:
    if blamed(model) or model.verdict in ("fixed", "flaky"):
        return True
    return says_something(model.change) or changed_under_xfail(model)
