"""Looks over a source folder before any of it is laid out, which costs far more than hashing it."""

import os
import posixpath
from collections.abc import Collection

from ovaction.gate.sides.contents import Contents
from ovaction.gate.sides.revision import Revision
from ovaction.zoo import layout


class Survey:
    """Sorts the subfolders of a commit's folder. Those at or below a model's folder are never set apart."""

    def __init__(self, revision: Revision, contents: Contents) -> None:
        self._revision, self._contents = revision, contents
        self.same: set[str] = set()  # the working folder has the same files there; paths from the top
        self.without_models: set[str] = set()

    def add(self, folder: str) -> None:
        if any(map(layout.may_be_model, self._revision.entries(folder))):
            return
        for name, entry in self._revision.entries(folder).items():
            path = posixpath.join(folder, name)
            if entry.kind != "folder" or layout.is_hidden(name):
                continue
            if not self._may_hold_models(path):
                self.without_models.add(path)
            elif self._is_same(path):
                self.same.add(path)
            else:
                self.add(path)

    def is_plain(self, folder: str) -> bool:
        """With no link below it, nothing in one subfolder can depend on another."""
        for name, entry in self._revision.entries(folder).items():
            if layout.is_hidden(name):
                continue
            if entry.kind == "link" or (entry.kind == "folder" and not self.is_plain(posixpath.join(folder, name))):
                return False
        return True

    def _may_hold_models(self, folder: str) -> bool:
        for name, entry in self._revision.entries(folder).items():
            if entry.kind == "submodule" or layout.may_be_model(name):
                return True
            if entry.kind == "folder" and self._may_hold_models(f"{folder}/{name}"):
                return True
        return False

    def _is_same(self, folder: str) -> bool:
        entries, working = self._revision.entries(folder), f"{self._revision.checkout}/{folder}"
        if os.path.islink(working):
            return False
        found = _scan(working)
        if {entry.name for entry in found} != entries.keys():
            return False
        for entry in found:
            kind, blob = entries[entry.name]
            if kind == "folder":
                same = self._is_same(f"{folder}/{entry.name}")
            else:
                same = (
                    kind == "file" and not entry.is_symlink() and str(blob) in self._contents.hashes_on_disk(entry.path)
                )
            if not same:
                return False
        return True


def holds_pointers(folder: str, contents: Contents, ignored: Collection[str], below_model: bool = False) -> bool:
    """Whether a file at or below a model's folder in the working folder is a Git LFS pointer."""
    entries = [entry for entry in _scan(folder) if not layout.is_hidden(entry.name) and entry.path not in ignored]
    below_model = below_model or any(layout.may_be_model(entry.name) for entry in entries)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if holds_pointers(entry.path, contents, ignored, below_model):
                return True
        elif below_model and contents.is_pointer(entry.path):
            return True
    return False


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return list(scan)
    except OSError:
        return []  # discovery says what is wrong with it
