"""What differs between two interfaces, and whether it can break a caller."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ovaction.records.results import Interface, Port
from ovaction.records.terms import Record
from ovaction.text import one_line, shape_in_words

PortKind = Literal["input", "output"]

_UNNAMED_AXES = ("?", "-1", "None")


class InterfaceDifference(Record, frozen=True):
    line: str
    breaks: bool


def interface_differences(old: Interface | None, new: Interface | None) -> list[InterfaceDifference]:
    if old is None or new is None or old == new:
        return []
    inputs = _of_ports("input", old.inputs, new.inputs)
    outputs = _of_ports("output", old.outputs, new.outputs)
    return [*inputs, *outputs]


def earlier_names(old: Sequence[Port], new: Sequence[Port]) -> dict[str, str]:
    """For each new port that was there before, its name then. A new name in a lost one's place is a renaming."""
    old_names = {port.name for port in old}
    new_names = {port.name for port in new}
    earlier = {name: name for name in new_names & old_names}
    for was, now in zip(old, new, strict=False):
        if was.name not in new_names and now.name not in old_names:
            earlier[now.name] = was.name
    return earlier


def _of_ports(side: PortKind, old: Sequence[Port], new: Sequence[Port]) -> Iterator[InterfaceDifference]:
    earlier = earlier_names(old, new)
    kept = set(earlier.values())
    old_ports = {port.name: port for port in old}
    for port in old:
        if port.name not in kept:
            yield _difference(side, port, "removed")
    last_kept = max((position for position, port in enumerate(new) if port.name in earlier), default=-1)
    for position, port in enumerate(new):
        if port.name not in earlier:
            is_appended = side == "output" and position > last_kept
            what = "added at the end" if is_appended else f"added at position {position}"
            yield _difference(side, port, what, breaks=not is_appended)
        else:
            yield from _of_port(side, old_ports[earlier[port.name]], port)
    old_order = [port.name for port in old if port.name in kept]
    new_order = [earlier[port.name] for port in new if port.name in earlier]
    if old_order != new_order:
        line = f"{side}s: the order was {_listed(old)}, is now {_listed(new)}"
        yield InterfaceDifference(line, breaks=True)


def _of_port(side: PortKind, old: Port, new: Port) -> Iterator[InterfaceDifference]:
    if old.name != new.name:
        yield _difference(side, old, f'renamed to "{one_line(new.name, 200)}"')
    if old.dtype != new.dtype:
        yield _difference(side, new, f"the type was {old.dtype}, is now {new.dtype}")
    if old.shape == new.shape:
        return
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        both_known = old.shape is not None and new.shape is not None
        narrowed = side == "input" and old.shape is None
        what = f"the shape was {_shape(old)}, is now {_shape(new)}"
        yield _difference(side, new, what, breaks=both_known or narrowed)
        return
    for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
        if _size(was) != _size(now):
            # An output that says more about its size takes nothing from a caller.
            breaks = isinstance(now, int) and (side == "input" or isinstance(was, int))
            yield _difference(side, new, f"{_axis_name(axis, was, now)} was {_size(was)}, is now {_size(now)}", breaks)


def _difference(side: PortKind, port: Port, what: str, breaks: bool = True) -> InterfaceDifference:
    return InterfaceDifference(f'{side} "{one_line(port.name, 200)}": {what}', breaks)


def _axis_name(axis: int, *sizes: int | str) -> str:
    names = [size for size in sizes if isinstance(size, str) and size not in _UNNAMED_AXES]
    return one_line(names[0], 100) if names else f"axis {axis}"


def _size(size: int | str) -> str:
    return str(size) if isinstance(size, int) else "dynamic"


def _shape(port: Port) -> str:
    return "unknown" if port.shape is None else one_line(shape_in_words(port.shape), 200)


def _listed(ports: Sequence[Port]) -> str:
    return one_line(", ".join(f'"{port.name}"' for port in ports), 300)
