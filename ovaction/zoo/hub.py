"""`hf://` sources: the selected models of a Hugging Face repo, the data that they name, and their test data."""

import posixpath
from collections import defaultdict
from pathlib import Path

from ovaction.errors import SourceError, did_you_mean
from ovaction.zoo import layout
from ovaction.zoo.hub_client import NotCached, Snapshot, list_repo, parse_hub_path
from ovaction.zoo.parallel import in_parallel
from ovaction.zoo.source import Fetching, Source
from ovaction.zoo.unpacked import unpack_file


def fetch_from_hub(location: str, label: str, prefix: str, fetching: Fetching) -> Source:
    repo, path = parse_hub_path(location)
    listing = list_repo(repo, fetching.store)
    files = _Files(listing.files)
    prefix += f"{repo.title}/"
    models = files.models_at(path, label)
    is_archive = path in files.all and layout.is_archive(path)
    wanted = [model for model in models if is_archive or fetching.options.wants(prefix + model)]
    unfetched = tuple(prefix + model for model in sorted(set(models) - set(wanted)))

    def fetch_into(snapshot: Snapshot) -> Source:
        if is_archive:
            folder = unpack_file(Path(snapshot.file(path)), label, fetching)
            return Source(label, str(folder), f"{prefix}{path}/", revision=listing.commit, downloaded=True)

        def with_external_data(file: str) -> list[str]:
            beside = (posixpath.join(posixpath.dirname(file), name) for name in fetching.named_by(snapshot.file(file)))
            return [name for name in beside if name in files.all]

        on_disk = in_parallel(snapshot.file, wanted)
        real = [name for name, file in zip(wanted, on_disk, strict=True) if name == path or layout.is_model(file)]
        data = sorted({file for model in real for file in files.test_data(model)})
        owners = real + [file for file in data if file.lower().endswith(".pb")]
        external = {name for names in in_parallel(with_external_data, owners) for name in names}
        in_parallel(snapshot.file, sorted(external.union(data)))
        # The snapshot may hold more, from a wider run.
        return Source(label, snapshot.folder, prefix, tuple(real), unfetched, listing.commit, downloaded=True)

    try:
        return fetch_into(Snapshot(repo, listing.commit, fetching.store, fetching.progress))
    except NotCached:
        temporary = fetching.store.temporary("it is read-only")
        return fetch_into(Snapshot(repo, listing.commit, temporary, fetching.progress))


class _Files:
    """A repo's files, by name alone."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.all = frozenset(names)
        self.below: dict[str, list[str]] = defaultdict(list)  # by folder, the paths from there, without hidden ones
        self.shared_data: dict[str, list[str]] = defaultdict(list)  # those of them that are test data there
        for name in sorted(names):
            parts = name.split("/")
            for depth in reversed(range(len(parts))):
                if layout.is_hidden(parts[depth]):
                    break
                folder, path = "/".join(parts[:depth]), "/".join(parts[depth:])
                self.below[folder].append(path)
                if layout.is_data_name(parts[depth]):
                    self.shared_data[folder].append(path)

    def models_at(self, path: str, label: str) -> list[str]:
        if path in self.all:
            return [path]
        if path and path not in self.below:
            known = [*filter(layout.may_be_model, self.all), *self.below]
            raise SourceError(f'{label}: the repo has no "{path}".{did_you_mean(path, known) or " Check the path."}')
        if models := [posixpath.join(path, name) for name in self.below[path] if layout.may_be_model(name)]:
            return models
        raise SourceError(f"{label} holds no ONNX model. Name a repo, folder or revision that has .onnx files.")

    def test_data(self, model: str) -> list[str]:
        folder, name = posixpath.split(model)
        own = layout.own_data_folder(name)
        data = [f"{own}/{path}" for path in self.below.get(posixpath.join(folder, own), ())]
        if posixpath.join(folder, own) in self.all:
            data = [own]  # not a folder, which discovery reports
        if data := data or self.shared_data[folder]:
            data = [*data, *layout.TOLERANCE_FILES]
        return [path for name in data if (path := posixpath.join(folder, name)) in self.all]
