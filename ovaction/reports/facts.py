"""What every report says about a run after the answer: what it left unchecked, its counts, what it was made with."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from ovaction.records.changes import Timing
from ovaction.records.runs import Judged, Run, Selection
from ovaction.reports.changes import UNTIMED, says_something
from ovaction.reports.evidence import precision_in_words, target
from ovaction.reports.headlines import blamed, has_other_oracle, lacks_a_reference, unchecked
from ovaction.reports.outline import Counts, extent, listed, mood
from ovaction.text import counted, first_few, one_line, printable

HELP = "What to do is in ovaction's manual, in docs/troubleshooting.md, under"


def not_checked(run: Run) -> str:
    """One line, which may hold a user's words. Empty where nothing was left out."""
    name = namer(run)
    tested = [model for model in run.models if not model.unchanged and run.mode == "run"]
    lacking: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in tested:
        for gap in _gaps(model, notes_in_view=run.diff and len(run.models) == 1):
            lacking[gap].append(model)
    gaps = []
    for gap, models in lacking.items():
        whose = f'"{one_line(name(models[0]), 100)}"' if len(models) == 1 else counted(len(models), "model")
        gaps.append(gap if len(tested) == 1 else f"{gap} of {whose}")
    if run.unfinished:
        gaps.append(f"{counted(run.unfinished, 'model')} that didn't finish")
    gaps += dict.fromkeys(filter(None, map(_left_out, [part.selection for part in run.parts] or [run.selection])))
    return f"Not checked: {'; '.join(gaps)}." if gaps else ""


def _gaps(model: Judged, notes_in_view: bool) -> Iterator[str]:
    difference = model.change.difference if model.change else None
    if model.status == "skipped":
        yield "anything (skipped)"
    elif difference and difference.on_reference:
        yield "behaviour on OpenVINO"
    elif lacks_a_reference(model):
        yield "agreement with a reference" if has_other_oracle(model) else "any value"
    if difference and difference.notes and not notes_in_view:
        yield "some inputs or outputs, which the evidence names"
    if model.change and model.change.timing and not model.failed:
        yield from _unmeasured(model.change.timing)


def _unmeasured(timing: Timing) -> Iterator[str]:
    costs = [f"time ({UNTIMED[timing.state]})"] if timing.state in UNTIMED else []
    costs += ["memory"] if timing.memory_ratio is None and timing.state != "off" else []
    if costs:
        yield " and ".join(costs)


def _left_out(selection: Selection) -> str:
    filters = {"--include": selection.include, "--exclude": selection.exclude}
    flags = [f"{flag} {one_line(pattern, 60)}" for flag, patterns in filters.items() for pattern in patterns]
    models = counted(selection.left_out, "model") if selection.left_out else "any model"
    return f"{models} left out by {first_few(flags, 2)}" if flags else ""


def tally(run: Run) -> str:
    counts = Counts.of(run)
    statuses = f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.skipped:,} skipped"
    if counts.unchanged:
        statuses += f", {counts.unchanged:,} unchanged"
    names = ("regressed", "worse", "unsure", "changed", "accepted", "failing", "known", "fixed", "flaky")
    figures = {name: getattr(counts, name) for name in names} | {"changed": counts.otherwise_changed}
    verdicts = listed(*((count, f"{count:,} {name}") for name, count in figures.items()))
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
    """Of the models that have no line of their own."""
    changes = [model.change for model in run.models if model.change and not says_something(model.change)]
    states = Counter(change.timing.state for change in changes if change.timing)
    untimed = listed(*((states[state], f"{states[state]:,} {words}") for state, words in UNTIMED.items()))
    lines = [f"About as fast as before: {counted(states['measured'], 'model')}."] if states["measured"] else []
    return lines + ([f"Time not judged: {untimed}."] if untimed else [])


def topics(model: Judged) -> list[str]:
    """The headings of docs/troubleshooting.md that bear on a result: its verdict, and its reason."""
    return [word for word in (model.verdict, model.reason) if word and word != "ok"]


def troubleshooting(run: Run) -> list[str]:
    """Those that a reader of this run may want to look up."""
    models = [model for model in run.models if blamed(model) or model.verdict == "flaky" or unchecked(model)]
    return sorted({topic for model in models for topic in topics(model)})


def scope(run: Run) -> dict[str, str]:
    """What the answer is about: the other side, the filters, and the parts of a merge. The labels are our words."""
    found = {"Against": run.against}
    if len(run.parts) < 2:
        return _filled(found | _filters(run.selection))
    for number, part in enumerate(run.parts, 1):
        filters = [f"{label.lower()} {patterns}" for label, patterns in _filters(part.selection).items() if patterns]
        subject = f"{', '.join(part.selection.sources)} {target(part.device, part.precision)}"
        found[f"Part {number}"] = "; ".join([subject.strip(), *filters])
    return _filled(found)


def facts(run: Run) -> dict[str, str]:
    environment = run.environment
    precisions = {precision_in_words(model) for model in run.models} or {run.precision or ""}
    ran = run.mode == "run"
    found = {
        "Backend": run.backend,
        "OpenVINO": environment.openvino,
        "OpenVINO build": environment.openvino_build,
        "Device": _devices(run) if ran else None,
        "Precision": ", ".join(sorted(precisions - {""})) if ran and not run.backend else None,
        "Baseline": run.baseline,
        "Fail on": run.fail_on,
        "Reference": environment.reference,
        "Sources": ", ".join(run.selection.sources),
        **scope(run),
        "Revisions": ", ".join(f"{source} at {revision}" for source, revision in run.revisions.items()),
        "CPU": environment.cpu,
        "ONNX": environment.onnx,
        "Python": environment.python,
        "ovaction": environment.ovaction,
        "Time": f"{run.seconds:,.1f} s",
    }
    return _filled(found)


def namer(run: Run) -> Callable[[Judged], str]:
    """Names a result by its id, and by as much more as tells it from the others."""
    several_devices = len({model.device for model in run.models}) > 1
    repeated = len({(model.id, model.device) for model in run.models}) < len(run.models)

    def name(model: Judged) -> str:
        device = f" on {model.device}" if several_devices else ""
        stands_out = repeated or model.precision != run.precision
        precision = f" at {model.precision}" if model.precision and stands_out else ""
        return model.id + device + precision

    return name


def _devices(run: Run) -> str:
    full_names = run.environment.devices
    devices = sorted({model.device for model in run.models} | full_names.keys())
    return ", ".join(f"{name} ({full_names[name]})" if full_names.get(name) else name for name in devices)


def _filters(selection: Selection) -> dict[str, str | None]:
    return {"Include": ", ".join(selection.include), "Exclude": ", ".join(selection.exclude)}


def _filled(found: dict[str, str | None]) -> dict[str, str]:
    return {label: printable(value) for label, value in found.items() if value}
