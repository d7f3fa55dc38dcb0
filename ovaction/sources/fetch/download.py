"""One file over HTTP: streamed to disk, resumed after a drop, and checked against its hash."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import BinaryIO

import requests
import urllib3

from ovaction import __version__
from ovaction.errors import SourceError
from ovaction.sources.address import Address
from ovaction.sources.fetch.network import (
    PASSING_STATUSES,
    DownloadError,
    NotFoundError,
    Retrying,
    TryAgain,
    UnauthorizedError,
    UnreachableError,
    cause_of,
    explaining_certificates,
    wait_asked_in,
)
from ovaction.sources.fetch.receipt import RemoteVersion
from ovaction.sources.source import DownloadProgress
from ovaction.sources.wire import promised_size
from ovaction.text import size_in_words

TIMEOUT = (15.0, 60.0)  # seconds to connect, and between two pieces of the answer
_CHUNK = 2**20
# Their texts quote URLs, queries included, so they are never shown.
_NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
_LASTING_ERRORS = (requests.exceptions.SSLError, requests.TooManyRedirects, ValueError)


def download(address: Address, target: Path, limit: int, progress: DownloadProgress) -> RemoteVersion:
    with target.open("wb") as file:
        transfer = _Transfer(address, file, limit, progress)
        try:
            Retrying().call(transfer.attempt)
        except TryAgain as failure:
            raise UnreachableError(
                f"Can't download {address.public}: {failure.summary}",
                "Check the address and the network, then run again.",
            ) from None
        progress(address.public, file.tell(), file.tell())
    digest = transfer.digest.hexdigest()
    return RemoteVersion(digest, target.stat().st_size, transfer.etag, transfer.modified)


def is_unchanged(address: Address, known: RemoteVersion | None) -> bool:
    """Whether the server confirms that the file is as it was; None says that it was missing. False in any doubt."""
    try:
        if known is None:
            with _request("GET", address, {}) as response:
                return response.status_code in (404, 410)
        if known.etag:
            with _request("GET", address, {"If-None-Match": known.etag}) as response:
                return response.status_code == 304 or (response.ok and response.headers.get("ETag") == known.etag)
        if known.modified:
            # If-Modified-Since would miss a file that was replaced with an older one.
            with _request("HEAD", address, {}) as response:
                now = (response.headers.get("Last-Modified"), response.headers.get("Content-Length", str(known.size)))
                return response.ok and now == (known.modified, str(known.size))
    except (TryAgain, SourceError):
        pass
    return False


class _Transfer:
    def __init__(self, address: Address, file: BinaryIO, limit: int, progress: DownloadProgress) -> None:
        self.address, self.file, self.limit, self.progress = address, file, limit, progress
        self.digest = hashlib.sha256()
        self.etag: str | None = None
        self.modified: str | None = None
        self.total: int | None = None
        self.resumable = False
        self.furthest = 0

    def attempt(self) -> None:
        try:
            if not self._receive():
                self._confirm()
        except TryAgain as failure:
            failure.got_further = self.file.tell() > self.furthest
            self.furthest = max(self.furthest, self.file.tell())
            raise

    def _confirm(self) -> None:
        """Where an answer has no length, a dropped connection looks like its end."""
        first = self.digest.hexdigest()
        if first == self.address.sha256:
            return
        self.resumable = False
        if self._receive():
            return
        # A validator would confirm this copy from now on.
        self.etag = self.modified = None
        self.resumable = False
        self.file.flush()
        second = self.digest.hexdigest()
        is_cut_model = self.address.name.lower().endswith(".onnx") and promised_size(self.file.name)
        if second not in (first, self.address.sha256) or is_cut_model or not self.file.tell():
            raise TryAgain("the server gives no length, and sent only a part")

    def _receive(self) -> bool:
        """Says whether the answer marked its own end."""
        self.progress(self.address.public, self.file.tell(), self.total)
        headers = {}
        if self.resumable and self.file.tell():
            headers["Range"] = f"bytes={self.file.tell()}-"
            if validator := self._validator():
                headers["If-Range"] = validator
        with _request("GET", self.address, headers) as response:
            decode = False
            if headers and response.status_code in (206, 416):
                self._check_continues(response)
            else:
                _check_status(response, self.address)
                decode = self._restart(response)
            self._check_size(self.total or 0)
            has_end = self.total is not None or response.raw.chunked or response.raw.length_remaining is not None
            while chunk := response.raw.read1(_CHUNK, decode_content=decode):
                self._check_size(self.file.tell() + len(chunk))
                self.file.write(chunk)
                self.digest.update(chunk)
                self.progress(self.address.public, self.file.tell(), self.total)
        if self.total is not None and self.file.tell() != self.total:
            raise TryAgain("the server sent only a part")
        return has_end

    def _validator(self) -> str | None:
        return self.etag if self.etag and not self.etag.startswith("W/") else self.modified

    def _restart(self, response: requests.Response) -> bool:
        self.file.seek(0)
        self.file.truncate()
        self.digest = hashlib.sha256()
        self.etag, self.modified = response.headers.get("ETag"), _settled_date(response)
        # Some servers label every .gz as encoded, but its hash is that of the packed bytes.
        encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        decode = encoded and not self.address.name.lower().endswith((".gz", ".tgz"))
        self.total = None if decode else response.raw.length_remaining
        # Without a validator or a hash, the halves of two different files could be joined unnoticed.
        self.resumable = not decode and bool(self._validator() or self.address.sha256)
        return decode

    def _check_continues(self, response: requests.Response) -> None:
        part = re.fullmatch(r"bytes ([0-9]{1,18})-[0-9]+/([0-9]{1,18})", response.headers.get("Content-Range", ""))
        same = response.headers.get("ETag", self.etag) == self.etag
        same &= self.modified in (None, response.headers.get("Last-Modified", self.modified))
        if not (part and same and int(part[1]) == self.file.tell() and self.total in (None, int(part[2]))):
            self.resumable = False
            raise TryAgain("the server resumed with other bytes than were asked for")
        self.total = int(part[2])

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            raise DownloadError(
                f"{self.address.public} is over the limit of {size_in_words(self.limit)}",
                "If you trust it, raise --max-unpacked-size.",
            )


@contextmanager
def _request(method: str, address: Address, headers: dict[str, str]) -> Iterator[requests.Response]:
    """requests reads .netrc where there is no login, and drops either on a redirect to another host or port."""
    headers = dict(address.headers) | headers | {"Accept-Encoding": "identity", "User-Agent": f"ovaction/{__version__}"}
    try:
        with (
            explaining_certificates(address.public),
            requests.Session() as session,
            session.request(
                method, address.url, headers=headers, auth=address.login, stream=True, timeout=TIMEOUT
            ) as response,
        ):
            yield response
    except _LASTING_ERRORS as error:
        raise DownloadError(f"Can't download {address.public}: {cause_of(error)}", "Check the address.") from None
    except _NETWORK_ERRORS as error:
        raise TryAgain(cause_of(error)) from None


def _check_status(response: requests.Response, address: Address) -> None:
    status = response.status_code
    if status in (200, 203):
        return
    if status in PASSING_STATUSES:
        raise TryAgain(f"the server answered {status}", wait_asked_in(response.headers))
    problem = f"Can't download {address.public}: the server answered {status}"
    if status in (404, 410):
        raise NotFoundError(
            f"{problem}, not found", "Check the address; some servers also hide private files this way."
        )
    if status in (401, 403):
        kind = UnauthorizedError if status == 401 else DownloadError
        raise kind(f"{problem}, access denied", "Give credentials in .netrc or in the URL, or renew the signed URL.")
    raise DownloadError(problem, "Check the address.")


def _settled_date(response: requests.Response) -> str | None:
    """A date counts whole seconds, so it identifies a file only once that second is over."""
    with suppress(KeyError, ValueError, TypeError, OverflowError):
        modified = response.headers["Last-Modified"]
        if parsedate_to_datetime(modified) < parsedate_to_datetime(response.headers["Date"]):
            return modified
    return None
