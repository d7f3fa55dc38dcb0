"""Writes the members of an untrusted archive. Links are made last, so nothing is ever written through one."""

import os
import posixpath
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

from ovaction.containment import EscapeError, check_spelling
from ovaction.errors import SourceError
from ovaction.text import one_line, size_in_words

MAX_DEPTH = 100
_MAX_LINK_HOPS = 40  # as in Linux


@dataclass
class Totals:
    size: int = 0
    members: int = 0


@dataclass(frozen=True)
class UnpackLimits:
    label: str
    size: int
    members: int

    def check(self, totals: Totals) -> None:
        if totals.size > self.size:
            limit, flag = f"{size_in_words(self.size)} when unpacked", "--max-unpacked-size"
        elif totals.members > self.members:
            limit, flag = f"{self.members:,} members", "--max-archive-members"
        else:
            return
        raise SourceError(f"The archive {self.label} is over the limit of {limit}. If you trust it, raise {flag}.")


class Tree:
    def __init__(self, root: Path, limits: UnpackLimits) -> None:
        self.root, self.limits = root, limits
        self.totals = Totals()
        self.links: dict[str, str] = {}
        root.mkdir()

    def add_folder(self, name: str) -> None:
        (self.root / self._admit(name)).mkdir(parents=True, exist_ok=True)

    def add_file(self, name: str, size: int, content: IO[bytes]) -> None:
        with self._vacate(self._admit(name, size)).open("xb") as file:
            shutil.copyfileobj(content, file, 2**20)

    def add_link(self, name: str, target: str) -> None:
        name = self._admit(name, len(target))
        self._vacate(name)
        self.links[name] = target

    def add_hard_link(self, name: str, target: str) -> None:
        name, target = self._admit(name), self._plain(target, f'is a link to "{target}", which ', name)
        if target in self.links:
            self._vacate(name)
            self.links[name] = self.links[target]
        elif not (self.root / target).is_file():
            self.refuse(name, "is a hard link to a file that the archive doesn't hold")
        elif name != target:
            os.link(self.root / target, self._vacate(name))

    def finish(self) -> Totals:
        for name in self.links:
            if (self.root / name).exists():
                self.refuse(name, "is a link that other members would be written through")
            if self._leads_out(name):
                self.refuse(name, f'is a link to "{self.links[name]}", outside the archive')
        for name, target in self.links.items():
            # Where the file system ignores case, a link may have taken the place of a folder on this path.
            if any((self.root / folder).is_symlink() for folder in Path(name).parents):
                self.refuse(name, "would be written through a link")
            (self.root / name).symlink_to(target)
        return self.totals

    def refuse(self, name: str, problem: str) -> NoReturn:
        member = f'"{one_line(name, 200)}" {one_line(problem, 300)}'
        raise SourceError(f"The archive {self.limits.label} is refused: {member}. Pack it again without that member.")

    def _admit(self, name: str, size: int = 0) -> str:
        self.totals.members += 1
        self.totals.size += max(size, 0)
        self.limits.check(self.totals)
        return self._plain(name, "", name)

    def _plain(self, path: str, lead_in: str, member: str) -> str:
        try:
            check_spelling(path)
        except EscapeError:
            self.refuse(member, f"{lead_in}would land outside the archive's folder")
        path = posixpath.normpath(path)
        if path.count("/") >= MAX_DEPTH:
            self.refuse(member, f"is over {MAX_DEPTH} folders deep")
        return path

    def _vacate(self, name: str) -> Path:
        """As with tar, the later of two members of one name wins."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self.links.pop(name, None)
        return path

    def _leads_out(self, name: str) -> bool:
        """Follows the link by names alone, so that the answer holds wherever the folder is moved."""
        here: list[str] = []
        ahead = name.split("/")[::-1]
        hops = 0
        while ahead and hops <= _MAX_LINK_HOPS:
            part = ahead.pop()
            target = self.links.get("/".join([*here, part]))
            if part == "..":
                if not here:
                    return True
                here.pop()
            elif target is not None:
                if target.startswith("/"):
                    return True
                hops += 1
                ahead += target.split("/")[::-1]
            elif part not in ("", "."):
                here.append(part)
        return False
