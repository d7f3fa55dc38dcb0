"""Tells whether a model is the same on both sides. In doubt, it isn't."""

import functools
import mmap
import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ovaction.config.identity import Identity, identity_of
from ovaction.config.plan import Plan, Settings
from ovaction.containment import EscapeError, check_spelling, locate
from ovaction.errors import SourceError
from ovaction.files import stamp_of
from ovaction.models import Model
from ovaction.sources.content import head_of, is_text
from ovaction.sources.discover.model_ports import ports_of
from ovaction.sources.git.contents import GitContents
from ovaction.sources.layout import may_be_model, may_be_prose_or_code
from ovaction.sources.sides.side import Side
from ovaction.sources.source import ListExternalData


class Sameness:
    def __init__(self, theirs: Side, ours: Side, contents: GitContents, list_external_data: ListExternalData) -> None:
        self._theirs, self._ours, self._contents = theirs, ours, contents
        self._list_external_data = functools.cache(list_external_data)
        self._ignored = {*theirs.ignored, *ours.ignored}
        self._no_weights: set[str] = set()
        self._differences: dict[tuple[str | None, str | None, bool], bool] = {}

    def know(self, models: Collection[Model], unpaired: Collection[Model]) -> None:
        """Test data is no model's external data. Nor is a model that the report lists as new, moved or removed."""
        files = (file for model in models for file in (*model.files, *model.data.tolerance_files))
        self._no_weights.update(file for file in files if not may_be_model(file))
        self._no_weights.update(model.path for model in unpaired)

    def holds(self, old: Plan, new: Plan) -> bool:
        before, after = _identity(old), _identity(new)
        if (before.outline, before.settings) != (after.outline, after.settings):
            return False
        if old.model.refusal:
            return True
        pairs = [(one, other) for one, other in zip(before.files, after.files, strict=True) if one.path != other.path]
        if not all(self._contents.same(one.path, other.path) for one, other in pairs):
            return False
        return all(self._same_external_data(one.path, other.path) for one, other in pairs if other.may_name_data)

    def same_files(self, old: Model, new: Model) -> bool:
        """Whether nothing shows that an IR has changed, or a file beside it. A commit may lack its weights."""
        if not all(map(os.path.exists, old.weights)):
            return self._contents.same(old.path, new.path)
        shared = old.other_files.keys() & new.other_files.keys()
        same_others = all(self._contents.same(old.other_files[name], new.other_files[name]) for name in shared)
        return same_others and self.holds(Plan(old, Settings()), Plan(new, Settings()))

    def fill(self, plans: Sequence[Plan]) -> None:
        """Gives these plans their real files."""
        files = dict.fromkeys(file for plan in plans for file in _identity(plan).files)
        self._contents.fill(file.path for file in files)
        external: list[str | None] = []
        for owner in filter(self._contents.is_stand_in, (file.path for file in files if file.may_name_data)):
            with suppress(SourceError):  # the run of this model meets the same fault, and reports it
                external += [self._located(owner, location) for location in self._named_by(owner)]
        self._contents.fill(filter(None, external))

    def weights_of(self, model: Model) -> list[str]:
        """They needn't exist. The model's own file must have its content."""
        with suppress(SourceError):
            locations = () if model.is_ir else self._named_by(model.path)
            return [*model.weights, *filter(None, (self._located(model.path, location) for location in locations))]
        return []

    def same_at(self, old: str, new: str) -> bool:
        """For two files or two folders."""
        return not self._differ(old, new, weights_only=False) if os.path.isdir(old) else self._contents.same(old, new)

    def _same_external_data(self, old: str, new: str) -> bool:
        # Only the model can say which files it names. Before it is downloaded, see whether any could be its weights.
        weights_only = self._contents.needs_download(new)
        if not any(self._differ(*homes, weights_only) for homes in zip(_homes(old), _homes(new), strict=True)):
            return True
        self._contents.fill([new])
        try:
            pairs = [(self._located(old, location), self._located(new, location)) for location in self._named_by(new)]
        except SourceError:
            return False
        return all(before and after and self._contents.same(before, after) for before, after in pairs)

    def _named_by(self, owner: str) -> Sequence[str]:
        return self._list_external_data(owner) if _has_a_location(owner) else ()

    def _located(self, owner: str, location: str) -> str | None:
        try:
            check_spelling(location)
            for home in _homes(owner):
                self._reach(os.path.join(home, location))
            return locate(owner, location)
        except EscapeError:
            return None

    def _reach(self, path: str) -> None:
        self._theirs.reach(path)
        self._ours.reach(path)

    def _differ(self, old: str | None, new: str | None, weights_only: bool) -> bool:
        """Whether any file at or below these two folders does."""
        if (old, new, weights_only) not in self._differences:
            self._differences[old, new, weights_only] = self._find_difference(old, new, weights_only)
        return self._differences[old, new, weights_only]

    def _find_difference(self, old: str | None, new: str | None, weights_only: bool) -> bool:
        old_files, old_folders = self._listing(old)
        new_files, new_folders = self._listing(new)
        for name, newest in (old_files | new_files).items():
            is_same = name in old_files and name in new_files and self._same_file(old_files[name], newest)
            if not is_same and (not weights_only or self._may_be_weights(newest)):
                return True
        names = old_folders | new_folders
        return any(self._differ(old_folders.get(name), new_folders.get(name), weights_only) for name in names)

    def _may_be_weights(self, path: str) -> bool:
        """External data can have any name, so a name that says otherwise counts only where the content agrees."""
        if path in self._no_weights:
            return False
        if not (os.path.isfile(path) and (may_be_model(path) or may_be_prose_or_code(path))):
            return True
        self._contents.fill([path])
        return not (is_text(head_of(path)) or ports_of(path))

    def _same_file(self, old: str, new: str) -> bool:
        if os.path.isdir(old) or os.path.isdir(new):  # a link; what it may lead to is below the model's folder too
            return os.path.islink(old) and os.path.islink(new) and os.readlink(old) == os.readlink(new)
        return self._contents.same(old, new)

    def _listing(self, folder: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """The files and the subfolders, by name."""
        files: dict[str, str] = {}
        folders: dict[str, str] = {}
        if folder:
            self._reach(folder)
            with suppress(OSError), os.scandir(folder) as scan:
                for entry in scan:
                    if entry.path not in self._ignored and entry.name != ".git":
                        (folders if entry.is_dir(follow_symlinks=False) else files)[entry.name] = entry.path
        for path in filter(os.path.islink, files.values()):
            self._reach(path)
        return files, folders


def _identity(plan: Plan) -> Identity:
    """Where a tolerance came from shows only in the words of a result."""
    return identity_of(plan.model, replace(plan.settings, rtol_source="", atol_source=""))


def _homes(owner: str) -> tuple[str, str]:
    """External data lies at or below the folder of the file that names it, or of that file's target."""
    target = os.path.realpath(owner) if os.path.islink(owner) else owner
    return os.path.dirname(owner), os.path.dirname(target)


def _has_a_location(path: str) -> bool:
    """In every format, external data has this key. Most files lack it, and then no worker need look."""
    if not os.path.isfile(path):
        return False
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(b"location") >= 0
    return stamp_of(path).size > 0
