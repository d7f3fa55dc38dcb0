"""Digests of values, by which two runs know that they used the same data."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ovaction.worker.compare import as_text
from ovaction.worker.datasets import Value, dtype_name


def fingerprint(value: Value) -> str:
    """The same for the same types, shapes and values, whatever file they came in."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.hexdigest()[:12]


def _parts(value: Value) -> Iterator[Any]:
    if value is None:
        yield b"none"
    elif isinstance(value, dict):
        yield ascii(list(value)).encode()
        yield from _parts(list(value.values()))
    elif isinstance(value, list):
        yield b"list of %d" % len(value)
        for item in value:
            yield from _parts(item)
    else:
        array = np.asarray(value)
        yield f"{dtype_name(array)}{array.shape}".encode()
        if dtype_name(array) == "string":
            yield ascii([as_text(item) for item in array.flat]).encode()
        else:
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
