"""Sizes for the dynamic dimensions of a model's inputs."""

import re
from collections.abc import Sequence

import onnx

from ovaction.config.schema import InputRule
from ovaction.worker.graph import declared_shape, text_of

# Most models take any of the first. 224 is for vision transformers, and 16000 a second of speech.
LADDER = (32, 64, 256, 512, 224, 1, 16000)

STATE = re.compile(r"state|^[hc](_?(\d|in|prev))?$|^initial_[hc]$")
_BATCH = re.compile(r"batch|^[nb]$|^bs$")
_LENGTH = re.compile(r"seq|len|time|frames|samples|tokens")
# A decoder's mask covers the cached positions and the new ones.
_PAST_AND_NEW = re.compile(r"total|past.*\+")


def input_shapes(ports: Sequence[onnx.ValueInfoProto], rules: dict[str, InputRule], size: int) -> list[tuple[int, ...]]:
    """Dimensions with one name agree, also with what a rule sets for another input."""
    declared = [declared_shape(port) for port in ports]
    ruled = [rules[port.name].shape if port.name in rules else None for port in ports]
    named: dict[str, int] = {}
    for dims, given in zip(declared, ruled, strict=True):
        named |= {d: n for d, n in zip(dims or (), given or (), strict=False) if isinstance(d, str)}
    shapes = []
    for port, dims, given in zip(ports, declared, ruled, strict=True):
        dims = ("?", "?") if dims is None else dims
        shape = []
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                guess = _guess(dim.lower(), axis, len(dims), text_of(port.name).lower(), size)
                dim = guess if dim in ("?", "-1", "None") else named.setdefault(dim, guess)
            shape.append(dim)
        shapes.append(tuple(shape) if given is None else given)
    return shapes


def _guess(dim: str, axis: int, rank: int, input_name: str, size: int) -> int:
    if _BATCH.search(dim):
        return 1
    if _PAST_AND_NEW.search(dim):
        return 2 * size
    if _LENGTH.search(dim):
        return size
    if (axis == 0 and (rank > 1 or "len" in input_name)) or STATE.search(input_name):
        return 1
    return 3 if "channel" in dim or (rank == 4 and axis == 1 and dim == "?") else size
