"""A model or an archive behind a URL, by way of the cache."""

import posixpath
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ovaction.config.matching import has_wildcard
from ovaction.config.plan import ruled, source_of
from ovaction.errors import SourceError
from ovaction.sources import layout
from ovaction.sources.address import Address, parse_address
from ovaction.sources.content import is_packed, refuse_stand_in
from ovaction.sources.fetch.archive import find_unpacked, unpack_once
from ovaction.sources.fetch.download import download, is_unchanged
from ovaction.sources.fetch.network import NotFoundError
from ovaction.sources.fetch.parallel import in_parallel
from ovaction.sources.fetch.receipt import Receipt, RemoteVersion, recall, remember
from ovaction.sources.source import Fetching, Source, below_folder, left_out

# "file" is taken as it is; with "either", the content decides between an archive and a model.
Expected = Literal["archive", "model", "either", "file"]


@dataclass(frozen=True)
class Fetched:
    folder: Path
    sha256: str
    file: str | None  # its name in the folder; None for an archive


def fetch_url(url: str, label: str, prefix: str, fetching: Fetching) -> Source:
    address = parse_address(url)
    expected: Expected = "archive" if layout.is_archive(address.name) else "either"
    model_id = layout.as_id(prefix + address.name)
    if _names_a_model(address):
        expected = "model"
        if not fetching.options.wants(model_id):
            return left_out(label, [model_id])
    got = Remote(address, expected, fetching, _named_beside(model_id, fetching) if expected == "model" else ()).fetch()
    only = (got.file,) if got.file else None
    return Source(label, str(got.folder), prefix, only, revision=f"sha256:{got.sha256}", downloaded=True)


def _named_beside(model_id: str, fetching: Fetching) -> list[str]:
    """A server can't be asked what lies beside a model, so only what the rules name in full is fetched with it."""
    options = fetching.options
    patterns = [*(ruled("side_files", model_id, options) or ()), ruled("samples", model_id, options)]
    plain = [pattern for pattern in patterns if pattern and not has_wildcard(pattern)]
    return list(filter(None, [source_of(model_id, options), *plain]))


def _names_a_model(address: Address) -> bool:
    return layout.may_be_model(address.name) or layout.may_be_ir(address.name)


class Remote:
    def __init__(self, address: Address, expected: Expected, fetching: Fetching, beside: Sequence[str] = ()) -> None:
        """`beside` has the paths from this model of further files to fetch."""
        self.address, self.expected, self.fetching, self.store = address, expected, fetching, fetching.store
        named = expected == "file" or _names_a_model(address)
        self.name = address.name if named else f"{address.name}.onnx"
        # A signed URL changes all the time, but only a hash says that the query doesn't choose the file.
        self.key = f"{expected} {address.public} {address.sha256 or address.query}"
        self.beside = below_folder(beside, self.name)
        self.key += "".join(f" from {path}" for path in self.beside)

    def fetch(self) -> Fetched:
        pin = self.address.sha256
        if pin and self.expected == "archive":
            folder = find_unpacked(pin, self.address.public, self.fetching)
            if folder:
                return Fetched(folder, pin, None)
        known = self._receipt()
        cached = self._open(known) if known else None
        if known and cached and self._is_current(known):
            return cached
        with self.store.workspace("download", self.key) as workspace:
            # Another run may have downloaded it while this one waited.
            newer = self._receipt()
            is_news = newer != known or not cached
            theirs = self._open(newer) if newer and is_news else None
            if newer and theirs and self._is_current(newer):
                return theirs
            return self._download(workspace)

    def last_known(self) -> Fetched | None:
        """What the cache has, whether or not it is current."""
        known = self._receipt()
        return self._open(known) if known else None

    def _receipt(self) -> Receipt | None:
        return recall(self.store, "url", self.key, Receipt)

    def _open(self, receipt: Receipt) -> Fetched | None:
        if receipt.kind == "archive":
            folder = find_unpacked(receipt.key, self.address.public, self.fetching)
            return Fetched(folder, receipt.version.sha256, None) if folder else None
        folder = self.store.find("file", receipt.key)
        return Fetched(folder, receipt.version.sha256, self.name) if folder else None

    def _is_current(self, receipt: Receipt) -> bool:
        files = [(self.address, receipt.version), *((self.address.beside(p), v) for p, v in receipt.beside.items())]
        doubtful = [(address, version) for address, version in files if not (version and self.address.sha256)]
        return all(in_parallel(lambda file: is_unchanged(*file), doubtful))

    def _download(self, workspace: Path) -> Fetched:
        file = workspace / self.name
        version = self._save(self.address, file)
        if self.expected == "archive" or (self.expected == "either" and is_packed(file)):
            folder = unpack_once(file, version.sha256, self.address.public, self.fetching)
            remember(self.store, "url", self.key, Receipt("archive", version.sha256, version, {}))
            return Fetched(folder, version.sha256, None)
        beside = {} if self.expected == "file" else self._save_all_beside(workspace)
        key = repr([self.name, version.sha256, [(path, had and had.sha256) for path, had in beside.items()]])

        def move_in(folder: Path) -> None:
            for path in workspace.iterdir():
                shutil.move(path, folder)

        folder = self.store.entry("file", key, self.address.public, move_in)
        remember(self.store, "url", self.key, Receipt("file", key, version, beside))
        return Fetched(folder, version.sha256, self.name)

    def _save_all_beside(self, workspace: Path) -> dict[str, RemoteVersion | None]:
        saved = {path: self._save_beside(path, workspace) for path in self.beside}
        named = []
        for owner in (self.name, *filter(layout.may_be_model, filter(saved.get, saved))):
            locations = self.fetching.named_by(str(workspace / owner))
            named += [posixpath.join(posixpath.dirname(owner), location) for location in locations]
        paths = sorted(set(named) - {self.name, *saved})
        versions = in_parallel(lambda path: self._save_beside(path, workspace), paths)
        return saved | dict(zip(paths, versions, strict=True))

    def _save_beside(self, path: str, workspace: Path) -> RemoteVersion | None:
        """None leaves it to the validate stage to report the data as missing."""
        target = workspace / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            return self._save(self.address.beside(path), target)
        except NotFoundError:
            target.unlink()
            return None

    def _save(self, address: Address, target: Path) -> RemoteVersion:
        version = download(address, target, self.fetching.size_limit, self.fetching.progress)
        refuse_stand_in(target, address.public)
        if address.sha256 not in (None, version.sha256):
            raise SourceError(
                f"{address.public} has the SHA-256 {version.sha256}, not {address.sha256}. "
                "If the file was meant to change, update the hash; otherwise don't trust the download."
            )
        return version
