"""When to try a request again, and how to say what went wrong without quoting a URL."""

import ssl

from ovaction.errors import SourceError

ATTEMPTS = 5  # in a row, without getting further
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

# By a word in the name of the error's class, which requests, urllib3 and httpx choose alike.
_CAUSES = {
    "Timeout": "the server stopped answering",
    "Redirects": "it redirects in a circle",
    "Proxy": "the proxy refused",
    "Decod": "its content encoding is damaged",
    "Invalid": "the address, or one that it redirects to, is not valid",
    "Location": "the address, or one that it redirects to, is not valid",
}


class NotFoundError(SourceError):
    """The server says that there is no such file."""


class UnreachableError(SourceError):
    """The server gave no lasting answer."""


def pause(failures: int, retry_after: str = "") -> float:
    asked = float(retry_after) if retry_after.isascii() and retry_after.isdigit() else 0.0
    return min(LONGEST_PAUSE, max(asked, FIRST_PAUSE * 2.0 ** (failures - 1)))


def cause_of(error: BaseException) -> str:
    chain = [error]
    while (deeper := chain[-1].__cause__ or chain[-1].__context__) and deeper not in chain:
        chain.append(deeper)
    for link in reversed(chain):
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({link.verify_message})"
        if isinstance(link, OSError) and link.errno and isinstance(link.strerror, str):
            return link.strerror
    names = " ".join(type(link).__name__ for link in chain).replace("InvalidChunk", "")
    return next((cause for word, cause in _CAUSES.items() if word in names), "the connection broke")
