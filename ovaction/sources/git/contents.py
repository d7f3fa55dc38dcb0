"""What the files of both sides hold, told by git's hashes so that nothing is fetched to compare it."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ovaction.files import stamp_of
from ovaction.sources.content import HEAD_SIZE, LfsPointer, head_of, parse_lfs_pointer
from ovaction.sources.git.revision import Destination, Revision, SideError, text_of
from ovaction.sources.source import DownloadProgress

_CHUNK = 2**20


class StandIn(NamedTuple):
    """An empty file in scratch, which gets its content only if that is needed."""

    revision: Revision
    name: str  # the path in the revision
    blob: str | None  # None for a file of the working folder

    @property
    def working_file(self) -> str:
        return os.path.join(self.revision.checkout, self.name)


class GitContents:
    def __init__(self, progress: DownloadProgress) -> None:
        self._progress = progress
        self.algorithm = "sha1"  # the repository's
        self.stand_ins: dict[str, StandIn] = {}  # by real path
        self._filled: set[str] = set()
        self._hashes: dict[tuple[str, bool], str] = {}
        self._holders: dict[str | LfsPointer, str] = {}  # a file on disk with this content
        self._pointers: set[str] = set()  # among the files that were hashed
        self._sizes: dict[str, int] = {}

    def same(self, old: str, new: str) -> bool:
        """A file in Git LFS is the same as its pointer."""
        return old == new or next(self.hashes(old)) in self.hashes(new)

    def hashes(self, path: str) -> Iterator[str]:
        """Those that git may know this content by, the likelier first."""
        stand_in = self._stand_in(path)
        if stand_in and stand_in.blob:
            return iter([stand_in.blob])
        return self.hashes_on_disk(stand_in.working_file if stand_in else path)

    def hashes_on_disk(self, path: str) -> Iterator[str]:
        large = self._size_of(path) > _CHUNK
        for as_pointer in (large, not large):
            if (path, as_pointer) not in self._hashes:
                self._hashes[path, as_pointer] = self._hash(path, as_pointer)
            yield self._hashes[path, as_pointer]

    def hash_of_blob(self, content: bytes) -> str:
        return hashlib.new(self.algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest()

    def is_pointer(self, working_file: str) -> bool:
        if self._size_of(working_file) < HEAD_SIZE:
            next(self.hashes_on_disk(working_file))
        return working_file in self._pointers

    def needs_download(self, path: str) -> bool:
        stand_in = self._stand_in(path)
        return bool(stand_in and (stand_in.blob or self.is_pointer(stand_in.working_file)))

    def is_stand_in(self, path: str) -> bool:
        return self._stand_in(path) is not None

    def fill(self, paths: Iterable[str]) -> None:
        """Gives the stand-ins among these paths their content. Each blob and each LFS object is fetched once."""
        empty = sorted({os.path.realpath(path) for path in paths if self.is_stand_in(path)} - self._filled)
        for revision in dict.fromkeys(self.stand_ins[path].revision for path in empty):
            own = [path for path in empty if self.stand_ins[path].revision is revision]
            self._fill_from_git(revision, own)
            self._fill_from_lfs(revision, own)
        self._filled.update(empty)

    def _fill_from_git(self, revision: Revision, paths: list[str]) -> None:
        holders = {path: self._holder_of(self.stand_ins[path]) for path in paths}
        wanted: dict[str, Destination] = {}
        for path in paths:
            _, name, blob = self.stand_ins[path]
            if blob and not holders[path]:
                holders[path] = wanted.setdefault(blob, Destination(path, name)).path
        revision.save_blobs(wanted)
        for blob, (path, name) in wanted.items():
            if self._hash(path, as_pointer=False) != blob:
                raise SideError(
                    f"{name} of {revision.label} came with other content than its hash says. Run this again."
                )
        for path, holder in holders.items():
            if holder and holder != path:
                shutil.copyfile(holder, path)

    def _holder_of(self, stand_in: StandIn) -> str | None:
        if stand_in.blob is None or stand_in.blob in self.hashes_on_disk(stand_in.working_file):
            return stand_in.working_file if os.path.isfile(stand_in.working_file) else None
        return self._holders.get(stand_in.blob)

    def _fill_from_lfs(self, revision: Revision, paths: list[str]) -> None:
        heads = {path: parse_lfs_pointer(head_of(path)) for path in paths}
        pointers = {path: pointer for path, pointer in heads.items() if pointer}
        wanted: dict[LfsPointer, Destination] = {}
        for path, pointer in pointers.items():
            if pointer not in self._holders:
                wanted.setdefault(pointer, Destination(path, self.stand_ins[path].name))
        if wanted:
            revision.save_lfs_objects(wanted, self._progress)
        for pointer, (path, name) in wanted.items():
            with open(path, "rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            if sha256 != pointer.oid:
                raise SideError(
                    f"Git LFS gave other content for {name} of {revision.label}: its SHA-256 is {sha256}, not "
                    f"{pointer.oid}. Run this again; if that doesn't help, upload it with `git lfs push --all`."
                )
            self._holders[pointer] = path
        for path, pointer in pointers.items():
            if self._holders[pointer] != path:
                shutil.copyfile(self._holders[pointer], path)

    def _stand_in(self, path: str) -> StandIn | None:
        if not self.stand_ins:
            return None
        return self.stand_ins.get(path) or self.stand_ins.get(os.path.realpath(path))

    def _hash(self, path: str, as_pointer: bool) -> str:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return f"unreadable {path}"
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return "not a file"
            digest = hashlib.sha256() if as_pointer else hashlib.new(self.algorithm, b"blob %d\0" % status.st_size)
            head = chunk = os.read(descriptor, min(_CHUNK, status.st_size + 1))
            while chunk:
                digest.update(chunk)
                chunk = os.read(descriptor, min(_CHUNK, status.st_size))
        finally:
            os.close(descriptor)
        if status.st_size < HEAD_SIZE and parse_lfs_pointer(head):
            self._pointers.add(path)
        found = digest.hexdigest()
        if as_pointer:
            found = self.hash_of_blob(text_of(LfsPointer(found, status.st_size)))
        self._holders[found] = path
        return found

    def _size_of(self, path: str) -> int:
        if path not in self._sizes:
            self._sizes[path] = stamp_of(path).size
        return self._sizes[path]
