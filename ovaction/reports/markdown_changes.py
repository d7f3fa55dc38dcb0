"""The changed models in Markdown: the table, what each now does differently, and how to accept it."""

from ovaction.reports.change_table import Cell, ChangeTable
from ovaction.reports.commands import Acceptance, Block
from ovaction.reports.markdown_lists import Extent, bullets, entry_text, fold, left_out, table
from ovaction.reports.quoting import block, code, in_cell, prose
from ovaction.reports.sections import Section

UNFOLDED_ROWS = 15
UNFOLDED_MODELS = 4
# Where not all fits, the rows matter most. There are this many of them to a rule, and to a model's details.
ROWS_TO_A_RULE = 4
ROWS_TO_DETAILS = 16


def render_changes(section: Section, changes: ChangeTable, extent: Extent) -> str:
    parts = [_table(section, changes, extent), _details(section, extent), _acceptance(section.acceptance, extent)]
    return f"#### {section.heading}\n\n{''.join(parts)}"


def _table(section: Section, changes: ChangeTable, extent: Extent) -> str:
    rows = []
    for model, (verdict, *cells) in zip(section.entries[: extent.entries], changes.rows, strict=False):
        name = in_cell(code(section.item(model).names[0]))
        icon = "❌" if verdict.grave else "⚠️" if model.failed else "✅"
        rows.append([name, f"{icon}\N{NO-BREAK SPACE}{verdict.text}", *map(_cell, cells)])
    head = ["Model", *changes.columns]
    unfolded = len(rows) if len(rows) <= UNFOLDED_ROWS + 5 else UNFOLDED_ROWS
    text = table(head, rows[:unfolded])
    if rows[unfolded:]:
        text += fold(f"{len(rows) - unfolded:,} more", table(head, rows[unfolded:]))
    return text + left_out(len(section.entries) - len(rows))


def _cell(content: Cell) -> str:
    if content.has_names:
        return in_cell(prose(content.text, 300))
    return f"**{content.text}**" if content.grave and content.text else content.text


def _details(section: Section, extent: Extent) -> str:
    most = extent.entries if extent.detailed else extent.entries // ROWS_TO_DETAILS
    lines = [entry_text(section, model, detailed=True) for model in section.entries[:most]]
    text = bullets(lines) + left_out(len(section.entries) - len(lines))
    return text if len(section.entries) <= UNFOLDED_MODELS else fold("What each model does differently", text)


def _acceptance(acceptance: Acceptance | None, extent: Extent) -> str:
    if not acceptance:
        return ""
    shown = acceptance.rules[: extent.entries if extent.detailed else extent.entries // ROWS_TO_A_RULE]
    rules = block(Block("toml", "\n\n".join(shown))) + "\n\n" if shown else ""
    rules += left_out(len(acceptance.rules) - len(shown))
    command = block(Block("sh", acceptance.command)) + "\n\n"
    if len(acceptance.rules) <= UNFOLDED_MODELS:
        return (
            f"**If this is intended,** add to {code(acceptance.config)}, with your own reason:\n\n{rules}"
            f"Or let this command write it, from the run's output folder:\n\n{command}"
        )
    return (
        "**If all this is intended,** this command writes the rules that accept it, from the run's output folder:\n\n"
        + command
        + fold(f"The {len(acceptance.rules):,} rules, to paste into the config", rules)
    )
