"""Tells whether a model is the same on both sides. In doubt, it isn't."""

import mmap
import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.containment import EscapeError, check_spelling, locate
from ovaction.errors import SourceError
from ovaction.files import stamp_of
from ovaction.models import Model
from ovaction.sources.content import head_of, is_text
from ovaction.sources.discover.keyed_npz import port_names
from ovaction.sources.git.contents import Contents
from ovaction.sources.layout import may_be_model, may_be_prose_or_code
from ovaction.sources.sides.side import Side
from ovaction.sources.source import ListExternalData


class Sameness:
    def __init__(self, theirs: Side, ours: Side, contents: Contents, list_external_data: ListExternalData) -> None:
        self._theirs, self._ours, self._contents = theirs, ours, contents
        self._list_external_data = list_external_data
        self._ignored = {*theirs.ignored, *ours.ignored}
        self._no_weights: set[str] = set()
        self._differences: dict[tuple[str | None, str | None, bool], bool] = {}

    def know(self, models: Collection[Model], unpaired: Collection[Model]) -> None:
        """Test data is no model's external data. Nor is a model that the report lists as new, moved or removed."""
        files = (file for model in models for file in (*model.files, *model.data.tolerance_files))
        self._no_weights.update(file for file in files if not may_be_model(file))
        self._no_weights.update(model.path for model in unpaired)

    def holds(self, old: Plan, new: Plan) -> bool:
        if _outline(old) != _outline(new):
            return False
        if old.model.refusal:
            return True
        pairs = list(zip(_files(old), _files(new), strict=True))
        if not all(self._contents.same(*pair) for pair in pairs):
            return False
        return all(self._same_external_data(*pair) for pair in pairs if pair[0] != pair[1] and _may_name_data(pair[1]))

    def fill(self, plans: Sequence[Plan]) -> None:
        """Gives these plans their real files."""
        files = list(dict.fromkeys(file for plan in plans for file in _files(plan)))
        self._contents.fill(files)
        external: list[str | None] = []
        for owner in filter(self._contents.is_stand_in, files):
            with suppress(SourceError):  # the run of this model meets the same fault, and reports it
                external += [self._located(owner, location) for location in self._named_by(owner)]
        self._contents.fill(filter(None, external))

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
        return self._list_external_data(owner) if _may_name_data(owner) and _has_a_location(owner) else ()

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
        return not (is_text(head_of(path)) or port_names(path))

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


def _outline(plan: Plan) -> object:
    """All that can change a result, apart from the contents of files."""
    inputs = {name: replace(rule, file=rule.file and _suffix(rule.file)) for name, rule in plan.settings.inputs.items()}
    return _outline_of_model(plan.model), replace(plan.settings, inputs=inputs, rtol_source="", atol_source="")


def _outline_of_model(model: Model) -> object:
    sets = [(data_set.name, [os.path.basename(file) for file in data_set.files]) for data_set in model.data.sets]
    samples = [os.path.basename(file) for file in model.samples]
    source = model.original and _outline_of_model(model.original)
    return _suffix(model.path), sets, model.data.problem, samples, model.refusal and model.refusal.reason, source


def _files(plan: Plan) -> list[str]:
    inputs = plan.settings.inputs
    return [*plan.model.files, *filter(None, (inputs[name].file for name in sorted(inputs)))]


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _may_name_data(path: str) -> bool:
    return _suffix(path) not in (".npz", ".npy", ".xml", ".bin")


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
