"""What every report says about a run after the answer. It too is all figures and our own words."""

from collections import Counter

from ovaction.records.runs import Judged, Run
from ovaction.reports.changes import UNTIMED, says_something
from ovaction.reports.evidence import blamed, unchecked
from ovaction.reports.outline import Counts, extent, listed, mood
from ovaction.text import counted

HELP = "What to do is in ovaction's manual, in docs/troubleshooting.md, under"


def tally(run: Run) -> str:
    counts = Counts.of(run)
    statuses = f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.skipped:,} skipped"
    if counts.unchanged:
        statuses += f", {counts.unchanged:,} unchanged"
    names = ("regressed", "changed", "accepted", "failing", "known", "fixed", "flaky")
    verdicts = listed(*((getattr(counts, name), f"{getattr(counts, name):,} {name}") for name in names))
    return f"{extent(run.models)}: {statuses}" + (f" ({verdicts})." if verdicts else ".")


def remarks(run: Run) -> list[str]:
    """What a reader must know to take the counts rightly."""
    counts = Counts.of(run)
    lines = []
    if mood(run) == "cancelled":
        lines.append("The run was cancelled, so these results are partial.")
    if run.shard:
        lines.append(f"This is shard {run.shard.index} of {run.shard.count}; merge them all for the whole verdict.")
    if run.mode == "validate":
        lines.append("The files were only validated: OpenVINO was not loaded, and no value was checked.")
    elif counts.unchecked:
        lines.append(f"No value was checked for {counts.unchecked:,} of the {counts.passed:,} that passed.")
    if counts.unchanged:
        lines.append("Unchanged models were not run.")
    lines += _timing_in_brief(run)
    if not counts.unchanged or counts.total > counts.unchanged:
        lines.append(
            f"{counts.cached:,} of {counted(counts.total - counts.unchanged, 'result')} reused from the cache."
        )
    return lines


def _timing_in_brief(run: Run) -> list[str]:
    """Of models with no row of their own, which would say it."""
    changes = [model.change for model in run.models if model.change and not says_something(model.change)]
    states = Counter(change.timing.state for change in changes if change.timing)
    untimed = listed(*((states[state], f"{states[state]:,} {words}") for state, words in UNTIMED.items()))
    lines = [f"About as fast as before: {counted(states['measured'], 'model')}."] if states["measured"] else []
    return lines + ([f"Time not judged: {untimed}."] if untimed else [])


def coverage_in_brief(run: Run) -> str:
    used = {(entry.domain, entry.op_type) for entry in run.coverage.operators}
    if not used or run.mode == "validate":
        return ""
    proven = {(entry.domain, entry.op_type) for entry in run.coverage.operators if entry.passed}
    untested = len(untested_operators(run))
    where = "in the models that ran" if not run.complete or any(model.unchanged for model in run.models) else "in use"
    return listed(
        (True, f"{counted(len(used), 'operator')} {where}"),
        (True, f"{len(proven):,} in a model whose values match"),
        (len(run.coverage.unsupported), f"{len(run.coverage.unsupported):,} unsupported"),
        (untested, f"{counted(untested, 'standard operator')} never tested"),
    )


def untested_operators(run: Run) -> tuple[str, ...]:
    """None of a cancelled run, whose other models may use them."""
    return run.coverage.untested if run.complete else ()


def topics(model: Judged) -> list[str]:
    """The headings of docs/troubleshooting.md that bear on a result: its verdict, and its reason."""
    return [word for word in (model.verdict, model.reason) if word and word != "ok"]


def troubleshooting(run: Run) -> list[str]:
    """Those that a reader of this run may want to look up."""
    models = [model for model in run.models if blamed(model) or model.verdict == "flaky" or unchecked(model)]
    return sorted({topic for model in models for topic in topics(model)})
