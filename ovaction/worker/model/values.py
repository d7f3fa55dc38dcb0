"""The values at a model's ports: their types, their digests, and how they travel between processes."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

Value = Any  # an array; a list for a sequence; None for an empty optional


def dtype_name(array: Value) -> str:
    return _name_of(array.dtype)


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out in Python every time, which for a small model costs more than its inference."""
    return "string" if dtype.kind in "OUS" else str(dtype.name)


def fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(d, str) or d == n for n, d in zip(shape, declared, strict=True)
    )


def size_of(values: list[Value]) -> int:
    """In bytes. What is no tensor counts as a small one."""
    return sum([getattr(value, "nbytes", 1024) for value in values])


def is_float(array: Value) -> bool:
    return "float" in dtype_name(array) or array.dtype.kind == "c"


def widened(array: Value) -> Any:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def as_text(value: str | bytes) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def converted(array: Value, dtype: np.dtype[np.generic]) -> Value | None:
    """None unless the values mean the same in that type. Floats may be rounded, but must stay finite."""
    like = np.empty(0, dtype)
    if dtype_name(array) == dtype_name(like):
        return array
    if any(side.dtype.kind in "OUSc" for side in (array, like)):
        return None
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if is_float(array) and is_float(like):
            kept = np.array_equal(np.isfinite(result), np.isfinite(array))
        else:
            kept = np.array_equal(result, array)
    return result if kept else None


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
