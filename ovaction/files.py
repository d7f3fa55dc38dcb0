"""Reading and writing the files that users keep."""

import contextlib
import errno
import io
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from ovaction.errors import ConfigError

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


class Stamp(NamedTuple):
    """What tells, without reading a file, that it has been changed or replaced."""

    file: tuple[int, ...] = ()  # its device, inode, size and mtime
    changed: int = 0  # its ctime, which no program can set, but which a new hard link moves too
    size: int = 0


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return Stamp()
    return Stamp((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns), status.st_ctime_ns, status.st_size)


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(content)
        os.replace(partial, path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def rewrite(path: Path, content: bytes) -> None:
    """Writes into the user's own file, which so keeps its owner, its rights and its links. Read-only stays so."""
    if not path.exists():
        write_atomically(path.resolve(), content)
        return
    if not path.stat().st_mode & 0o222:  # which root would ignore
        raise PermissionError(errno.EACCES, "it is read-only")
    with path.open("r+b", buffering=0) as file:
        before = file.readall()
        try:
            _overwrite(file, content)
        except BaseException:
            _overwrite(file, before)  # needs no new room on a full disk
            raise


def _overwrite(file: io.FileIO, content: bytes) -> None:
    file.seek(0)
    while file.tell() < len(content):
        file.write(content[file.tell() :])
    file.truncate()


def read_limited(path: Path, limit: int, fix: str) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise ConfigError(f"{path} is over the limit of {limit // 2**20} MiB. {fix}")
        with path.open("rb") as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size or limit))
    except OSError as error:
        raise ConfigError(f"Can't read {path}: {error.strerror}. {fix}") from None


def decode_versioned(content: bytes, kind: type[T], newest: int, name: str, fix: str) -> T:
    """Decodes a JSON file that carries a format number."""
    try:
        text = content.decode("utf-8-sig")
        found = msgspec.json.decode(text, type=_Versioned).format
        if found > newest:
            raise ConfigError(f"{name} has format {found}, but this ovaction reads up to {newest}. Upgrade ovaction.")
        return msgspec.json.decode(text, type=kind)
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        problem = "it holds an unresolved merge conflict" if b"\n<<<<<<< " in content else error
        raise ConfigError(f"{name} is damaged: {problem}. {fix}") from None


def hand_over(folders: Iterable[Path], since: float, owner_of: str) -> None:
    """Gives what root made in and above these folders to the owner of a checkout, who has to clean up after us."""
    owner = os.stat(owner_of)
    if os.geteuid() != 0 or owner.st_uid == 0:
        return

    def give(path: str | Path) -> bool:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if status.st_uid == 0 and status.st_ctime >= since - 1:  # file times come from a coarser clock
                os.lchown(path, owner.st_uid, owner.st_gid)
                return True
        return False

    for folder in map(Path, map(os.path.realpath, folders)):
        for above, subfolders, files in os.walk(folder):
            for name in (*subfolders, *files):
                give(os.path.join(above, name))
        for made in (folder, *folder.parents[:-1]):
            if not give(made):
                break
