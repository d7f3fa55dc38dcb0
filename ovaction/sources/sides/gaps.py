"""Where a model may have changed and its other version can't be had, there is no verdict.

Where nothing shows a change, the report says at its top that nothing was compared.
"""

import functools
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ovaction.config.matching import found_in
from ovaction.containment import is_inside
from ovaction.models import Model
from ovaction.sources import layout
from ovaction.sources.content import LFS_FIX, kind_of
from ovaction.sources.discover.inferred import is_record
from ovaction.sources.discover.side_files import may_be_data_file, may_be_side_file
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.git.repository import checkout_of, index_of
from ovaction.sources.git.revision import Revision, SideError, TreeEntry
from ovaction.sources.sides import dvc
from ovaction.sources.sides.opening import Sides
from ovaction.sources.sides.sameness import Sameness
from ovaction.text import first_few, one_line

_FOLDER_FIX = "Fetch or build its models into a folder, and name that folder as `against`."
_POINTER = ".dvc"


class Gaps:
    """For any other side. Each check raises SideError, or adds to the alerts of `sides`."""

    def __init__(self, sides: Sides, sameness: Sameness) -> None:
        self._sides, self._sameness, self._label = sides, sameness, sides.label

    def check_sources(self) -> None:
        pass

    def check_unseen(self, paths: Iterable[str]) -> None:
        """For files that count only where they are seen to have changed, which takes their earlier version."""

    def check_unpaired(self, models: Sequence[Model]) -> None:
        for source in self._sides.theirs.local.values():
            for model in models:
                pointer = os.path.join(source.path, model.id.removeprefix(source.prefix) + _POINTER)
                if os.path.exists(pointer):
                    raise self._cant_compare(model, "has only its DVC pointer. Run `dvc pull` there.")

    def check_pair(self, old: Model, new: Model) -> None:
        """Both have been given their files."""
        lacking = [path for path in (old.path, *self._sameness.weights_of(old)) if not _has_content(path)]
        ours = [new.path, *self._sameness.weights_of(new)] if lacking else []
        if lacking and all(map(_has_content, ours)) and not self._mends(ours):
            fix = LFS_FIX if os.path.exists(lacking[0]) else _FOLDER_FIX
            raise self._cant_compare(new, f"lacks the content of {one_line(os.path.basename(lacking[0]))}. {fix}")

    def check_links(self, old: Model, new: Model) -> None:
        """The old one is a link out of its sources."""
        if not new.refusal or _targets_of(old) != _targets_of(new):
            raise self._may_lead_elsewhere(new)

    def _mends(self, files: Sequence[str]) -> bool:
        """Whether the other side is known to have been broken, and not just incomplete here."""
        return False

    def _cant_compare(self, model: Model, why: str) -> SideError:
        return SideError(f'Can\'t compare "{one_line(model.id)}": the other side, {self._label}, {why}')

    def _may_lead_elsewhere(self, model: Model) -> SideError:
        fix = "Make the folder that it leads to a part of the sources on both sides, or copy the model in."
        return self._cant_compare(model, f"has a link there that can't be followed, and may hold another model. {fix}")


class CommitGaps(Gaps):
    """A commit holds neither what git ignores, such as DVC's files and what CI builds, nor its submodules."""

    def __init__(self, sides: Sides, sameness: Sameness, mirror: Mirror) -> None:
        super().__init__(sides, sameness)
        self._mirror, self._checkout = mirror, mirror.revision.checkout
        self._index_of = functools.cache(index_of)
        self._sources = {os.path.realpath(source.path): source.prefix for source in sides.ours.local.values()}

    def check_sources(self) -> None:
        tracked = {f"{self._checkout}/{path}": entry for path, entry in (self._index_of(self._checkout) or {}).items()}
        submodules = [path for path, entry in tracked.items() if entry.kind == "submodule"]
        for path in filter(self._is_searched, dict.fromkeys([*submodules, *self._mirror.absent_submodules])):
            if not os.path.exists(f"{path}/.git"):
                self._check_absent_submodule(path)
        pointed_at = (path.removesuffix(_POINTER) for path in tracked if path.endswith(_POINTER))
        for path in pointed_at:
            if self._is_searched(path) and not os.path.lexists(path):
                self._check_unpulled(path)
        for path, (_, is_still_made) in self._changed_outputs.items():
            if is_still_made and self._is_searched(path) and not os.path.lexists(path):
                name = os.path.basename(path)
                self._check_unpulled(path, may_matter=may_be_data_file(name) and not is_record(name))
        archives = [path for path in self._sources if layout.is_archive(path) and is_inside(path, self._checkout)]
        self._check_untracked({os.path.relpath(path): path for path in archives})

    def check_unseen(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._check_pointers(self._as_checked_out(path))

    def check_unpaired(self, models: Sequence[Model]) -> None:
        paths = {model.id: self._as_checked_out(model.path) for model in models if not model.downloaded}
        self._check_untracked({name: path for name, path in paths.items() if is_inside(path, self._checkout)})

    def check_pair(self, old: Model, new: Model) -> None:
        if old.downloaded:
            return  # it has all that the commit's run had
        # New samples alone need no verdict, but they must not be the only judges of a new model.
        is_same = (old.is_ir, new.is_ir) == (False, False) and self._sameness.same_at(old.path, new.path)
        is_same = is_same and not self._sameness.weights_of(new)
        for path in (*self._sameness.weights_of(new), *new.side_files.values(), *(() if is_same else new.samples)):
            self._check_pointers(self._as_checked_out(path))
        added = {f"{name} of {new.id}": path for name, path in new.side_files.items() if name not in old.side_files}
        paths = {name: self._as_checked_out(path) for name, path in added.items()}
        self._check_untracked({name: path for name, path in paths.items() if is_inside(path, self._checkout)})
        super().check_pair(old, new)

    def check_links(self, old: Model, new: Model) -> None:
        before, after = _targets_of(old), _targets_of(new)
        pairs = list(zip(before, after, strict=False))
        in_commit = all(is_inside(one, self._mirror.top) and os.path.exists(one) for one in before)
        in_checkout = all(is_inside(self._as_checked_out(one), self._checkout) for one in after)
        if new.refusal and in_commit and in_checkout:
            if not all(self._sameness.same_at(*pair) for pair in pairs):
                raise self._may_lead_elsewhere(new)
        elif new.refusal and any(self._as_checked_out(one) != self._as_checked_out(other) for one, other in pairs):
            raise self._may_lead_elsewhere(new)
        else:
            # Not exit code 2 where the link is gone, or the change that mends it could never land.
            why = f"in {self._label} it is a link to what git doesn't hold"
            self._sides.alerts.append(f'Nothing was compared for "{one_line(new.id)}": {why}.')

    def _mends(self, files: Sequence[str]) -> bool:
        return all(self._is_tracked(self._as_checked_out(path)) for path in files)

    def _check_unpulled(self, path: str, may_matter: bool = False) -> None:
        name = os.path.basename(path)
        try:
            self._check_pointers(path)
        except SideError:
            if may_matter or layout.may_be_model(name) or layout.may_be_ir(name) or may_be_side_file(name):
                raise
            self._sides.alerts.append(
                f"Nothing was compared for {one_line(os.path.relpath(path))}, whose DVC pointer has changed and which "
                "wasn't pulled. If it holds no model, exclude it."
            )

    def _check_untracked(self, paths: dict[str, str]) -> None:
        for path in paths.values():
            self._check_pointers(path)
        untracked = [name for name, path in paths.items() if self._is_tracked(path) is False]
        if untracked:
            self._sides.alerts.append(
                f"Nothing was compared for {one_line(first_few(untracked, 5), 600)}, which git doesn't track, so "
                f"{self._label} has no earlier version. If DVC holds it or CI builds it, put the earlier models into "
                "a folder and name that as `against`."
            )

    def _check_pointers(self, path: str) -> None:
        """For a file of the working folder."""
        mirrored = self._mirror.path_for(path)
        if mirrored is None or os.path.exists(self._mirror.reach(mirrored)):
            return
        if pointer := next(self._changed_pointers(path), None):
            raise SideError(
                f"Can't compare {one_line(os.path.relpath(path))}: {one_line(os.path.relpath(pointer))} has "
                f"changed, and {self._label} holds only that pointer of DVC. {_FOLDER_FIX}"
            )

    def _changed_pointers(self, path: str) -> Iterator[str]:
        """Of a file, or of a folder above it."""
        while is_inside(path, self._checkout) and path != self._checkout:
            before = dvc.hashes_in(self._mirror.file_for(path + _POINTER))
            if before and before != dvc.hashes_in(path + _POINTER):
                yield path + _POINTER
            if path in self._changed_outputs:
                yield self._changed_outputs[path][0]
            path = os.path.dirname(path)

    @functools.cached_property
    def _changed_outputs(self) -> dict[str, tuple[str, bool]]:
        """The paths whose hash in any dvc.lock has changed, each with that lock and whether a lock still has it."""
        before: dict[str, tuple[str, str]] = {}
        after: dict[str, tuple[str, str]] = {}
        for name in _locks_in(self._mirror.revision, ""):
            before |= dvc.outputs_of(f"{self._checkout}/{name}", self._mirror.file_for)
        locks = {lock for _, lock in before.values()}
        tracked = (f"{self._checkout}/{name}" for name in self._index_of(self._checkout) or ())
        for lock in locks.union(path for path in tracked if path.endswith(f"/{dvc.LOCK}")) if locks else ():
            after |= dvc.outputs_of(lock, str)
        changed = (path for path in before if path not in after or after[path][0] != before[path][0])
        return {path: (before[path][1], path in after) for path in changed}

    def _check_absent_submodule(self, path: str) -> None:
        name, before, after = (
            one_line(os.path.relpath(path)),
            self._mirror.absent_submodules.get(path),
            self._entry(path),
        )
        subject = f"The submodule {name} isn't checked out"
        if before and after and after.kind == "submodule" and after.id != before:
            raise SideError(
                f"{subject} and has moved, so models in it may have changed. Run `git submodule update --init "
                f"{shlex.quote(name)}` (on actions/checkout, set submodules: true), or if it has no models, exclude it."
            )
        is_same = after is not None and after.id == before
        (self._sides.notes if is_same else self._sides.alerts).append(f"{subject}, so nothing in it was compared.")

    def _is_searched(self, path: str) -> bool:
        for source, prefix in self._sources.items():
            below = os.path.relpath(path, source) if is_inside(path, source) else None
            if below and not any(map(layout.is_hidden, Path(below).parts)):
                path_id = prefix + below + "/" * os.path.isdir(path)
                return not found_in(self._sides.ours.options.config.exclude, path_id)
        return False

    def _is_tracked(self, path: str) -> bool | None:
        """None where git can't tell."""
        real = os.path.realpath(path)
        if self._index_of(checkout_of(real) or self._checkout) is None:
            return None
        return self._entry(real) is not None

    def _entry(self, path: str) -> TreeEntry | None:
        checkout = checkout_of(os.path.dirname(path)) or self._checkout
        return (self._index_of(checkout) or {}).get(os.path.relpath(path, checkout))

    def _as_checked_out(self, path: str) -> str:
        for mirror in filter(None, (self._mirror, self._sides.ours.mirror)):
            if is_inside(path, mirror.top):
                return self._checkout + path.removeprefix(mirror.top)
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _targets_of(model: Model) -> list[str]:
    return [os.path.realpath(path) for path in (model.path, *model.weights)]


def _has_content(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) and kind_of(path) == "lfs-pointer")


def _locks_in(revision: Revision, folder: str) -> Iterator[str]:
    for name, entry in revision.entries(folder).items():
        if entry.kind == "folder":
            yield from _locks_in(revision, os.path.join(folder, name))
        elif name == dvc.LOCK:
            yield os.path.join(folder, name)
