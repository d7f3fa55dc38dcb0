import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from reports.runs import HOSTILE, NODE, mismatch, mixed_run, no_inputs, passed, run_full_of, run_of, unsupported

from ovaction.reports.console import print_summary, show_progress
from ovaction.reports.folder import write_reports

REPLAY = """
import sys
from pathlib import Path
from ovaction.reports import console, folder
run = folder.read_results(Path(sys.argv[1]))
with console.show_progress() as progress:
    progress.downloading(run.models[0].id, 1, 2)
    progress.started(len(run.models))
    for model in run.models:
        progress.running(model.id)
        progress.finished(model)
    progress.explaining(run.models[0].id)
console.print_summary(run, None)
"""


def replay(run, folder, **more):
    write_reports(run, folder)
    return subprocess.Popen([sys.executable, "-c", REPLAY, folder], **more)


def test_a_log_has_a_line_for_each_model_that_ran_and_none_for_a_reused_one(capsys):
    with show_progress() as progress:
        progress.started(1803)
        for model in [*(passed(f"m{i}", cached=True) for i in range(1800)), passed(), no_inputs(), mismatch()]:
            progress.finished(model)
    assert capsys.readouterr().out.splitlines() == [
        "Testing 1,803 models",
        "[1801/1803] passed    good (0.02 s)",
        "[1802/1803] passed    bare (no-inputs at compile, no value checked, 0.02 s)",
        "[1803/1803] FAILING   wrong (mismatch at compare, 0.02 s)",
    ]


def test_a_download_takes_a_few_lines_of_a_log(capsys):
    with show_progress() as progress:
        for done in range(1025):
            progress.downloading("large", done * 2**20, 2**30)
            progress.downloading("unknown", done, None)
    assert len(capsys.readouterr().out.splitlines()) == 6


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_gives_a_log_no_command(text, capsys):
    run = run_full_of(text)
    with show_progress() as progress:
        progress.downloading(text, 0, None)
        progress.explaining(text)
        for model in run.models:
            progress.finished(model)
    print_summary(run, Path(text))
    log = capsys.readouterr().out
    assert "Gate failed" in log.splitlines()[-1]
    assert not re.search(r"(?m)^\s*::|##\[|[\r\x00\x1b\u202e]", log)


def test_the_summary_of_many_failures_is_short_and_names_every_node(capsys):
    models = [unsupported(f"u{i}") for i in range(5000)] + [mismatch(f"m{i}", diagnosis=NODE) for i in range(9)]
    print_summary(run_of(*models), None)
    log = capsys.readouterr().out
    assert re.search("4,999 more.*custom::Unheard", log)
    assert log.count("block3/mod") == 9
    assert len(log.splitlines()) < 100


def test_a_terminal_gets_colour_and_names_are_not_read_as_markup(tmp_path):
    ours, theirs = pty.openpty()
    run = run_of(passed(), mismatch("[/bold]:smile:\x1b]0;title"))
    process = replay(run, tmp_path, stdout=theirs, env={"TERM": "xterm", "PYTHONUTF8": "1"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:  # Linux ends a terminal's output with EIO
        while chunk := screen.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert rb"FAILING   [/bold]:smile:\x1b]0;title" in shown
    assert b"2/2, 1 failed" in shown
    assert b"\x1b[1;31mGate failed" in shown


def test_a_log_that_takes_only_ascii_gets_names_spelt_out(tmp_path):
    process = replay(run_of(mismatch("é")), tmp_path, stdout=subprocess.PIPE, env={"PYTHONIOENCODING": "ascii"})
    assert rb"FAILING   \xe9" in process.communicate()[0]
    assert process.returncode == 0


def test_a_reader_that_leaves_early_causes_no_error(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    process = replay(mixed_run(), tmp_path, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (process.communicate()[1], process.returncode) == (b"", 0)
