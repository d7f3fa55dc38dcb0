"""What a pull request's list of files tells of its test data, for models of which no earlier entry can tell it."""

import os
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

import msgspec

from ovaction.config.options import Options
from ovaction.models import Model
from ovaction.sources import layout
from ovaction.sources.fetch.fetching import is_local, split_name
from ovaction.text import first_few

KindAndDetail = tuple[str, str]


class Changes(msgspec.Struct, frozen=True):
    """The files that a change touches, by real path. A renamed file is removed and added."""

    added: Set[str] = frozenset()
    modified: Set[str] = frozenset()
    removed: Set[str] = frozenset()
    old_tolerances: Mapping[str, str] = {}  # where the base's copy of a tolerance file lies


def changed_archives(options: Options, changes: Changes) -> Iterator[str]:
    for source, _, path in _local_sources(options):
        if path in changes.modified and not layout.may_be_model(path):
            yield source


def _local_sources(options: Options) -> Iterator[tuple[str, str, str]]:
    """Each with the prefix of its ids, and its real path."""
    start = options.folder_of("sources")
    for source in options.sources:
        prefix, location = split_name(source, start)
        if is_local(location):
            yield source, prefix, os.path.realpath(start / location)


def deleted_models(before: Options, changes: Changes) -> Iterator[str]:
    deleted = [Path(path) for path in changes.removed if path.lower().endswith(layout.MODEL_SUFFIXES)]
    for _, prefix, folder in _local_sources(before):
        for path in deleted:
            if path.is_relative_to(folder):
                yield prefix + os.path.relpath(path, "." if str(path) == folder else folder)


class DataFiles:
    """Tells from the changed files what has become of a model's test data."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self.touched: dict[str, dict[str, list[str]]] = {}  # by a folder, and by the name in it that leads to them
        for path in sorted({*changes.added, *changes.modified, *changes.removed}):
            for entry in (Path(path), *Path(path).parents[:-1]):
                self.touched.setdefault(str(entry.parent), {}).setdefault(entry.name, []).append(path)

    def compare(self, model: Model) -> tuple[Model, list[KindAndDetail]]:
        """The model with the base's tolerance files, and what has changed in its data."""
        folder, name = os.path.split(model.path)
        folder = os.path.realpath(folder) if self.touched else folder
        touched, own = self.touched.get(folder, {}), layout.own_data_folder(name)
        if not touched or f"{folder}/{name}" in self.changes.added:
            return model, []
        shared = [] if os.path.isdir(f"{folder}/{own}") else list(filter(layout.is_data_name, touched))
        paths = [path for entry in (own, *shared) for path in touched.get(entry, ())]
        data = [path for path in paths if os.path.basename(path) not in layout.TOLERANCE_FILES]
        in_use = [os.path.realpath(file) for data_set in model.data.sets for file in data_set.files]
        findings = []
        if lost := [os.path.relpath(path, folder) for path in data if path not in self.changes.added]:
            findings.append(("changed test data", f"Changed or removed: {first_few(lost, 3)}."))
        elif in_use and all(path in self.changes.added for path in in_use):
            findings.append(("changed test data", "New data takes the place of what it was compared with."))
        old = self._old_tolerances(f"{folder}/{own}") or self._old_tolerances(folder)
        if unread := [path for path in old if path in self.changes.modified or path in self.changes.removed]:
            findings.append(("changed tolerance", f"{os.path.basename(unread[0])} has changed, and was not compared."))
        return msgspec.structs.replace(model, data=msgspec.structs.replace(model.data, tolerance_files=old)), findings

    def _old_tolerances(self, folder: str) -> tuple[str, ...]:
        paths = (f"{folder}/{name}" for name in layout.TOLERANCE_FILES)
        added, removed = self.changes.added, self.changes.removed
        there = (path for path in paths if path in removed or (os.path.isfile(path) and path not in added))
        return tuple(self.changes.old_tolerances.get(path, path) for path in there)
