"""Reading a user's file through a library, so that whatever goes wrong names the file and the fix."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from ovaction.sources.content import head_of, impostor_in
from ovaction.worker.faults import Fault, bad_data, native_text, raise_machine_trouble

_PACKAGES = {"PIL": "pillow"}


@contextlib.contextmanager
def reading(name: str, path: str, kind: str, fix: str) -> Iterator[None]:
    """Turns whatever a library raises on a user's file into a fault that names the file."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        raise_machine_trouble(error)
        raise bad_data(f"{name} {_what_is_wrong(path, error, kind, fix)}", "a sample can't be read") from None


def _what_is_wrong(path: str, error: Exception, kind: str, fix: str) -> str:
    try:
        impostor = impostor_in(head_of(path))
    except OSError as reason:
        return f"can't be opened ({reason.strerror}). Put the file in its place."
    if impostor and impostor.kind in ("empty", "lfs-pointer", "web-page"):
        return f"is {impostor}"
    if isinstance(error, UnicodeDecodeError):
        return f"can't be read as {kind}. {fix}"  # the error would quote the file's content
    return f"can't be read as {kind} ({native_text(error).replace(path, name_of(path))}). {fix}"


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def library(module: str, purpose: str) -> Any:
    """Imported only when a sample needs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        top = module.partition(".")[0]
        package = _PACKAGES.get(top, top)
        fix = (
            f'Run: pip install {package}. In a clone of ovaction, pip install ".[samples]" adds all that samples need.'
        )
        raise bad_data(f"{purpose} needs {package}, which is not installed. {fix}", f"{package} is missing") from None
