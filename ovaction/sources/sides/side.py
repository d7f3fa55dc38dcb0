"""One side of a comparison: its options, and where its files are."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from ovaction.config.options import DEFAULT_OUT, Disk, Options
from ovaction.config.schema import Rule
from ovaction.containment import is_inside
from ovaction.models import Model
from ovaction.sources import layout
from ovaction.sources.discover.finding import Found, find_models
from ovaction.sources.fetch.fetching import fetch_sources, is_local, redact, split_name
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.source import DownloadProgress, ListExternalData, Source


class LocalSource(NamedTuple):
    prefix: str
    path: str  # absolute, in the working folder


class _Narrowed(Options, frozen=True, kw_only=True):
    needs: Callable[[str], bool]

    def wants(self, model_id: str) -> bool:
        return self.needs(model_id)


class Side(Disk):
    """Without a mirror, its files are where its options say."""

    def __init__(
        self, options: Options, sources: Sequence[str], list_external_data: ListExternalData, progress: DownloadProgress
    ) -> None:
        self.options = options
        self.placed = options  # with absolute paths, which lead into the mirror
        self.mirror: Mirror | None = None
        self._list_external_data, self._progress = list_external_data, progress
        self.local: dict[str, LocalSource] = {}  # by what the user wrote
        self.remote: list[str] = []
        self.holding_onnx: set[str] = set()  # the paths of local sources whose ONNX models may not be laid out
        start = options.folder_of("sources")
        for spec in dict.fromkeys(sources):
            prefix, location = split_name(spec, start)
            if is_local(location):
                self.local[spec] = LocalSource(prefix, os.path.abspath(start / os.path.expanduser(location)))
            else:
                self.remote.append(spec)

    def place(self, mirror: Mirror | None) -> None:
        self.mirror = mirror
        files = {key: mirror.file_for(path) if mirror else path for key, path in self._setting_files()}
        self.placed = replace(self.options, disk=self)
        rules = tuple(map(self._placed_rule, self.options.config.model))
        self.placed = replace(self.placed, config=replace(self.options.config, model=rules, **files))

    def file_of(self, key: str) -> str | None:
        """The file that a setting names, if it names one."""
        return getattr(self.placed.config, key) if key in dict(self._setting_files()) else None

    @property
    def named_files(self) -> list[str]:
        """Those that the config names, in the working folder."""
        inputs = (given.file for rule in self.options.config.model for given in rule.inputs.values() if given.file)
        scorers = (rule.scorer for rule in self.options.config.model if rule.scorer)
        return [*(path for _, path in self._setting_files()), *map(self._input_file, [*inputs, *scorers])]

    @property
    def ignored(self) -> list[str]:
        """The run's own folders, and those that are not laid out."""
        own = [os.path.realpath(folder) for folder in (self.options.out or DEFAULT_OUT, self.options.cache_dir)]
        return [*map(self.path_for, own), *(self.mirror.left_out if self.mirror else ())]

    @property
    def has_far_files(self) -> bool:
        """Whether a model may have files that lie anywhere in the sources."""
        rules = self.options.config.model
        return bool(self.options.samples) or any(rule.samples or rule.side_files or rule.derived_from for rule in rules)

    def path_for(self, path: str) -> str:
        return (self.mirror.path_for(path) if self.mirror else None) or path

    def reach(self, path: str) -> None:
        if self.mirror and is_inside(path, self.mirror.top):
            self.mirror.reach(path)

    def fill(self, path: str) -> None:
        if self.mirror:
            self.mirror.fill(path)

    def fetch(self, specs: Iterable[str], needs: Callable[[str], bool]) -> list[Source]:
        """Downloads only the models that are needed, where a source can list its models without them."""
        sources = tuple(specs)
        if not sources:
            return []
        fields: dict[str, Any] = asdict(self.placed) | {"config": replace(self.placed.config, sources=sources)}
        return fetch_sources(_Narrowed(**fields, needs=needs), self._list_external_data, self._progress)

    def fetch_local(self, specs: Sequence[str]) -> list[Source]:
        return [source for spec in specs for source in self._fetch_local(spec)]

    def find_models(
        self, sources: Sequence[Source], more_roots: Iterable[str] = (), more_irs: Collection[str] = ()
    ) -> Found:
        return find_models(sources, self.placed, self.ignored if self.mirror else (), more_roots, more_irs)

    def find_irs(self, sources: Sequence[Source], more_roots: Iterable[str] = ()) -> list[Model]:
        """Whatever `formats` says."""
        options = replace(self.placed, config=replace(self.placed.config, formats=("ir",)))
        return find_models(sources, options, self.ignored if self.mirror else (), more_roots).models

    def _fetch_local(self, spec: str) -> list[Source]:
        prefix, path = self.local[spec]
        mirrored = self.mirror.path_for(path) if self.mirror else None
        if not (self.mirror and mirrored and os.path.exists(self.mirror.reach(mirrored))):
            return self.fetch([spec], self.options.wants)
        if layout.is_archive(path) and not os.path.isdir(mirrored):
            mirrored = self.mirror.file_for(path)
        (source,) = self.fetch([mirrored], self.options.wants)
        above = os.path.relpath(os.path.dirname(path))
        if source.only and above != ".":
            prefix += f"{above}/"
        return [replace(source, label=redact(spec), prefix=prefix, holds_onnx=path in self.holding_onnx)]

    def _setting_files(self) -> Iterator[tuple[str, str]]:
        config = self.options.config
        if config.openvino and config.openvino.endswith(".whl"):
            yield "openvino", os.path.abspath(self.options.folder_of("openvino") / config.openvino)
        if config.zoo_index and is_local(config.zoo_index):
            yield "zoo_index", os.path.abspath(str(self.options.path_of("zoo_index")))

    def _input_file(self, file: str) -> str:
        return os.path.abspath(self.options.config_folder / file)

    def _placed_rule(self, rule: Rule) -> Rule:
        inputs = dict(rule.inputs)
        for name, given in inputs.items():
            if given.file:
                inputs[name] = replace(given, file=self.placed.file_from_config(given.file))
        return replace(rule, inputs=inputs) if inputs else rule
