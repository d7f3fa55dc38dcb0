"""Progress and the closing summary: live in a terminal, plain lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ovaction.records.runs import Judged, Run
from ovaction.reports.diff import diff_lines
from ovaction.reports.evidence import other_precision, reason_code
from ovaction.reports.headlines import blamed, unchecked
from ovaction.reports.progress import Progress
from ovaction.reports.summary import Line, answer_line, summary_lines
from ovaction.text import counted, log_safe, one_line, size_in_words

SECONDS_BETWEEN_LINES = 15  # about one model's samples, in a log


@contextmanager
def show_progress(leaves_no_trace: bool = False) -> Iterator[Progress]:
    if _is_terminal():
        from ovaction.reports.live import live_progress

        with live_progress(None if leaves_no_trace else result_line) as progress:
            yield progress
    else:
        yield Progress() if leaves_no_trace else LogProgress()


def print_summary(run: Run, out: Path | None) -> None:
    """`out` is the folder that holds the reports, if they were written."""
    lines = list(summary_lines(run))
    if out:
        lines.append(
            (f"Reports: {one_line(str(out / 'report.html'))}, with junit.xml, summary.md and results.json", "")
        )
    _print([*lines, answer_line(run)])


def print_diff(run: Run) -> None:
    _print(diff_lines(run))


def result_line(model: Judged) -> Line:
    word = model.status if model.verdict == "ok" else model.verdict
    notes: list[str] = [reason_code(model)] if model.failed else []
    notes += [reason_code(model), "no value checked"] if unchecked(model) else []
    notes += model.change.concerns if model.verdict == "changed" and model.change else []
    notes += [f"computed in {one_line(other_precision(model) or '')}"] if other_precision(model) else []
    notes.append(f"{model.seconds:.2f} s")
    style = "red" if blamed(model) else {"fixed": "green", "flaky": "yellow"}.get(word, "dim")
    return f"{word.upper() if blamed(model) else word:<9} {one_line(model.id)} ({', '.join(notes)})", style


class LogProgress(Progress):
    """A line for each model that really ran. The summary tells of the reused ones."""

    def __init__(self) -> None:
        self._total = self._done = 0
        self._downloads: dict[str, int] = {}
        self._last_told: dict[str, float] = {}
        self._lock = threading.Lock()

    def downloading(self, label: str, done: int, total: int | None) -> None:
        quarter = 4 * done // total if total and total > 100 * 2**20 else 0
        with self._lock:
            if self._downloads.get(label) != quarter:
                self._downloads[label] = quarter
                size = f" ({size_in_words(done)} of {size_in_words(total)})" if total else ""
                _write(f"Downloading {one_line(label)}{size}")

    def started(self, models: int) -> None:
        self._total = models
        _write(f"Testing {counted(models, 'model')}")

    def finished(self, model: Judged) -> None:
        self._done += 1
        if not (model.cached or model.unchanged):
            _write(f"[{self._done:>{len(str(self._total))}}/{self._total}] {result_line(model)[0]}")

    def advanced(self, model_id: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self._last_told.setdefault(model_id, now) >= SECONDS_BETWEEN_LINES:
            self._last_told[model_id] = now
            _write(f"{one_line(model_id)}: {done:,} of {counted(total, 'sample')}")

    def explaining(self, model_id: str) -> None:
        _write(f"Looking for the diverging node of {one_line(model_id)}")

    def announce(self, text: str) -> None:
        _write(one_line(text))

    def comparing(self, model_id: str) -> None:
        _write(f"Comparing {one_line(model_id)} with the other side")

    def timing(self, model_id: str) -> None:
        _write(f"Timing {one_line(model_id)}")


def _is_terminal() -> bool:
    return bool(sys.stdout) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _print(lines: Iterable[Line]) -> None:
    if _is_terminal():
        from ovaction.reports.live import print_styled

        print_styled(lines)
    else:
        _write("\n".join(text for text, _ in lines))


def _write(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        print(log_safe(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError:
        # A reader that has gone, as after `| head`, must cost neither the reports nor the exit code.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
