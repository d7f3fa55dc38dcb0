"""GitHub's API, with bounded retries."""

import os
import re
from collections.abc import Callable, Iterator
from time import sleep, time
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests

from ovaction import __version__
from ovaction.errors import ConfigError, NoVerdictError
from ovaction.text import one_line

T = TypeVar("T")

ATTEMPTS = 4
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


class Client:
    def __init__(self, token: str) -> None:
        if not re.fullmatch(r"[!-~]*", token):
            raise ConfigError("The GitHub token holds a space or a character that no token has. Check the secret.")
        self.token = token
        self.api = variable("GITHUB_API_URL").rstrip("/")
        self.graphql = os.environ.get("GITHUB_GRAPHQL_URL") or f"{self.api.removesuffix('/v3')}/graphql"
        self.repository = f"{self.api}/repos/{variable('GITHUB_REPOSITORY')}"
        self.patience = 200.0  # seconds of waiting that are left, for all requests together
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
        attempt = 0
        while True:
            wait: float | None = 2.0**attempt
            status = None
            try:
                response = self.session.request(method, url, headers={"Accept": accept}, timeout=self.timeout, **more)
            except requests.RequestException as error:
                problem = f"GitHub didn't answer {what} ({type(error).__name__})."
            else:
                if response.ok:
                    return response
                status, wait = response.status_code, _wait_after(response, attempt)
                problem = f"GitHub answered {what} with {status}: {self._explanation(response)}."
            attempt += 1
            if wait is None or wait > self.patience or attempt == ATTEMPTS:
                raise GitHubError(problem, status, passing=wait is not None)
            self.patience -= wait
            sleep(wait)
            before_retry()

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def _explanation(self, response: requests.Response) -> str:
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


def _wait_after(response: requests.Response, attempt: int) -> float | None:
    """The seconds to wait before trying again; None where that wouldn't help."""
    status, headers = response.status_code, response.headers
    if status not in (403, 429) and status < 500:
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    if status >= 500:
        return 2.0**attempt
    if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(1.0, float(reset) - time())
    return 60.0 * 2**attempt if status == 429 or "rate limit" in response.text else None
