"""Sizes for the dynamic dimensions of a model's inputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from ovaction.config.schema import InputRule
from ovaction.worker.graph import declared_shape, text_of

Shape = tuple[int, ...]

# Most models take any of the first. 224 is for vision transformers, and 16000 a second of speech.
LADDER = (32, 64, 256, 512, 224, 1, 16000)

STATE = re.compile(r"state|^[hc](_?(\d|in|prev))?$|^initial_[hc]$")
_BATCH = re.compile(r"batch|^[nb]$|^bs$")
_LENGTH = re.compile(r"seq|len|time|frames|samples|tokens")
# A decoder's mask covers the cached positions and the new ones.
_PAST_AND_NEW = re.compile(r"total|past.*\+")
_UNNAMED = ("?", "-1", "None")

_Kind = Literal["batch", "past and new", "past", "length", "channels", "other"]


@dataclass(frozen=True)
class Sizes:
    size: int
    batch: int = 1
    step: int = 0  # how much smaller each further dimension is than the one before
    # For a decoder with a cache: it is given one position, or it has nothing cached yet.
    decoding: Literal["one token", "no past"] | None = None


def input_shapes(ports: Sequence[onnx.ValueInfoProto], rules: dict[str, InputRule], sizes: Sizes) -> list[Shape]:
    """Dimensions with one name agree, also with what a rule sets for another input."""
    chooser = _Chooser(sizes)
    ruled = {name: rule.shape for name, rule in rules.items() if rule.shape is not None}
    for port in ports:
        pairs = zip(declared_shape(port) or (), ruled.get(port.name, ()), strict=False)
        chooser.named |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    chosen = [chooser.shape_of(port) for port in ports]
    return [ruled.get(port.name, shape) for port, shape in zip(ports, chosen, strict=True)]


def has_cache(ports: Sequence[onnx.ValueInfoProto]) -> bool:
    return any("past" in str(dim).lower() for port in ports for dim in declared_shape(port) or ())


class _Chooser:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.named: dict[str, int] = {}
        self._ranks: dict[str | int, int] = {}  # in the order in which dimensions were met

    def shape_of(self, port: onnx.ValueInfoProto) -> Shape:
        dims = declared_shape(port)
        dims = ("?", "?") if dims is None else dims
        shape = []
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                kind = _kind_of(dim.lower(), axis, len(dims), text_of(port.name).lower())
                size = self._size(kind, axis if dim in _UNNAMED else dim)
                dim = size if dim in _UNNAMED else self.named.setdefault(dim, size)
            shape.append(dim)
        return tuple(shape)

    def _size(self, kind: _Kind, dim: str | int) -> int:
        sizes = self._sizes
        new = 1 if sizes.decoding == "one token" else sizes.size
        past = 0 if sizes.decoding == "no past" else max(1, sizes.size - 3 * sizes.step)
        fixed = {"batch": sizes.batch, "channels": 3, "past": past, "past and new": past + new}
        if kind in fixed:
            return fixed[kind]
        if kind == "length" and "encoder" not in str(dim) and new == 1:
            return 1
        rank = self._ranks.setdefault(dim, len(self._ranks))
        return max(1, sizes.size - sizes.step * (rank % 3))


def _kind_of(dim: str, axis: int, rank: int, input_name: str) -> _Kind:
    if _BATCH.search(dim):
        return "batch"
    if _PAST_AND_NEW.search(dim):
        return "past and new"
    if _LENGTH.search(dim):
        return "past" if "past" in dim else "length"
    leads = axis == 0 and (rank > 1 or "len" in input_name)
    if leads or STATE.search(input_name):
        return "batch"
    if "channel" in dim or (rank == 4 and axis == 1 and dim == "?"):
        return "channels"
    return "other"
