"""`summary.md`, the job summary and the comment. The run may be a fork's, so every string in it is quoted."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from ovaction.records.runs import Blocker, Judged, Run
from ovaction.reports import outline
from ovaction.reports.commands import Block, repeat_commands
from ovaction.reports.facts import facts, scope
from ovaction.reports.markdown_changes import render_changes
from ovaction.reports.markdown_lists import Extent, bullets, fold, render_section, table
from ovaction.reports.quoting import block, code, in_cell
from ovaction.reports.remarks import HELP, coverage_in_brief, remarks, tally, troubleshooting
from ovaction.reports.sections import Level, Section, compose
from ovaction.text import counted

ICONS = {"passed": "✅", "caution": "⚠️", "failed": "❌", "cancelled": "⏹️"}
RARER_COLUMNS = ("skipped", "unchanged", "regressed", "changed", "accepted", "failing", "known", "fixed", "flaky")
MAX_TARGETS = 16
MAX_BLOCKERS = 10
# About the least that an entry takes, in bytes, without its details and with them. They spare hopeless tries.
SMALL_ENTRY = 10
SMALL_DETAILS = 100
GATE_WEIGHT = 4  # times as many entries as other sections list, where not all fit


def render_markdown(run: Run, limit: int, run_url: str | None = None) -> str:
    """At most `limit` bytes of UTF-8. `run_url` is where the full reports are."""
    sections = [section for section in compose(run) if section.level < Level.PAGE]
    news = [section for section in sections if section.level < Level.BACKGROUND]
    background = sections[len(news) :]
    answer = f"### {ICONS[outline.mood(run)]} {outline.headline(run)}\n\n"
    counts = _counts(run)
    ending = _coverage(run) + _environment(run) + _help(run) + _link(run_url) + _command(run, limit // 4)
    longest = max((len(section.entries) for section in sections), default=0)
    for extent in _shrinking(longest, limit):
        page = answer + _scope(run) + _sections(news, extent) + counts + _sections(background, extent) + ending
        page = page.rstrip("\n") + "\n"
        if len(page.encode()) <= limit:
            return page
    page = f"{answer}_The rest is left out for lack of room; see `report.html`._\n"
    return page.encode()[: max(limit, 0)].decode(errors="ignore")


def _shrinking(longest: int, limit: int) -> Iterator[Extent]:
    """Everything; then details for examples only; then a fifth fewer entries each time."""
    entries = min(longest * GATE_WEIGHT, limit // SMALL_ENTRY)
    if longest * SMALL_DETAILS <= limit:
        yield Extent(entries, detailed=True)
    while entries:
        yield Extent(entries, detailed=False)
        entries = entries * 4 // 5
    yield Extent(0, detailed=False)


def _sections(sections: Sequence[Section], extent: Extent) -> str:
    lesser = extent._replace(entries=extent.entries // GATE_WEIGHT)
    texts = []
    for section in sections:
        if section.table:
            texts.append(render_changes(section, section.table, extent))
        else:
            texts.append(render_section(section, extent if section.level <= Level.GATE else lesser))
    return "".join(texts)


def _scope(run: Run) -> str:
    entries = [f"{label}: {code(value)}" for label, value in scope(run).items()]
    if len(run.parts) > 1:
        return bullets(entries)
    return " · ".join(entries) + "\n\n" if entries else ""


def _counts(run: Run) -> str:
    """A row for each device, and for each of its precisions where the run has several."""
    several_precisions = len({model.precision for model in run.models}) > 1
    by_target: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        by_target[f"{model.device}, {model.precision}" if several_precisions else model.device].append(model)
    said = " ".join(remarks(run)) + "\n\n"
    if run.mode != "run" or not 0 < len(by_target) <= MAX_TARGETS:
        return f"{tally(run)} {said}"
    whole = outline.Counts.of(run)
    columns = ["passed", "failed", *(column for column in RARER_COLUMNS if getattr(whole, column))]
    rows = []
    for target, models in sorted(by_target.items()):
        counts = outline.Counts.among(models)
        rows.append([in_cell(code(target, 100)), *(f"{getattr(counts, column):,}" for column in columns)])
    head = ["Device", *map(str.capitalize, columns)]
    if whole.changed or whole.accepted:
        head[1:3] = ["Passed own checks", "Failed own checks"]  # a changed model is among these too
    return table(head, rows, "--:") + said


def _coverage(run: Run) -> str:
    def blocker(entry: Blocker) -> str:
        name = code(f"{entry.domain}::{entry.op_type}")
        return f"{name} blocks {counted(entry.models, 'model')}; supporting it alone would unblock {entry.unblocks:,}"

    brief = coverage_in_brief(run)
    blockers = bullets([blocker(entry) for entry in run.coverage.unsupported[:MAX_BLOCKERS]])
    return fold("Operator coverage", f"{brief}.\n\n{blockers}") if brief else ""


def _environment(run: Run) -> str:
    above = scope(run)
    found = {label: value for label, value in facts(run).items() if label not in above}
    # Which release really ran is worth a glance without unfolding anything.
    version = found.get("OpenVINO", "")
    title = f"OpenVINO {version}" if re.fullmatch(r"[0-9]{4}(\.[0-9]{1,3}){1,2}", version) else "Environment"
    return fold(title, bullets([f"{label}: {code(value)}" for label, value in found.items()]))


def _link(run_url: str | None) -> str:
    return f"[The full reports]({quote(run_url, safe=':/?&=%#')}) are with the run.\n\n" if run_url else ""


def _help(run: Run) -> str:
    topics = ", ".join(map(code, troubleshooting(run)))
    return f"{HELP} {topics}.\n\n" if topics else ""


def _command(run: Run, room: int) -> str:
    commands = "\n".join(repeat_commands(run))
    if not commands:
        return ""
    # Half a command would run something else.
    if len(commands.encode()) > room:
        return "The command that repeats this run is too long; see `results.json`.\n"
    subject = "each part of this run" if len(run.parts) > 1 else "this run"
    return f"To repeat {subject} locally:\n\n{block(Block('sh', commands))}\n"
