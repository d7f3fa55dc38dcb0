"""Talks to Hugging Face through huggingface_hub, whose cache layout is kept inside one entry for each repo."""

import functools
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

from huggingface_hub import HfApi, constants, errors, hf_hub_download
from huggingface_hub.utils.tqdm import tqdm

from ovaction.cache.store import Store
from ovaction.errors import SourceError
from ovaction.records.terms import Record
from ovaction.zoo.network import ATTEMPTS, PASSING_STATUSES, UnreachableError, cause_of, pause
from ovaction.zoo.receipt import recall, remember
from ovaction.zoo.source import DownloadProgress

constants.HF_HUB_DISABLE_TELEMETRY = True
# Xet buffers much of a large file in memory, where plain HTTP streams it.
if "HF_HUB_DISABLE_XET" not in os.environ:
    constants.HF_HUB_DISABLE_XET = True
# Its warnings quote signed URLs.
logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)

T = TypeVar("T")

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PATH = re.compile(
    r"(?:(?P<kind>model|dataset|space)s/)?(?P<id>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII,
)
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


def parse_hub_path(location: str) -> tuple[Repo, str]:
    """The repo, and the path within it."""
    if not (parts := _PATH.fullmatch(location)):
        raise SourceError(f"hf://{location} names no repo. Write hf://OWNER/NAME[@REVISION][/PATH].")
    endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
    repo = Repo(parts["kind"] or "model", parts["id"], unquote(parts["revision"] or "main"), endpoint)
    return repo, (parts["path"] or "").strip("/")


def list_repo(repo: Repo, store: Store) -> Listing:
    key = f"{repo.endpoint}/{repo.title}@"
    fixed = _COMMIT.fullmatch(repo.revision) or constants.HF_HUB_OFFLINE
    if fixed and (known := recall(store, "listing", key + repo.revision, Listing)):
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
    names = [file.rfilename for file in getattr(info, "siblings", None) or ()]
    return Listing(info.sha, tuple(name for name in names if not {"", ".", ".."} & set(name.split("/"))))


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
        if os.path.exists(path := f"{self.folder}/{name}"):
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
        report(size := os.path.getsize(path), size)
        return path


def _call(repo: Repo, file: str, request: Callable[[], T], failures: int = 1) -> T:
    """Tries again where that may help. Raises SourceError, or OSError for a fault of the disk."""
    try:
        return request()
    except Exception as error:  # the library's HTTP client, and so its errors, differ between releases
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError | TimeoutError):
            raise
        problem = _in_plain_words(cause, repo, f"hf://{repo.title}/{file}".rstrip("/"))
    if failures == ATTEMPTS or not isinstance(problem, UnreachableError):
        raise problem
    time.sleep(pause(failures))
    return _call(repo, file, request, failures + 1)


def _in_plain_words(error: BaseException, repo: Repo, subject: str) -> SourceError:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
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
    if isinstance(error, ValueError | TypeError | KeyError | errors.FileMetadataError) and not status:
        return SourceError(f"Can't download {subject}: the hub's answer is not understood. Check HF_ENDPOINT.")
    problem = f"Can't download {subject}: {f'the hub answered {status}' if status else cause_of(error)}."
    if status and status not in PASSING_STATUSES:
        return SourceError(f"{problem} Check the name, or {_TOKEN_FIX}.")
    return UnreachableError(f"{problem} Check the network, then run again.")
