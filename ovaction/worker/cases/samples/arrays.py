"""Reads the rows of an .npz one at a time, and fits a sample's arrays to a model's inputs."""

import contextlib
import math
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ovaction.records.results import Port
from ovaction.text import shape_in_words, size_in_words
from ovaction.worker.faults import bad_data
from ovaction.worker.model.data_sets import MAX_NPZ_BYTES
from ovaction.worker.model.reading import reading
from ovaction.worker.model.values import Value, converted, dtype_name, fits

Shape = tuple[int, ...]
_READ_AT_ONCE = 2**14  # values


@dataclass
class StoredArray:
    """An array of an .npz, opened at its first value."""

    file: IO[bytes]
    shape: Shape
    by_column: bool
    dtype: np.dtype[np.generic]

    def whole(self) -> Value:
        return self._next(self.shape)

    def rows(self) -> Iterator[Value]:
        count, shape = self.shape[0], self.shape[1:]
        # A row's values don't lie together where pandas stored them by column.
        step = max(count if self.by_column else _READ_AT_ONCE // max(math.prod(shape), 1), 1)
        for start in range(0, count, step):
            block = self._next((min(step, count - start), *shape))
            yield from (block[index, ...].copy() for index in range(len(block)))

    def _next(self, shape: Shape) -> Value:
        values = np.frombuffer(self.file.read(math.prod(shape) * self.dtype.itemsize), self.dtype)
        return values.reshape(shape, order="F" if self.by_column else "C").astype(self.dtype.newbyteorder("="))


@contextlib.contextmanager
def opened_arrays(path: str, name: str) -> Iterator[dict[str, StoredArray]]:
    fix = "It needs plain arrays; pickle is never used."
    with reading(name, path, "an .npz", fix), zipfile.ZipFile(path) as archive, contextlib.ExitStack() as files:
        arrays = {}
        for member in archive.namelist():
            file = files.enter_context(archive.open(member))
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            arrays[member.removesuffix(".npy")] = StoredArray(file, *read_header(file))
        size = sum(math.prod(array.shape) * max(array.dtype.itemsize, 1) for array in arrays.values())
        if size > MAX_NPZ_BYTES:
            limit = f"over the limit of {size_in_words(MAX_NPZ_BYTES)}"
            raise bad_data(f"{name} unpacks to {size_in_words(size)}, {limit}. Split it.", "an .npz is too large")
        yield arrays


def keys_for(ports: Sequence[Port], keys: Collection[str]) -> list[str] | None:
    """Where each input's values are: under its name, or for a model's one input in the only array there is."""
    if all(port.name in keys for port in ports):
        return [port.name for port in ports]
    return list(keys) if len(ports) == len(keys) == 1 else None


def count_rows(shapes: dict[str, Shape], ports: Sequence[Port]) -> int | None:
    """How many samples arrays of these shapes hold along their first axes. None where they are one sample."""
    keys = keys_for(ports, shapes)
    if keys and any(shape_for(shapes[key][1:], port) is None for key, port in zip(keys, ports, strict=True)):
        return None
    lengths = {shapes[key][:1] for key in keys or shapes}
    return lengths.pop()[0] if len(lengths) == 1 and () not in lengths else None


def shape_for(shape: Shape, port: Port) -> Shape | None:
    """What one sample's values are reshaped to for this input. Its first size is 1 where the input takes a batch."""
    if port.shape is None:
        return shape if shape[:1] == (1,) else (1, *shape)
    for candidate in (shape, shape[1:] if shape[:1] == (1,) else shape):
        if fits(candidate, port.shape):
            return candidate
    of_one = (1, *port.shape[1:])
    for candidate in (shape, (1, *shape)):
        if port.shape and fits(candidate, of_one):
            return candidate
    for declared in (of_one, port.shape):
        sizes = tuple(size for size in declared if isinstance(size, int))
        if len(sizes) == len(port.shape) and _is_same_data(shape, sizes):
            return sizes
    return None


def _is_same_data(shape: Shape, other: Shape) -> bool:
    """They differ only in axes of size 1, or one of them is flat."""
    first, second = ([size for size in sizes if size != 1] for sizes in (shape, other))
    return math.prod(first) == math.prod(second) and (first == second or min(len(first), len(second)) == 1)


def fitted(value: Value, port: Port, name: str) -> Value:
    """In the input's type, and in its shape for a batch of one."""
    subject, array = f'{name}: the input "{port.name}"', np.asarray(value)
    shape = shape_for(array.shape, port)
    if shape is None:
        takes = shape_in_words(port.shape or ())
        message = f"{subject} has the shape {shape_in_words(array.shape)}, but the model takes {takes}."
        raise bad_data(message, "an input has the wrong shape")
    try:
        result = converted(array, np.dtype(object if port.dtype == "string" else port.dtype))
    except TypeError:
        raise bad_data(f"{subject} is of the type {port.dtype}, and samples can fill only tensors.") from None
    if result is None:
        message = f"{subject} is {dtype_name(array)}, with values that the model's {port.dtype} can't hold."
        raise bad_data(f"{message} Store it as that.", "an input has the wrong type")
    return result.reshape(shape)
