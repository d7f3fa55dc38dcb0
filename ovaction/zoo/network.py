"""How to say what went wrong with a request, without quoting a URL."""

import ssl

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


class NotFoundError(SourceError):
    """The server says that there is no such file."""


class UnauthorizedError(SourceError):
    """The server wants a login. Hugging Face says the same of a repo that doesn't exist."""


class UnreachableError(SourceError):
    """The server gave no lasting answer."""


def cause_of(error: BaseException) -> str:
    chain: list[BaseException] = []
    deeper: BaseException | None = error
    while deeper and deeper not in chain:
        chain.append(deeper)
        deeper = deeper.__cause__ or deeper.__context__
    for link in reversed(chain):
        if isinstance(link, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({link.verify_message})"
        if isinstance(link, OSError) and link.errno and isinstance(link.strerror, str):
            return link.strerror
    names = " ".join(type(link).__name__ for link in chain).replace("InvalidChunk", "")
    return next((cause for word, cause in _CAUSES.items() if word in names), "the connection broke")
