"""The closing summary, as lines of plain text with a style each. It has the order of the comment."""

from collections.abc import Iterable, Iterator

from ovaction.records.runs import Run
from ovaction.reports import outline
from ovaction.reports.commands import Acceptance, Block
from ovaction.reports.contents import Item, Section, contents_of
from ovaction.reports.evidence import Detail
from ovaction.reports.facts import HELP, facts, remarks, scope, tally, troubleshooting
from ovaction.text import one_line, printable, shorten

Line = tuple[str, str]  # the text, and a style of rich's

BLANK: Line = ("", "")
MAX_LINES = 25
MAX_EVIDENCE = 20
MAX_BACKGROUND = 10
MAX_RULES = 3
MOOD_STYLES = {"passed": "bold green", "caution": "bold yellow", "failed": "bold red", "cancelled": "bold yellow"}
TONE_STYLES = {"bad": "red", "warn": "yellow", "good": "green", "idle": ""}
SHOWN_FACTS = ("Backend", "OpenVINO", "Device", "Precision", "Baseline", "Time")


def answer_line(run: Run) -> Line:
    return outline.headline(run), MOOD_STYLES[outline.mood(run)]


def summary_lines(run: Run) -> Iterator[Line]:
    """The caller ends it with the answer, where a terminal leaves the reader. It opens with it too if models follow."""
    contents = contents_of(run)
    if contents.answer:
        yield from (BLANK, answer_line(run))
    for section in contents.answer:
        yield from _listing(section, MAX_LINES)
    if contents.remarks:
        yield BLANK
        yield from ((one_line(remark, 1000), "") for remark in contents.remarks)
    if contents.evidence.entries:
        yield from (BLANK, ("Evidence", "bold"))
        yield from _listing(contents.evidence, MAX_EVIDENCE)
    if contents.acceptance:
        yield from _acceptance(contents.acceptance)
    for section in contents.background:
        if section.on_console:
            yield from (BLANK, (section.heading, "bold"))
            yield from _listing(section, MAX_BACKGROUND)
    yield BLANK
    yield from _about(run)


def item_line(item: Item, indent: str = "") -> Line:
    statement = ": ".join(filter(None, [item.label, item.text]))
    return indent + one_line("  ".join(filter(None, [item.named(), statement])), 1000), TONE_STYLES[item.tone]


def detail_lines(details: Iterable[Detail], indent: str) -> Iterator[Line]:
    for detail in details:
        text, margin = (detail.text, indent + "  ") if isinstance(detail, Block) else (shorten(detail, 1000), indent)
        yield from (((margin + line).rstrip(), "") for line in printable(text).split("\n"))


def _listing(section: Section, most: int) -> Iterator[Line]:
    for entry in section.entries[:most]:
        item = section.item(entry)
        details = section.details(entry) if section.details else ()
        yield (f"  {one_line(item.named())}", "bold") if details else item_line(item, "  ")
        yield from detail_lines(details, "    ")
    if section.entries[most:]:
        yield f"  ... and {len(section.entries) - most:,} more", "dim"


def _acceptance(acceptance: Acceptance) -> Iterator[Line]:
    yield from (BLANK, ("To accept what is intended, give your reason to:", "bold"))
    yield f"  {acceptance.command}", ""
    if len(acceptance.rules) <= MAX_RULES:
        yield f"Or add to {one_line(acceptance.config)}, and fill in each reason:", ""
        yield from detail_lines([Block("toml", "\n\n".join(acceptance.rules))], "")


def _about(run: Run) -> Iterator[Line]:
    topics = troubleshooting(run)
    if topics:
        yield f"{HELP}: {', '.join(topics)}.", "dim"
    shown = [f"{label}: {value}" for label, value in facts(run).items() if label in SHOWN_FACTS]
    yield one_line(" | ".join(shown)), "dim"
    for label, value in scope(run).items():
        yield one_line(f"{label}: {value}", 1000), "dim"
    yield " ".join([tally(run), *remarks(run)]), "dim"
