"""A section in Markdown, with no more entries than it is allowed. A section that is cut says by how much."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from ovaction.reports.causes import Group, examples_each, grouped, overview, shares
from ovaction.reports.commands import Block
from ovaction.reports.quoting import block, code, prose
from ovaction.reports.sections import Level, Section
from ovaction.text import counted

UNFOLDED_ITEMS = 10
UNFOLDED_GROUPS = 8
MAX_DETAIL_LINES = 24
MAX_BLOCK = 2000  # characters; a longer one is left out, as half of it would be of no use


class Extent(NamedTuple):
    entries: int  # the most that a section lists
    detailed: bool  # whether entries have their details, beyond the first few


def render_section(section: Section, extent: Extent) -> str:
    body = _by_cause(section, extent) if section.by_cause else _listing(section, extent)
    if section.level >= Level.BACKGROUND:
        return fold(section.heading, body)
    icon = "⚠️ " if section.level <= Level.GATE and section.tone == "warn" else ""
    return f"#### {icon}{section.heading}\n\n{body}"


def fold(title: str, body: str) -> str:
    """The title must be our own words."""
    return f"<details><summary>{title}</summary>\n\n{body}</details>\n\n"


def left_out(number: int) -> str:
    return f"_{number:,} more left out for lack of room; see `report.html`._\n\n" if number else ""


def bullets(lines: Sequence[str]) -> str:
    return "".join(f"- {line}\n" for line in lines) + "\n" if lines else ""


def table(head: Sequence[str], rows: Sequence[Sequence[str]], alignment: str = ":--") -> str:
    """The alignment is that of all columns but the first."""
    ruler = [":--", *[alignment] * (len(head) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ruler, *rows]) + "\n" if rows else ""


def _listing(section: Section, extent: Extent) -> str:
    lines = [entry_text(section, entry, extent.detailed) for entry in section.entries[: extent.entries]]
    cut = left_out(len(section.entries) - len(lines))
    if section.level >= Level.BACKGROUND or len(lines) <= UNFOLDED_ITEMS + 2:
        return bullets(lines) + cut
    return _first_unfolded(lines, UNFOLDED_ITEMS) + cut


def _first_unfolded(lines: Sequence[str], number: int) -> str:
    rest = lines[number:]
    return bullets(lines[:number]) + (fold(f"{len(rest):,} more", bullets(rest)) if rest else "")


def _by_cause(section: Section, extent: Extent) -> str:
    groups = grouped(section.entries)
    examples = examples_each(groups)
    texts = []
    for group, share in zip(groups, shares(groups, extent.entries), strict=False):
        models = enumerate(group.models[:share])
        lines = [entry_text(section, model, extent.detailed or index < examples) for index, model in models]
        cut = left_out(len(group.models) - share)
        texts.append(f"{_cause(group, section)}\n\n{_first_unfolded(lines, examples)}{cut}")
    unseen = groups[len(texts) :]
    if section.level < Level.BACKGROUND and len(texts) > UNFOLDED_GROUPS + 1:
        rest = texts[UNFOLDED_GROUPS:]
        texts[UNFOLDED_GROUPS:] = [fold(f"{len(rest):,} more causes", "".join(rest))]
    if unseen:
        models_unseen = counted(sum(len(group.models) for group in unseen), "model")
        texts.append(f"_{models_unseen} with {counted(len(unseen), 'other cause')} left out; see `report.html`._\n\n")
    whole = overview(groups)
    return (f"{whole}\n\n" if whole else "") + "".join(texts)


def _cause(group: Group, section: Section) -> str:
    head = f"**{group.title}** ({group.code}, {counted(len(group.models), 'model')})"
    example_says_it = section.details and len(group.models) == 1
    return head if example_says_it or not group.cause else f"{head}: {prose(group.cause, 300)}"


def entry_text(section: Section, entry: object, detailed: bool) -> str:
    item = section.item(entry)
    if not (detailed and section.details):
        return item.in_words(code, prose)
    details = section.details(entry)
    lines = [code(item.names[0])]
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
