"""A version of a repository's files, wherever it is read from."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from ovaction.errors import SourceError
from ovaction.zoo.content import LfsPointer
from ovaction.zoo.source import DownloadProgress

Kind = Literal["file", "link", "folder", "submodule"]

_KINDS: dict[str, Kind] = {"040000": "folder", "120000": "link", "160000": "submodule"}


class SideError(SourceError):
    """The other side can't be had."""


class Entry(NamedTuple):
    kind: Kind
    id: str | None  # git's hash; None in the working folder


class Destination(NamedTuple):
    path: str
    name: str  # for messages


class Revision(Protocol):
    """Its errors name the fix. The caller checks the hashes of what is saved."""

    label: str  # in words
    commit: str
    checkout: str  # the real path of the working folder's top

    def entries(self, folder: str) -> Mapping[str, Entry]:
        """By name. `folder` is a path from the top, which is "", and its parent has been listed."""

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None: ...

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None: ...

    def knows_the_flags(self) -> bool:
        """Whether this run's flags are known to be the ones that the commit was tested with."""


def text_of(pointer: LfsPointer) -> bytes:
    """As Git LFS commits it."""
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{pointer.oid}\nsize {pointer.size}\n".encode()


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
