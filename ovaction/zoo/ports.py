"""The names that tell whether an `.npz` is a model's test data: its keys, and the model's inputs and outputs."""

import mmap
import zipfile
from itertools import islice
from typing import NamedTuple

from ovaction.trouble import stop_for_trouble
from ovaction.zoo.wire import fields, mapped

# Field numbers of onnx.proto.
_GRAPH, _INITIALIZER, _INPUT, _OUTPUT, _TENSOR_NAME, _PORT_NAME = 7, 5, 11, 12, 8, 1
_MOST_FIELDS = 2_000_000
_LONGEST_NAME = 2**16


class PortNames(NamedTuple):
    inputs: frozenset[str]  # without the weights that old models list
    outputs: frozenset[str]


def port_names(path: str) -> PortNames | None:
    """None for a model in a text format, or a damaged one."""
    try:
        with mapped(path) as content:
            return _read_ports(content)
    except (OSError, ValueError) as error:
        stop_for_trouble(error, f"reading {path}")
        return None


def npz_keys(path: str) -> frozenset[str] | None:
    """None where it can't be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            return frozenset(name.removesuffix(".npy") for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        stop_for_trouble(error, f"reading {path}")
        return None


def _read_ports(content: mmap.mmap) -> PortNames | None:
    graph = _first(content, 0, len(content), _GRAPH)
    names: dict[int, set[str]] = {_INITIALIZER: set(), _INPUT: set(), _OUTPUT: set()}
    for number, _, start, end in islice(fields(content, *graph), _MOST_FIELDS):
        if number in names:
            begin, stop = _first(content, start, end, _TENSOR_NAME if number == _INITIALIZER else _PORT_NAME)
            names[number].add(content[begin : min(stop, begin + _LONGEST_NAME)].decode(errors="replace"))
    if not names[_OUTPUT]:
        return None
    return PortNames(frozenset(names[_INPUT] - names[_INITIALIZER]), frozenset(names[_OUTPUT]))


def _first(content: mmap.mmap, start: int, end: int, wanted: int) -> tuple[int, int]:
    """Where a field's payload begins and ends; an empty stretch if it is missing."""
    for number, _, payload, stop in islice(fields(content, start, end), _MOST_FIELDS):
        if number == wanted:
            return payload, stop
    return 0, 0
