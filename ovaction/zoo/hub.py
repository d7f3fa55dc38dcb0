"""`hf://` sources: the selected models of a Hugging Face repo, and the files that testing them needs."""

import posixpath
from pathlib import Path

from ovaction.config.options import Options
from ovaction.config.plan import is_derived, samples_of, source_of
from ovaction.errors import SourceError, did_you_mean
from ovaction.zoo import layout
from ovaction.zoo.hub_client import NotCached, Snapshot, list_repo, parse_hub_path
from ovaction.zoo.hub_files import RepoFiles
from ovaction.zoo.parallel import in_parallel
from ovaction.zoo.source import Fetching, Source
from ovaction.zoo.unpacked import unpack_file
from ovaction.zoo.unused import Unused, ir_without_rule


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

    def id_of(self, name: str) -> str:
        return layout.as_id(self.prefix + name)

    def models(self, label: str) -> list[str]:
        files, path = self.files, self.path
        if path in files.all:
            if layout.may_be_ir(path) and not self._is_tested_ir(path):
                raise ir_without_rule(self.id_of(path))
            return [path]
        if path and path not in files.below:
            known = [*filter(layout.may_be_model, files.all), *files.below]
            raise SourceError(f'{label}: the repo has no "{path}".{did_you_mean(path, known) or " Check the path."}')
        models = [name for name in files.inside(path) if layout.may_be_model(name) or self._is_tested_ir(name)]
        if not models:
            fix = " ".join(self.notes) or "Name a repo, folder or revision that has .onnx files."
            raise SourceError(f"{label} holds no ONNX model. {fix}")
        return models

    @property
    def notes(self) -> tuple[str, ...]:
        unused = Unused()
        for name in self.files.inside(self.path):
            if self.files.is_ir(name) and not self._is_tested_ir(name) and self._options.selects(self.id_of(name)):
                unused.add_ir(self.id_of(name))
        return tuple(unused.notes)

    def with_sources(self, models: list[str]) -> list[str]:
        """These, and the models that they were made from. Planning reports one that is missing."""
        needed = dict.fromkeys(models)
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
        pattern = samples_of(self.id_of(model), self._options)
        samples = self.files.samples(model, pattern) if pattern else []
        return samples if layout.may_be_ir(model) else samples + self.files.test_data(model)

    def _is_tested_ir(self, name: str) -> bool:
        return layout.may_be_ir(name) and is_derived(self.id_of(name), self._options)


def _download(wanted: list[str], choice: _Choice, snapshot: Snapshot, fetching: Fetching) -> tuple[str, ...]:
    """Gives those of the wanted files that turn out to be models."""

    def external_data_of(file: str) -> list[str]:
        beside = (posixpath.join(posixpath.dirname(file), name) for name in fetching.named_by(snapshot.file(file)))
        return [name for name in beside if name in choice.files.all]

    def is_model(name: str) -> bool:
        file = snapshot.file(name)
        return name == choice.path or layout.may_be_ir(name) or layout.is_model(file)

    models = [name for name, real in zip(wanted, in_parallel(is_model, wanted), strict=True) if real]
    needed = choice.with_sources(models)
    data = {file for model in needed for file in choice.data_of(model)}
    tensors = sorted(file for file in data if file.lower().endswith(".pb"))
    external = {name for names in in_parallel(external_data_of, needed + tensors) for name in names}
    in_parallel(snapshot.file, sorted(external | data))
    return tuple(models)
