"""The models of one folder, each with its test data. No link may lead outside every source."""

import errno
import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from ovaction.config.globs import FileSearch
from ovaction.config.options import Disk, Options
from ovaction.config.plan import ruled
from ovaction.containment import stays_within
from ovaction.models import Model, ShippedData, weights_of_ir
from ovaction.records.results import Result
from ovaction.sources import layout
from ovaction.sources.discover.keyed_npz import KeyedNpz
from ovaction.sources.discover.shipped import DataSearch
from ovaction.sources.discover.side_files import SideFileFinder
from ovaction.sources.source import Source
from ovaction.text import printable
from ovaction.trouble import stop_for_trouble

_LINK_FIX = "Add the folder that it leads to as a source, copy its content in, or exclude it."


class Links:
    def __init__(self, roots: tuple[str, ...], disk: Disk) -> None:
        self.roots, self._disk = roots, disk
        self._seen: set[str] = set()  # so that only links cost a look at their target

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        self._disk.reach(folder)
        with os.scandir(folder or "/") as scan:
            entries = [entry for entry in scan if not layout.is_hidden(entry.name)]
        for link in filter(os.DirEntry.is_symlink, entries):
            self._seen.add(link.path)
            self._disk.reach(link.path)
        return sorted(entries, key=attrgetter("name"))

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
            self._disk.fill(path)
        return is_safe


class SideFilesOnDisk:
    """For one source. A folder on this machine may be the onnx/ of a repository, whose side files are then above it."""

    def __init__(self, source: Source, roots: tuple[str, ...], disk: Disk) -> None:
        self._source, self._roots, self._disk = source, roots, disk
        self.by_name = SideFileFinder(self._names, self._may_leave)
        self._known: dict[tuple[object, ...], tuple[dict[str, str], bool]] = {}  # a folder's models share most files

    def with_files(self, model: Model) -> tuple[Model, bool]:
        """Also says whether a side file was left out, as a link that leads outside."""
        side_files, some_leave = self._allowed(model.path, self.by_name.of(model.path))
        others, _ = self._allowed(model.path, self.by_name.others_of(model.path))
        above, _ = self._allowed(model.path, self.by_name.lists_above(model.path))
        parts, _ = self._allowed(model.path, self.by_name.parts_of(model.path))
        if not (side_files or others or above or parts):
            return model, some_leave
        return replace(model, side_files=side_files, other_files=others | above, parts=parts), some_leave

    def _allowed(self, model: str, named: dict[str, str]) -> tuple[dict[str, str], bool]:
        key = (os.path.dirname(model), *named.items())
        if named and key not in self._known:
            folders = {os.path.dirname(path) for path in named.values()}
            homes = {os.path.commonpath([model, folder]) for folder in folders}
            search = FileSearch([*self._roots, *map(os.path.realpath, homes)], self._disk)
            found = {name: path for name, path in named.items() if search.allows(path) and os.path.isfile(path)}
            self._known[key] = found, bool(search.refused)
        return self._known.get(key, ({}, False))

    def _names(self, folder: str) -> list[str]:
        self._disk.reach(folder)
        try:
            return [name for name in os.listdir(folder) if not layout.is_hidden(name)]
        except OSError as error:
            stop_for_trouble(error, f"reading {folder}")
            return []

    def _may_leave(self, folder: str) -> bool:
        if self._source.downloaded:
            return stays_within(os.path.dirname(folder), self._roots)
        return not os.path.lexists(f"{folder}/.git")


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


class ModelFolder:
    def __init__(
        self, source: Source, links: Links, options: Options, path: str, names: Sequence[str], models: Sequence[str]
    ) -> None:
        """`models` are those of one format that take test data."""
        self._source, self._links, self._path, self._models = source, links, path, models
        self._options = options
        self._own_folders = {name for name in names if layout.is_own_data_folder(name)}
        self._own_by_spelling = {_folded(name): name for name in sorted(self._own_folders)}
        self._keyed = KeyedNpz(path, models, links.prepare_to_open)
        # By model, and under None for all, so that a folder of many models isn't read again for each.
        self._data_names: dict[str | None, list[str]] = defaultdict(list)
        for name in filter(_concerns_data, names) if models else ():
            is_keyed = layout.is_npz(name) and not layout.is_data_name(name)
            owners: Sequence[str | None] = self._keyed.named_in(name) if is_keyed else []
            for owner in owners or [None]:
                self._data_names[owner].append(name)
        self.data_folders: set[str] = set()  # those that some model has looked in

    def own_data_folder(self, model: str) -> str | None:
        if not self._own_folders:
            return None
        exact = layout.own_data_folder(model)
        return exact if exact in self._own_folders else self._own_by_spelling.get(_folded(exact))

    def model(self, name: str) -> Model:
        source, path = self._source, f"{self._path}/{name}"
        is_ir = layout.may_be_ir(name)
        for file in (path, weights_of_ir(path)) if is_ir else (path,):
            if self._links.leaves(file):
                return refused_link(source, path, file)
        if not os.path.isfile(path):
            problem = "a link whose target is missing" if os.path.islink(path) else "not a regular file"
            message = f"This is {problem}. Put the model in its place, or remove it."
            return _refused(source, path, Result("failed", "validate", "not-onnx", message, "not a regular file"))
        # A derived IR's truth is its source's.
        data, warnings = (ShippedData(), ()) if is_ir and name not in self._models else self._data_of(name)
        return Model(
            source.id_of(path),
            path,
            data,
            source.presets,
            shares_folder=is_ir or any(other != name for other in self._models),
            downloaded=source.downloaded,
            roots=self._links.roots,
            warnings=warnings,
        )

    def _data_of(self, name: str) -> tuple[ShippedData, tuple[str, ...]]:
        search = DataSearch(name, self._links.names, self._keyed, functools.partial(self._is_sample, name))
        data = search.find(self._path, self._data_names[None] + self._data_names[name], self.own_data_folder(name))
        self.data_folders |= search.visited
        if not data.sets:
            within = tuple(file for file in data.tolerance_files if not self._links.leaves(file))
            data = replace(data, tolerance_files=within)
        for file in (*data.tolerance_files, *data.files):
            if self._links.leaves(file):
                return ShippedData(problem=outside_in_words(file)), ()
        return data, search.warnings

    def _is_sample(self, model: str, npz: str) -> bool:
        pattern = ruled("samples", self._source.id_of(f"{self._path}/{model}"), self._options)
        if pattern and layout.filter_by_glob([os.path.relpath(npz, self._path)], pattern):
            return True
        flag = self._options.samples
        return bool(flag and layout.filter_by_glob([npz], self._options.disk.path_for(os.path.abspath(flag))))


def refused_link(source: Source, path: str, link: str) -> Model:
    cause = "a link leads outside every source"
    return _refused(source, path, Result("failed", "validate", "external-data-escapes", outside_in_words(link), cause))


def _refused(source: Source, path: str, refusal: Result) -> Model:
    return Model(source.id_of(path), path, downloaded=source.downloaded, refusal=replace(refusal, confirmed=True))


@functools.lru_cache(1024)
def _concerns_data(name: str) -> bool:
    return layout.may_be_data(name) or layout.is_tolerance_file(name) or bool(layout.LOOKS_LIKE_TENSOR.fullmatch(name))


def _folded(name: str) -> str:
    """macOS and Windows take two names for one where this does."""
    return layout.as_id(name).casefold()
