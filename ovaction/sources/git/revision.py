"""A version of a repository's files, wherever it is read from."""

import os
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Protocol

from ovaction.errors import SourceError
from ovaction.sources.content import LfsPointer
from ovaction.sources.source import DownloadProgress

Kind = Literal["file", "link", "folder", "submodule"]

_KINDS: dict[str, Kind] = {"040000": "folder", "120000": "link", "160000": "submodule"}


class SideError(SourceError):
    """The other side can't be had."""


class TreeEntry(NamedTuple):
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

    def entries(self, folder: str) -> Mapping[str, TreeEntry]:
        """By name. `folder` is a path from the top, which is "", and its parent has been listed."""

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None: ...

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None: ...


def text_of(pointer: LfsPointer) -> bytes:
    """As Git LFS commits it."""
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{pointer.oid}\nsize {pointer.size}\n".encode()


def kind_of(mode: str) -> Kind:
    return _KINDS.get(mode, "file")


def by_folder(listing: Mapping[str, TreeEntry], top: str = "") -> dict[str, dict[str, TreeEntry]]:
    """Sorts a recursive listing of the folder `top`."""
    folders: dict[str, dict[str, TreeEntry]] = {top: {}}
    for below, entry in listing.items():
        path = f"{top}/{below}" if top else below
        folder, _, name = path.rpartition("/")
        folders.setdefault(folder, {})[name] = entry
        if entry.kind == "folder":
            folders.setdefault(path, {})
    return folders


class WorkingFolder:
    label = "the working folder"

    def __init__(self, history: Revision, ignored: Collection[str]) -> None:
        self._history, self._ignored = history, ignored
        self.checkout, self.commit = history.checkout, history.commit

    def entries(self, folder: str) -> Mapping[str, TreeEntry]:
        try:
            with os.scandir(os.path.join(self.checkout, folder)) as scan:
                found = [entry for entry in scan if entry.name != ".git" and entry.path not in self._ignored]
        except OSError as error:
            raise SideError(f"Can't read {error.filename}: {error.strerror}. Check its permissions.") from None
        return {entry.name: TreeEntry(_kind_of(entry), None) for entry in found}

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None:
        self._history.save_blobs(wanted)

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
        self._history.save_lfs_objects(wanted, progress)


def _kind_of(entry: os.DirEntry[str]) -> Kind:
    if entry.is_symlink():
        return "link"
    if not entry.is_dir():
        return "file"
    return "submodule" if os.access(f"{entry.path}/.git", os.F_OK) else "folder"
