"""The terminal's side of the console. Only this module imports rich."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Column
from rich.text import Text

from ovaction.records.runs import Judged
from ovaction.reports.headlines import blamed
from ovaction.reports.progress import Progress
from ovaction.reports.summary import Line
from ovaction.text import log_safe, one_line, size_in_words


def print_styled(lines: Iterable[Line], console: Console | None = None) -> None:
    console = console or Console()
    text = Text("\n").join(Text(_safe(line, console), style) for line, style in lines)
    console.print(text, soft_wrap=True)


def _safe(text: str, console: Console) -> str:
    # Some CI systems give their steps a terminal, and read commands from it all the same.
    return log_safe(text).encode(console.encoding, "backslashreplace").decode(console.encoding)


@contextmanager
def live_progress(describe: Callable[[Judged], Line] | None) -> Iterator[Progress]:
    display = bars.Progress(
        bars.SpinnerColumn("line"),
        bars.BarColumn(bar_width=24),
        bars.TextColumn("{task.fields[figures]}", markup=False),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", "dim", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        expand=True,
        transient=True,
        refresh_per_second=5,
    )
    with display:
        yield _LiveProgress(display, describe)


class _LiveProgress(Progress):
    """One bar for the models, one for each download under way, and above them a line for each piece of news."""

    def __init__(self, display: bars.Progress, describe: Callable[[Judged], Line] | None) -> None:
        self._display = display
        self._describe = describe
        self._bar = display.add_task("finding models", total=None, figures="")
        self._downloads: dict[str, bars.TaskID] = {}
        self._running: dict[str, None] = {}
        self._lock = threading.Lock()
        self._total = self._done = self._failed = 0

    def downloading(self, label: str, done: int, total: int | None) -> None:
        with self._lock:
            if label not in self._downloads:
                self._downloads[label] = self._display.add_task(self._name(label), total=total, figures="")
            figures = size_in_words(done) + (f" of {size_in_words(total)}" if total else "")
            bar = self._downloads[label]
            self._display.update(bar, completed=done, total=total, figures=figures, visible=done != total)

    def started(self, models: int) -> None:
        for bar in self._downloads.values():
            self._display.update(bar, visible=False)
        self._total = models
        self._update()

    def running(self, model_id: str) -> None:
        self._running[model_id] = None
        self._update()

    def finished(self, model: Judged) -> None:
        self._running.pop(model.id, None)
        self._done += 1
        self._failed += model.failed
        if self._describe and not model.cached and (blamed(model) or model.verdict in ("fixed", "flaky")):
            print_styled([self._describe(model)], self._display.console)
        self._update()

    def advanced(self, model_id: str, done: int, total: int) -> None:
        self._display.update(self._bar, description=self._name(f"{done:,} of {total:,} samples of {model_id}"))

    def explaining(self, model_id: str) -> None:
        self._display.reset(self._bar, description=self._name(f"looking for the diverging node of {model_id}"))

    def announce(self, text: str) -> None:
        self._display.reset(self._bar, description=self._name(text))

    def comparing(self, model_id: str) -> None:
        self._display.update(self._bar, description=self._name(f"comparing {model_id} with the other side"))

    def timing(self, model_id: str) -> None:
        self._display.reset(self._bar, description=self._name(f"timing {model_id}"))

    def _update(self) -> None:
        figures = f"{self._done:,}/{self._total:,}" + (f", {self._failed:,} failed" if self._failed else "")
        # The model that has run longest is the one that a user is waiting for.
        oldest = self._name(next(iter(self._running), ""))
        self._display.update(self._bar, total=self._total, completed=self._done, figures=figures, description=oldest)

    def _name(self, text: str) -> str:
        return _safe(one_line(text), self._display.console)
