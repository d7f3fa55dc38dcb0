"""GitHub's API, with bounded retries."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests

from ovaction import __version__
from ovaction.errors import ConfigError, NoVerdictError
from ovaction.sources.fetch.network import CertificateError, Retrying, TryAgain, explaining_certificates, wait_asked_in
from ovaction.text import one_line

T = TypeVar("T")

MAX_PAGES = 100
JSON = "application/vnd.github+json"
RAW = "application/vnd.github.raw+json"


class GitHubError(NoVerdictError):
    def __init__(self, message: str, status: int | None = None, passing: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.passing = passing  # a rate limit or an outage, not a refusal


class AlreadyDone(Exception):
    """A request that seemed to fail took effect."""


class _Problem(msgspec.Struct):
    message: str


class Client(Retrying):
    def __init__(self, token: str) -> None:
        super().__init__(attempts=4, patience=200.0, first_pause=1.0)
        if not re.fullmatch(r"[!-~]*", token):
            raise ConfigError("The GitHub token holds a space or a character that no token has. Check the secret.")
        self.token = token
        self.api = variable("GITHUB_API_URL").rstrip("/")
        self.graphql = os.environ.get("GITHUB_GRAPHQL_URL") or f"{self.api.removesuffix('/v3')}/graphql"
        self.repository = f"{self.api}/repos/{variable('GITHUB_REPOSITORY')}"
        self.timeout = 30.0
        self.session = requests.Session()
        self.session.headers["User-Agent"] = f"ovaction/{__version__}"
        # As `auth` and not as a header, which a .netrc would replace.
        self.session.auth = self._authorize

    def get(self, route: str, kind: type[T], **query: str) -> T:
        return decode(self.send("GET", f"{self.repository}/{route}", params=query), kind)

    def pages(self, route: str, kind: type[list[T]], **query: str) -> Iterator[T]:
        response = self.send("GET", f"{self.repository}/{route}", params=query | {"per_page": "100"})
        for _ in range(MAX_PAGES):
            yield from decode(response, kind)
            if "next" not in response.links:
                return
            response = self.send("GET", response.links["next"]["url"])
        raise GitHubError(f"GitHub's list of {route} goes on past {MAX_PAGES} pages.")

    def send(
        self, method: str, url: str, accept: str = JSON, before_retry: Callable[[], None] = lambda: None, **more: Any
    ) -> requests.Response:
        if urlsplit(url)[:2] != urlsplit(self.api)[:2]:
            raise GitHubError(f"GitHub pointed to another server ({urlsplit(url).hostname}), which gets no token.")
        what = f"{method} {urlsplit(url).path}"

        def attempt() -> requests.Response:
            response = self.request_once(method, url, headers={"Accept": accept}, **more)
            if not response.ok:
                raise self._failure(what, response)
            return response

        try:
            return self.call(attempt, before_retry)
        except TryAgain as failure:
            raise GitHubError(failure.cause, failure.status, passing=True) from None

    def request_once(self, method: str, url: str, **more: Any) -> requests.Response:
        try:
            with explaining_certificates(str(urlsplit(url).hostname)):
                return self.session.request(method, url, timeout=self.timeout, **more)
        except CertificateError as error:
            raise GitHubError(str(error)) from None
        except requests.RequestException as error:
            raise TryAgain(f"GitHub didn't answer {method} {urlsplit(url).path} ({type(error).__name__}).") from None

    def _failure(self, what: str, response: requests.Response) -> GitHubError | TryAgain:
        status, asked = response.status_code, wait_asked_in(response.headers)
        problem = f"GitHub answered {what} with {status}: {self.explanation(response)}."
        if status >= 500:
            return TryAgain(problem, asked, status)
        if status == 429 or (status == 403 and (asked or "rate limit" in response.text)):
            # GitHub asks for a minute where it names no time, and for more after each refusal.
            return TryAgain(problem, asked or 60.0 * 2**self.failures, status)
        return GitHubError(problem, status)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def explanation(self, response: requests.Response) -> str:
        try:
            message = decode(response, _Problem).message
        except GitHubError:
            message = response.reason
        return one_line(message.replace(self.token, "***") if self.token else message, 300).rstrip(".")


def variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise ConfigError(f"{name} is not set. This works only in a GitHub Actions workflow, whose runner sets it.")


def decode(response: requests.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GitHubError(f"GitHub's answer to {urlsplit(response.url).path} can't be understood: {error}.") from None
