"""`summary.md`, the job summary and the comment. The run may be a fork's, so every string in it is quoted."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

from ovaction.records.runs import Blocker, Judged, Run
from ovaction.reports import outline
from ovaction.reports.commands import Acceptance, Block, repeat_commands
from ovaction.reports.contents import Contents, Item, Section, contents_of
from ovaction.reports.coverage import coverage_in_brief
from ovaction.reports.diff import diff_text
from ovaction.reports.facts import HELP, facts, remarks, tally, troubleshooting
from ovaction.reports.quoting import block, code, in_cell, prose
from ovaction.text import counted

MOOD_ICONS = {"passed": "✅", "caution": "⚠️", "failed": "❌", "cancelled": "⏹️"}
TONE_ICONS = {"bad": "❌", "warn": "⚠️", "good": "✅", "idle": ""}
RARER_COLUMNS = ("skipped", "unchanged", "regressed", "changed", "accepted", "failing", "known", "fixed", "flaky")
MAX_TARGETS = 16
MAX_BLOCKERS = 10
MAX_DETAIL_LINES = 30
MAX_BLOCK = 4000  # characters; a longer one is left out, as half of it would be of no use
# About the least that an entry takes, in bytes, without its details and with them. They spare hopeless tries.
SMALL_ENTRY = 10
SMALL_DETAILS = 100
# Where not all fits, there are this many lines of the answer to one of anything else, and to one model's details.
LINES_TO_OTHERS = 4
LINES_TO_DETAILS = 16


class Extent(NamedTuple):
    """The most entries that a part may have."""

    lines: int  # of the answer
    others: int
    detailed: int


def render_markdown(run: Run, limit: int, run_url: str | None = None) -> str:
    """At most `limit` bytes of UTF-8. `run_url` is where the full reports are."""
    if run.diff:
        screen = block(Block("text", diff_text(run))) + "\n"
        if len(screen.encode()) <= limit:
            return screen
    contents = contents_of(run)
    answer = f"### {MOOD_ICONS[outline.mood(run)]} {outline.headline(run)}\n\n"
    about = _counts(run) + _coverage(run) + _environment(run) + _help(run) + _command(run, limit // 4)
    for extent in _shrinking(contents, limit):
        background = "".join(_titled(section, extent) for section in contents.background)
        page = answer + _in_view(contents, extent) + _folded(contents, extent)
        page += _fold(_about_title(run), background + about) + _footer(run, run_url)
        page = page.rstrip("\n") + "\n"
        if len(page.encode()) <= limit:
            return page
    page = f"{answer}_The rest is left out for lack of room; see `report.html`._\n"
    return page.encode()[: max(limit, 0)].decode(errors="ignore")


def _shrinking(contents: Contents, limit: int) -> Iterator[Extent]:
    """Everything; then details for examples only; then a fifth fewer entries each time."""
    longest = max(len(section.entries) for section in (*contents.answer, contents.evidence, *contents.background))
    if longest * SMALL_DETAILS <= limit:
        yield Extent(longest, limit, longest)
    lines = min(longest * LINES_TO_DETAILS, limit // SMALL_ENTRY)
    while lines:
        yield Extent(lines, lines // LINES_TO_OTHERS, lines // LINES_TO_DETAILS)
        lines = lines * 4 // 5
    yield Extent(0, 0, 0)


def _in_view(contents: Contents, extent: Extent) -> str:
    text = ""
    for section in contents.answer:
        lines = [_line(section.item(entry)) for entry in section.entries[: extent.lines]]
        shown, rest = lines[: section.in_view], lines[section.in_view :]
        text += _bullets(shown).removesuffix("\n")
        more = len(section.entries) - len(shown)
        if more:
            body = _bullets(rest) + _left_out(more - len(rest))
            text += "\n" + _fold(f"{section.title}: {counted(more, 'more line')}", body)
    return text + "\n" * bool(text) + "".join(f"{prose(remark)}\n\n" for remark in contents.remarks)


def _folded(contents: Contents, extent: Extent) -> str:
    title = "Evidence" + _with(sum(len(model.warnings) for model in contents.evidence.entries), "warning")
    evidence = _fold(title, _entries(contents.evidence, extent)) if contents.evidence.entries else ""
    return evidence + (_acceptance(contents.acceptance, extent) if contents.acceptance else "")


def _acceptance(acceptance: Acceptance, extent: Extent) -> str:
    shown = acceptance.rules[: extent.others]
    rules = block(Block("toml", "\n\n".join(shown))) + "\n\n" if shown else ""
    body = (
        f"Add to {code(acceptance.config)}, and fill in each reason:\n\n"
        f"{rules}{_left_out(len(acceptance.rules) - len(shown))}"
        f"Or, with the run's output folder, give your reason to:\n\n{block(Block('sh', acceptance.command))}\n\n"
    )
    return _fold("Accept, if intended", body)


def _titled(section: Section, extent: Extent) -> str:
    return f"**{section.heading}**\n\n{_entries(section, extent)}"


def _entries(section: Section, extent: Extent) -> str:
    shown = section.entries[: extent.others]
    lines = [_entry(section, entry, index < extent.detailed) for index, entry in enumerate(shown)]
    return _bullets(lines) + _left_out(len(section.entries) - len(lines))


def _entry(section: Section, entry: object, detailed: bool) -> str:
    item = section.item(entry)
    details = section.details(entry) if section.details and detailed else ()
    if not details:
        return _line(item)
    lines = [item.named(code)]
    for detail in details[:MAX_DETAIL_LINES]:
        if not isinstance(detail, Block):
            lines += [f"  - {line}" for line in [prose(detail)] if line]
        elif len(detail.text) <= MAX_BLOCK:
            lines.append(textwrap.indent(block(detail), "    ", lambda _: True))
        else:
            lines.append("  - _See `report.html`._")
    if len(details) > MAX_DETAIL_LINES:
        lines.append("  - _More is in `report.html`._")
    return "\n".join(lines)


def _line(item: Item) -> str:
    label = prose(item.label) and f"**{prose(item.label)}:**"
    return " ".join(filter(None, [TONE_ICONS[item.tone], item.named(code), label, prose(item.text)]))


def _about_title(run: Run) -> str:
    # Which release really ran is worth a glance without unfolding anything.
    version = run.environment.openvino or ""
    is_release = re.fullmatch(r"[0-9]{4}(\.[0-9]{1,3}){1,2}", version)
    warnings = sum(len(model.warnings) for model in run.models if not outline.noteworthy(model))
    notes = _with(warnings, "warning") or _with(len(run.notes), "note")
    return (f"Run on OpenVINO {version}" if is_release else "This run") + notes


def _with(number: int, noun: str) -> str:
    """Ends a fold's title, so that a reader knows to open it."""
    return f", with {counted(number, noun)}" if number else ""


def _footer(run: Run, run_url: str | None) -> str:
    against = f"Against {code(run.against)}" if run.against else ""
    link = f"[Full reports]({quote(run_url, safe=':/?&=%#')})" if run_url else ""
    return ". ".join(filter(None, [against, link]))


def _counts(run: Run) -> str:
    """Where the run has several devices or precisions, a row for each."""
    by_target: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        by_target[f"{model.device}, {model.precision}"].append(model)
    said = " ".join([tally(run), *remarks(run)]) + "\n\n"
    if not 1 < len(by_target) <= MAX_TARGETS:
        return said
    whole = outline.Counts.of(run)
    columns = ["passed", "failed", *(column for column in RARER_COLUMNS if getattr(whole, column))]
    rows = [["Device", *map(str.capitalize, columns)], [":--", *["--:"] * len(columns)]]
    for target, models in sorted(by_target.items()):
        counts = outline.Counts.among(models)
        rows.append([in_cell(code(target, 100)), *(f"{getattr(counts, column):,}" for column in columns)])
    return said + "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n"


def _coverage(run: Run) -> str:
    def blocker(entry: Blocker) -> str:
        name = code(f"{entry.domain}::{entry.op_type}")
        return f"{name} blocks {counted(entry.models, 'model')}; supporting it alone would unblock {entry.unblocks:,}"

    brief = coverage_in_brief(run)
    blockers = _bullets([blocker(entry) for entry in run.coverage.unsupported[:MAX_BLOCKERS]])
    return f"**Operator coverage:** {brief}.\n\n{blockers}" if brief else ""


def _environment(run: Run) -> str:
    return "**Environment**\n\n" + _bullets([f"{label}: {code(value)}" for label, value in facts(run).items()])


def _help(run: Run) -> str:
    topics = ", ".join(map(code, troubleshooting(run)))
    return f"{HELP} {topics}.\n\n" if topics else ""


def _command(run: Run, room: int) -> str:
    commands = "\n".join(repeat_commands(run))
    if not commands:
        return ""
    # Half a command would run something else.
    if len(commands.encode()) > room:
        return "The command that repeats this run is too long; see `results.json`.\n\n"
    subject = "each part of this run" if len(run.parts) > 1 else "this run"
    return f"To repeat {subject} locally:\n\n{block(Block('sh', commands))}\n\n"


def _fold(title: str, body: str) -> str:
    """The title must be our own words."""
    return f"<details><summary>{title}</summary>\n\n{body}</details>\n\n"


def _left_out(number: int) -> str:
    return f"_{number:,} more left out for lack of room; see `report.html`._\n\n" if number else ""


def _bullets(lines: Sequence[str]) -> str:
    return "".join(f"- {line}\n" for line in lines) + "\n" if lines else ""
