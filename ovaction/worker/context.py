"""What a job can ask of the worker that runs it."""

import contextlib
import errno
import functools
import os
import pickle
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from ovaction.cache.builds import find_installed, own_fingerprint, steering_variables
from ovaction.cache.digests import Digester, is_digest
from ovaction.cache.entries import Entries
from ovaction.files import Stamp, stamp_of
from ovaction.pool import machine
from ovaction.pool.launcher import Setup
from ovaction.pool.scheduler import Pool
from ovaction.protocol import Advanced, Clock, Entering, Needs, WorkerMessage
from ovaction.records.results import Operator, Result
from ovaction.records.terms import Stage
from ovaction.worker.faults import Shortage

T = TypeVar("T")

# Below this, asking costs more than it could save.
_WORTH_ASKING = 64 * 2**20
_SECONDS_BETWEEN_ADVANCES = 0.25
_IN_MEMORY = 4 * 2**20  # of what is put aside; more goes to disk
_digester = Digester()  # it lasts from job to job, since a large model is asked about again and again
_helpers: dict[tuple[str, tuple[str, ...]], Pool] = {}


class Context(contextlib.ExitStack):
    """One job's stage, clock and belongings. Leaving it releases them. Without a channel, it tells no one."""

    def __init__(
        self, channel: Connection | None = None, setup: Setup | None = None, stage_file: int | None = None
    ) -> None:
        super().__init__()
        self._stage_file, self._entered = stage_file, Entering("validate")
        self._channel, self.setup = channel, setup or Setup()
        self.stage: Stage = "validate"
        self._seconds: dict[str, float] = {}
        self._since = time.perf_counter()
        self._held: list[object] = []
        self.callback(self._held.clear)
        self.spent = False  # the worker should take no further job
        self._repeatable = True
        self._spool_lock, self.helper_lock = threading.Lock(), threading.Lock()
        self._advanced_at = self._since
        self._watched: dict[str, Stamp] = {}

    @property
    def repeatable(self) -> bool:
        """Nothing but the model and its settings shaped the result."""
        return self._repeatable and all(stamp_of(path) == stamp for path, stamp in self._watched.items())

    @repeatable.setter
    def repeatable(self, repeatable: bool) -> None:
        self._repeatable = repeatable

    def watch(self, paths: Iterable[str]) -> None:
        """The result won't be repeatable if one of these files changes from now on."""
        self._watched |= {path: stamp_of(path) for path in paths}

    def send(self, event: WorkerMessage) -> None:
        if self._channel:
            self._channel.send_bytes(msgspec.msgpack.encode(event))

    def enter(
        self,
        stage: Stage,
        operators: tuple[Operator, ...] = (),
        so_far: Result | None = None,
        named: tuple[tuple[int, bytes], ...] = (),
    ) -> None:
        self._lap(self.stage)
        self.stage = stage
        earlier = self._entered
        operators, named = operators or earlier.operators, named or earlier.named
        self._entered = Entering(stage, operators, so_far or earlier.so_far, named)
        if self._stage_file is not None:
            os.ftruncate(self._stage_file, os.pwrite(self._stage_file, msgspec.msgpack.encode(self._entered), 0))

    def advance(self, done: int, total: int) -> None:
        """For a long loop over cases, from the job's own thread: restarts the timeout, and shows any total but 0."""
        if time.perf_counter() - self._advanced_at > _SECONDS_BETWEEN_ADVANCES:
            self._advanced_at = time.perf_counter()
            self.send(Advanced(done, total))

    def hold(self, native: object) -> None:
        """Keeps an object until the answer is sent, since releasing it may end the process."""
        self._held.append(native)

    def wait_for_memory(self, size: int) -> None:
        if self._channel and size > _WORTH_ASKING:
            self._lap(self.stage)
            self.send(Needs(size))
            self._channel.recv_bytes()
            self._since = time.perf_counter()

    @contextlib.contextmanager
    def consulting_reference(self) -> Iterator[None]:
        self._lap(self.stage)
        self.send(Clock("stop"))
        try:
            yield
        finally:
            self.send(Clock("start"))
            self._lap("reference")

    def helper(self, preload: str, first_on_path: tuple[str, ...] | None = None) -> Pool:
        """A worker of this worker's own, for what might crash or hang. It lasts from job to job."""
        path = self.setup.first_on_path if first_on_path is None else first_on_path
        if (preload, path) not in _helpers:
            setup = msgspec.structs.replace(self.setup, preload=(preload,), first_on_path=path, nested=True)
            _helpers[preload, path] = Pool(setup, size=1)
        return _helpers[preload, path]

    def put_aside(self, value: T) -> Callable[[], T]:
        """Gives the function that reads it back, so that memory doesn't grow with the number of cases."""
        with self._spool_lock:
            offset = self._spool.seek(0, os.SEEK_END)
            pickle.dump(value, self._spool, pickle.HIGHEST_PROTOCOL)
            return functools.partial(self._read_back, offset, self._spool.tell() - offset)

    def _read_back(self, offset: int, size: int) -> Any:
        with self._spool_lock:
            self._spool.seek(offset)
            # In one piece is quicker, but would hold a large value twice.
            return pickle.loads(self._spool.read(size)) if size < _IN_MEMORY else pickle.load(self._spool)

    @functools.cached_property
    def _spool(self) -> IO[bytes]:
        return self.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=self.setup.scratch))

    def recall(self, key: bytes, kind: type[T]) -> T | None:
        """What `remember` kept in an earlier run, with any OpenVINO."""
        access = self.setup.cache
        entries = _entries_in(access.folder) if access and access.readable else None
        return entries.read(key, kind) if entries else None

    def remember(self, key: bytes, value: object) -> None:
        access = self.setup.cache
        entries = _entries_in(access.folder) if access else None
        if access and entries:
            entries.write(key, value, most_bytes=access.size // 8)

    def digest_of(self, paths: Iterable[str]) -> bytes | None:
        """For a key of those. None where a file can't be read."""
        digests = list(map(_digester.of_file, paths))
        return b"".join(digests) if all(map(is_digest, digests)) else None

    def scratch(self) -> Path:
        try:
            return Path(self.enter_context(tempfile.TemporaryDirectory(dir=self.setup.scratch)))
        except OSError as error:
            raise Shortage(error.errno or errno.EIO) from None

    def stage_seconds(self) -> dict[str, float]:
        self._lap(self.stage)
        return {stage: round(seconds, 4) for stage, seconds in self._seconds.items()}

    def _lap(self, name: str) -> None:
        now = time.perf_counter()
        self._seconds[name] = self._seconds.get(name, 0.0) + now - self._since
        self._since = now


class Stopwatch:
    def __init__(self, device: str = "CPU") -> None:
        self._wall, self._cpu, self._on_cpu = time.perf_counter(), time.process_time(), device == "CPU"

    @property
    def seconds(self) -> float:
        """A busy machine inflates the wall time, and several threads the CPU time, which misses another device's."""
        wall = time.perf_counter() - self._wall
        return round(min(wall, time.process_time() - self._cpu) if self._on_cpu else wall, 6)


@functools.cache
def _entries_in(folder: str) -> Entries | None:
    libraries = [find_installed(name, sys.path) for name in ("onnx", "onnxruntime", "numpy")]
    if any(library and not library.fingerprint for library in libraries):
        return None
    facts = [own_fingerprint(), libraries, machine.cpu_identity(), steering_variables()]
    return Entries(Path(folder), ascii(facts).encode(), bulky=True)


def reset_peak_memory() -> None:
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")


def memory(field: str) -> int:
    """VmHWM is the peak since the reset, and RssAnon what the process holds now. 0 where a sandbox doesn't say."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        found = re.search(rb"%b:\s*(\d+)" % field.encode(), file.read(8192))
    return int(found[1]) * 1024 if found else 0
