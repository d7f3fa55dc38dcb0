"""Talks to Hugging Face through huggingface_hub, whose cache layout is kept inside one entry for each repo."""

import functools
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_download
from huggingface_hub.utils.tqdm import tqdm
from msgspec.structs import replace

from ovaction.cache.store import Store
from ovaction.errors import SourceError
from ovaction.records.terms import Record
from ovaction.sources.address import redact
from ovaction.sources.fetch.network import (
    PASSING_STATUSES,
    CertificateError,
    Retrying,
    TryAgain,
    UnreachableError,
    cause_of,
    explaining_certificates,
    wait_asked_in,
)
from ovaction.sources.fetch.receipt import recall, remember
from ovaction.sources.source import DownloadProgress

T = TypeVar("T")

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PATH = re.compile(
    r"(?:(?P<kind>model|dataset|space)s/)?(?P<id>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII,
)
_SURELY_LISTED = 1000  # from so many files on, the description of a repo may leave some out
_TOKEN_FIX = "set HF_TOKEN (in the Action, hf-token) to a token that may read it"


class NotCached(Exception):
    """The cache lacks a file, and can't be written."""


@dataclass(frozen=True)
class Repo:
    kind: str
    id: str
    revision: str
    endpoint: str

    @property
    def title(self) -> str:
        return self.id if self.kind == "model" else f"{self.kind}s/{self.id}"


class Listing(Record, frozen=True):
    commit: str
    files: tuple[str, ...]
    paged: bool = False

    @property
    def is_whole(self) -> bool:
        return self.paged or 0 < len(self.files) < _SURELY_LISTED


def parse_hub_path(location: str) -> tuple[Repo, str]:
    """The repo, and the path within it."""
    parts = _PATH.fullmatch(location)
    if not parts:
        raise SourceError(f"hf://{location} names no repo. Write hf://OWNER/NAME[@REVISION][/PATH].")
    endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
    repo = Repo(parts["kind"] or "model", parts["id"], unquote(parts["revision"] or "main"), endpoint)
    return repo, (parts["path"] or "").strip("/")


def list_repo(repo: Repo, store: Store) -> Listing:
    key = f"{repo.endpoint}/{repo.title}@"
    is_fixed = _COMMIT.fullmatch(repo.revision) or constants.HF_HUB_OFFLINE
    known = recall(store, "listing", key + repo.revision, Listing) if is_fixed else None
    if known and known.is_whole:
        return known
    listing = _ask_for_listing(repo)
    for revision in (repo.revision, listing.commit):
        remember(store, "listing", key + revision, listing)
    return listing


def _ask_for_listing(repo: Repo) -> Listing:
    api = HfApi(repo.endpoint)
    info = _call(repo, "", lambda: api.repo_info(repo.id, revision=repo.revision, repo_type=repo.kind, timeout=60))
    if not info.sha or not _COMMIT.fullmatch(info.sha):
        raise SourceError(f"The hub named no commit for {repo.title}. Check HF_ENDPOINT.")
    listing = Listing(info.sha, tuple(file.rfilename for file in getattr(info, "siblings", None) or ()))

    def page_through() -> Listing:
        tree = api.list_repo_tree(repo.id, recursive=True, revision=listing.commit, repo_type=repo.kind)
        return Listing(listing.commit, tuple(entry.path for entry in tree if isinstance(entry, RepoFile)), paged=True)

    if not listing.is_whole:
        listing = _call(repo, "", page_through)
    return replace(listing, files=tuple(name for name in listing.files if not {"", ".", ".."} & set(name.split("/"))))


class Snapshot:
    """One commit of a repo. Each file appears whole, and one that a new commit leaves alone isn't fetched again."""

    def __init__(self, repo: Repo, commit: str, store: Store, progress: DownloadProgress) -> None:
        self.repo, self.commit, self.progress = repo, commit, progress
        self.cache = store.entry("hub", f"{repo.endpoint}/{repo.title}", f"hf://{repo.title}", lambda folder: None)
        self.folder = f"{self.cache}/{repo.kind}s--{repo.id.replace('/', '--')}/snapshots/{commit}"
        # The library never comes back to what a killed run left half done.
        for partial in self.cache.glob("*/blobs/*.incomplete"):
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > 3600:
                    partial.unlink()

    def file(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        if os.path.exists(path):
            return path
        if not os.access(self.cache, os.W_OK):
            raise NotCached
        report = functools.partial(self.progress, f"hf://{self.repo.title}/{name}")
        report(0, None)

        class Bar(tqdm):
            monitor_interval = 0

            def __init__(self, **given: Any) -> None:
                super().__init__(total=given.get("total"), disable=True)  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                report(int(self.n), int(self.total) if self.total else None)

        def download() -> None:
            hf_hub_download(
                self.repo.id,
                name,
                repo_type=self.repo.kind,
                revision=self.commit,
                cache_dir=self.cache,
                endpoint=self.repo.endpoint,
                tqdm_class=Bar,
            )

        _call(self.repo, name, download)
        size = os.path.getsize(path)
        report(size, size)
        return path


class _LibrarySettings:
    """huggingface_hub's settings are the whole process's, so they are ours only while one of our requests runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests = 0
        self._logger = logging.getLogger("huggingface_hub")

    def __enter__(self) -> None:
        with self._lock:
            if not self._requests:
                self._before = self._logger.level, constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET
                self._logger.setLevel(logging.CRITICAL)  # its warnings quote signed URLs
                constants.HF_HUB_DISABLE_TELEMETRY = True
                # Xet buffers much of a large file in memory, where plain HTTP streams it.
                constants.HF_HUB_DISABLE_XET |= "HF_HUB_DISABLE_XET" not in os.environ
            self._requests += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._requests -= 1
            if not self._requests:
                level, constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET = self._before
                self._logger.setLevel(level)


_our_settings = _LibrarySettings()


def _call(repo: Repo, file: str, request: Callable[[], T]) -> T:
    """Tries again where that may help. Raises SourceError, or OSError for a fault of the disk."""
    subject = f"hf://{repo.title}/{file}".rstrip("/")

    def attempt() -> T:
        try:
            with _our_settings, explaining_certificates(redact(repo.endpoint), "SSL_CERT_FILE"):
                return request()
        except CertificateError:
            raise
        except Exception as error:  # the library's HTTP client, and so its errors, differ between releases
            cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
            if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError | TimeoutError):
                raise
            raise _in_plain_words(cause, repo, subject) from None

    try:
        return Retrying().call(attempt)
    except TryAgain as failure:
        fix = "Set HF_TOKEN for a higher limit" if failure.status == 429 else "Check the network"
        raise UnreachableError(f"Can't download {subject}: {failure.summary}", f"{fix}, then run again.") from None


def _in_plain_words(error: BaseException, repo: Repo, subject: str) -> SourceError | TryAgain:
    if isinstance(error, errors.GatedRepoError):
        return SourceError(f"The repo {repo.title} is gated. Accept its terms on its page, and {_TOKEN_FIX}.")
    if isinstance(error, errors.RepositoryNotFoundError):
        return SourceError(f"The repo {repo.title} doesn't exist, or is private. Check its name, or {_TOKEN_FIX}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return SourceError(f'The repo {repo.title} has no revision "{repo.revision}". Name a branch, tag or commit.')
    if isinstance(error, errors.HFValidationError):
        return SourceError(f"{repo.title} is not a valid name for a repo. Write hf://OWNER/NAME[@REVISION][/PATH].")
    if isinstance(error, errors.OfflineModeIsEnabled):
        return SourceError(f"{subject} is not in the cache, and HF_HUB_OFFLINE is set. Unset it.")
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in PASSING_STATUSES:
            return TryAgain(f"the hub answered {status}", wait_asked_in(error.response.headers), status)
        return SourceError(f"Can't download {subject}: the hub answered {status}. Check the name, or {_TOKEN_FIX}.")
    if isinstance(error, ValueError | TypeError | KeyError | errors.FileMetadataError):
        return SourceError(f"Can't download {subject}: the hub's answer is not understood. Check HF_ENDPOINT.")
    return TryAgain(cause_of(error))
