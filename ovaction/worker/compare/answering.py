"""Puts many samples through one version, with the cores busy and few samples in memory."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import itertools
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeGuard

import msgspec
from msgspec.structs import replace

from ovaction.cache.builds import find_installed
from ovaction.config.identity import identity_of
from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.pool.machine import free_memory, usable_cores
from ovaction.worker.cases.samples.entries import Entry
from ovaction.worker.cases.samples.preparing import Pixels, Preparer
from ovaction.worker.faults import Fault, detached
from ovaction.worker.model.values import Value, packed, unpacked
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version

Answer = list[Value] | Fault

_MOST_CORES = 8
_WORTH_COMPILING = 200  # samples
_WORTH_STREAMS = 2**20  # bytes of a model; a smaller one takes less time than preparing its inputs
_CHUNK = 50  # samples in an entry of the cache
_MOST_CACHED = 64 * 2**10  # bytes of one sample's outputs
_LIBRARIES = ("pillow", "tokenizers", "soundfile", "soxr")


def answers(
    entries: Sequence[Entry], version: Version, session: Session, prepare: Preparer, pixels: Pixels
) -> Iterator[tuple[Entry, Answer]]:
    """In order. While one thread waits for the model, another decodes."""
    cores = min(usable_cores(), _MOST_CORES)
    if len(entries) >= _WORTH_COMPILING:
        session = _with_streams(version, cores) or session
    turn = threading.Lock() if version.hooks.backend or version.uses_strings else contextlib.nullcontext()

    # A new infer request for each sample would cost a seventh more. One that failed, or keeps a state, isn't reused.
    idle_requests: dict[int, Callable[[list[Value]], list[Value]]] = {}  # by thread

    def answer(entry: Entry) -> Answer:
        try:
            feed = prepare(entry.read(), pixels)
            with turn:
                request = idle_requests.pop(threading.get_ident(), None)
                request = request or (session.run if version.is_stateful else session.new_request())
                outputs = request(feed.inputs)
            idle_requests[threading.get_ident()] = request
            return feed.of_one(outputs)
        except Fault as fault:
            return detached(fault)

    threads = cores + 1
    waiting: deque[tuple[Entry, Future[Answer]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for entry in entries:
            waiting.append((entry, pool.submit(answer, entry)))
            if len(waiting) > 2 * threads:
                first, future = waiting.popleft()
                yield first, future.result()
        for entry, future in waiting:
            yield entry, future.result()


def _with_streams(version: Version, cores: int) -> Session | None:
    """A sample on each core is quicker than all cores on one, which wait for each other after every layer."""
    settings = version.settings
    if not (_runs_plainly(version) and cores > 1 and _WORTH_STREAMS < version.size < free_memory() / MEMORY_FACTOR):
        return None
    streams = replace(settings, properties={"NUM_STREAMS": cores} | settings.properties)
    return dataclasses.replace(version, settings=streams).compiled()


def _runs_plainly(version: Version) -> bool:
    """On this process's OpenVINO and the CPU, from the model's own file."""
    is_elsewhere = version.on_reference or version.openvino is not None or version.hooks.backend
    settings = version.settings
    return not (is_elsewhere or version.calls_twice) and settings.frontend != "ir" and settings.device == "CPU"


class CachedAnswers:
    """What a version answered in an earlier run. The other side's are the same for every pull request."""

    def __init__(self, version: Version, prepare: Preparer) -> None:
        self._context = version.context
        self._identity = _identity_of(version, prepare) if self._context.setup.cache else None

    def through(
        self, entries: Sequence[Entry], ask: Callable[[Sequence[Entry]], Iterator[tuple[Entry, Answer]]], recall: bool
    ) -> Iterator[tuple[Entry, Answer]]:
        """Those that are recalled come first."""
        unknown = []
        for start in range(0, len(entries), _CHUNK):
            chunk = entries[start : start + _CHUNK]
            known = self._context.recall(self._key(chunk), list[list[bytes]]) if recall and self._identity else None
            if known:
                yield from zip(chunk, map(unpacked, known), strict=True)
            else:
                unknown.append(chunk)
        asked = ask([entry for chunk in unknown for entry in chunk])
        for chunk in unknown:
            small = []
            for entry, answer in itertools.islice(asked, len(chunk)):
                if self._identity and _is_small(answer):
                    small.append([packed(value) for value in answer])
                yield entry, answer
            if len(small) == len(chunk) and self._context.repeatable:
                self._context.remember(self._key(chunk), small)

    def _key(self, chunk: Sequence[Entry]) -> bytes:
        return hashlib.sha256(b"".join([self._identity or b"", *(entry.digest for entry in chunk)])).digest()


def _is_small(answer: Answer) -> TypeGuard[list[Value]]:
    return isinstance(answer, list) and sum(getattr(value, "nbytes", math.inf) for value in answer) <= _MOST_CACHED


def _identity_of(version: Version, prepare: Preparer) -> bytes | None:
    """None where more than files, settings and installed libraries shape the answers."""
    own = version.settings
    openvino = find_installed("openvino", sys.path)
    if prepare.scorer or not (_runs_plainly(version) and openvino and openvino.fingerprint):
        return None
    libraries = [found.version for name in _LIBRARIES for found in importlib.metadata.distributions(name=name)]
    settings = Settings(precision=own.precision, properties=own.properties, frontend=own.frontend)
    model = Model("", version.model.path, side_files=prepare.side_files.paths)
    identity = identity_of(model, settings)
    borrowed = [(list(files.paths), files.entries) for files in prepare.side_files.in_turn]
    facts = (identity.outline, openvino, libraries, version.interface, prepare.rules, borrowed)
    digest = hashlib.sha256(ascii(facts).encode() + msgspec.msgpack.encode(identity.settings))
    try:
        for path in dict.fromkeys([*identity.paths, *(external.path for external in version.file.externals)]):
            with open(path, "rb") as file:
                digest.update(hashlib.file_digest(file, "blake2b").digest())
    except OSError:
        return None
    return digest.digest()
