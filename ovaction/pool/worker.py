"""The parent's end of one worker process."""

import contextlib
import ctypes
import errno
import os
import pickle
import select
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing import connection

import msgspec

from ovaction.pool.launcher import Launcher
from ovaction.protocol import Advanced, Answer, Clock, Entering, Idle, Job, Needs, WorkerMessage
from ovaction.records.results import Result
from ovaction.records.terms import Reason, Status
from ovaction.text import one_line
from ovaction.trouble import MEMORY_FIX, MachineError, memory_limits, shortage_named_in

_RELEASE_SECONDS = 30.0
_decode = msgspec.msgpack.Decoder(WorkerMessage).decode


class Ending(msgspec.Struct, frozen=True):
    """How a job ended: with an answer, with the worker's death, or with one after the other."""

    answer: Answer | None
    death: Result | None
    had_company: bool  # other jobs ran at the same time, or earlier in its process
    how: str = ""  # the kind of death, such as "timed out", without its stage
    named: tuple[tuple[int, bytes], ...] = ()  # as in Checked, from before a death


class Worker:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._channel, theirs = connection.Pipe()
        self._log, log_end = os.pipe()
        lifeline_end, self._lifeline = os.pipe()
        self._stage_file = _file_in_memory()
        os.set_blocking(self._log, False)
        self._last_words = b""
        self._has_worked = False
        self._entered = Entering("validate")  # read once it has stopped
        self.alive = True
        try:
            self.pid = launcher.fork([theirs.fileno(), log_end, lifeline_end, self._stage_file])
        finally:
            theirs.close()
            os.close(log_end)
            os.close(lifeline_end)

    def start(self, job: Job, timeout: float, on_advance: Callable[[int, int], None] = lambda *_: None) -> None:
        self._on_advance = on_advance
        self._timeout, self._started = timeout, time.monotonic()
        self.deadline = self._started + timeout
        self._time_left = timeout
        os.ftruncate(self._stage_file, 0)
        self._answer: Answer | None = None
        self._last_words = b""
        self.wanted_memory: int | None = None
        self.had_company = self._has_worked
        self._has_worked = True
        self._send(pickle.dumps(job))

    def grant_memory(self) -> None:
        self.wanted_memory = None
        self._start_clock()
        self._send(b"go")

    def advance(self, readable: Sequence[int]) -> Ending | None:
        """Takes in what the worker has said, and gives the ending once there is one."""
        if self._log in readable:
            self._drain_log()
        if self._channel.fileno() not in readable:
            return self._end_in_death(timed_out=True) if time.monotonic() >= self.deadline else None
        try:
            event = _decode(self._channel.recv_bytes())
        except (EOFError, OSError, msgspec.DecodeError):
            return self._end_in_death(timed_out=False)
        match event:
            case Clock(action="start"):
                self._start_clock()
            case Clock():
                self._stop_clock()
            case Advanced():
                self.deadline = time.monotonic() + self._timeout
                if event.total:
                    self._on_advance(event.done, event.total)
            case Needs():
                self.wanted_memory = event.memory
                self._stop_clock()
            case Idle():
                if event.shortage:
                    self.stop()
                    raise self._machine_error(event.shortage)
                if event.spent:
                    self.stop()
                return Ending(self._answer, None, self.had_company)
            case _:
                self._answer, self.deadline = event, time.monotonic() + _RELEASE_SECONDS
        return None

    def call(self, job: Job, timeout: float) -> Ending:
        """Runs one job and waits for it."""
        self.start(job, timeout)
        while (ending := self.advance(wait_for([self]))) is None:
            if self.wanted_memory is not None:
                self.grant_memory()
        return ending

    def stop(self) -> int:
        try:
            return self._launcher.reap(self.pid)
        finally:
            self._drain_log()
            self._read_stage()
            self.abandon()

    def abandon(self) -> None:
        if self.alive:
            self.alive = False
            self._channel.close()
            os.close(self._log)
            os.close(self._lifeline)
            os.close(self._stage_file)

    def _send(self, content: bytes) -> None:
        # A dead worker shows as the end of its channel.
        with contextlib.suppress(ConnectionError):
            self._channel.send_bytes(content)

    def _stop_clock(self) -> None:
        self._time_left, self.deadline = self.deadline - time.monotonic(), float("inf")

    def _start_clock(self) -> None:
        self.deadline = time.monotonic() + self._time_left

    def _read_stage(self) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            noted = os.pread(self._stage_file, os.fstat(self._stage_file).st_size, 0)
            self._entered = msgspec.msgpack.decode(noted, type=Entering)

    def _drain_log(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._last_words = (self._last_words + os.read(self._log, 2**16))[-2000:]

    def _end_in_death(self, timed_out: bool) -> Ending:
        status, reason, how, message = self._describe_death(self.stop(), timed_out)
        known = self._entered.so_far or Result(status, self._entered.stage)
        last = known.checks[-1] if known.checks else None
        if last and last.usage and not last.compared:
            message += f" It was running: {last.data_set}."
        death = msgspec.structs.replace(
            known,
            status=status,
            stage=self._entered.stage,
            reason=reason,
            message=message,
            cause=f"{how} in {self._entered.stage}",
            rule=(),
            seconds=round(time.monotonic() - self._started, 4),
            operators=self._entered.operators or known.operators,
        )
        return Ending(self._answer, death, self.had_company, how, self._entered.named)

    def _describe_death(self, code: int, timed_out: bool) -> tuple[Status, Reason, str, str]:
        where = f"in the {self._entered.stage} stage"
        said = self._last_words.decode(errors="replace").strip()
        if timed_out:
            message = f"No result after {self._timeout:g} s, {where}. If it is just slow, raise --timeout."
            return "timed_out", "timeout", "timed out", message
        if code == -signal.SIGKILL:
            message = f"The process was killed, most likely for lack of memory, {where}. {MEMORY_FIX}"
            return "crashed", "out-of-memory", "out of memory", message
        memory_is_limited = bool(self._launcher.setup.memory_limit or memory_limits())
        shortage = shortage_named_in(said, memory_is_limited)
        if shortage == errno.ENOMEM:
            return "crashed", "out-of-memory", "out of memory", f"Memory ran out {where}. {MEMORY_FIX}"
        if shortage:
            raise self._machine_error(shortage)
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        last_lines = one_line(" ".join(said.splitlines()[-2:]), 400)
        quote = f" Its last words: {last_lines}" if said else ""
        doubt = " Its memory is limited, which may be the cause." if memory_is_limited else ""
        return "crashed", "crash", how, f"The process died {where} with {how}.{doubt}{quote}"

    def _machine_error(self, shortage: int) -> MachineError:
        return MachineError(shortage, f"a worker was in the {self._entered.stage} stage")


def _file_in_memory() -> int:
    """conda's Python lacks os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"stage", 1)  # MFD_CLOEXEC
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def wait_for(workers: Sequence[Worker], longest: float = 1.0) -> Sequence[int]:
    """Waits until one of these workers speaks or is overdue."""
    until_deadline = min(worker.deadline for worker in workers) - time.monotonic()
    poller = select.poll()
    for worker in workers:
        poller.register(worker._channel, select.POLLIN)
        poller.register(worker._log, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(1000 * max(0.0, min(longest, until_deadline)))]
