"""Finds the models of each source, and gives them their ids."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import is_derived
from ovaction.errors import SourceError
from ovaction.models import IR_SUFFIX, Model, weights_of_ir
from ovaction.sources import layout
from ovaction.sources.content import kind_of
from ovaction.sources.discover.folder import (
    Links,
    ModelFolder,
    SideFilesOnDisk,
    is_dead,
    is_folder,
    refused_link,
    was_folder,
)
from ovaction.sources.discover.unused import Unused
from ovaction.sources.source import Source
from ovaction.trouble import stop_for_trouble

TreeEntry = os.DirEntry[str]


class Found(NamedTuple):
    models: list[Model]  # sorted by id
    notes: list[str]
    warnings: list[str]
    idle_irs: Sequence[str] = ()  # the ids of the IRs that are no models here


def find_models(
    sources: Sequence[Source],
    options: Options,
    ignore: Iterable[str] = (),
    more_roots: Iterable[str] = (),
    more_irs: Collection[str] = (),
) -> Found:
    """`ignore` holds real paths of folders. Links may lead into `more_roots` as into a source.

    The IRs with the ids in `more_irs` are models whatever the formats.
    """
    # The run's own folders may lie inside a source.
    ignored = {*ignore, os.path.realpath(options.out or DEFAULT_OUT), os.path.realpath(options.cache_dir)}
    own_roots = [os.path.realpath(source.folder) for source in sources if source.only != ()]
    roots = tuple(dict.fromkeys([*own_roots, *more_roots]))
    unused = Unused()
    found: dict[str, tuple[Model, Source]] = {}
    for source in sources:
        walk = _Walk(source, roots, options, ignored, options.config.formats or ("onnx",), more_irs)
        models = list(walk.models())
        if not options.config.formats and walk.saw_xml and not (walk.saw_model or source.holds_onnx):
            walk = _Walk(source, roots, options, ignored, ("ir",), ())
            models = list(walk.models())
        unused.add(walk.unused)
        for model in models:
            twin, other = found.setdefault(model.id, (model, source))
            if twin.path != model.path:
                raise _clash(model.id, other, source)
    models = [found[model_id][0] for model_id in sorted(found)]
    return Found(models, unused.notes, unused.warnings, list(unused.irs))


def _clash(model_id: str, first: Source, second: Source) -> SourceError:
    if first is second:
        return SourceError(f'Two files in {first.label} have the id "{model_id}", spelt in two ways. Rename one.')
    return SourceError(
        f'Two models have the id "{model_id}", from {first.label} and {second.label}. '
        f"Give a source a name to put in front of its ids: NAME={second.label}"
    )


class _Walk:
    def __init__(
        self,
        source: Source,
        roots: tuple[str, ...],
        options: Options,
        ignored: set[str],
        formats: Sequence[str],
        more_irs: Collection[str],
    ) -> None:
        self._source, self._options, self._formats = source, options, formats
        self._more_irs = more_irs
        self._links = Links(roots, options.disk)
        self._side_files = SideFilesOnDisk(source, roots, options.disk)
        self.unused = Unused()
        self.saw_model = self.saw_xml = False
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
        folders: dict[tuple[str, bool], ModelFolder] = {}
        for below in paths:
            path = f"{self._top}/{below}"
            folder, _, name = path.rpartition("/")
            is_ir = layout.may_be_ir(name)
            self._refuse_weights(path)
            if (folder, is_ir) not in folders:
                names = self._links.names(folder)
                is_rival = layout.may_be_ir if is_ir else layout.may_be_model
                rivals = [other for other in names if is_rival(other) or other == name]
                rivals = [other for other in rivals if not (is_ir and self._is_derived(f"{folder}/{other}"))]
                folders[folder, is_ir] = ModelFolder(self._source, self._links, self._options, folder, names, rivals)
            # The user chose this file, wherever it leads.
            self._links.trust(path)
            yield self._with_side_files(folders[folder, is_ir].model(name))

    def _refuse_weights(self, path: str) -> None:
        graph = os.path.splitext(path)[0] + IR_SUFFIX
        if path == weights_of_ir(graph) and os.path.isfile(graph) and self._looks_like_ir(graph):
            weights, model = map(os.path.basename, (path, graph))
            raise SourceError(f'"{weights}" holds only the weights of an IR. Name "{model}" instead.')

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
                    self._note(self.unused.dead_links, entry.path)
                elif is_folder(entry) and (real := self._real_folder(entry, ancestors)):
                    pending.append((entry.path, (*ancestors, real)))

    def _models_in(self, path: str) -> tuple[list[Model], list[TreeEntry]]:
        """Also gives the entries that are neither these models nor their test data."""
        entries = self._links.entries(path)
        names = [entry.name for entry in entries]
        self._side_files.by_name.know(path, names)
        onnx = [entry.name for entry in entries if "onnx" in self._formats and self._is_onnx(entry)]
        derived, irs = self._irs_among(entries, onnx)
        self.saw_model |= bool(onnx or derived)
        models: list[Model] = []
        own_folders: list[str | None] = []
        for with_data, without in ((onnx, derived), (irs, [])):
            if with_data or without:
                folder = ModelFolder(self._source, self._links, self._options, path, names, with_data)
                models += [self._with_side_files(folder.model(name)) for name in with_data + without]
                own_folders += map(folder.own_data_folder, with_data)
                self._accounted_for |= folder.data_folders
        taken = {*onnx, *derived, *irs, *own_folders}
        shared = [name for name in names if layout.is_data_name(name)]
        if None not in own_folders:
            self._note_unused_data(path, shared)
        if onnx or irs:
            taken.update(shared)
        orphans = [name for name in names if layout.is_own_data_folder(name) and name not in taken]
        self._note_unused_data(path, orphans)
        return models, [entry for entry in entries if entry.name not in taken]

    def _with_side_files(self, model: Model) -> Model:
        if model.refusal:
            return model
        model, some_leave = self._side_files.with_files(model)
        if some_leave:
            self._note(self.unused.linked_side_files, model.path)
        return model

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
        if layout.is_surely_onnx(entry.name) or self._links.leaves(entry.path):
            return True
        return self._links.prepare_to_open(entry.path) and layout.is_model(entry.path)

    def _irs_among(self, entries: list[TreeEntry], onnx: list[str]) -> tuple[list[str], list[str]]:
        """Those that a rule holds to their source, and those that are models by themselves."""
        derived, irs = [], []
        for entry in entries:
            if not layout.may_be_ir(entry.name) or is_folder(entry) or layout.is_tokenizer_ir(entry.name):
                continue
            self.saw_xml = True
            model_id = self._source.id_of(entry.path)
            has_weights = os.path.lexists(weights_of_ir(entry.path))
            if self._is_derived(entry.path):
                derived.append(entry.name)
            elif "ir" in self._formats or model_id in self._more_irs:
                if self._is_ir(entry.path, has_weights):
                    irs.append(entry.name)
            elif has_weights and self._options.selects(model_id) and self._looks_like_ir(entry.path):
                self.unused.add_ir(model_id, onnx)
        return derived, irs

    def _is_derived(self, path: str) -> bool:
        return is_derived(self._source.id_of(path), self._options)

    def _is_ir(self, path: str, has_weights: bool) -> bool:
        """Beside a .bin, what can't be opened or has lost its content is a model that fails, and not another file."""
        if not self._links.prepare_to_open(path):
            return has_weights
        kind = kind_of(path)
        return kind == "ir" or (has_weights and kind in ("lfs-pointer", "empty"))

    def _looks_like_ir(self, path: str) -> bool:
        return self._links.is_safe(path) and os.access(path, os.R_OK) and kind_of(path) in ("ir", "lfs-pointer")

    def _note_unused_data(self, folder: str, names: list[str]) -> None:
        for name in names:
            self._accounted_for.add(f"{folder}/{name}")
            if folder not in self._accounted_for:
                self._note(self.unused.data, f"{folder}/{name}")

    def _note(self, ids: list[str], path: str) -> None:
        path_id = self._source.id_of(path)
        if self._options.selects(path_id):
            ids.append(path_id)
