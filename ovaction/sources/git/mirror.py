"""A revision laid out in scratch, a folder at a time, with stand-ins for its files."""

import os
import posixpath

from ovaction.containment import is_inside
from ovaction.sources import layout
from ovaction.sources.git import repository
from ovaction.sources.git.contents import GitContents, StandIn
from ovaction.sources.git.revision import Destination, Revision, SideError, TreeEntry, WorkingFolder
from ovaction.text import one_line

_MAX_LINK_HOPS = 40  # as in Linux


class Mirror:
    """Files are made only in folders that were made here, so nothing is ever written through a link."""

    def __init__(self, revision: Revision, top: str, contents: GitContents) -> None:
        self.revision, self.top, self._contents = revision, top, contents
        self.notes: list[str] = []
        self._unopened: dict[str, tuple[Revision, str, TreeEntry]] = {top: (revision, "", TreeEntry("folder", None))}
        self.absent_submodules: dict[str, str | None] = {}  # the commit of each, by its path in the working folder
        self.left_out: set[str] = set()  # folders that are made only if something reaches into them
        os.mkdir(top)

    def path_for(self, path: str | os.PathLike[str]) -> str | None:
        """Where a path of the working folder is here; None if it lies outside the repository."""
        parts = os.path.abspath(path).split("/")
        for depth in range(1, len(parts) + 1):
            # Links in the repository may differ here, so only those that lead to it are resolved.
            real = os.path.realpath("/".join(parts[:depth]) or "/")
            if is_inside(real, self.revision.checkout):
                below = os.path.relpath(real, self.revision.checkout)
                return os.path.normpath(os.path.join(self.top, below, *parts[depth:]))
        return None

    def file_for(self, path: str) -> str:
        """This revision's version of a file of the working folder, with its content. It needn't exist."""
        mirrored = self.path_for(path)
        if mirrored is None:
            return path
        self.reach(mirrored)
        if os.path.isfile(mirrored) and self._contents.same(mirrored, path) and not self._contents.is_pointer(path):
            return path
        self.fill(mirrored)
        return mirrored

    def fill(self, path: str) -> None:
        self._contents.fill([path])

    def reach(self, path: str) -> str:
        """Lays out the folders on the way to a path, through any links, and gives its real path."""
        here, ahead, hops = "/", path.split("/")[::-1], 0
        while ahead and hops <= _MAX_LINK_HOPS:
            self._open(here)
            step = os.path.normpath(os.path.join(here, ahead.pop()))
            if os.path.islink(step):
                hops += 1
                target = os.readlink(step)
                here = "/" if target.startswith("/") else here
                ahead += target.split("/")[::-1]
            else:
                here = step
        self._open(here)
        return here

    def _open(self, folder: str) -> None:
        if folder not in self._unopened:
            return
        revision, below, entry = self._unopened.pop(folder)
        if folder in self.left_out:
            os.mkdir(folder)
        if entry.kind == "submodule":
            inner = self._submodule(os.path.join(revision.checkout, below), entry.id)
            if inner is None:
                return
            revision, below = inner, ""
        for name, entry in revision.entries(below).items():
            path = posixpath.join(below, name)
            try:
                if name in ("", ".", "..") or "\0" in name:
                    raise ValueError
                self._make(f"{folder}/{name}", revision, path, entry)
            except ValueError:
                raise SideError(
                    f'{revision.label} holds the path "{one_line(path, 200)}", which git itself would refuse to check '
                    "out. Compare with a commit that doesn't."
                ) from None

    def _submodule(self, working: str, commit: str | None) -> Revision | None:
        name = os.path.relpath(working)
        if not os.path.exists(f"{working}/.git"):
            self.absent_submodules[working] = commit
            return None
        try:
            revision = repository.submodule(working, commit or "HEAD", name)
        except SideError:
            if any(layout.models_among(files) for _, _, files in os.walk(working)):
                raise
            self.notes.append(f"The submodule {name} has no models, and its earlier commit wasn't searched for any.")
            return None
        return revision if commit else WorkingFolder(revision, ())

    def _make(self, path: str, revision: Revision, name: str, entry: TreeEntry) -> None:
        if entry.kind == "file":
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
            self._contents.stand_ins[path] = StandIn(revision, name, entry.id)
        elif entry.kind == "link":
            os.symlink(self._target_of(path, revision, name, entry), path)
        else:
            self._unopened[path] = revision, name, entry
            if path not in self.left_out:
                os.mkdir(path)

    def _target_of(self, path: str, revision: Revision, name: str, entry: TreeEntry) -> str:
        working = os.path.join(revision.checkout, name)
        target = os.readlink(working) if os.path.islink(working) else ""
        if entry.id and entry.id != self._contents.hash_of_blob(os.fsencode(target)):
            revision.save_blobs({entry.id: Destination(path, name)})
            with open(path, "rb") as file:
                target = os.fsdecode(file.read(4096))
            os.unlink(path)
        if is_inside(os.path.normpath(os.path.join(os.path.dirname(path), target)), self.top):
            return target
        # From here, a link that is absolute or climbs out would lead elsewhere than from the working folder.
        destination = os.path.normpath(os.path.join(os.path.dirname(working), target))
        return self.path_for(destination) or destination
