"""Digests of what a result depends on. None holds a path or a time."""

import hashlib
import os
import time
from collections.abc import Sequence

import msgspec

from ovaction.config.identity import identity_of
from ovaction.config.plan import Plan
from ovaction.containment import EscapeError, locate
from ovaction.files import Stamp, stamp_of
from ovaction.models import Model
from ovaction.records.terms import Record
from ovaction.trouble import stop_for_trouble

_CHUNK = 2**20
_COARSEST_TICK = 2 * 10**9  # of a file system's clock; a second write within one leaves the stamp as it was
_NOT_A_FILE = b"not a file"
_DIGEST_SIZE = hashlib.sha256().digest_size


class Content(Record, frozen=True):
    whole: bytes  # of its identity
    data: str | None  # the test data alone
    size: int
    stamps: tuple[tuple[str, Stamp], ...] = ()  # of each file, from before it was read


class Digester:
    def __init__(self) -> None:
        self._known: dict[Stamp, bytes] = {}  # models often share their weights, their data or their samples
        self._latest: dict[str, bytes] = {}  # by path

    def of_plan(self, plan: Plan) -> Content:
        model = plan.model
        identity = identity_of(model, plan.settings)
        paths = identity.paths
        stamps = {path: stamp_of(path) for path in paths}
        digests = {path: self._of_file(path, stamp) for path, stamp in stamps.items()}
        whole = hashlib.sha256(ascii((identity.outline, [digests[path] for path in paths])).encode())
        whole.update(msgspec.msgpack.encode(identity.settings, order="deterministic"))
        data = [digests[path] for path in model.data.files]
        return Content(whole.digest(), _short(data) if data else None, stamps[model.path].size, tuple(stamps.items()))

    def of_model(self, model: Model, named: Sequence[tuple[int, bytes]]) -> str | None:
        """Of the model's file and its own weights, as last read. None where one of them can't be read."""
        if model.refusal:
            return None
        locations = sorted(os.fsdecode(location) for owner, location in named if owner == 0)
        try:
            weights = model.weights or [locate(model.path, location) for location in locations]
        except EscapeError:
            return None
        paths = [model.path, *weights]
        digests = list(map(self.as_last_read, paths))
        return _short(digests) if all(map(is_digest, digests)) else None

    def of_other_parts(self, model: Model, named: Sequence[tuple[int, bytes]]) -> list[tuple[str, str | None]]:
        """The role and the digest of each part that the model decodes with."""
        files = model.files if model.parts else ()
        return [
            (part.id, self.of_model(part, [(0, location) for owner, location in named if files[owner] == part.path]))
            for part in model.other_parts
        ]

    def of_external(self, owner: str, location: str) -> bytes:
        """Resolves the location afresh, so a link that now leaves the model's folder is neither opened nor a hit."""
        try:
            return self.of_file(locate(owner, location))
        except EscapeError:
            return b"escapes"

    def as_last_read(self, path: str) -> bytes:
        return self._latest.get(path) or self.of_file(path)

    def of_file(self, path: str) -> bytes:
        return self._of_file(path, stamp_of(path))

    def _of_file(self, path: str, stamp: Stamp) -> bytes:
        """A SHA-256, or a shorter text that says why there is none."""
        try:
            digest = self._known.get(stamp) or _sha256(path, stamp.size)
        except OSError as error:
            stop_for_trouble(error, f"reading {path}")
            digest = f"error {error.errno}".encode()
        if stamp.size > _CHUNK or 0 < stamp.changed < time.time_ns() - _COARSEST_TICK:
            self._known[stamp] = digest
        self._latest[path] = digest
        return digest


def is_digest(found: bytes) -> bool:
    return len(found) == _DIGEST_SIZE


def _short(digests: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _sha256(path: str, size: int) -> bytes:
    """Goes by the size in the file's stamp, which spares each small file two system calls."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not size and not os.path.isfile(path):
            return _NOT_A_FILE
        digest = hashlib.sha256()
        while size > 0 and (chunk := os.read(descriptor, min(_CHUNK, size))):
            digest.update(chunk)
            size -= len(chunk)
        return digest.digest()
    except IsADirectoryError:
        return _NOT_A_FILE
    finally:
        os.close(descriptor)
