"""Small records in a folder of limited size, each under a key."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from ovaction.files import write_atomically

T = TypeVar("T")
_SEAL = 16
_BULKY = ".bulky"
_NAME = re.compile(r"[0-9a-f]{62}(\.bulky)?|\.[0-9a-f]{16}\.partial")


class Entries:
    """A file for each entry, written atomically: runs can share the folder, and a killed run keeps what it finished."""

    def __init__(self, folder: Path, fingerprint: bytes, bulky: bool = False) -> None:
        self._folder = str(folder)
        self._suffix = _BULKY if bulky else ""
        self._grew = False
        self.fingerprint = fingerprint  # a part of every key
        self.problem: str | None = None

    def read(self, key: bytes, kind: type[T]) -> T | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                sealed = file.read()
            seal, payload = sealed[:_SEAL], sealed[_SEAL:]
            if seal != self._seal(key, payload):
                return None
            found = msgspec.msgpack.decode(payload, type=kind)
        except (OSError, msgspec.DecodeError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return found

    def write(self, key: bytes, value: object, most_bytes: int | None = None) -> None:
        payload = msgspec.msgpack.encode(value)
        if most_bytes is not None and len(payload) > most_bytes:
            return
        self._grew = True
        try:
            write_atomically(Path(self._path(key)), self._seal(key, payload) + payload)
        except OSError as error:
            self.problem = error.strerror

    def forget(self, key: bytes) -> None:
        self._grew = True  # a worker may have written entries on the way
        with contextlib.suppress(OSError):
            os.unlink(self._path(key))

    def trim(self, most_bytes: int) -> None:
        """Drops the entries that were used longest ago. Bulky ones get half of the room at most."""
        if not self._grew:
            return
        room, bulky_room = most_bytes, most_bytes // 2
        for _, size, path in sorted(self._listed(), reverse=True):
            if path.endswith(_BULKY):
                bulky_room -= size
            crowded_out = path.endswith(_BULKY) and bulky_room < 0
            if not crowded_out:
                room -= size
            if crowded_out or room < 0:
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def _listed(self) -> list[tuple[float, int, str]]:
        """The last use, size and path of each entry."""
        entries = []
        for path in Path(self._folder).glob("??/*"):
            with contextlib.suppress(OSError):
                if _NAME.fullmatch(path.name):
                    status = path.stat()
                    entries.append((status.st_mtime, max(status.st_size, status.st_blocks * 512), str(path)))
        return entries

    def _path(self, key: bytes) -> str:
        name = hashlib.sha256(self.fingerprint + key).hexdigest()
        return f"{self._folder}/{name[:2]}/{name[2:]}{self._suffix}"

    def _seal(self, key: bytes, payload: bytes) -> bytes:
        digest = hashlib.sha256(self.fingerprint + key)
        digest.update(payload)
        return digest.digest()[:_SEAL]
