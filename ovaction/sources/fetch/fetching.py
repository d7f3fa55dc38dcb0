"""Turns each source that the user named into a folder on disk."""

import os
import re
import threading
from pathlib import Path

import msgspec

from ovaction.cache.store import Store
from ovaction.config.options import Options
from ovaction.errors import MissingSourceError, SourceError
from ovaction.sources import layout
from ovaction.sources.address import redact
from ovaction.sources.fetch.parallel import Abandoned, in_parallel
from ovaction.sources.source import DownloadProgress, Fetching, ListExternalData, Source, explaining_disk_errors

__all__ = ["fetch_sources", "is_local", "redact", "split_name"]

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)


def fetch_sources(options: Options, list_external_data: ListExternalData, progress: DownloadProgress) -> list[Source]:
    """Raises SourceError for the first source that can't be had, without waiting for the others."""
    over = threading.Event()

    def report(label: str, done: int, total: int | None) -> None:
        if over.is_set():
            raise Abandoned
        progress(label, done, total)

    fetching = Fetching(options, Store(options.cache_dir), list_external_data, report)
    start = options.folder_of("sources")
    specs = list(dict.fromkeys(options.sources))
    # A mistyped path should cost no download.
    for spec in specs:
        _, location = split_name(spec, start)
        if is_local(location):
            _existing(location, start)
    try:
        groups = in_parallel(lambda spec: _fetch(spec, start, fetching), specs)
    finally:
        over.set()
    first, *others = (source for group in groups for source in group)
    return [msgspec.structs.replace(first, notes=first.notes + fetching.store.notes), *others]


def split_name(spec: str, start: Path) -> tuple[str, str]:
    """`NAME=SOURCE` as the id prefix and the source. A path that exists is never split."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", spec, re.DOTALL)
    return (f"{named[1]}/", named[2]) if named and not os.path.lexists(start / spec) else ("", spec)


def is_local(location: str) -> bool:
    return not _SCHEME.match(location)


def _fetch(spec: str, start: Path, fetching: Fetching) -> list[Source]:
    prefix, location = split_name(spec, start)
    label = redact(spec)
    scheme = _SCHEME.match(location)
    with explaining_disk_errors(label):
        if not scheme:
            return [_local(_existing(location, start), label, prefix, fetching)]
        # Each of these is slow to import, and most runs need none.
        match scheme[1].lower():
            case "http" | "https":
                from ovaction.sources.fetch.web import fetch_url

                return [fetch_url(location, label, prefix, fetching)]
            case "hf":
                from ovaction.sources.fetch.hub import fetch_from_hub

                return [fetch_from_hub(location[scheme.end() :], label, prefix, fetching)]
            case "zoo":
                from ovaction.sources.fetch.model_zoo import fetch_from_zoo

                return fetch_from_zoo(location[scheme.end() :], label, prefix, fetching)
    raise SourceError(f"The source {label} is of an unknown kind. Use a path, https://, hf:// or zoo://.")


def _existing(location: str, start: Path) -> str:
    path = os.path.abspath(start / os.path.expanduser(location))
    if not os.path.exists(path):
        raise MissingSourceError(f"The source {path} isn't there. Name a folder of ONNX models, or a model file.")
    return path


def _local(path: str, label: str, prefix: str, fetching: Fetching) -> Source:
    if os.path.isdir(path):
        return Source(label, path, prefix)
    if layout.is_archive(path):
        from ovaction.sources.fetch.archive import unpack_file

        return Source(label, str(unpack_file(Path(path), label, fetching)), prefix, downloaded=True)
    folder, name = os.path.split(path)
    above = os.path.relpath(folder)
    return Source(label, folder, prefix + ("" if above == "." else f"{above}/"), only=(name,))
