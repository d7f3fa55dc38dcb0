"""`hf://` sources: the selected models of a Hugging Face repo, and the files that testing them needs."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ovaction.config.data_yaml import images_in, is_data_yaml, label_file_of
from ovaction.config.options import Options
from ovaction.config.plan import is_derived, ruled, source_of
from ovaction.config.samples import is_table, listed_in, usable_samples
from ovaction.errors import SourceError, did_you_mean
from ovaction.models import weights_of_ir
from ovaction.sources import layout
from ovaction.sources.content import kind_of
from ovaction.sources.discover.inferred import is_side_file_by_name, worth_reading
from ovaction.sources.discover.side_files import SideFileFinder
from ovaction.sources.discover.unused import Unused
from ovaction.sources.fetch.archive import unpack_file
from ovaction.sources.fetch.hub_client import NotCached, Snapshot, list_repo, parse_hub_path
from ovaction.sources.fetch.parallel import in_parallel
from ovaction.sources.source import Fetching, Source

# Only its keys tell whether an .npz is test data, but one with another name may be gigabytes of weights.
_LIKELY_DATA = re.compile(r"(?<![a-z])io(?![a-z])|test|data|input|output|expected|golden|reference", re.IGNORECASE)
_DATA_SUFFIXES = (".pb", ".npz", ".npy")


class RepoFiles:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.all = frozenset(names)
        self.below: dict[str, list[str]] = defaultdict(list)  # by folder, the paths from there, without hidden ones
        self._children: dict[str, set[str]] = defaultdict(set)  # by folder, the names that may concern test data
        self._names: dict[str, set[str]] = defaultdict(set)
        self.side_files = SideFileFinder(lambda folder: sorted(self._names[folder]), may_leave=bool)
        for name in sorted(names):
            parts = name.split("/")
            for depth in reversed(range(len(parts))):
                child = parts[depth]
                if layout.is_hidden(child):
                    break
                folder = "/".join(parts[:depth])
                self.below[folder].append("/".join(parts[depth:]))
                self._names[folder].add(child)
                if layout.may_be_data(child) or layout.is_tolerance_file(child) or layout.is_own_data_folder(child):
                    self._children[folder].add(child)

    def inside(self, folder: str) -> list[str]:
        return [posixpath.join(folder, path) for path in self.below.get(folder, ())]

    def is_ir(self, name: str) -> bool:
        is_tokenizer = layout.is_tokenizer_ir(posixpath.basename(name))
        return layout.may_be_ir(name) and weights_of_ir(name) in self.all and not is_tokenizer

    def test_data(self, model: str) -> list[str]:
        folder, name = posixpath.split(model)
        children = self._children[folder]
        own = [child for child in children if child.lower() == layout.own_data_folder(name).lower()]
        whole = own or list(filter(layout.is_data_name, children))
        data = [file for child in whole for file in self.files_at(posixpath.join(folder, child))]
        for child in children:
            path = posixpath.join(folder, child)
            if layout.LOOSE_FOLDER.fullmatch(child) and not own:
                data += self._in_loose_folder(path)
            elif layout.is_npz(child) and not layout.is_data_name(child):
                is_likely = _LIKELY_DATA.search(child) or child.startswith(os.path.splitext(name)[0])
                data += [path] if is_likely and path in self.all else []
        tolerances = [posixpath.join(folder, child) for child in children if layout.is_tolerance_file(child)]
        return data and data + [path for path in tolerances if path in self.all]

    def matches(self, model: str, pattern: str) -> list[str]:
        from_top = posixpath.join(glob.escape(posixpath.dirname(model)), pattern)
        return layout.filter_by_glob(self.all, from_top)

    def files_at(self, path: str) -> list[str]:
        return [path] if path in self.all else self.inside(path)

    def _in_loose_folder(self, folder: str) -> list[str]:
        """All of it if it holds tensors, whose external data may have any name; it may as well be a set of images."""
        files = self.inside(folder)
        return files if any(file.lower().endswith(_DATA_SUFFIXES) for file in files) else []


def fetch_from_hub(location: str, label: str, prefix: str, fetching: Fetching) -> Source:
    repo, path = parse_hub_path(location)
    listing = list_repo(repo, fetching.store)
    choice = _Choice(RepoFiles(listing.files), f"{prefix}{repo.title}/", path, fetching.options)
    is_archive = path in choice.files.all and layout.is_archive(path)
    models = [] if is_archive else choice.models(label)

    def fetch_into(snapshot: Snapshot) -> Source:
        if is_archive:
            folder = unpack_file(Path(snapshot.file(path)), label, fetching)
            return Source(label, str(folder), f"{choice.prefix}{path}/", revision=listing.commit, downloaded=True)
        wanted = [model for model in models if fetching.options.wants(choice.id_of(model))]
        return Source(
            label,
            snapshot.folder,
            choice.prefix,
            only=_download(wanted, choice, snapshot, fetching),  # the snapshot may hold more, from a wider run
            unfetched=tuple(map(choice.id_of, sorted(set(models) - set(wanted)))),
            revision=listing.commit,
            downloaded=True,
            notes=choice.notes,
        )

    try:
        return fetch_into(Snapshot(repo, listing.commit, fetching.store, fetching.progress))
    except NotCached:
        temporary = fetching.store.temporary("it is read-only")
        return fetch_into(Snapshot(repo, listing.commit, temporary, fetching.progress))


class _Choice:
    """What the source's path and the config's rules pick from a repo."""

    def __init__(self, files: RepoFiles, prefix: str, path: str, options: Options) -> None:
        self.files, self.prefix, self.path, self._options = files, prefix, path, options
        holds_onnx = any(layout.is_surely_onnx(name) or self.is_derived_ir(name) for name in files.inside(path))
        self._formats = options.config.formats or (("onnx",) if holds_onnx else ("onnx", "ir"))

    def id_of(self, name: str) -> str:
        return layout.as_id(self.prefix + name)

    def models(self, label: str) -> list[str]:
        files, path = self.files, self.path
        if path in files.all:
            return [path]
        if path and path not in files.below:
            known = [*filter(layout.may_be_model, files.all), *files.below]
            raise SourceError(f'{label}: the repo has no "{path}".{did_you_mean(path, known) or " Check the path."}')
        models = [name for name in files.inside(path) if self._may_be_model(name)]
        if not models:
            fix = (
                " ".join(self.notes)
                or "Name a repo, folder or revision that has .onnx files, or an IR's .xml and .bin."
            )
            raise SourceError(f"{label} holds no ONNX model or IR. {fix}")
        return models

    @property
    def notes(self) -> tuple[str, ...]:
        unused = Unused()
        for name in self.files.inside(self.path):
            if self.files.is_ir(name) and not self._may_be_model(name) and self._options.selects(self.id_of(name)):
                unused.add_ir(self.id_of(name))
        return tuple(unused.notes)

    def with_sources(self, models: list[str]) -> list[str]:
        """These, their other parts, and the models that they were made from. Planning reports one that is missing."""
        parts = (part for model in models for part in self.files.side_files.parts_of(model).values())
        needed = dict.fromkeys([*models, *parts])
        pending = list(models)
        while pending:
            model = pending.pop()
            named = source_of(self.id_of(model), self._options)
            source = named and posixpath.normpath(posixpath.join(posixpath.dirname(model), named))
            if source and source in self.files.all and source not in needed:
                needed[source] = None
                pending.append(source)
        return list(needed)

    def data_of(self, model: str) -> list[str]:
        return [] if self.is_derived_ir(model) else self.files.test_data(model)

    def samples_of(self, model: str) -> list[str]:
        model_id, options = self.id_of(model), self._options
        pattern = ruled("samples", model_id, options)
        if not pattern or options.samples:
            return []
        is_scored = options.labels or ruled("labels", model_id, options) or ruled("scorer", model_id, options)
        matches = self.files.matches(model, pattern)
        return matches if len(matches) == 1 and is_data_yaml(matches[0]) else usable_samples(matches, bool(is_scored))

    def labels_of(self, model: str) -> list[str]:
        labels = None if self._options.labels else ruled("labels", self.id_of(model), self._options)
        return (
            self.files.files_at(posixpath.normpath(posixpath.join(posixpath.dirname(model), labels))) if labels else []
        )

    def side_files_of(self, model: str) -> list[str]:
        patterns = ruled("side_files", self.id_of(model), self._options) or ()
        named = [name for pattern in patterns for name in self.files.matches(model, pattern)]
        others = self.files.side_files.others_of(model) | self.files.side_files.lists_above(model)
        likely = [others[name] for name in (*filter(is_side_file_by_name, others), *worth_reading(others))]
        return [name for name in (*self.files.side_files.of(model).values(), *named, *likely) if name in self.files.all]

    def _may_be_model(self, name: str) -> bool:
        if layout.may_be_ir(name):
            return self.is_derived_ir(name) or ("ir" in self._formats and self.files.is_ir(name))
        return "onnx" in self._formats and layout.may_be_model(name)

    def is_derived_ir(self, name: str) -> bool:
        is_ir = layout.may_be_ir(name) and not layout.is_tokenizer_ir(posixpath.basename(name))
        return is_ir and is_derived(self.id_of(name), self._options)


def _download(wanted: list[str], choice: _Choice, snapshot: Snapshot, fetching: Fetching) -> tuple[str, ...]:
    """Gives those of the wanted files that turn out to be models."""

    def external_data_of(file: str) -> list[str]:
        beside = (posixpath.join(posixpath.dirname(file), name) for name in fetching.named_by(snapshot.file(file)))
        return [name for name in beside if name in choice.files.all]

    def is_model(name: str) -> bool:
        file = snapshot.file(name)
        if name == choice.path or choice.is_derived_ir(name):
            return True
        return kind_of(file) == "ir" if layout.may_be_ir(name) else layout.is_model(file)

    def listed_by(table: str) -> set[str]:
        named = (posixpath.join(posixpath.dirname(table), name) for name in listed_in(snapshot.file(table)))
        return set(map(posixpath.normpath, named)) & choice.files.all

    def brought_by(data_yaml: str) -> set[str]:
        images: list[str] = []
        with suppress(ValueError):  # planning says what is wrong with it
            images = images_in(data_yaml, choice.files.files_at, snapshot.file)
        return {*images, *(label_file_of(f"/{image}")[1:] for image in images)} & choice.files.all

    models = [name for name, real in zip(wanted, in_parallel(is_model, wanted), strict=True) if real]
    needed = choice.with_sources(models)
    data = {file for model in needed for file in choice.data_of(model)}
    tensors = sorted(file for file in data if file.lower().endswith(".pb"))
    external = {name for names in in_parallel(external_data_of, needed + tensors) for name in names}
    samples = {file for model in needed for file in (*choice.samples_of(model), *choice.labels_of(model))}
    listed = {file for table in filter(is_table, samples) for file in listed_by(table)}
    listed |= {file for data_yaml in filter(is_data_yaml, samples) for file in brought_by(data_yaml)}
    side_files = {file for model in needed for file in choice.side_files_of(model)}
    in_parallel(snapshot.file, sorted(external | data | samples | listed | side_files))
    return tuple(models)
