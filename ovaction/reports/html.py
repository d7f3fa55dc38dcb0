"""`report.html`: one file that works offline. Its script draws the rows that are unfolded, from data in the page."""

import base64
import hashlib
from html import escape
from pathlib import Path
from string import Template

from ovaction.records.runs import Run
from ovaction.reports import outline
from ovaction.reports.causes import FEW_MODELS
from ovaction.reports.contents import worst_first
from ovaction.reports.diff import diff_item, diff_lines
from ovaction.reports.facts import namer, not_checked, scope
from ovaction.reports.headlines import blamed, headline_of
from ovaction.reports.page_data import page_data
from ovaction.reports.results import to_json
from ovaction.reports.summary import summary_lines
from ovaction.text import one_line, printable

TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = (
    *("address", "dom", "plots", "samples", "quality", "accept", "model"),
    *("search", "models", "filters", "operators", "page"),
)
ICONS = {"passed": "✓", "caution": "!", "failed": "✕", "cancelled": "■"}


def render_html(run: Run) -> bytes:
    style = (TEMPLATES / "report.css").read_text("utf-8")
    script = "\n".join(['"use strict";', *((TEMPLATES / f"{name}.js").read_text("utf-8") for name in SCRIPTS)])
    before, after = (TEMPLATES / "report.html").read_text("utf-8").split("$data")
    mood = outline.mood(run)
    summary = [text for text, _ in (diff_lines if run.diff else summary_lines)(run)]
    fields = {
        # Should a name ever slip through as markup, it can still run nothing and load nothing.
        "policy": f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
        "style": style,
        "script": script,
        "mood": mood,
        "icon": ICONS[mood],
        "headline": escape(summary[0] if run.diff else outline.headline(run)),
        "gaps": escape(printable(not_checked(run))),
        "scope": "".join(f"<span>{label}: <code>{escape(value)}</code></span> " for label, value in scope(run).items()),
        # Jenkins serves artifacts with scripts turned off.
        "summary": escape("\n".join([*summary, *_every_failure(run)]).strip()),
    }
    data = to_json(page_data(run)).replace(b"<", rb"\u003c")
    return b"".join([Template(before).substitute(fields).encode(), data, Template(after).substitute(fields).encode()])


def _every_failure(run: Run) -> list[str]:
    """The summary names only the first few, and without scripts nothing else names the rest."""
    failures, name = worst_first(filter(blamed, run.models)), namer(run)
    if not failures or len(run.models if run.diff else failures) <= FEW_MODELS:
        return []
    said = diff_item if run.diff else headline_of
    lines = [one_line(f"{name(model)}  {said(model).label}: {said(model).text}", 1000) for model in failures]
    return ["", f"All {len(failures):,} that need attention", *(f"  {line}" for line in lines)]


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
