"""Finds the models of each source, and gives them their ids."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from ovaction.containment import stays_within
from ovaction.errors import SourceError
from ovaction.models import Model, ShippedData
from ovaction.records.results import Result
from ovaction.records.terms import Reason
from ovaction.text import printable
from ovaction.trouble import stop_for_trouble
from ovaction.zoo import layout
from ovaction.zoo.source import Source

_LINK_FIX = "Add the folder that it leads to as a source, copy its content in, or exclude it."


def discover(sources: Sequence[Source], ignore: Sequence[Path] = ()) -> list[Model]:
    """All models, sorted by id. `ignore` names the run's own folders, which may lie inside a source."""
    roots = tuple(os.path.realpath(source.folder) for source in sources)
    ignored = {os.path.realpath(folder) for folder in ignore}
    found: dict[str, tuple[Model, Source]] = {}
    for source in sources:
        for model in _Walk(source, roots, ignored).models():
            twin, other = found.setdefault(model.id, (model, source))
            if twin.path != model.path:
                raise SourceError(
                    f'Two models have the id "{model.id}", from {other.label} and {source.label}. '
                    f"Give a source a name to put in front of its ids: NAME={source.label}"
                )
    return [found[model_id][0] for model_id in sorted(found)]


class _Walk:
    def __init__(self, source: Source, roots: tuple[str, ...], ignored: set[str]) -> None:
        self.source, self.roots, self.ignored = source, roots, ignored
        self.links: set[str] = set()  # every link seen, so that only links cost a look at their target
        self.followed: set[str] = set()

    def models(self) -> Iterator[Model]:
        try:
            yield from self._all() if self.source.only is None else self._named(self.source.only)
        except OSError as error:
            stop_for_trouble(error, f"reading {error.filename}")
            raise SourceError(f"Can't read {error.filename}: {error.strerror}. Check its permissions.") from None

    def _named(self, paths: Sequence[str]) -> Iterator[Model]:
        listed: dict[str, list[str]] = {}
        for path in paths:
            folder, _, name = f"{self.source.folder.rstrip('/')}/{path}".rpartition("/")
            names = listed[folder] = listed.get(folder) or self._names(folder)
            # The user chose this file, wherever it leads.
            self.links.discard(f"{folder}/{name}")
            shared = any(other != name and layout.may_be_model(other) for other in names)
            yield self._model(folder, name, names, shares_folder=shared)

    def _all(self) -> Iterator[Model]:
        top = self.source.folder.rstrip("/")
        real_top = os.path.realpath(self.source.folder).rstrip("/")
        pending: list[tuple[str, tuple[str, ...]]] = [(top, (real_top,))]
        while pending:
            folder, ancestors = pending.pop()
            entries = self._entries(folder)
            names = [entry.name for entry in entries]
            models = [entry.name for entry in entries if self._is_model(entry)]
            for name in models:
                yield self._model(folder, name, names, shares_folder=len(models) > 1)
            for entry in entries:
                if not (_is_folder(entry) or _was_folder(entry)) or (models and self._holds_data(entry.name, models)):
                    continue
                real = here = f"{ancestors[-1]}/{entry.name}"
                if entry.is_symlink():
                    if self._leaves(entry.path):
                        yield self._refused(entry.path, "external-data-escapes", self._outside(entry.path))
                        continue
                    real = os.path.realpath(entry.path)
                    if real in ancestors or not os.path.isdir(real):
                        continue
                    # Behind other links, each link counts once, or a ladder would multiply the zoo at every rung.
                    if here != real_top + entry.path[len(top) :]:
                        if here in self.followed:
                            continue
                        self.followed.add(here)
                if real not in self.ignored:
                    pending.append((entry.path, (*ancestors, real)))

    @staticmethod
    def _holds_data(name: str, models: list[str]) -> bool:
        return layout.is_data_name(name) or name in map(layout.own_data_folder, models)

    def _is_model(self, entry: os.DirEntry[str]) -> bool:
        if not layout.may_be_model(entry.name) or _is_folder(entry):
            return False
        if entry.name.lower().endswith(layout.MODEL_SUFFIXES) or self._leaves(entry.path):
            return True
        return os.path.isfile(entry.path) and layout.is_model(entry.path)

    def _model(self, folder: str, name: str, names: Sequence[str], shares_folder: bool) -> Model:
        path = f"{folder}/{name}"
        if self._leaves(path):
            return self._refused(path, "external-data-escapes", self._outside(path))
        if not os.path.isfile(path):
            problem = "a link whose target is missing" if os.path.islink(path) else "not a regular file"
            return self._refused(path, "not-onnx", f"This is {problem}. Put the model in its place, or remove it.")
        data = self._data(folder, layout.own_data_folder(name), names)
        source = self.source
        return Model(self._id(path), path, data, source.presets, shares_folder, source.downloaded, roots=self.roots)

    def _data(self, folder: str, own: str, names: Sequence[str]) -> ShippedData:
        if own not in names:
            data = layout.find_data(folder, names, self._names)
        else:
            shared_tolerances = layout.tolerance_files(folder, names)
            try:
                data = layout.find_data(f"{folder}/{own}", self._names(f"{folder}/{own}"), self._names)
            except OSError as error:
                return ShippedData(problem=f"{own} can't be read as a folder of test data: {error.strerror}.")
            if not data.present:
                return ShippedData(problem=f"{own} holds no test data. Add test_data_set_0 to it, or remove it.")
            data = msgspec.structs.replace(data, tolerance_files=data.tolerance_files or shared_tolerances)
        for file in (*data.tolerance_files, *(file for data_set in data.sets for file in data_set.files)):
            if self._leaves(file):
                return ShippedData(problem=self._outside(file))
        return data

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        with os.scandir(folder or "/") as scan:
            entries = [entry for entry in scan if not layout.is_hidden(entry.name)]
        self.links.update(entry.path for entry in entries if entry.is_symlink())
        return sorted(entries, key=lambda entry: entry.name)

    def _names(self, folder: str) -> list[str]:
        if self._leaves(folder):
            raise OSError(errno.EXDEV, "it is a link that leads outside every source; copy its content in")
        return [entry.name for entry in self._entries(folder)]

    def _leaves(self, path: str) -> bool:
        return path in self.links and not stays_within(path, self.roots)

    def _outside(self, path: str) -> str:
        link = printable(f'"{os.path.basename(path)}" is a link to {os.readlink(path)}')
        return f"{link}, outside every source, so it was not opened. {_LINK_FIX}"

    def _id(self, path: str) -> str:
        if self.source.fixed_id:
            return self.source.fixed_id
        below = path[len(self.source.folder.rstrip("/")) + 1 :]
        return os.fsencode(self.source.prefix + below).decode(errors="backslashreplace")

    def _refused(self, path: str, reason: Reason, message: str) -> Model:
        cause = "a link leads outside every source" if reason == "external-data-escapes" else "not a regular file"
        refusal = Result("failed", "validate", reason, message, cause, confirmed=True)
        return Model(self._id(path), path, downloaded=self.source.downloaded, refusal=refusal)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises on a link that loops.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _was_folder(entry: os.DirEntry[str]) -> bool:
    """A dead link with no file's suffix. In a container, every link to a folder that isn't mounted is one."""
    if not entry.is_symlink() or os.path.exists(entry.path):
        return False
    return not re.search(r"\.[a-z]\w*$", entry.name, re.IGNORECASE)
