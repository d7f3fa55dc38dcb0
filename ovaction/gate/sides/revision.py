"""A version of a repository's files, wherever it is read from."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from ovaction.errors import SourceError
from ovaction.zoo.source import DownloadProgress

Kind = Literal["file", "link", "folder", "submodule"]

MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:.+\n)*?oid sha256:([0-9a-f]{64})\r?\nsize ([0-9]{1,18})\s*"
)
_KINDS: dict[str, Kind] = {"040000": "folder", "120000": "link", "160000": "submodule"}


class SideError(SourceError):
    """The other side can't be had."""


class Entry(NamedTuple):
    kind: Kind
    id: str | None  # git's hash; None in the working folder


class Pointer(NamedTuple):
    """What Git LFS commits in a file's place."""

    sha256: str
    size: int

    @classmethod
    def parse(cls, content: bytes) -> "Pointer | None":
        found = _POINTER.fullmatch(content)
        return cls(found[1].decode(), int(found[2])) if found else None

    @property
    def text(self) -> bytes:
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.sha256}\nsize {self.size}\n".encode()


class Destination(NamedTuple):
    path: str
    name: str  # for messages


class Revision(Protocol):
    """Every method raises SideError, with the fix."""

    label: str  # in words
    commit: str
    checkout: str  # the real path of the working folder's top

    def entries(self, folder: str) -> Mapping[str, Entry]:
        """By name. `folder` is a path from the top, which is "", and its parent has been listed."""

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None: ...

    def save_lfs_objects(self, wanted: Mapping[Pointer, Destination], progress: DownloadProgress) -> None:
        """The caller checks the hashes."""

    def knows_the_flags(self) -> bool:
        """Whether this run's flags are known to be the ones that the commit was tested with."""


def kind_of(mode: str) -> Kind:
    return _KINDS.get(mode, "file")


def by_folder(listing: Mapping[str, Entry], top: str = "") -> dict[str, dict[str, Entry]]:
    """Sorts a recursive listing of the folder `top`."""
    folders: dict[str, dict[str, Entry]] = {top: {}}
    for below, entry in listing.items():
        path = f"{top}/{below}" if top else below
        folder, _, name = path.rpartition("/")
        folders.setdefault(folder, {})[name] = entry
        if entry.kind == "folder":
            folders.setdefault(path, {})
    return folders
