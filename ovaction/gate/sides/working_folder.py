"""The working folder read as a revision, so that its Git LFS pointers can be replaced in a copy."""

import os
from collections.abc import Collection, Mapping

from ovaction.gate.sides.revision import Destination, Entry, Kind, Revision, SideError
from ovaction.zoo.content import LfsPointer
from ovaction.zoo.source import DownloadProgress


class WorkingFolder:
    label = "the working folder"

    def __init__(self, history: Revision, ignored: Collection[str]) -> None:
        self._history, self._ignored = history, ignored
        self.checkout, self.commit = history.checkout, history.commit

    def entries(self, folder: str) -> Mapping[str, Entry]:
        try:
            with os.scandir(os.path.join(self.checkout, folder)) as scan:
                found = [entry for entry in scan if entry.name != ".git" and entry.path not in self._ignored]
        except OSError as error:
            raise SideError(f"Can't read {error.filename}: {error.strerror}. Check its permissions.") from None
        return {entry.name: Entry(_kind_of(entry), None) for entry in found}

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None:
        self._history.save_blobs(wanted)

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
        self._history.save_lfs_objects(wanted, progress)

    def knows_the_flags(self) -> bool:
        return True


def _kind_of(entry: os.DirEntry[str]) -> Kind:
    if entry.is_symlink():
        return "link"
    if not entry.is_dir():
        return "file"
    return "submodule" if os.access(f"{entry.path}/.git", os.F_OK) else "folder"
