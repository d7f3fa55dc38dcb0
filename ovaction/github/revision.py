"""The base commit's files as the other side: one request lists them, and one more gets each that differs."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from ovaction.github import lfs
from ovaction.github.base import Base, UnreadableBaseError
from ovaction.github.client import RAW, GitHubError
from ovaction.records.terms import Record
from ovaction.sources.content import LfsPointer
from ovaction.sources.git.revision import Destination, SideError, TreeEntry, by_folder, kind_of
from ovaction.sources.source import DownloadProgress

MANY_FILES = 200  # the default token has 1,000 requests an hour
USE_GIT = 'Check out with "fetch-depth: 0", and set "against" to git:origin/BRANCH.'


class _Item(Record, frozen=True):
    path: str
    mode: str
    sha: str


class _Tree(Record, frozen=True):
    tree: list[_Item]
    truncated: bool


class GitHubRevision:
    def __init__(self, base: Base) -> None:
        self._client = base.client
        self.commit, self.label = base.sha, f"the base commit {base.sha[:7]}"
        self.checkout = os.path.realpath(base.checkout)
        self._folders: dict[str, dict[str, TreeEntry]] = {}

    def entries(self, folder: str) -> Mapping[str, TreeEntry]:
        if folder not in self._folders:
            above, name = posixpath.split(folder)
            self._folders |= self._list(folder, str(self._folders[above][name].id) if folder else self.commit)
        return self._folders[folder]

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None:
        for blob, destination in wanted.items():
            try:
                response = self._client.send("GET", f"{self._client.repository}/git/blobs/{blob}", RAW)
            except GitHubError as error:
                if error.passing and len(wanted) > MANY_FILES:
                    many = f"Each of the {len(wanted):,} files that differ costs a request."
                    raise SideError(f"Can't read {self.label}. {error} {many} {USE_GIT}") from None
                raise UnreadableBaseError(error) from None
            Path(destination.path).write_bytes(response.content)

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
        lfs.save_objects(self._client, wanted, progress)

    def _list(self, folder: str, tree: str) -> dict[str, dict[str, TreeEntry]]:
        """All below the folder, or just its own entries where that is too much for one answer."""
        whole = self._tree(tree, recursive="1")
        if not whole.truncated:
            return by_folder(_entries_in(whole), folder)
        own = self._tree(tree)
        if own.truncated:
            raise SideError(f'"{folder or "."}" of {self.label} has more entries than GitHub lists. {USE_GIT}')
        return {folder: _entries_in(own)}

    def _tree(self, tree: str, **query: str) -> _Tree:
        try:
            return self._client.get(f"git/trees/{tree}", _Tree, **query)
        except GitHubError as error:
            raise UnreadableBaseError(error) from None


def _entries_in(tree: _Tree) -> dict[str, TreeEntry]:
    return {item.path: TreeEntry(kind_of(item.mode), item.sha) for item in tree.tree}
