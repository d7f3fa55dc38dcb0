"""Reads a protobuf file without its bulk: a 2 GB model costs a few megabytes."""

import hashlib
import mmap
import os
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from ovaction.sources.wire import WireError, fields, mapped, sized_field

MAX_DEPTH = 100  # protobuf's own limit, which OpenVINO shares: about 30 graphs inside one another
_SMALL = 2**16
_BULK = {"raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"}

M = TypeVar("M", bound=Message)


def read_skeleton(path: str, kind: type[M], digests: bool = False) -> M:
    """The message, in which tensors above 64 KiB lack their values. With `digests`, `raw_data` is their SHA-256."""
    if os.path.getsize(path) <= _SMALL:
        with open(path, "rb") as file:
            return kind.FromString(file.read())
    try:
        with mapped(path) as content:
            return kind.FromString(_strip(content, 0, len(content), kind.DESCRIPTOR, 0, digests))
    except WireError as error:
        raise DecodeError(str(error)) from None


def _strip(content: mmap.mmap, start: int, end: int, descriptor: Any, depth: int, digests: bool) -> bytes:
    if depth > MAX_DEPTH:
        raise DecodeError("Exceeded the maximum depth")
    kept = bytearray()
    for number, begin, payload, stop in fields(content, start, end):
        field = descriptor.fields_by_number.get(number) if stop - payload > _SMALL else None
        if field and field.message_type:
            kept += sized_field(number, _strip(content, payload, stop, field.message_type, depth + 1, digests))
        elif not (field and field.name in _BULK):
            kept += content[begin:stop]
        elif digests:
            with memoryview(content) as view:
                kept += sized_field(TensorProto.RAW_DATA_FIELD_NUMBER, hashlib.sha256(view[payload:stop]).digest())
    return bytes(kept)
