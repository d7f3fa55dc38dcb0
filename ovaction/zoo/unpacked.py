"""Archives in the cache: unpacked once, and known by their hash."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from ovaction.errors import SourceError
from ovaction.zoo.archive import unpack
from ovaction.zoo.content import refuse_stand_in
from ovaction.zoo.receipt import recall, remember
from ovaction.zoo.source import Fetching
from ovaction.zoo.tree import Limits, Totals

_FILES, _TOTALS = "files", "totals.json"


def unpack_file(archive: Path, label: str, fetching: Fetching) -> Path:
    try:
        if not archive.is_file():
            raise SourceError(f"{label} is not a regular file. Save the archive to disk first.")
        refuse_stand_in(archive, label)
        status = archive.stat()
        stamp = f"{archive} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        # A file that has only just changed may change again within one tick of the file system's clock.
        settled = time.time() - status.st_ctime > 2
        digest = recall(fetching.store, "hash", stamp, str)
        if not digest:
            with archive.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SourceError(f"Can't read {label}: {error.strerror}. Check its permissions.") from None
    if settled:
        remember(fetching.store, "hash", stamp, digest)
    return unpack_once(archive, digest, label, fetching)


def unpack_once(archive: Path, sha256: str, label: str, fetching: Fetching) -> Path:
    def build(entry: Path) -> None:
        totals = unpack(archive, entry / _FILES, _limits(label, fetching))
        (entry / _TOTALS).write_bytes(msgspec.json.encode(totals))

    return _within_limits(fetching.store.entry("archive", sha256, label, build), label, fetching)


def find_unpacked(sha256: str, label: str, fetching: Fetching) -> Path | None:
    entry = fetching.store.find("archive", sha256)
    return _within_limits(entry, label, fetching) if entry else None


def _within_limits(entry: Path, label: str, fetching: Fetching) -> Path:
    """A run with wider limits may have made the entry."""
    with suppress(msgspec.DecodeError):
        _limits(label, fetching).check(msgspec.json.decode((entry / _TOTALS).read_bytes(), type=Totals))
    return entry / _FILES


def _limits(label: str, fetching: Fetching) -> Limits:
    return Limits(label, fetching.size_limit, fetching.options.config.max_archive_members)
