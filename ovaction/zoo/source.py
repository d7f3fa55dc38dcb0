"""A source once it is on disk."""

from collections.abc import Callable, Sequence

from ovaction.records import Record

# Takes the path of a model or a test tensor, and gives the external data locations that it names, unchecked.
ListExternalData = Callable[[str], Sequence[str]]
# Takes a label without secrets, the bytes so far, and the bytes in all where known. Called from any thread.
DownloadProgress = Callable[[str, int, int | None], None]


class Source(Record, frozen=True):
    label: str  # as the user wrote it, without credentials
    folder: str  # absolute; an id is `prefix` and the path below this folder
    prefix: str = ""  # empty, or ends with "/"
    only: tuple[str, ...] | None = None  # just these models, as paths below the folder; None for all
    unfetched: tuple[str, ...] = ()  # the ids of models that a filter or a shard left undownloaded
    revision: str | None = None
    presets: tuple[str, ...] = ()
    downloaded: bool = False
    notes: tuple[str, ...] = ()
