"""Which files a model may name. Both the workers and the result cache ask here, and nothing here opens a file."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath

_SNAPSHOT = re.compile(r"(?P<cache>.*)/(?P<repo>(models|datasets|spaces)--[^/]+)/snapshots/[^/]+(/|$)")


class EscapeError(ValueError):
    """The location leaves the model's folder; the message says how."""


def is_hidden(name: str) -> bool:
    """Covers what macOS adds to archives: `._*` and `__MACOSX`."""
    return name.startswith(".") or name == "__MACOSX"


def is_inside(path: str, folder: str) -> bool:
    """Both must be real paths."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def stays_within(path: str, folders: Iterable[str]) -> bool:
    """Whether the path, with its links resolved, is in one of these real folders or is a Hugging Face cache's file."""
    try:
        real = os.path.realpath(path, strict=True)
    except OSError:
        # Links that expand past the longest path defeat realpath, though the kernel follows them.
        if os.path.exists(path):
            return False
        real = os.path.realpath(path)
    return any(is_inside(real, folder) for folder in folders) or _is_cached_blob(path, real)


def _is_cached_blob(path: str, real: str) -> bool:
    # That cache links from models--*/snapshots/ to models--*/blobs/, and from there to blobs that all repos share.
    snapshot = _SNAPSHOT.match(os.path.realpath(os.path.dirname(path)))
    if not snapshot:
        return False
    shared = re.fullmatch(rf"{re.escape(snapshot['cache'])}/blobs/[0-9a-f]{{2}}/[0-9a-f]{{64}}", real)
    return bool(shared) or os.path.dirname(real) == f"{snapshot['cache']}/{snapshot['repo']}/blobs"


def check_spelling(location: str) -> None:
    if "\0" in location:
        raise EscapeError("holds a NUL character, where native code would cut it short")
    windows = PureWindowsPath(location)
    if windows.drive or windows.root:
        raise EscapeError("is an absolute path")
    # Either slash may be a separator where the model is deployed, so both readings must stay inside.
    for parts in (location.split("/"), windows.parts):
        depth = 0
        for part in parts:
            depth += -1 if part == ".." else part not in ("", ".")
            if depth < 0:
                raise EscapeError("climbs out of the model's folder")


def home_of(owner: str, location: str) -> str:
    """The folder where a location starts: the owner's own or, where only that has it, that of its link's target."""
    folder = os.path.dirname(owner)
    if os.path.islink(owner) and not os.path.lexists(os.path.join(folder, location)):
        target = os.path.realpath(owner)
        if not _is_cached_blob(owner, target):
            return os.path.dirname(target)
    return folder


def locate(owner: str, location: str) -> str:
    """The real path of the external data that the file `owner` names. It needn't exist."""
    check_spelling(location)
    folder = home_of(owner, location)
    path = os.path.join(folder, location)
    if not stays_within(path, [os.path.realpath(folder)]):
        raise EscapeError("leads out of the model's folder through a link")
    return os.path.realpath(path)


def is_plain(model: str, external: Mapping[str, str]) -> bool:
    """Whether runtimes take a model where it lies, given the real path of each location that it names."""
    folder, name = os.path.split(model)
    folder = os.path.realpath(folder)
    linked = any(real != os.path.normpath(os.path.join(folder, location)) for location, real in external.items())
    if linked or (external and os.path.islink(model)):
        return False
    return name.lower().endswith(".onnx") and f"{folder}/{name}".isprintable()
