"""Lists a source's folders, and keeps its links from leading outside every source."""

import errno
import os
import re
from collections.abc import Callable

from ovaction.containment import stays_within
from ovaction.text import printable
from ovaction.zoo import layout

_LINK_FIX = "Add the folder that it leads to as a source, copy its content in, or exclude it."


class Links:
    def __init__(self, roots: tuple[str, ...], before_opening: Callable[[str], None]) -> None:
        self.roots, self._before_opening = roots, before_opening
        self._seen: set[str] = set()  # so that only links cost a look at their target

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        with os.scandir(folder or "/") as scan:
            entries = [entry for entry in scan if not layout.is_hidden(entry.name)]
        self._seen.update(entry.path for entry in entries if entry.is_symlink())
        return sorted(entries, key=lambda entry: entry.name)

    def names(self, folder: str) -> list[str]:
        if self.leaves(folder):
            raise OSError(errno.EXDEV, "it is a link that leads outside every source; copy its content in")
        return [entry.name for entry in self.entries(folder)]

    def trust(self, path: str) -> None:
        self._seen.discard(path)

    def leaves(self, path: str) -> bool:
        return path in self._seen and not stays_within(path, self.roots)

    def is_safe(self, path: str) -> bool:
        return not self.leaves(path) and os.path.isfile(path)

    def prepare_to_open(self, path: str) -> bool:
        """False for a file that must not be opened."""
        is_safe = self.is_safe(path)
        if is_safe:
            self._before_opening(path)
        return is_safe


def outside_in_words(path: str) -> str:
    link = printable(f'"{os.path.basename(path)}" is a link to {os.readlink(path)}')
    return f"{link}, outside every source, so it was not opened. {_LINK_FIX}"


def is_folder(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises on a link that loops.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def is_dead(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)


def was_folder(entry: os.DirEntry[str]) -> bool:
    """A dead link with no file's suffix. In a container, every link to a folder that isn't mounted is one."""
    return is_dead(entry) and not re.search(r"\.[a-z]\w*$", entry.name, re.IGNORECASE)
