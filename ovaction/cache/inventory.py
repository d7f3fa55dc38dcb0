"""What the cache folder holds. Only names of ovaction's own making count, since the folder may be anyone's."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ovaction.cache.store import ENTRIES, LABEL, SCRATCH, exclusively, lock
from ovaction.text import one_line

RESULTS = "results"
_STORED = re.compile(r"[a-z][a-z_-]*-[0-9a-f]{32}(\.partial|\.lock|\.memo)?")
_RESULT_FOLDER = re.compile(r"[0-9a-f]{1,4}")
_RESULT = re.compile(r"[0-9a-f]{28,}(\.[a-z]+)?")
_HALF_WRITTEN = re.compile(r"\.[0-9a-f]{16}\.partial")

# "work" is what a run is making, or was making when it was killed.
Kind = Literal["entry", "result", "memo", "work"]


@dataclass(frozen=True)
class CacheItem:
    kind: Kind
    path: Path
    size: int
    last_used: float

    @property
    def label(self) -> str:
        with suppress(OSError):
            return one_line((self.path / LABEL).read_text("utf-8", "replace"), 200)
        return self.path.name


def items_in(cache: Path) -> list[CacheItem]:
    found = []
    for kind, path in _candidates(cache):
        # A running run may move it meanwhile.
        with suppress(FileNotFoundError):
            used = (path / LABEL if kind == "entry" else path).lstat().st_mtime
            found.append(CacheItem(kind, path, _size(path), used))
    return found


def remove(item: CacheItem) -> bool:
    """False if a run is using it. Raises OSError."""
    try:
        with ExitStack() as locks:
            if item.kind in ("entry", "work"):
                locks.enter_context(exclusively(item.path.with_suffix(".lock"), wait=False))
            if item.kind == "entry":
                locks.callback(os.close, lock(item.path / LABEL, os.O_RDWR, fcntl.LOCK_EX | fcntl.LOCK_NB))
                (item.path / LABEL).unlink()  # from here on, no run takes it for whole
            elif item.path.parent.name == ENTRIES and not item.path.suffix and (item.path / LABEL).exists():
                return False  # it was rebuilt since it was listed
            if item.path.is_dir():
                shutil.rmtree(item.path)
            elif item.path.suffix != ".lock":
                item.path.unlink()
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def _candidates(cache: Path) -> Iterator[tuple[Kind, Path]]:
    for path in _children(cache / ENTRIES):
        if _HALF_WRITTEN.fullmatch(path.name) or (_STORED.fullmatch(path.name) and path.suffix == ".memo"):
            yield "memo", path
        elif _STORED.fullmatch(path.name):
            yield "entry" if not path.suffix and (path / LABEL).exists() else "work", path
    for path in _children(cache / SCRATCH):
        if _STORED.fullmatch(path.name):
            yield "work", path
    for folder in _children(cache / RESULTS):
        for path in _children(folder) if _RESULT_FOLDER.fullmatch(folder.name) else ():
            if (_RESULT.fullmatch(path.name) or _HALF_WRITTEN.fullmatch(path.name)) and path.is_file():
                yield "result", path


def _children(folder: Path) -> list[Path]:
    """Never links, which could lead anywhere."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    with os.scandir(folder) as scan:
        return [Path(entry.path) for entry in scan if not entry.is_symlink()]


def _size(path: Path) -> int:
    if not path.is_dir():
        return path.lstat().st_size
    sizes = {}
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(f"{folder}/{name}")
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
