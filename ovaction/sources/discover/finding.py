"""Finds the models of each source, and gives them their ids."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import is_derived
from ovaction.errors import SourceError
from ovaction.models import Model, weights_of_ir
from ovaction.sources import layout
from ovaction.sources.content import kind_of
from ovaction.sources.discover.folder import Links, ModelFolder, is_dead, is_folder, refused_link, was_folder
from ovaction.sources.discover.unused import Unused, ir_without_rule
from ovaction.sources.source import Source
from ovaction.trouble import stop_for_trouble

TreeEntry = os.DirEntry[str]


class Found(NamedTuple):
    models: list[Model]  # sorted by id
    notes: list[str]
    warnings: list[str]


def find_models(
    sources: Sequence[Source],
    options: Options,
    ignore: Iterable[str] = (),
    before_opening: Callable[[str], None] = lambda path: None,
) -> Found:
    """`ignore` holds real paths of folders. `before_opening` is told of each file whose content decides something."""
    # The run's own folders may lie inside a source.
    ignored = {*ignore, os.path.realpath(options.out or DEFAULT_OUT), os.path.realpath(options.cache_dir)}
    roots = tuple(os.path.realpath(source.folder) for source in sources if source.only != ())
    unused = Unused()
    found: dict[str, tuple[Model, Source]] = {}
    for source in sources:
        for model in _Walk(source, Links(roots, before_opening), options, ignored, unused).models():
            twin, other = found.setdefault(model.id, (model, source))
            if twin.path != model.path:
                raise _clash(model.id, other, source)
    return Found([found[model_id][0] for model_id in sorted(found)], unused.notes, unused.warnings)


def _clash(model_id: str, first: Source, second: Source) -> SourceError:
    if first is second:
        return SourceError(f'Two files in {first.label} have the id "{model_id}", spelt in two ways. Rename one.')
    return SourceError(
        f'Two models have the id "{model_id}", from {first.label} and {second.label}. '
        f"Give a source a name to put in front of its ids: NAME={second.label}"
    )


class _Walk:
    def __init__(self, source: Source, links: Links, options: Options, ignored: set[str], unused: Unused) -> None:
        self._source, self._links, self._options, self._unused = source, links, options, unused
        self._top = source.folder.rstrip("/")
        self._real_top = os.path.realpath(source.folder).rstrip("/")
        self._ignored = ignored
        self._followed: set[str] = set()
        self._accounted_for: set[str] = set()  # folders of test data that a model uses, or a warning names

    def models(self) -> Iterator[Model]:
        try:
            yield from self._all() if self._source.only is None else self._named(self._source.only)
        except OSError as error:
            stop_for_trouble(error, f"reading {error.filename}")
            raise SourceError(f"Can't read {error.filename}: {error.strerror}. Check its permissions.") from None

    def _named(self, paths: Sequence[str]) -> Iterator[Model]:
        folders: dict[str, ModelFolder] = {}
        for below in paths:
            path = f"{self._top}/{below}"
            folder, _, name = path.rpartition("/")
            if layout.may_be_ir(name) and not is_derived(self._source.id_of(path), self._options):
                raise ir_without_rule(self._source.id_of(path))
            if folder not in folders:
                names = self._links.names(folder)
                onnx = [other for other in names if layout.may_be_model(other) or other == name]
                onnx = [other for other in onnx if not layout.may_be_ir(other)]
                folders[folder] = ModelFolder(self._source, self._links, self._options, folder, names, onnx)
            # The user chose this file, wherever it leads.
            self._links.trust(path)
            yield folders[folder].model(name)

    def _all(self) -> Iterator[Model]:
        pending: list[tuple[str, tuple[str, ...]]] = [(self._top, (self._real_top,))]
        while pending:
            path, ancestors = pending.pop()
            models, others = self._models_in(path)
            yield from models
            for entry in others:
                if (is_folder(entry) or was_folder(entry)) and self._links.leaves(entry.path):
                    yield refused_link(self._source, entry.path, entry.path)
                elif is_dead(entry):
                    self._note(self._unused.dead_links, entry.path)
                elif is_folder(entry) and (real := self._real_folder(entry, ancestors)):
                    pending.append((entry.path, (*ancestors, real)))

    def _models_in(self, path: str) -> tuple[list[Model], list[TreeEntry]]:
        """Also gives the entries that are neither these models nor their test data."""
        entries = self._links.entries(path)
        names = [entry.name for entry in entries]
        onnx = [entry.name for entry in entries if self._is_onnx(entry)]
        irs = self._irs_among(entries, onnx)
        folder = ModelFolder(self._source, self._links, self._options, path, names, onnx)
        models = [folder.model(name) for name in onnx + irs]
        self._accounted_for |= folder.data_folders
        own_folders = [folder.own_data_folder(name) for name in onnx]
        taken = {*onnx, *irs, *own_folders}
        shared = [name for name in names if layout.is_data_name(name)]
        if None not in own_folders:
            self._note_unused_data(path, shared)
        if onnx:
            taken.update(shared)
        orphans = [name for name in names if layout.is_own_data_folder(name) and name not in taken]
        self._note_unused_data(path, orphans)
        return models, [entry for entry in entries if entry.name not in taken]

    def _real_folder(self, entry: TreeEntry, ancestors: tuple[str, ...]) -> str | None:
        """None for a folder that is not to be searched."""
        real = here = f"{ancestors[-1]}/{entry.name}"
        if entry.is_symlink():
            real = os.path.realpath(entry.path)
            if real in ancestors:
                return None
            # Behind other links, each link counts once, or a ladder would multiply the zoo at every rung.
            if here != self._real_top + entry.path[len(self._top) :]:
                if here in self._followed:
                    return None
                self._followed.add(here)
        return None if real in self._ignored else real

    def _is_onnx(self, entry: TreeEntry) -> bool:
        if not layout.may_be_model(entry.name) or is_folder(entry):
            return False
        if entry.name.lower().endswith(layout.MODEL_SUFFIXES) or self._links.leaves(entry.path):
            return True
        return self._links.prepare_to_open(entry.path) and layout.is_model(entry.path)

    def _irs_among(self, entries: list[TreeEntry], onnx: list[str]) -> list[str]:
        irs, names = [], {entry.name for entry in entries}
        for entry in entries:
            if not layout.may_be_ir(entry.name) or is_folder(entry):
                continue
            model_id = self._source.id_of(entry.path)
            if is_derived(model_id, self._options):
                irs.append(entry.name)
            elif weights_of_ir(entry.name) in names and self._options.selects(model_id) and self._is_ir(entry.path):
                self._unused.add_ir(model_id, onnx)
        return irs

    def _is_ir(self, path: str) -> bool:
        return self._links.is_safe(path) and os.access(path, os.R_OK) and kind_of(path) in ("ir", "lfs-pointer")

    def _note_unused_data(self, folder: str, names: list[str]) -> None:
        for name in names:
            self._accounted_for.add(f"{folder}/{name}")
            if folder not in self._accounted_for:
                self._note(self._unused.data, f"{folder}/{name}")

    def _note(self, ids: list[str], path: str) -> None:
        path_id = self._source.id_of(path)
        if self._options.selects(path_id):
            ids.append(path_id)
