"""The driver of one call: puts many cases through a version, with the cores busy and few cases in memory."""

import contextlib
import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ovaction.pool.machine import free_memory, usable_cores
from ovaction.worker.faults import Fault, detached
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version

CaseT = TypeVar("CaseT")
Called = list[Value] | Fault  # the outputs of each of a case's calls, in a row

_MOST_CORES = 8
_WORTH_COMPILING = 200  # samples
_WORTH_STREAMS = 2**20  # bytes of a model; a smaller one takes less time than preparing its inputs


class Feed(msgspec.Struct, gc=False):
    inputs: list[Value]
    copies: int  # of the sample, which fill a batch of a fixed size

    def of_one(self, outputs: list[Value]) -> list[Value]:
        if self.copies == 1:
            return outputs
        return [value[:1] if np.shape(value)[:1] == (self.copies,) else value for value in outputs]


def outputs_of(request: Callable[[list[Value]], list[Value]], feeds: list[Feed]) -> list[Value]:
    return [value for feed in feeds for value in feed.of_one(request(feed.inputs))]


def call_each(
    version: Version, session: Session, prepare: Callable[[CaseT], list[Feed]], cases: Sequence[CaseT]
) -> Iterator[tuple[CaseT, Called]]:
    """Keeps their order. While one thread waits for the model, another decodes."""
    cores = min(usable_cores(), _MOST_CORES)
    if len(cases) >= _WORTH_COMPILING:
        session = _with_streams(version, cores) or session
    turn = threading.Lock() if version.hooks.backend or version.uses_strings else contextlib.nullcontext()

    # A new infer request for each sample would cost a seventh more. One that failed, or keeps a state, isn't reused.
    idle_requests: dict[int, Callable[[list[Value]], list[Value]]] = {}  # by thread

    def answer(case: CaseT) -> Called:
        try:
            feeds = prepare(case)
            with turn:
                request = idle_requests.pop(threading.get_ident(), None)
                request = request or (session.run if version.is_stateful else session.new_request())
                outputs = outputs_of(request, feeds)
            idle_requests[threading.get_ident()] = request
            return outputs
        except Fault as fault:
            return detached(fault)

    threads = cores + 1
    waiting: deque[tuple[CaseT, Future[Called]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for case in cases:
            waiting.append((case, pool.submit(answer, case)))
            if len(waiting) > 2 * threads:
                first, future = waiting.popleft()
                yield first, future.result()
        for case, future in waiting:
            yield case, future.result()


def _with_streams(version: Version, cores: int) -> Session | None:
    """A sample on each core is quicker than all cores on one, which wait for each other after every layer."""
    settings = version.settings
    if not (runs_plainly(version) and cores > 1 and _WORTH_STREAMS < version.size < free_memory() / MEMORY_FACTOR):
        return None
    streams = replace(settings, properties={"NUM_STREAMS": cores} | settings.properties)
    return dataclasses.replace(version, settings=streams).compiled()


def runs_plainly(version: Version) -> bool:
    """Whether it runs on this process's OpenVINO and the CPU, from the model's own file."""
    is_elsewhere = version.on_reference or version.openvino is not None or version.hooks.backend
    settings = version.settings
    return not (is_elsewhere or version.calls_twice) and settings.frontend != "ir" and settings.device == "CPU"
