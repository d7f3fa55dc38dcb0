"""What every request shares: words for its failure that quote no URL, and the one loop that tries it again."""

import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import TypeVar

from ovaction.errors import SourceError

# By a word in the name of the error's class, which requests, urllib3 and httpx choose alike.
_CAUSES = {
    "Timeout": "the server stopped answering",
    "Redirects": "it redirects in a circle",
    "Proxy": "the proxy refused",
    "Decod": "its content encoding is damaged",
    "Invalid": "the address, or one that it redirects to, is not valid",
    "Location": "the address, or one that it redirects to, is not valid",
}


class DownloadError(SourceError):
    """The fix is for an address that the user chose. Who chose it for them gives another."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}. {fix}")
        self.problem = problem


class CertificateError(SourceError):
    """The server can't be trusted, and trying again won't help."""


class NotFoundError(DownloadError):
    """The server says that there is no such file."""


class UnauthorizedError(DownloadError):
    """The server wants a login. Hugging Face says the same of a repo that doesn't exist."""


class UnreachableError(DownloadError):
    """The server gave no lasting answer."""


@contextmanager
def explaining_certificates(subject: str, variable: str = "REQUESTS_CA_BUNDLE") -> Iterator[None]:
    """`variable` is where the library that makes the request looks for certificate authorities."""
    try:
        yield
    except Exception as error:
        chain, bundle = _chain_of(error), os.environ.get(variable)
        # How both libraries fail to open it. A failed connection is another class.
        if bundle and not os.path.exists(bundle) and type(chain[-1]) in (OSError, FileNotFoundError):
            raise CertificateError(
                f"{variable} names {bundle}, which isn't there. In a container, the file must lie in a mounted folder."
            ) from None
        for link in chain:
            if isinstance(link, ssl.SSLCertVerificationError):
                raise CertificateError(
                    f"The certificate of {subject} is not trusted ({link.verify_message}). If a private authority "
                    f"signed it, set {variable} to a PEM file with that authority and the public ones."
                ) from None
        raise


def cause_of(error: BaseException) -> str:
    chain = _chain_of(error)
    for link in reversed(chain):
        if isinstance(link, OSError) and link.errno and isinstance(link.strerror, str):
            return link.strerror
    names = " ".join(type(link).__name__ for link in chain).replace("InvalidChunk", "")
    return next((cause for word, cause in _CAUSES.items() if word in names), "the connection broke")


def _chain_of(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    deeper: BaseException | None = error
    while deeper and deeper not in chain:
        chain.append(deeper)
        deeper = deeper.__cause__ or deeper.__context__
    return chain


T = TypeVar("T")

FIRST_PAUSE = 0.5
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MOST_REQUESTS = 100


class TryAgain(Exception):
    """A request failed in a way that may pass."""

    def __init__(self, cause: str, asked: float | None = None, status: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.status = cause, status
        self.asked = asked  # the seconds that the server asked to wait
        self.got_further = False
        self.tries = 1

    @property
    def summary(self) -> str:
        wait = f", and asked to wait {self.asked:.0f} s" if self.asked else ""
        return f"{self.cause}{wait} ({self.tries} {'try' if self.tries == 1 else 'tries'})"


class Retrying:
    """By default patient enough for Hugging Face, which counts requests over five minutes."""

    def __init__(self, attempts: int = 5, patience: float = 330.0, first_pause: float | None = None) -> None:
        self.attempts = attempts  # in a row, without getting further
        self.patience = patience  # the seconds of waiting that are left, for all calls together
        self.first_pause = FIRST_PAUSE if first_pause is None else first_pause
        self.failures = 0

    def call(self, request: Callable[[], T], before_retry: Callable[[], None] = lambda: None) -> T:
        """Raises the last TryAgain when it gives up."""
        tries = failures = 0
        while True:
            self.failures = failures
            try:
                return request()
            except TryAgain as failure:
                tries = failure.tries = tries + 1
                failures = 1 if failure.got_further else failures + 1
                pause = self.first_pause * 2.0 ** (failures - 1) if failure.asked is None else failure.asked
                if failures == self.attempts or tries == _MOST_REQUESTS or pause > self.patience:
                    raise
            self.patience -= pause
            sleep(pause)
            before_retry()


def wait_asked_in(headers: Mapping[str, str]) -> float | None:
    """The seconds from `Retry-After`, Hugging Face's `RateLimit` or GitHub's `X-RateLimit-Reset`; at least 1."""
    seconds = _retry_after(headers.get("retry-after", ""))
    used_up = re.search(r";\s*r=0\s*;\s*t=([0-9]{1,12})", headers.get("ratelimit", ""))
    reset = re.fullmatch(r"[0-9]{1,12}", headers.get("x-ratelimit-reset", ""))
    if seconds is None and used_up:
        seconds = float(used_up[1])
    if seconds is None and reset and headers.get("x-ratelimit-remaining") == "0":
        seconds = float(reset[0]) - time()
    return None if seconds is None else max(1.0, seconds)


def _retry_after(text: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,12}", text):
        return float(text)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text).timestamp() - time()
    return None
