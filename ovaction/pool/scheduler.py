"""Runs many tasks on a few workers, within the memory that is free."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import psutil

from ovaction.pool.launcher import Launcher, Setup
from ovaction.pool.machine import free_memory
from ovaction.pool.worker import Ending, Worker, wait_for
from ovaction.protocol import Job
from ovaction.trouble import stop_for_trouble

# shared: any worker. confirming: one that ran only confirmations. own: a new process. alone: that, and no other runs.
Isolation = Literal["shared", "confirming", "own", "alone"]


@dataclass(frozen=True)
class Attempt:
    job: Job
    timeout: float
    isolation: Isolation = "shared"
    on_start: Callable[[], None] = lambda: None
    on_advance: Callable[[int, int], None] = lambda done, total: None


# A task asks for attempts, one at a time, and is told how each ended.
Task = Generator[Attempt, Ending, None]


@dataclass
class _Running:
    task: Task
    attempt: Attempt
    granted: int = 0


class Pool:
    """Starts no process until the first job."""

    def __init__(self, setup: Setup, size: int) -> None:
        self._setup, self.size = setup, size
        self._launcher: Launcher | None = None
        self._idle: dict[Isolation, list[Worker]] = {"shared": [], "confirming": []}
        self._running: dict[Worker, _Running] = {}

    def launch(self) -> Launcher:
        """Starts the process that workers are forked from, without waiting for it."""
        try:
            self._launcher = self._launcher or Launcher(self._setup)
        except OSError as error:
            stop_for_trouble(error, "starting a worker")
            raise
        return self._launcher

    def call(self, job: Job, timeout: float, isolation: Isolation = "shared") -> Ending:
        """Runs one job and waits for it."""
        endings = []

        def task() -> Task:
            endings.append((yield Attempt(job, timeout, isolation)))

        self.run([task()])
        return endings[0]

    @contextlib.contextmanager
    def own_worker(self) -> Iterator[Worker]:
        """A new process for a series of jobs. The idle ones are ended first, to free their memory."""
        self.release()
        worker = self._new_worker()
        try:
            yield worker
        finally:
            if worker.alive:
                worker.stop()

    def run(self, tasks: Iterable[Task]) -> None:
        new, waiting = iter(tasks), deque[_Running]()
        try:
            while self._fill(new, waiting):
                readable = wait_for(list(self._running))
                for worker in list(self._running):
                    if ending := worker.advance(readable):
                        done = self._running.pop(worker)
                        self._put_back(worker, done.attempt.isolation)
                        with contextlib.suppress(StopIteration):
                            waiting.append(_Running(done.task, done.task.send(ending)))
                self._grant_memory()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        launcher, self._launcher = self._launcher, None
        if launcher:
            launcher.close()
        for worker in itertools.chain(self._running, *self._idle.values()):
            worker.abandon()
        self._running, self._idle = {}, {lane: [] for lane in self._idle}

    def _fill(self, new: Iterator[Task], waiting: deque[_Running]) -> bool:
        """Starts what may start, and says whether anything runs."""
        while len(self._running) < self.size and not self._must_drain():
            if not waiting:
                task = next(new, None)
                if task is None:
                    break
                with contextlib.suppress(StopIteration):
                    waiting.append(_Running(task, next(task)))
            elif waiting[0].attempt.isolation == "alone" and self._running:
                break
            else:
                self._start(waiting.popleft())
        return bool(self._running)

    def _must_drain(self) -> bool:
        return any(w.wanted_memory is not None or r.attempt.isolation == "alone" for w, r in self._running.items())

    def _start(self, running: _Running) -> None:
        attempt = running.attempt
        if attempt.isolation == "alone":
            self.release()
        idle = self._idle.get(attempt.isolation)
        worker = idle.pop() if idle else self._new_worker()
        self._running[worker] = running
        worker.start(attempt.job, attempt.timeout, attempt.on_advance)
        if len(self._running) > 1:
            for other in self._running:
                other.had_company = True
        attempt.on_start()

    def _new_worker(self) -> Worker:
        try:
            return Worker(self.launch())
        except OSError as error:
            stop_for_trouble(error, "starting a worker")
            raise

    def release(self) -> None:
        """Ends the idle workers, to free what they hold."""
        for workers in self._idle.values():
            while workers:
                workers.pop().stop()

    def _put_back(self, worker: Worker, isolation: Isolation) -> None:
        if worker.alive and isolation in self._idle:
            self._idle[isolation].append(worker)
        elif worker.alive:
            worker.stop()

    def _grant_memory(self) -> None:
        for worker, running in self._running.items():
            if worker.wanted_memory is None:
                continue
            others = {other: theirs for other, theirs in self._running.items() if other.wanted_memory is None}
            promised = sum(max(0, theirs.granted - _held_by(other)) for other, theirs in others.items())
            # With nothing else running, waiting frees nothing.
            if not others or worker.wanted_memory <= free_memory() - promised:
                running.granted = worker.wanted_memory
                worker.grant_memory()


def _held_by(worker: Worker) -> int:
    try:
        memory = psutil.Process(worker.pid).memory_info()
    except psutil.Error:
        return 0
    # Mapped files are in the free figure as well.
    return int(memory.rss - memory.shared)
