"""What a download was when it was made, so that a later run can tell whether it is still current."""

from typing import TypeVar

import msgspec

from ovaction.cache.store import Store
from ovaction.records.terms import Record

T = TypeVar("T")


class RemoteVersion(Record, frozen=True):
    sha256: str
    size: int
    etag: str | None = None
    modified: str | None = None


class Receipt(Record, frozen=True):
    kind: str  # of the entry
    key: str
    version: RemoteVersion
    beside: dict[str, RemoteVersion | None]  # a model's external data; None where the server had none


def recall(store: Store, kind: str, key: str, shape: type[T]) -> T | None:
    """A damaged memo counts as none."""
    try:
        return msgspec.json.decode(store.recall(kind, key) or b"", type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def remember(store: Store, kind: str, key: str, value: object) -> None:
    content = msgspec.json.encode(value)
    if store.recall(kind, key) != content:
        store.remember(kind, key, content)
