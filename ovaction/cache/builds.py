"""Which build of a library the workers would import, found out without importing it."""

import functools
import hashlib
import os
import re
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ovaction.records.terms import Record

_INSTALL_SECONDS = 120
_STEERING = re.compile(r"(OV|ONEDNN|DNNL|ONNX|ORT|OMP|TBB)_(?!HOME$|DISABLE_TELEMETRY$)")


class Installed(Record, frozen=True):
    version: str
    fingerprint: str | None  # None for a build that no installer recorded, which may change unseen


def find_installed(name: str, search_path: Sequence[str]) -> Installed | None:
    spec = PathFinder.find_spec(name, search_path)
    if spec is None or spec.origin is None:
        return None
    site = Path(spec.origin).parents[1]
    # onnxruntime, for one, comes in distributions of several names.
    for record in sorted(site.glob(f"{name}*.dist-info/RECORD")):
        lines = [line for line in record.read_text().splitlines() if line.startswith(f"{name}/") and "sha256=" in line]
        if lines:
            libraries = [line.partition(",")[0] for line in lines if ".so" in line]
            finished = record.stat().st_mtime + _INSTALL_SECONDS
            facts = sorted(lines + [_state(site / library, finished) for library in libraries])
            version = record.parent.name.removesuffix(".dist-info").partition("-")[2]
            return Installed(version, hashlib.sha256("\n".join(facts).encode()).hexdigest())
    return Installed("of an unknown version", None)


def _state(library: Path, installed_at: float) -> str:
    """People who build OpenVINO copy a new library over the installed one."""
    if not library.exists():
        return f"{library.name} is gone"
    status = library.stat()
    return f"{library.name} {status.st_size} {status.st_mtime_ns if status.st_mtime > installed_at else ''}"


def own_fingerprint() -> str:
    """Of the source and its data files, since every commit between two releases has one version number."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            path = Path(folder, name)
            digest.update(os.fsencode(path.relative_to(package)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def steering_variables() -> list[tuple[str, str]]:
    """The environment variables that choose among OpenVINO's and the reference's kernels."""
    return sorted((name, value) for name, value in os.environ.items() if _STEERING.match(name))


@functools.cache
def preparing_libraries() -> list[str]:
    """The versions of those that turn samples into inputs."""
    import importlib.metadata

    names = ("pillow", "tokenizers", "soundfile", "soxr")
    return [f"{name} {found.version}" for name in names for found in importlib.metadata.distributions(name=name)]
