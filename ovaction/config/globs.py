"""Finds the files that a user's glob or table names. No link and no ".." leads it out of the sources."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ovaction.config.options import Disk
from ovaction.containment import is_hidden, stays_within

_WILDCARD = re.compile(r"[*?\[]")
# A checkout keeps its token in .git/config, and a report may quote a sample or a side file.
_GITS_OWN = re.compile(r"/\.git(/(?!annex/objects(/|$))|$)")


def split_glob(pattern: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest."""
    start = os.path.dirname(_WILDCARD.split(pattern)[0])
    return start, pattern[len(start) :].lstrip("/")


class FileSearch:
    def __init__(self, roots: Sequence[str], disk: Disk) -> None:
        self._roots, self.disk = roots, disk
        self._allowed_folders: dict[str, bool] = {}
        self.refused: list[str] = []  # the paths that lead outside

    def matches(self, folder: str, pattern: str) -> list[str]:
        """Sorted. As in a shell, a wildcard passes over hidden names."""
        start, rest = split_glob(pattern)
        return sorted(set(self._below(os.path.normpath(os.path.join(folder, start)), rest.split("/"), ())))

    def allows(self, file: str) -> bool:
        """It needn't exist."""
        return self._allows_folder(os.path.dirname(file)) and (not os.path.islink(file) or self._stays_inside(file))

    def _below(self, folder: str, parts: Sequence[str], ancestors: tuple[str, ...]) -> Iterator[str]:
        if not self._allows_folder(folder):
            return
        part, rest = parts[0], parts[1:]
        if part == "**":
            real = os.path.realpath(folder)
            if real in ancestors:
                return
            yield from self._below(folder, rest or ["*"], ancestors)
            for path in filter(self._is_folder, _paths_in(folder, "*")):
                yield from self._below(path, parts, (*ancestors, real))
        elif rest:
            for path in filter(self._is_folder, _paths_in(folder, part)):
                yield from self._below(path, rest, ancestors)
        else:
            yield from (path for path in _paths_in(folder, part) if not self._is_folder(path) and self.allows(path))

    def _is_folder(self, path: str) -> bool:
        if os.path.islink(path):
            self.disk.reach(path)
        return os.path.isdir(path)

    def _allows_folder(self, folder: str) -> bool:
        if folder not in self._allowed_folders:
            self._allowed_folders[folder] = self._stays_inside(folder)
        return self._allowed_folders[folder]

    def _stays_inside(self, path: str) -> bool:
        if "\0" not in path:
            self.disk.reach(path)
            if stays_within(path, self._roots) and not _GITS_OWN.search(os.path.realpath(path)):
                return True
        self.refused.append(path)
        return False


def _paths_in(folder: str, part: str) -> list[str]:
    if not _WILDCARD.search(part):
        path = os.path.normpath(os.path.join(folder, part))
        return [path] if os.path.lexists(path) else []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        names = fnmatch.filter(os.listdir(folder), part)
        return [os.path.join(folder, name) for name in names if part.startswith(".") or not is_hidden(name)]
    return []
