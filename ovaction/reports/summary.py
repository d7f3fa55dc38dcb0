"""The closing summary, as lines of plain text with a style each."""

from collections.abc import Iterator, Sequence

from ovaction.records.runs import Judged, Run
from ovaction.reports.causes import Group, examples_each, grouped, overview
from ovaction.reports.commands import Acceptance, Block
from ovaction.reports.facts import facts, scope
from ovaction.reports.remarks import HELP, remarks, tally, troubleshooting
from ovaction.reports.sections import Item, Level, Section, compose
from ovaction.text import counted, one_line, printable, shorten

Line = tuple[str, str]  # the text, and a style of rich's

MAX_ITEMS = {Level.ALERT: 25, Level.CHANGES: 20, Level.GATE: 25, Level.NEWS: 25, Level.BACKGROUND: 10}
MAX_OTHERS = 50
MAX_RULES = 3
MOOD_STYLES = {"passed": "bold green", "caution": "bold yellow", "failed": "bold red", "cancelled": "bold yellow"}
TONE_STYLES = {"bad": "bold red", "warn": "bold yellow", "fixed": "bold green"}
SHOWN_FACTS = ("Backend", "OpenVINO", "Device", "Precision", "Baseline", "Time")


def summary_lines(run: Run) -> Iterator[Line]:
    """What matters most comes last, where a terminal and a log leave the reader."""
    for section in reversed(compose(run)):
        if section.level in MAX_ITEMS:
            yield "", ""
            yield section.heading, TONE_STYLES.get(section.tone, "bold")
            yield from _by_cause(section) if section.by_cause else _listing(section)
            if section.acceptance:
                yield from _acceptance(section.acceptance)
    yield "", ""
    topics = troubleshooting(run)
    if topics:
        yield f"{HELP}: {', '.join(topics)}.", "dim"
    shown = [f"{label}: {value}" for label, value in facts(run).items() if label in SHOWN_FACTS]
    yield one_line(" | ".join(shown)), "dim"
    for label, value in scope(run).items():
        yield one_line(f"{label}: {value}", 1000), ""
    yield " ".join([tally(run), *remarks(run)]), ""


def _listing(section: Section) -> Iterator[Line]:
    shown = section.entries[: MAX_ITEMS[section.level]]
    for entry in shown:
        yield from _entry(section, entry, "  ")
    yield from _more(len(section.entries) - len(shown), "other", "  ")


def _acceptance(acceptance: Acceptance) -> Iterator[Line]:
    yield f"  If this is intended, run: {acceptance.command}", ""
    if len(acceptance.rules) <= MAX_RULES:
        yield f"  Or add to {one_line(acceptance.config)}:", ""
        for line in "\n\n".join(acceptance.rules).split("\n"):
            yield f"    {line}".rstrip(), ""


def _by_cause(section: Section) -> Iterator[Line]:
    groups = grouped(section.entries)
    shown = groups[: MAX_ITEMS[section.level]]
    whole = overview(groups)
    examples = examples_each(groups) if section.details else 0
    if not section.details and len(section.entries) <= MAX_ITEMS[section.level]:
        examples = len(section.entries)
    if whole:
        yield f"  {whole}", ""
    for group in shown:
        yield _cause(group, examples), "red" if section.tone == "bad" else ""
        for model in group.models[:examples]:
            yield from _entry(section, model, "    ")
        if examples:
            yield from _more(len(group.models) - examples, "more model", "    ")
    yield from _more(len(groups) - len(shown), "other cause", "  ")
    if section.level == Level.GATE:
        others = [model for group in shown for model in group.models[examples:]]
        others += [model for group in groups[len(shown) :] for model in group.models]
        yield from _others(section, others)


def _cause(group: Group, examples: int) -> str:
    head = f"  {group.title} ({group.code}, {counted(len(group.models), 'model')})"
    example_says_it = examples and len(group.models) == 1
    return head if example_says_it or not group.cause else f"{head}: {one_line(group.cause, 200)}"


def _others(section: Section, models: Sequence[Judged]) -> Iterator[Line]:
    """A line for each model that wasn't an example, if there is something to say of it."""
    items = [item for item in map(section.item, models) if item.text]
    if items:
        yield "  Of the others:", "red"
        yield from (_line(item, "    ") for item in items[:MAX_OTHERS])
        yield from _more(len(items) - MAX_OTHERS, "other", "    ")


def _entry(section: Section, entry: object, indent: str) -> Iterator[Line]:
    item = section.item(entry)
    if not section.details:
        yield _line(item, indent)
        return
    verdict = f" ({section.table.rows[section.entries.index(entry)][0].text})" if section.table else ""
    yield indent + one_line(item.names[0]) + verdict, "bold"
    for detail in section.details(entry):
        is_block = isinstance(detail, Block)
        text = detail.text if isinstance(detail, Block) else shorten(detail, 1000)
        for line in printable(text).split("\n"):
            yield f"{indent}  {'  ' if is_block else ''}{line}", ""


def _line(item: Item, indent: str) -> Line:
    return indent + one_line(item.in_words(), 1000), ""


def _more(number: int, noun: str, indent: str) -> Iterator[Line]:
    if number > 0:
        yield f"{indent}... and {counted(number, noun)}", "dim"
