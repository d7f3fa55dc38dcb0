"""Tells whether a model is the same on both sides. In doubt, it isn't."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.containment import EscapeError, check_spelling, locate
from ovaction.errors import SourceError
from ovaction.gate.sides.contents import Contents
from ovaction.gate.sides.side import Side
from ovaction.models import Model
from ovaction.zoo.source import ListExternalData

# What differs among the files that belong to no model by their name, any of which may be external data.
Loose = Literal["nothing", "text", "data"]
# No model is downloaded just to learn that it keeps no weights in such a file.
_TEXT = (".md", ".rst", ".toml", ".yml", ".yaml", ".py", ".sh", ".gitattributes", ".gitignore", "baseline.json")


class Sameness:
    def __init__(self, theirs: Side, ours: Side, contents: Contents, list_external_data: ListExternalData) -> None:
        self._theirs, self._ours, self._contents = theirs, ours, contents
        self._list_external_data = list_external_data
        self._owned = {*theirs.ignored, *ours.ignored}
        self._loose: dict[tuple[str | None, str | None], Loose] = {}

    def know(self, models: Collection[Model]) -> None:
        """These models' own files are no other model's external data."""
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

    def fill(self, plans: Sequence[tuple[Side, Plan]]) -> None:
        """Gives these plans their real files."""
        empty = [(side, file) for side, plan in plans if side.mirror for file in _files(plan)]
        self._contents.fill(file for _, file in empty)
        external: list[str] = []
        for side, owner in empty:
            if not _may_name_data(owner):
                continue
            homes = [(home, None) if side is self._theirs else (None, home) for home in _homes(owner)]
            if any(self._loose_between(*pair) != "nothing" for pair in homes):
                with suppress(SourceError):  # the run of this model meets the same fault, and reports it
                    external += filter(None, (_located(side, owner, at) for at in self._list_external_data(owner)))
        self._contents.fill(external)

    def _same_external_data(self, old: str, new: str) -> bool:
        differences = {self._loose_between(*pair) for pair in zip(_homes(old), _homes(new), strict=True)}
        if "data" not in differences and ("text" not in differences or self._contents.needs_download(new)):
            return True
        self._contents.fill([new])
        try:
            locations = self._list_external_data(new)
        except SourceError:
            return False
        for location in locations:
            before, after = _located(self._theirs, old, location), _located(self._ours, new, location)
            if not (before and after and self._contents.same(before, after)):
                return False
        return True

    def _loose_between(self, old: str | None, new: str | None) -> Loose:
        if (old, new) not in self._loose:
            found: Loose = "nothing"
            for difference in self._differences(old, new):
                found = found if difference == "nothing" else difference
                if found == "data":
                    break
            self._loose[old, new] = found
        return self._loose[old, new]

    def _differences(self, old: str | None, new: str | None) -> Iterator[Loose]:
        (old_files, old_folders), (new_files, new_folders) = self._in(self._theirs, old), self._in(self._ours, new)
        for name in old_files | new_files:
            before, after = old_files.get(name), new_files.get(name)
            if not (before and after and self._same_file(before, after)):
                yield "text" if is_text(name) else "data"
        for name in old_folders | new_folders:
            yield self._loose_between(old_folders.get(name), new_folders.get(name))

    def _same_file(self, old: str, new: str) -> bool:
        if os.path.isdir(old) or os.path.isdir(new):  # a link; what it may lead to is below the model's folder too
            return os.path.islink(old) and os.path.islink(new) and os.readlink(old) == os.readlink(new)
        return self._contents.same(old, new)

    def _in(self, side: Side, folder: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """The loose files and the subfolders, by name."""
        files: dict[str, str] = {}
        folders: dict[str, str] = {}
        if folder:
            side.reach(folder)
            with suppress(OSError), os.scandir(folder) as scan:
                for entry in scan:
                    if entry.path not in self._owned and entry.name != ".git":
                        (folders if entry.is_dir(follow_symlinks=False) else files)[entry.name] = entry.path
        for path in filter(os.path.islink, files.values()):
            side.reach(path)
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


def _located(side: Side, owner: str, location: str) -> str | None:
    try:
        check_spelling(location)
        for home in _homes(owner):
            side.reach(os.path.join(home, location))
        return locate(owner, location)
    except EscapeError:
        return None
