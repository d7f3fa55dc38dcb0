"""The only tests of wording: whole reports, held to the files in snapshots/.

To write those again after a change of wording: UPDATE_SNAPSHOTS=1 pytest tests/reports/test_wording.py
"""

import os
from pathlib import Path

import pytest
from reports.runs import changed, changed_run, labelled, mixed_run, nine_changes, rarer_changes, run_of, unchanged

from ovaction.reports.diff import diff_lines
from ovaction.reports.junit import render_junit
from ovaction.reports.markdown import render_markdown
from ovaction.reports.summary import summary_lines


def comment(run):
    return render_markdown(run, 65_000, "https://example.com/runs/1")


def plain(lines):
    return "".join(f"{text}\n" for text, _ in lines)


REPORTS = {
    "one-worse.md": lambda: comment(run_of(labelled(), unchanged(), against="git:main (abc1234)")),
    "nine-changes.md": lambda: comment(nine_changes()),
    "rarer-changes.md": lambda: comment(rarer_changes()),
    "baseline.md": lambda: comment(mixed_run()),
    "changes.txt": lambda: plain(summary_lines(changed_run())),
    "diff-one.txt": lambda: plain(diff_lines(run_of(changed(), against="old.onnx"))),
    "diff-several.txt": lambda: plain(diff_lines(rarer_changes())),
    "baseline.xml": lambda: render_junit(mixed_run()).decode(),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_reads_as_its_snapshot(name):
    snapshot = Path(__file__).with_name("snapshots") / name
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(REPORTS[name](), "utf-8")
    assert REPORTS[name]() == snapshot.read_text("utf-8")
