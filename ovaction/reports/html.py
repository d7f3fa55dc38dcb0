"""`report.html`: one file that works offline. Its script draws only the rows in view, from data in the page."""

import base64
import hashlib
from html import escape
from pathlib import Path
from string import Template

from ovaction.records.checks import HISTOGRAM_EDGES
from ovaction.records.runs import Judged, Run
from ovaction.reports import evidence, outline
from ovaction.reports.causes import grouped
from ovaction.reports.results import to_json
from ovaction.reports.sections import Section, compose
from ovaction.reports.summary import summary_lines

TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = ("dom.js", "model.js", "models.js", "operators.js", "page.js")
ICONS = {"passed": "✓", "caution": "!", "failed": "✕", "cancelled": "■"}


def render_html(run: Run) -> bytes:
    style = (TEMPLATES / "report.css").read_text("utf-8")
    script = "\n".join(['"use strict";', *((TEMPLATES / name).read_text("utf-8") for name in SCRIPTS)])
    before, after = (TEMPLATES / "report.html").read_text("utf-8").split("$data")
    mood = outline.mood(run)
    fields = {
        # Should a name ever slip through as markup, it can still run nothing and load nothing.
        "policy": f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
        "style": style,
        "script": script,
        "mood": mood,
        "icon": ICONS[mood],
        "headline": escape(outline.headline(run)),
        "remarks": escape(" ".join(outline.remarks(run))),
        # Jenkins serves artifacts with scripts turned off.
        "summary": escape("\n".join(text for text, _ in summary_lines(run)).strip()),
    }
    data = to_json(_page_data(run)).replace(b"<", rb"\u003c")
    return b"".join([Template(before).substitute(fields).encode(), data, Template(after).substitute(fields).encode()])


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _page_data(run: Run) -> dict[str, object]:
    sections = compose(run)
    name = outline.namer(run)
    operators: dict[tuple[str, str], int] = {}

    def row(model: Judged) -> dict[str, object]:
        fields = {
            "name": name(model),
            "device": model.device,
            "precision": model.precision,
            "code": evidence.reason_code(model),
            "message": model.message,
            "standing": evidence.standing(model),
            "changed": model.verdict == "known" and bool(model.note),
            "unchecked": evidence.unchecked(model),
            "warnings": model.warnings,
            "node": evidence.diverging_node(model),
            "diagnosis": model.diagnosis,
            "inputs": evidence.generated_inputs(model),
            "checks": model.checks,
            "operators": [operators.setdefault((op.domain, op.op_type), len(operators)) for op in model.operators],
            "seconds": round(model.seconds, 3),
            "stages": {stage: round(seconds, 3) for stage, seconds in model.stage_seconds.items()},
            "memory": model.peak_memory,
            "cached": model.cached,
            "confirmed": model.confirmed,
            "file": model.file,
        }
        return {key: value for key, value in fields.items() if value}

    def listing(section: Section) -> dict[str, object]:
        groups: list[dict[str, object]]
        if section.by_cause:
            groups = [
                {"title": group.title, "code": group.code, "cause": group.cause, "models": list(map(row, group.models))}
                for group in grouped(section.entries)
            ]
        else:
            groups = [{"models": list(map(row, section.entries))}]
        return {"title": section.title, "tone": section.tone, "count": len(section.entries), "groups": groups}

    def notice(section: Section) -> dict[str, object]:
        return {"title": section.title, "tone": section.tone, "items": list(map(section.item, section.entries))}

    return {
        "sections": [listing(section) for section in sections if section.role == "home"],
        "notices": [notice(section) for section in sections if section.role == "run"],
        "operators": list(operators),
        "coverage": run.coverage,
        "coverageInBrief": outline.coverage_in_brief(run),
        "ran": run.mode == "run",
        "edges": HISTOGRAM_EDGES,
        "tally": outline.tally(run),
        "facts": outline.facts(run),
        "command": outline.command_line(run),
    }
