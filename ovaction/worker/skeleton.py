"""Reads a protobuf file without its bulk: a 2 GB model costs a few megabytes."""

import hashlib
import mmap
import os
from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

MAX_DEPTH = 100  # protobuf's own limit, which OpenVINO shares: about 30 graphs inside one another
_SMALL = 2**16
_BULK = {"raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"}
_FIXED_SIZES = {1: 8, 5: 4}

M = TypeVar("M", bound=Message)


class CutOffError(DecodeError):
    def __init__(self, promised: int) -> None:
        self.promised = promised


def read_skeleton(path: str, kind: type[M], digests: bool = False) -> M:
    """The message, in which tensors above 64 KiB lack their values. With `digests`, `raw_data` is their SHA-256."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= _SMALL:
            return kind.FromString(file.read())
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return kind.FromString(_strip(content, 0, len(content), kind.DESCRIPTOR, 0, digests))


def promised_size(path: str) -> int | None:
    """How long the file would have to be, if its last top-level field runs past its end."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            for _ in _fields(content, 0, len(content)):
                pass
        except CutOffError as error:
            return error.promised
        except DecodeError:
            pass
    return None


def _strip(content: mmap.mmap, start: int, end: int, descriptor: Any, depth: int, digests: bool) -> bytes:
    if depth > MAX_DEPTH:
        raise DecodeError("Exceeded the maximum depth")
    kept = bytearray()
    for number, begin, payload, stop in _fields(content, start, end):
        field = descriptor.fields_by_number.get(number) if stop - payload > _SMALL else None
        if field and field.message_type:
            kept += _field(number, _strip(content, payload, stop, field.message_type, depth + 1, digests))
        elif not (field and field.name in _BULK):
            kept += content[begin:stop]
        elif digests:
            with memoryview(content) as view:
                kept += _field(TensorProto.RAW_DATA_FIELD_NUMBER, hashlib.sha256(view[payload:stop]).digest())
    return bytes(kept)


def _fields(content: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it begins, its payload begins, and it ends."""
    while position < end:
        tag, payload = _read_varint(content, position, end)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise DecodeError("Not a protobuf field")
        if tag & 7 == 2:
            length, payload = _read_varint(content, payload, end)
            stop = payload + length
        else:
            stop = payload + _FIXED_SIZES[tag & 7] if tag & 7 else _read_varint(content, payload, end)[1]
        if stop > end:
            raise CutOffError(stop)
        yield tag >> 3, position, payload, stop
        position = stop


def _read_varint(content: mmap.mmap, position: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            raise CutOffError(position + 1)
        byte = content[position]
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
    raise DecodeError("Not a protobuf number")


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
