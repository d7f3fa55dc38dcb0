"""Turns SIGINT and SIGTERM into `Cancelled`, once."""

import contextlib
import signal
from collections.abc import Iterator

from ovaction.errors import Cancelled

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _cancel(number: int, _frame: object) -> None:
    hold_signals()
    raise Cancelled(number)


def hold_signals() -> None:
    """From here on the reports get written, whatever arrives. A library caller's own handlers stay."""
    for number in _SIGNALS:
        if signal.getsignal(number) is _cancel:
            signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    before = {number: signal.signal(number, _cancel) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
