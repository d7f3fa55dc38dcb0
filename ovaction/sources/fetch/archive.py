"""Tar and zip archives: read a piece at a time, unpacked into the cache once, and known by their hash."""

import bz2
import errno
import gzip
import hashlib
import lzma
import os
import stat
import tarfile
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import msgspec

from ovaction.errors import SourceError
from ovaction.sources.content import BZIP2, GZIP, XZ, ZIP, head_of, refuse_stand_in
from ovaction.sources.fetch.receipt import recall, remember
from ovaction.sources.fetch.tree import Totals, Tree, UnpackLimits
from ovaction.sources.source import Fetching
from ovaction.text import one_line

_NOT_A_FILE = "is a device or a pipe"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
# What the members' names cause, as opposed to the disk. Decompressors raise OSError with no number.
_DAMAGE_NUMBERS = (None, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ENOENT, errno.EINVAL)
_LONGEST_HEADER = _LONGEST_PADDING = 2**22


def unpack(archive: Path, folder: Path, limits: UnpackLimits) -> Totals:
    """Makes the folder. Owners, modes and times are not kept. Raises OSError only for a fault of the disk."""
    tree = Tree(folder, limits)
    head = head_of(archive)
    try:
        if head.startswith(ZIP):
            _read_zip(archive, tree)
        else:
            with _decompressed(archive, head) as stream:
                _read_tar(_Watched(stream), tree)
        return tree.finish()
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _DAMAGE_NUMBERS:
            raise
        problem = one_line(getattr(error, "strerror", None) or str(error), 200)
        raise SourceError(
            f"The archive {limits.label} is damaged or is no archive ({problem}). Download or pack it again."
        ) from None


def _read_zip(archive: Path, tree: Tree) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        # zipfile gives no more bytes than a member declares.
        tree.limits.check(Totals(sum(member.file_size for member in members), len(members)))
        for member in members:
            name = member.filename.replace("\\", "/")  # as older Windows tools write it
            kind = stat.S_IFMT(member.external_attr >> 16)
            if member.flag_bits & 1:
                tree.refuse(name, "is encrypted")
            elif name.endswith("/") or kind == stat.S_IFDIR:
                tree.add_folder(name)
            elif kind not in (0, stat.S_IFREG, stat.S_IFLNK):
                tree.refuse(name, _NOT_A_FILE)
            else:
                with zipped.open(member) as content:
                    if kind == stat.S_IFLNK:
                        tree.add_link(name, os.fsdecode(content.read(4096)))
                    else:
                        tree.add_file(name, member.file_size, content)


def _decompressed(archive: Path, head: bytes) -> IO[bytes]:
    if head.startswith(GZIP):
        return cast(IO[bytes], gzip.open(archive))
    if head.startswith(BZIP2):
        return bz2.open(archive)
    return lzma.open(archive) if head.startswith(XZ) else archive.open("rb")


class _Watched:
    """tarfile reads a header of any declared size into memory, and takes a damaged header for the end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.seek, self.tell, self.seekable = stream, stream.seek, stream.tell, stream.seekable
        self.last = b""
        self.allowance = _LONGEST_HEADER

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise tarfile.ReadError("a header is too long")
        self.allowance -= size
        self.last = self.stream.read(size)
        return self.last

    def check_end(self) -> None:
        """Reading on to the end also has the decompressor compare its checksum."""
        if self.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is cut off, or a header is unreadable")
        padding = self.stream.read(_LONGEST_PADDING)
        if padding.strip(b"\0") or self.stream.read(1):
            raise tarfile.ReadError("there is data after its end")


def _read_tar(stream: _Watched, tree: Tree) -> None:
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            stream.allowance = max(member.size, 0) if member.isfile() else 0
            if member.isdir():
                tree.add_folder(member.name)
            elif member.issym():
                tree.add_link(member.name, member.linkname)
            elif member.islnk():
                tree.add_hard_link(member.name, member.linkname)
            elif member.isfile() and (content := tar.extractfile(member)):
                tree.add_file(member.name, member.size, content)
            else:
                tree.refuse(member.name, _NOT_A_FILE)
            stream.allowance = _LONGEST_HEADER
    stream.check_end()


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


def _limits(label: str, fetching: Fetching) -> UnpackLimits:
    return UnpackLimits(label, fetching.size_limit, fetching.options.config.max_archive_members)
