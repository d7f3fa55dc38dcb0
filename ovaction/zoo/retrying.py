"""The one loop that tries a request again, for downloads, Hugging Face and GitHub."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import TypeVar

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
