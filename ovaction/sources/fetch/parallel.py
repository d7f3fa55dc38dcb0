"""Several downloads at once, on threads that never hold up the end of the process."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from ovaction.trouble import stop_for_trouble

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 4


class Abandoned(BaseException):
    """Ends a download that no one waits for any more."""


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The results in order. Raises the first error at once, where concurrent.futures would join a stalled thread."""
    if len(items) == 1:
        return [work(items[0])]
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return endings.put(None)
            try:
                results[index] = work(item)
            except BaseException as error:
                return endings.put(error)

    running = min(AT_ONCE, len(items))
    try:
        for _ in range(running):
            _start(serve)
        while running:
            try:
                # A signal that lands on another thread doesn't end this wait.
                ending = endings.get(timeout=0.2)
            except queue.Empty:
                continue
            if ending is not None:
                raise ending
            running -= 1
    finally:
        waiting.clear()
    return [results[index] for index in range(len(items))]


def _start(serve: Callable[[], None]) -> None:
    try:
        threading.Thread(target=serve, daemon=True).start()
    except RuntimeError as error:
        stop_for_trouble(error, "starting a thread")
        raise
