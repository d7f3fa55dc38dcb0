"""Turns each source that the user named into a folder on disk."""

import os
import re
from pathlib import Path

from ovaction.errors import MissingSourceError
from ovaction.options import Options
from ovaction.zoo.source import DownloadProgress, ListExternalData, Source


def fetch_sources(options: Options, list_external_data: ListExternalData, progress: DownloadProgress) -> list[Source]:
    return [_local(spec, options.folder_of("sources")) for spec in dict.fromkeys(options.sources)]


def redact(spec: str) -> str:
    """The source, or any argument, without credentials and without a URL's query."""
    return re.sub(r"(://)(?:[^/?#]*@)?([^?#]*)(?:\?[^#]*)?", r"\1\2", spec) if re.search("https?://", spec) else spec


def split_name(spec: str, start: Path) -> tuple[str, str]:
    """`NAME=SOURCE` as the id prefix and the source. A path that exists is never split."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", spec, re.DOTALL)
    return (f"{named[1]}/", named[2]) if named and not os.path.lexists(start / spec) else ("", spec)


def _local(spec: str, start: Path) -> Source:
    prefix, location = split_name(spec, start)
    path = os.path.abspath(start / os.path.expanduser(location))
    if not os.path.exists(path):
        raise MissingSourceError(f"The source {path} isn't there. Name a folder of ONNX models, or a model file.")
    if os.path.isdir(path):
        return Source(spec, path, prefix)
    folder, name = os.path.split(path)
    above = os.path.relpath(folder)
    return Source(spec, folder, prefix + ("" if above == "." else f"{above}/"), only=(name,))
