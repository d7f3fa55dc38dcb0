"""Walks the fields of a protobuf file without a library, and without reading what it skips."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _SIZED = 0, 2


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class CutOffError(WireError):
    def __init__(self, promised: int) -> None:
        super().__init__("A field runs past the end")
        self.promised = promised


@contextmanager
def mapped(path: str | Path) -> Iterator[mmap.mmap]:
    """Raises ValueError for an empty file."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def promised_size(path: str | Path) -> int | None:
    """How long a model would have to be, if its last top-level field runs past its end."""
    try:
        with mapped(path) as content:
            # Writers put ir_version, field 1, first.
            if content[0] == 1 << 3:
                for _ in fields(content, 0, len(content)):
                    pass
    except CutOffError as error:
        return error.promised
    except ValueError:
        pass
    return None


def fields(content: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it begins, its payload begins, and it ends."""
    while position < end:
        tag, payload = _read_varint(content, position, end)
        number, kind = tag >> 3, tag & 7
        if not number or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
            raise WireError("Not a protobuf field")
        if kind == _SIZED:
            length, payload = _read_varint(content, payload, end)
            stop = payload + length
        elif kind == _VARINT:
            _, stop = _read_varint(content, payload, end)
        else:
            stop = payload + _FIXED_SIZES[kind]
        if stop > end:
            raise CutOffError(stop)
        yield number, position, payload, stop
        position = stop


def sized_field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(len(payload)) + payload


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
    raise WireError("Not a protobuf number")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
