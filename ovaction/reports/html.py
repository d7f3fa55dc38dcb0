"""`report.html`: one file that works offline."""

from html import escape

from ovaction.records import Run
from ovaction.reports import story
from ovaction.reports.summary import summary_lines


def render_html(run: Run) -> bytes:
    summary = "\n".join(text for text, _ in summary_lines(run))
    page = f'<!doctype html><meta charset="utf-8"><h1>{escape(story.headline(run))}</h1><pre>{escape(summary)}</pre>'
    return page.encode()
