"""The cache's entries. Each appears whole or not at all, and can't be pruned while a run uses it."""

import atexit
import fcntl
import functools
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ovaction.files import write_atomically

# A new layout gets a new folder, so that two releases can share one cache.
ENTRIES = "entries-v1"
LABEL = "label.txt"
CONTENT = "content"
SCRATCH = "scratch"

# The open label of each entry that this process uses, by device and inode. Its shared lock keeps pruning away.
_in_use: dict[tuple[int, int], int] = {}


class Store:
    """Nothing in an entry depends on its path, owner or times, so the folder can be archived and restored."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.notes: tuple[str, ...] = ()

    def entry(self, kind: str, key: str, label: str, build: Callable[[Path], None]) -> Path:
        """The folder of a whole entry, safe from pruning until this process ends.

        If it is missing, `build` fills an empty folder, which is then moved. `kind` is a word in lower case.
        `label` is shown by `ovaction cache`, so it must hold no secret. Raises OSError.
        """
        if found := self.find(kind, key):
            return found
        with self.workspace(kind, key) as partial:
            if found := self.find(kind, key):
                return found
            (partial / CONTENT).mkdir()
            build(partial / CONTENT)
            (partial / LABEL).write_text(label, "utf-8", "backslashreplace")
            _use(partial)
            whole = partial.with_suffix("")
            shutil.rmtree(whole, ignore_errors=True)  # what is left of an entry that someone removed in part
            partial.rename(whole)
            return whole / CONTENT

    def find(self, kind: str, key: str) -> Path | None:
        for folder in self._readable():
            entry = folder / _name(kind, key)
            with suppress(OSError):
                if (entry / CONTENT).is_dir():
                    _use(entry)
                    return entry / CONTENT
        return None

    @contextmanager
    def workspace(self, kind: str, key: str) -> Iterator[Path]:
        """An empty folder on the entries' file system. Whoever asks for the same one waits until it is gone."""
        partial = self._writable / f"{_name(kind, key)}.partial"
        with exclusively(partial.with_suffix(".lock")):
            shutil.rmtree(partial, ignore_errors=True)  # a killed run's
            partial.mkdir()
            try:
                yield partial
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for this run alone. If the run is killed, pruning removes it."""
        folder = self._writable.parent / SCRATCH / _name("run", secrets.token_hex())
        folder.parent.mkdir(exist_ok=True)
        with exclusively(folder.with_suffix(".lock")):
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def remember(self, kind: str, key: str, content: bytes) -> None:
        """Keeps a small fact that may change, such as which entry a URL gave last time."""
        write_atomically(self._writable / f"{_name(kind, key)}.memo", content)

    def recall(self, kind: str, key: str) -> bytes | None:
        for folder in reversed(self._readable()):  # the newer first
            memo = folder / f"{_name(kind, key)}.memo"
            with suppress(OSError):
                content = memo.read_bytes()
                _touch(memo)
                return content
        return None

    def temporary(self, problem: str) -> "Store":
        """A store that lasts until this process ends, for what this one can't take."""
        self.notes = (
            f"The cache {self.root} can't be written ({problem}), so downloads are not kept. "
            "Choose another with --cache-dir.",
        )
        return self._temporary

    @functools.cached_property
    def _temporary(self) -> "Store":
        folder = tempfile.mkdtemp(prefix="ovaction-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Store(Path(folder))

    @functools.cached_property
    def _writable(self) -> Path:
        folder = self.root / ENTRIES
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            return self.temporary(str(error.strerror))._writable
        return folder

    def _readable(self) -> list[Path]:
        return [store.root / ENTRIES for store in ((self, self._temporary) if self.notes else (self,))]


def _name(kind: str, key: str) -> str:
    return f"{kind}-{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:32]}"


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _use(entry: Path) -> None:
    descriptor = lock(entry / LABEL, os.O_RDONLY, fcntl.LOCK_SH)
    status = os.fstat(descriptor)
    if _in_use.setdefault((status.st_dev, status.st_ino), descriptor) != descriptor:
        os.close(descriptor)
    _touch(entry / LABEL)


def lock(path: Path, open_flags: int, operation: int) -> int:
    """Opens and locks the file that has this path once the lock is granted; its last holder may have removed it."""
    while True:
        descriptor = os.open(path, open_flags | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, operation)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


@contextmanager
def exclusively(path: Path, wait: bool = True) -> Iterator[None]:
    """Holds a lock file, then removes it. The kernel frees the lock of a killed process."""
    descriptor = lock(path, os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
