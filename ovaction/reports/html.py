"""`report.html`: one file that works offline. Its script draws only the rows in view, from data in the page."""

import base64
import hashlib
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from ovaction.records.checks import HISTOGRAM_EDGES
from ovaction.records.runs import Judged, Run
from ovaction.reports import evidence, outline
from ovaction.reports.results import to_json
from ovaction.reports.sections import Sections, weakenings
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
    lists, name = Sections.of(run), outline.namer(run)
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

    def section(title: str, tone: str, models: Sequence[Judged], by_cause: bool = False) -> dict[str, object]:
        groups: list[dict[str, object]] = [
            {"title": group.title, "code": group.code, "cause": group.cause, "models": list(map(row, group.models))}
            for group in evidence.grouped(models if by_cause else ())
        ]
        return {
            "title": title,
            "tone": tone,
            "count": len(models),
            "groups": groups or [{"models": [*map(row, models)]}],
        }

    fine = [model for model in run.models if model.verdict == "ok" and model.status == "passed"]
    early = [model for model in fine if evidence.unchecked(model)]
    sections = [
        *(section(title, "bad", models, by_cause=True) for title, models in lists.faults.items()),
        section("Fixed", "fixed", lists.fixed),
        section("Flaky", "warn", lists.flaky),
        section("Known failures", "known", lists.known, by_cause=True),
        section("No value checked", "warn", early, by_cause=True)
        if run.mode == "run"
        else section("Valid", "good", early),
        section("Values match", "good", [model for model in fine if not evidence.unchecked(model)]),
        section("Skipped", "idle", lists.skipped),
    ]
    return {
        "sections": [entry for entry in sections if entry["count"]],
        "operators": list(operators),
        "coverage": run.coverage,
        "coverageInBrief": outline.coverage_in_brief(run),
        "ran": run.mode == "run",
        "edges": HISTOGRAM_EDGES,
        "tally": outline.tally(run),
        "facts": outline.facts(run),
        "command": outline.command_line(run),
        "weakened": weakenings(run),
        "removed": run.removed,
        "warnings": run.warnings,
        "notes": run.notes,
    }
