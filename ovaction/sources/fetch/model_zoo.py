"""`zoo://` sources: models of the ONNX Model Zoo, by the stem of their file."""

import fnmatch
import hashlib
import os
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import msgspec

from ovaction.config.options import Options
from ovaction.config.presets import MODEL_ZOO, for_folder
from ovaction.errors import SourceError, did_you_mean
from ovaction.files import read_limited
from ovaction.sources.address import parse_address, redact
from ovaction.sources.discover.finding import find_models
from ovaction.sources.fetch.network import NotFoundError, UnauthorizedError, UnreachableError
from ovaction.sources.fetch.parallel import in_parallel
from ovaction.sources.fetch.web import Expected, Fetched, Remote
from ovaction.sources.source import Fetching, Source, left_out

INDEX_NAME = "ONNX_HUB_MANIFEST.json"
DEFAULT_INDEX = f"https://raw.githubusercontent.com/onnx/models/main/{INDEX_NAME}"
DEFAULT_LOCATIONS = (
    "https://huggingface.co/onnxmodelzoo/legacy_models/resolve/main/{path}",
    "https://huggingface.co/onnxmodelzoo/{stem}/resolve/main/{file}",
)
MAX_INDEX_BYTES = 64 * 2**20

Sha256 = Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{64}$")]


class _Metadata(msgspec.Struct):
    model_sha: Sha256
    model_with_data_path: str | None = None
    model_with_data_sha: Sha256 | None = None


class _Entry(msgspec.Struct):
    model_path: str
    metadata: _Metadata

    @property
    def stem(self) -> str:
        return posixpath.splitext(posixpath.basename(self.model_path))[0]

    @property
    def id(self) -> str:
        """The names inside the archives follow no rule, and a shard must be chosen before they are known."""
        return f"{self.stem}/{self.stem}.onnx"


def fetch_from_zoo(pattern: str, label: str, prefix: str, fetching: Fetching) -> list[Source]:
    location = _setting("zoo_url", fetching)
    index, notes = _read_index(location, fetching)
    entries = _select(index, pattern.removesuffix(".onnx"))
    wanted = [entry for entry in entries if fetching.options.wants(prefix + entry.id)]
    locations = (_as_template(location),) if location else DEFAULT_LOCATIONS
    rest = left_out(label, [prefix + entry.id for entry in entries if entry not in wanted])
    sources = in_parallel(lambda entry: _fetch_model(entry, prefix, locations, fetching), wanted)
    return [*sources, msgspec.structs.replace(rest, notes=notes)] if rest.unfetched or notes else sources


def _setting(key: str, fetching: Fetching) -> str | None:
    """A flag, else the environment, else the config."""
    options = fetching.options
    given = os.environ.get(f"OVACTION_{key.upper()}")
    if given and key not in options.flags:
        return given
    value: str | None = getattr(options.config, key)
    return str(options.path_of(key)) if value and "://" not in value else value


def _as_template(location: str) -> str:
    if any(field in location for field in ("{path}", "{stem}", "{file}")):
        return location
    folder, mark, query = location.partition("?")
    return f"{folder.rstrip('/')}/{{path}}{mark}{query}"


def _read_index(location: str | None, fetching: Fetching) -> tuple[list[_Entry], tuple[str, ...]]:
    mirrored = location and "{" not in location and _as_template(location).replace("{path}", INDEX_NAME)
    where = _setting("zoo_index", fetching) or mirrored or DEFAULT_INDEX
    fix = "Name a copy of the ONNX Model Zoo's index with --zoo-index."
    path, notes = Path(where), []
    if "://" in where:
        remote = Remote(parse_address(where), "file", fetching)
        try:
            got = remote.fetch()
        except SourceError as error:
            cached = remote.last_known() if isinstance(error, UnreachableError) else None
            if not cached:
                raise SourceError(f"{error} {fix}") from None
            got = cached
            notes.append(f"{redact(where)} can't be reached, so the cached copy of the zoo's index was used.")
        path = got.folder / remote.name
    try:
        text = read_limited(path, MAX_INDEX_BYTES, fix).decode("utf-8-sig")
        return msgspec.json.decode(text, type=list[_Entry]), tuple(notes)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SourceError(f"{redact(where)} is not the zoo's index: {error}. {fix}") from None


def _select(index: list[_Entry], pattern: str) -> list[_Entry]:
    chosen: dict[str, _Entry] = {}
    for entry in index:
        if fnmatch.fnmatchcase(entry.stem, pattern) and chosen.setdefault(entry.stem, entry) != entry:
            raise SourceError(f'The zoo\'s index has two models named "{entry.stem}". Rename or remove one.')
    if not chosen:
        hint = did_you_mean(pattern, [entry.stem for entry in index]) or " Give a file's stem, like zoo://mnist-12."
        raise SourceError(f'The ONNX Model Zoo has no model "{pattern}".{hint}')
    return list(chosen.values())


def _fetch_model(entry: _Entry, prefix: str, locations: tuple[str, ...], fetching: Fetching) -> Source:
    def remotes(path: str, sha256: str, expected: Expected) -> list[Remote]:
        urls = list(locations)
        for field, text in {"{path}": path, "{stem}": entry.stem, "{file}": posixpath.basename(path)}.items():
            urls = [url.replace(field, quote(text)) for url in urls]
        return [Remote(replace(parse_address(url), sha256=sha256.lower()), expected, fetching) for url in urls]

    label, metadata = f"{prefix.replace('/', '=')}zoo://{entry.stem}", entry.metadata
    bare = remotes(entry.model_path, metadata.model_sha, "model")
    notes: tuple[str, ...] = ()
    if not (metadata.model_with_data_path and metadata.model_with_data_sha):
        got = _first_found(bare)
    else:
        try:
            got = _first_found(remotes(metadata.model_with_data_path, metadata.model_with_data_sha, "archive"))
        except (NotFoundError, UnauthorizedError, UnreachableError) as error:
            # Only a run that found no archive caches the bare model.
            cached = next(filter(None, map(Remote.last_known, bare)), None)
            if not cached and isinstance(error, UnreachableError):
                raise
            got = cached or _first_found(bare)
            notes = (f"{label} has no archive with test data at this location, so only the model was downloaded.",)
    path = got.file or _model_in(got.folder, entry, label)
    packed_in = posixpath.basename(posixpath.dirname(path))
    presets = (MODEL_ZOO, for_folder(packed_in)) if packed_in else (MODEL_ZOO,)
    return Source(
        label,
        str(got.folder),
        only=(path,),
        revision=f"sha256:{got.sha256}",
        presets=presets,
        downloaded=True,
        notes=notes,
        fixed_id=prefix + entry.id,
    )


def _first_found(remotes: list[Remote]) -> Fetched:
    for remote in remotes[:-1]:
        try:
            return remote.fetch()
        except (NotFoundError, UnauthorizedError):
            continue
    return remotes[-1].fetch()


def _model_in(folder: Path, entry: _Entry, label: str) -> str:
    models = find_models([Source(label, str(folder))], Options()).models
    paths = [Path(model.path) for model in models if not model.refusal]
    if len(paths) > 1:
        named = [path for path in paths if path.stem == entry.stem]
        paths = named or [path for path in paths if _sha256(path) == entry.metadata.model_sha.lower()]
    if not paths:
        raise SourceError(f"The archive of {label} doesn't hold that model. Give its URL as the source instead.")
    return str(paths[0].relative_to(folder))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
