"""Tells whether a model is the same on both sides. In doubt, it isn't."""

import mmap
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.containment import EscapeError, check_spelling, locate
from ovaction.errors import SourceError
from ovaction.files import stamp_of
from ovaction.gate.sides.contents import Contents
from ovaction.gate.sides.side import Side
from ovaction.models import Model
from ovaction.zoo.source import ListExternalData

# How likely it is that external data is among the files that differ at or below a model's folder.
Doubt = Literal["none", "slight", "real"]
_TEXT = (".md", ".rst", ".toml", ".yml", ".yaml", ".py", ".sh", ".gitattributes", ".gitignore", "baseline.json")


class Sameness:
    def __init__(self, theirs: Side, ours: Side, contents: Contents, list_external_data: ListExternalData) -> None:
        self._theirs, self._ours, self._contents = theirs, ours, contents
        self._list_external_data = list_external_data
        self._ignored = {*theirs.ignored, *ours.ignored}
        self._owned: set[str] = set()
        self._doubts: dict[tuple[str | None, str | None], Doubt] = {}

    def know(self, models: Collection[Model]) -> None:
        """These models' own files are hardly another model's external data."""
        self._owned.update(file for model in models for file in (*model.files, *model.data.tolerance_files))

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
        doubts = {self._doubt_between(*pair) for pair in zip(_homes(old), _homes(new), strict=True)}
        # A slight doubt is not worth a download.
        if doubts == {"none"} or ("real" not in doubts and self._contents.needs_download(new)):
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

    def _doubt_between(self, old: str | None, new: str | None) -> Doubt:
        if (old, new) not in self._doubts:
            found: Doubt = "none"
            for doubt in self._doubts_in(old, new):
                found = found if doubt == "none" else doubt
                if found == "real":
                    break
            self._doubts[old, new] = found
        return self._doubts[old, new]

    def _doubts_in(self, old: str | None, new: str | None) -> Iterator[Doubt]:
        old_files, old_folders = self._listing(old)
        new_files, new_folders = self._listing(new)
        for name in old_files | new_files:
            before, after = old_files.get(name), new_files.get(name)
            if not (before and after and self._same_file(before, after)):
                yield "slight" if is_text(name) or before in self._owned or after in self._owned else "real"
        for name in old_folders | new_folders:
            yield self._doubt_between(old_folders.get(name), new_folders.get(name))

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


def is_text(name: str) -> bool:
    return name.endswith(_TEXT)


def _outline(plan: Plan) -> object:
    """All that can change a result, apart from the contents of files."""
    inputs = {name: replace(rule, file=rule.file and _suffix(rule.file)) for name, rule in plan.settings.inputs.items()}
    return _outline_of_model(plan.model), replace(plan.settings, inputs=inputs, rtol_source="", atol_source="")


def _outline_of_model(model: Model) -> object:
    sets = [(data_set.name, [os.path.basename(file) for file in data_set.files]) for data_set in model.data.sets]
    samples = [os.path.basename(file) for file in model.samples]
    source = model.source and _outline_of_model(model.source)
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
