"""Values as digests, and as they travel between a worker and the reference's process."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.worker.cases.datasets import Value, dtype_name
from ovaction.worker.evaluate.elementwise import as_text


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


def packed(value: Value, name: str = "") -> bytes:
    """Empty for what is no tensor."""
    if not isinstance(value, np.ndarray):
        return b""
    return numpy_helper.from_array(value, name).SerializeToString()


def unpacked(tensors: Iterable[bytes]) -> list[Value]:
    return [numpy_helper.to_array(onnx.TensorProto.FromString(tensor)) if tensor else None for tensor in tensors]
