"""The models of one folder, each with its test data."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.plan import samples_of
from ovaction.models import Model, ShippedData, weights_of_ir
from ovaction.records.results import Result
from ovaction.zoo import layout
from ovaction.zoo.keyed_npz import KeyedNpz
from ovaction.zoo.links import Links, outside_in_words
from ovaction.zoo.shipped import DataSearch
from ovaction.zoo.source import Source


class ModelFolder:
    def __init__(
        self, source: Source, links: Links, options: Options, path: str, names: Sequence[str], onnx: Sequence[str]
    ) -> None:
        self._source, self._links, self._path, self._onnx = source, links, path, onnx
        self._options = options
        self._own_folders = {name for name in names if layout.is_own_data_folder(name)}
        self._own_by_spelling = {_folded(name): name for name in sorted(self._own_folders)}
        self._keyed = KeyedNpz(path, onnx, links.prepare_to_open)
        # By model, and under None for all, so that a folder of many models isn't read again for each.
        self._data_names: dict[str | None, list[str]] = defaultdict(list)
        for name in filter(_concerns_data, names) if onnx else ():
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
        # An IR's truth is its source's.
        data, warnings = (ShippedData(), ()) if is_ir else self._data_of(name)
        return Model(
            source.id_of(path),
            path,
            data,
            source.presets,
            shares_folder=is_ir or any(other != name for other in self._onnx),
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
        pattern = samples_of(self._source.id_of(f"{self._path}/{model}"), self._options)
        return pattern is not None and layout.matches_glob(os.path.relpath(npz, self._path), pattern)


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
