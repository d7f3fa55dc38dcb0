"""Digests of what a result depends on. None holds a path or a time."""

import hashlib
import os
import stat

import msgspec
from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.containment import EscapeError, locate
from ovaction.records.terms import Record

_CHUNK = 2**20


class Content(Record, frozen=True):
    whole: bytes  # the model, its test data and its settings
    data: str | None  # the test data alone
    size: int


class Digester:
    def __init__(self) -> None:
        self._large: dict[tuple[int, ...], bytes] = {}  # models often share their weights or their data

    def of_plan(self, plan: Plan) -> Content:
        model, settings = plan.model, plan.settings
        (model_digest, size), *data = map(self._of_file, model.files)
        names = [(s.name, [os.fsencode(file.rpartition("/")[2]) for file in s.files]) for s in model.data.sets]
        digests = [digest for digest, _ in data]
        if settings.inputs:
            inputs = {n: replace(r, file=r.file and self._of_file(r.file)[0].hex()) for n, r in settings.inputs.items()}
            settings = replace(settings, inputs=inputs)
        suffix = os.path.splitext(model.path)[1].lower()
        whole = hashlib.sha256(ascii((model_digest, suffix, names, digests, model.data.problem)).encode())
        whole.update(msgspec.msgpack.encode(settings, order="deterministic"))
        data_digest = hashlib.sha256(b"".join(digests)).hexdigest()[:16] if digests else None
        return Content(whole.digest(), data_digest, size)

    def of_external(self, owner: str, location: str) -> bytes:
        """Resolves the location afresh, so a link that now leaves the model's folder is neither opened nor a hit."""
        try:
            return self._of_file(locate(owner, location))[0]
        except EscapeError:
            return b"escapes"

    def _of_file(self, path: str) -> tuple[bytes, int]:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            return f"error {error.errno}".encode(), 0
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return b"not a file", 0
            identity = (status.st_dev, status.st_ino, status.st_ctime_ns)
            if known := self._large.get(identity):
                return known, status.st_size
            digest = hashlib.sha256()
            while chunk := os.read(descriptor, min(_CHUNK, status.st_size + 1)):
                digest.update(chunk)
            if status.st_size > _CHUNK:
                self._large[identity] = digest.digest()
            return digest.digest(), status.st_size
        finally:
            os.close(descriptor)
