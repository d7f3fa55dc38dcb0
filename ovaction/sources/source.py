"""A source once it is on disk, and what fetching one needs."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ovaction.cache.store import Store
from ovaction.config.options import Options
from ovaction.config.schema import parse_size
from ovaction.containment import EscapeError, check_spelling
from ovaction.errors import SourceError
from ovaction.records.terms import Record
from ovaction.sources.layout import as_id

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
    holds_onnx: bool = False  # known, though those models may not have been laid out
    fixed_id: str | None = None  # the id of the only model, where that was settled before its path was known

    def id_of(self, path: str) -> str:
        return self.fixed_id or as_id(self.prefix + path[len(self.folder.rstrip("/")) + 1 :])


def left_out(label: str, ids: Sequence[str]) -> Source:
    """A source of which nothing was selected."""
    return Source(label, os.devnull, only=(), unfetched=tuple(ids), downloaded=True)


@dataclass(frozen=True)
class Fetching:
    options: Options
    store: Store
    list_external_data: ListExternalData
    progress: DownloadProgress

    @property
    def size_limit(self) -> int:
        return parse_size(self.options.config.max_unpacked_size)

    def named_by(self, path: str) -> list[str]:
        """The external data of a file, as plain paths below its folder. The validate stage reports the others."""
        return below_folder(self.list_external_data(path), os.path.basename(path))


def below_folder(locations: Sequence[str], own_name: str) -> list[str]:
    """Those that stay in the folder of the file that names them, as plain paths."""
    found = set()
    for location in locations:
        with suppress(EscapeError):
            check_spelling(location)
            found.add(posixpath.normpath(location))
    return sorted(found - {".", own_name})


@contextmanager
def explaining_disk_errors(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, SourceError):
            raise
        raise SourceError(
            f"Can't put {label} into the cache: {error.strerror or type(error).__name__}. "
            "Make room with `ovaction cache --prune`, or choose another folder with --cache-dir."
        ) from None
