"""Keeps what happened to a model, never its verdict, under a key of everything that could change it."""

import contextlib
import hashlib
import os
import re
import time
from pathlib import Path
from typing import TypeVar

import msgspec

from ovaction.cache.digests import Content, Digester
from ovaction.containment import EscapeError, locate
from ovaction.files import write_atomically
from ovaction.models import Model
from ovaction.protocol.checking import Checked
from ovaction.records.results import Result
from ovaction.records.terms import Record

T = TypeVar("T")
_SEAL = 16


class _Entry(Record, frozen=True):
    result: Result
    # Only a worker can tell which files a model names, so they can't be in the key. They are checked on a hit.
    named: tuple[tuple[int, bytes, bytes], ...]


class ResultCache:
    """A file for each entry, written atomically: runs can share the folder, and a killed run keeps what it finished."""

    def __init__(self, folder: Path, fingerprint: bytes, digester: Digester) -> None:
        self._folder, self._digester = str(folder), digester
        self.fingerprint = fingerprint
        self._opened_at = time.time()
        self._grew = False
        self.problem: str | None = None

    def lookup(self, model: Model, content: Content) -> Checked | None:
        entry, files = self.read(content.whole, _Entry), model.files
        if entry is None:
            return None
        for owner, location, digest in entry.named:
            if self._digester.of_external(files[owner], os.fsdecode(location)) != digest:
                return None
        return Checked(entry.result, tuple((owner, location) for owner, location, _ in entry.named))

    def keep(self, model: Model, content: Content, checked: Checked) -> None:
        files = model.files
        named = [(files[owner], os.fsdecode(location)) for owner, location in checked.named]
        if not checked.repeatable or self._changed_meanwhile(files, named):
            # An older entry would now be the less informed one.
            with contextlib.suppress(OSError):
                os.unlink(self._path(content.whole))
            return
        digests = [self._digester.of_external(*pair) for pair in named]
        self.write(
            content.whole, _Entry(checked.result, tuple((*n, d) for n, d in zip(checked.named, digests, strict=True)))
        )

    def read(self, key: bytes, kind: type[T]) -> T | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                sealed = file.read()
            if sealed[:_SEAL] != self._seal(key, sealed[_SEAL:]):
                return None
            found = msgspec.msgpack.decode(sealed[_SEAL:], type=kind)
        except (OSError, msgspec.DecodeError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return found

    def write(self, key: bytes, value: object) -> None:
        payload = msgspec.msgpack.encode(value)
        try:
            write_atomically(Path(self._path(key)), self._seal(key, payload) + payload)
            self._grew = True
        except OSError as error:
            self.problem = error.strerror

    def trim(self, most_bytes: int) -> None:
        """Drops the entries that were used longest ago."""
        if not self._grew:
            return
        entries = []
        for path in Path(self._folder).glob("??/*"):
            with contextlib.suppress(OSError):
                if re.fullmatch(r"[0-9a-f]{62}|\.[0-9a-f]{16}\.partial", path.name):
                    status = path.stat()
                    entries.append((status.st_mtime, max(status.st_size, status.st_blocks * 512), str(path)))
        for _, size, name in sorted(entries, reverse=True):
            if (most_bytes := most_bytes - size) < 0:
                with contextlib.suppress(OSError):
                    os.unlink(name)

    def _changed_meanwhile(self, files: tuple[str, ...], named: list[tuple[str, str]]) -> bool:
        """Then the worker may have seen other bytes than the digests did."""
        paths = list(files)
        for pair in named:
            with contextlib.suppress(EscapeError):
                paths.append(locate(*pair))
        return any(os.path.exists(path) and self._opened_at < os.path.getmtime(path) <= time.time() for path in paths)

    def _path(self, key: bytes) -> str:
        name = hashlib.sha256(self.fingerprint + key).hexdigest()
        return f"{self._folder}/{name[:2]}/{name[2:]}"

    def _seal(self, key: bytes, payload: bytes) -> bytes:
        return hashlib.sha256(self.fingerprint + key + payload).digest()[:_SEAL]
