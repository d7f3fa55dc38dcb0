"""The closing summary, as lines of plain text with a style each."""

from collections.abc import Callable, Iterator, Sequence

from ovaction.records.runs import Judged, Run
from ovaction.reports import outline
from ovaction.reports.evidence import detail_lines, diverging_node, examples_each, first_few, grouped, standing
from ovaction.reports.sections import Sections, weakenings
from ovaction.text import counted, one_line, printable, shorten

Line = tuple[str, str]  # the text, and a style of rich's

MAX_GROUPS = 25
MAX_SUBJECTS = 3
MAX_ITEMS = 10
MAX_NODES = 50
MOOD_STYLES = {"passed": "bold green", "caution": "bold yellow", "failed": "bold red", "cancelled": "bold yellow"}


def summary_lines(run: Run) -> Iterator[Line]:
    """What matters most comes last, where a terminal and a log leave the reader."""
    lists, name = Sections.of(run), outline.namer(run)

    def listing(heading: str, style: str, models: Sequence[Judged], say: Callable[[Judged], str]) -> Iterator[Line]:
        items = [f"{name(model)}: {say(model)}".removesuffix(": ") for model in models[:MAX_ITEMS]]
        return _listing(heading, style, items, len(models))

    known = [f"{len(g.models):>4,}  {g.code}: {g.cause or g.title}" for g in grouped(lists.known)]
    if known:
        yield from _heading("Known failures", "bold", len(lists.known))
        yield from ((one_line(line, 160), "") for line in known[:MAX_ITEMS])
        yield from _more(len(known) - MAX_ITEMS, "other cause", "  ")
    yield from listing("Known failures that changed", "bold", lists.changed, _now_and_before)
    yield from listing("No value checked", "bold yellow", lists.unchecked, lambda m: m.message or m.reason or "")
    yield from listing("Models with warnings", "bold yellow", lists.warned, lambda m: " ".join(m.warnings))
    yield from listing("Flaky", "bold yellow", lists.flaky, lambda m: m.message or standing(m))
    yield from listing("Fixed", "bold green", lists.fixed, standing)
    removed = [f"{entry.id} on {entry.device} at {entry.precision}" for entry in run.removed]
    yield from _listing("Removed since the baseline", "bold yellow", removed[:MAX_ITEMS], len(removed))
    weakened = [f"{way.kind} for {first_few(way.subjects, MAX_SUBJECTS)}: {way.detail}" for way in weakenings(run)]
    yield from _listing("Weakened checks", "bold yellow", weakened[:MAX_GROUPS], len(weakened))
    for heading, models in reversed(lists.faults.items()):
        yield from _faults(heading, models, name)

    yield "", ""
    yield from ((f"Warning: {one_line(warning)}", "yellow") for warning in run.warnings)
    yield from ((f"Note: {one_line(note)}", "") for note in run.notes)
    facts = outline.facts(run)
    shown = [f"{label}: {facts[label]}" for label in ("OpenVINO", "Device", "Precision", "Baseline") if label in facts]
    yield one_line(" | ".join([*shown, f"Time: {facts['Time']}"])), "dim"
    yield " ".join([outline.tally(run), *outline.remarks(run)]), ""


def _now_and_before(model: Judged) -> str:
    return f"{model.reason or model.status} at {model.stage}. {model.note}"


def _faults(heading: str, models: Sequence[Judged], name: Callable[[Judged], str]) -> Iterator[Line]:
    if not models:
        return
    yield from _heading(heading, "bold red", len(models))
    groups = grouped(models)
    examples = examples_each(groups)
    unshown: list[Judged] = []
    for group in groups[:MAX_GROUPS]:
        cause = f": {one_line(group.cause, 200)}" if group.cause and len(group.models) > 1 else ""
        yield f"  {group.title} ({group.code}, {counted(len(group.models), 'model')}){cause}", "red"
        for model in group.models[:examples]:
            yield f"    {one_line(name(model))}", "bold"
            for detail in detail_lines(model):
                yield from ((f"      {line}", "") for line in printable(shorten(detail, 1000)).split("\n"))
        yield from _more(len(group.models) - examples, "more model", "    ")
        unshown += group.models[examples:]
    yield from _more(len(groups) - MAX_GROUPS, "other cause", "  ")
    unshown += [model for group in groups[MAX_GROUPS:] for model in group.models]
    nodes = [f"{name(model)}: {node}" for model in unshown if (node := diverging_node(model))]
    yield from _listing("Diverging nodes of the others", "red", nodes[:MAX_NODES], len(nodes))


def _listing(heading: str, style: str, items: Sequence[str], total: int) -> Iterator[Line]:
    if total:
        yield from _heading(heading, style, total)
        yield from ((f"  {one_line(item, 600)}", "") for item in items)
        yield from _more(total - len(items), "other", "  ")


def _heading(heading: str, style: str, total: int) -> Iterator[Line]:
    yield "", ""
    yield f"{heading} ({total:,})", style


def _more(number: int, noun: str, indent: str) -> Iterator[Line]:
    if number > 0:
        yield f"{indent}... and {counted(number, noun)}", "dim"
