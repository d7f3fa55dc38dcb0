"""What every report says about a run as a whole.

`headline`, `tally`, `remarks` and `coverage_in_brief` hold only figures and our own words. All else can hold a user's.
"""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, Self

from ovaction.records.runs import Judged, Run
from ovaction.records.terms import Record
from ovaction.reports.evidence import blamed, unchecked
from ovaction.text import counted, printable

Mood = Literal["passed", "caution", "failed", "cancelled"]


class Counts(Record, frozen=True):
    """`passed`, `failed` and `skipped` add up to `total`. The others overlap with them."""

    total: int
    passed: int
    failed: int  # crashes and timeouts too
    skipped: int
    compared: int  # passed, with values compared
    unchecked: int  # passed, with no value checked
    regressed: int
    changed: int  # and not accepted
    failing: int
    known: int
    fixed: int
    flaky: int
    closing: int  # these close the gate
    known_closing: int  # known failures that close it, under --fail-on failure
    cached: int

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.among(run.models)

    @classmethod
    def among(cls, models: Sequence[Judged]) -> Self:
        statuses = Counter([model.status for model in models])
        verdicts = Counter([model.verdict for model in models])
        closing = [model.verdict for model in models if model.closes_gate]
        early = sum(map(unchecked, models))
        return cls(
            total=len(models),
            passed=statuses["passed"],
            failed=len(models) - statuses["passed"] - statuses["skipped"],
            skipped=statuses["skipped"],
            compared=statuses["passed"] - early,
            unchecked=early,
            regressed=verdicts["regressed"],
            changed=verdicts["changed"],
            failing=verdicts["failing"],
            known=verdicts["known"],
            fixed=verdicts["fixed"],
            flaky=verdicts["flaky"],
            closing=len(closing),
            known_closing=closing.count("known"),
            cached=sum([model.cached for model in models]),
        )


def mood(run: Run) -> Mood:
    """The colour of the answer. "caution" is an open gate that shouldn't look all green."""
    if not run.complete or run.conclusion == "cancelled":
        return "cancelled"
    if run.conclusion == "failure":
        return "failed"
    nothing_compared = run.mode == "run" and run.models and not Counts.of(run).compared
    return "caution" if run.weakened or nothing_compared or any(map(blamed, run.models)) else "passed"


def headline(run: Run) -> str:
    """The answer, in one line."""
    counts, state = Counts.of(run), mood(run)
    faults = _listed(
        (counts.regressed, f"{counts.regressed:,} regressed"),
        (counts.changed, f"{counts.changed:,} changed"),
        (counts.failing, f"{counts.failing:,} failing"),
        (counts.known_closing, f"{counted(counts.known_closing, 'known failure')} with no xfail"),
    )
    subject = "Validation" if run.mode == "validate" else "Gate"
    if state == "cancelled":
        left = f", {run.unfinished:,} did not" if run.unfinished else ""
        line = f"Cancelled, so there is no verdict: {_extent(run)} finished{left}"
        line += f"; so far {faults}" if faults else ""
    elif state == "failed":
        line = f"{subject} failed: {faults or 'see below'}, out of {_extent(run)}"
    elif faults:
        line = f"{subject} not enforced (--fail-on never): {faults}, out of {_extent(run)}"
    else:
        line = f"{subject} passed: {_good_news(run, counts)}"
    if run.shard:
        line += f" (shard {run.shard.index}/{run.shard.count})"
    return line + ("; this change weakens its own check" if run.weakened else "")


def _good_news(run: Run, counts: Counts) -> str:
    if not counts.total:
        return "no model to test"
    if run.mode == "validate":
        lead, caveat = f"{counts.passed:,} of {_extent(run)} valid", "nothing was run"
    else:
        lead = f"{counts.passed:,} of {_extent(run)} passed"
        caveat = f"{counts.unchecked:,} with no value checked" if counts.compared else "no value was checked"
    return _listed(
        (True, lead),
        (counts.fixed, f"{counts.fixed:,} fixed"),
        (counts.flaky, f"{counts.flaky:,} flaky"),
        (counts.known, counted(counts.known, "known failure")),
        (counts.skipped, f"{counts.skipped:,} skipped"),
        (counts.unchecked or not counts.compared, caveat),
    )


def _extent(run: Run) -> str:
    models = len({model.id for model in run.models})
    if models == len(run.models):
        return counted(models, "model")
    return f"{len(run.models):,} results for {counted(models, 'model')}"


def _listed(*parts: tuple[int, str]) -> str:
    return ", ".join(text for shown, text in parts if shown)


def tally(run: Run) -> str:
    counts = Counts.of(run)
    statuses = f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.skipped:,} skipped"
    names = ("regressed", "changed", "failing", "known", "fixed", "flaky")
    verdicts = _listed(*((getattr(counts, name), f"{getattr(counts, name):,} {name}") for name in names))
    return f"{_extent(run)}: {statuses}" + (f" ({verdicts})." if verdicts else ".")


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
    lines.append(f"{counts.cached:,} of {counted(counts.total, 'result')} reused from the cache.")
    return lines


def coverage_in_brief(run: Run) -> str:
    used = {(entry.domain, entry.op_type) for entry in run.coverage.operators}
    if not used or run.mode == "validate":
        return ""
    proven = {(entry.domain, entry.op_type) for entry in run.coverage.operators if entry.passed}
    return _listed(
        (True, f"{counted(len(used), 'operator')} in use"),
        (True, f"{len(proven):,} in a model whose values match"),
        (len(run.coverage.unsupported), f"{len(run.coverage.unsupported):,} unsupported"),
        (len(run.coverage.untested), f"{counted(len(run.coverage.untested), 'standard operator')} never tested"),
    )


def facts(run: Run) -> dict[str, str]:
    """What the run was made with, by label."""
    environment, selection = run.environment, run.selection
    devices = sorted({model.device for model in run.models} | environment.devices.keys())
    named = [f"{name} ({environment.devices[name]})" if environment.devices.get(name) else name for name in devices]
    ran = run.mode == "run"
    found = {
        "OpenVINO": environment.openvino,
        "OpenVINO build": environment.openvino_build,
        "Device": ran and ", ".join(named),
        "Precision": ran and ", ".join(sorted({model.precision for model in run.models} or {run.precision})),
        "Baseline": run.baseline,
        "Fail on": run.fail_on,
        "Reference": environment.reference,
        "Sources": ", ".join(selection.sources),
        "Include": ", ".join(selection.include),
        "Exclude": ", ".join(selection.exclude),
        "Revisions": ", ".join(f"{source} at {revision}" for source, revision in run.revisions.items()),
        "CPU": environment.cpu,
        "ONNX": environment.onnx,
        "Python": environment.python,
        "ovaction": environment.ovaction,
        "Time": f"{run.seconds:,.1f} s",
    }
    return {label: printable(value) for label, value in found.items() if value}


def namer(run: Run) -> Callable[[Judged], str]:
    """Names a result by its id, and by as much more as tells it from the others."""
    devices = len({model.device for model in run.models}) > 1
    precisions = len({(model.id, model.device) for model in run.models}) < len(run.models)
    return lambda model: model.id + f" on {model.device}" * devices + f" at {model.precision}" * precisions


def command_line(run: Run) -> str:
    """The command that repeats the run, on one line. Whatever a results file says, it starts with `ovaction`."""
    arguments = run.command[1:] if run.command[:1] == ("ovaction",) else run.command
    return " ".join(["ovaction", *map(_quoted, arguments)]) if arguments else ""


def _quoted(argument: str) -> str:
    if argument.isprintable() and "##" not in argument:
        return shlex.quote(argument)
    # Bash's $'...' keeps line breaks and a log's command markers out of the text, and still means the same.
    content = os.fsencode(argument)
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\#" else f"\\x{b:02x}" for b in content) + "'"


def _is_noteworthy(model: Judged) -> bool:
    accepted = model.change is not None and model.change.accepted
    return accepted or (model.verdict == "known" and model.xfail is not None and bool(model.note))


def has_news(run: Run) -> bool:
    """Whether a pull request's reader needs to be told anything."""
    changed = any(model.verdict in ("fixed", "flaky") or _is_noteworthy(model) for model in run.models)
    alarming = mood(run) in ("failed", "cancelled") or any(map(blamed, run.models))
    return alarming or changed or bool(run.weakened or run.removed)
