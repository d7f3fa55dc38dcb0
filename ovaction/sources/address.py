"""Takes a URL apart into what may be shown and what is secret."""

import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, urlsplit

from ovaction.errors import SourceError

# In hf:// and zoo://, "@" and "?" mean a revision and a wildcard.
_URL = re.compile(r"(?<=[a-z0-9])(?<!\bhf)(?<!\bzoo)://(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"(\[[^]/]*\]|[^:/?#]*)(:[0-9]+)?([/?#]|\Z)")
_PIN = re.compile(r"sha256=([0-9a-f]{64})", re.IGNORECASE)


def redact(spec: str) -> str:
    """The source, or any argument, without credentials and without a URL's query."""
    return _URL.sub(lambda url: f"://{_public_part(url[1])}", spec)


def _public_part(rest: str) -> str:
    rest = re.sub(r"\A[^/?#]*@", "", rest)
    if not _HOST.match(rest):  # a password with a bare "/", "?" or "#"
        rest = rest.rpartition("@")[2]
    fragment = rest.rpartition("#")[2]
    return re.split(r"[?#]", rest)[0] + (f"#{fragment}" if "#" in rest and _PIN.fullmatch(fragment) else "")


@dataclass(frozen=True)
class Address:
    public: str  # scheme, host and path
    query: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    sha256: str | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # that the server asked for

    @property
    def url(self) -> str:
        return f"{self.public}?{self.query}" if self.query else self.public

    @property
    def name(self) -> str:
        """The last part of the path, fit to be a file's name."""
        return re.sub(r"[/\0]", "_", unquote(self.public.rstrip("/").rpartition("/")[2])).lstrip(".") or "model"

    def beside(self, path: str) -> "Address":
        """Keeps the query, since a signature may cover a whole folder."""
        return replace(self, public=f"{self.public.rpartition('/')[0]}/{quote(path)}", sha256=None)


def _as_sent(text: str) -> str:
    """requests encodes a login as Latin-1, so this gets the URL's own bytes through."""
    return unquote(os.fsencode(text).decode("latin-1"), "latin-1")


def parse_address(url: str) -> Address:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.netloc[-1] == ":":
            raise ValueError
    except ValueError:
        raise SourceError(
            f"{redact(url)} is not a valid URL. Check its host and port, and percent-encode any password in it."
        ) from None
    pin = _PIN.fullmatch(parts.fragment)
    if parts.fragment and not pin:
        raise SourceError(f'In {redact(url)}, what follows "#" is not understood. Write #sha256= and 64 hex digits.')
    login = (_as_sent(parts.username or ""), _as_sent(parts.password or ""))
    public = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path or '/'}"
    return Address(public, parts.query, login if any(login) else None, pin[1].lower() if pin else None)
