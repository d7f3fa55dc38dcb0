"""What differs between two interfaces, and whether it can break a caller."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from ovaction.ports import earlier_names
from ovaction.records.changes import PortChange
from ovaction.records.results import Interface, Port
from ovaction.text import one_line, shape_in_words

PortKind = Literal["input", "output"]

_UNNAMED_AXES = ("?", "-1", "None")
_BOUNDED = re.compile(r"([0-9]{0,19})\.\.([0-9]{0,19})")  # an axis of an IR, such as 1..512


def interface_differences(old: Interface | None, new: Interface | None) -> list[PortChange]:
    if old is None or new is None or old == new:
        return []
    inputs = _of_ports("input", old.inputs, new.inputs)
    outputs = _of_ports("output", old.outputs, new.outputs)
    return [*inputs, *outputs]


def in_a_line(change: PortChange) -> str:
    subject, values = f'{change.side} "{change.port}"', f"was {change.was}, is now {change.now}"
    match change.kind:
        case "removed":
            return f"{subject}: removed"
        case "added":
            return f"{subject}: added {change.now}"
        case "renamed":
            return f'{subject}: renamed to "{change.now}"'
        case "axis":
            return f"{subject}: {change.axis} {values}"
        case "order":
            return f"{change.side}s: the order {values}"
        case "type" | "shape":
            return f"{subject}: the {change.kind} {values}"


def _of_ports(side: PortKind, old: Sequence[Port], new: Sequence[Port]) -> Iterator[PortChange]:
    earlier = earlier_names(old, new)
    kept = set(earlier.values())
    old_ports = {port.name: port for port in old}
    for port in old:
        if port.name not in kept:
            yield PortChange(side, _name(port), "removed", breaks=True)
    last_kept = max((position for position, port in enumerate(new) if port.name in earlier), default=-1)
    for position, port in enumerate(new):
        if port.name not in earlier:
            is_appended = side == "output" and position > last_kept
            where = "at the end" if is_appended else f"at position {position}"
            yield PortChange(side, _name(port), "added", breaks=not is_appended, now=where)
        else:
            yield from _of_port(side, old_ports[earlier[port.name]], port)
    old_order = [port.name for port in old if port.name in kept]
    new_order = [earlier[port.name] for port in new if port.name in earlier]
    if old_order != new_order:
        yield PortChange(side, "", "order", breaks=True, was=_listed(old), now=_listed(new))


def _of_port(side: PortKind, old: Port, new: Port) -> Iterator[PortChange]:
    if old.name != new.name:
        yield PortChange(side, _name(old), "renamed", breaks=True, now=_name(new))
    if old.dtype != new.dtype:
        yield PortChange(side, _name(new), "type", breaks=True, was=old.dtype, now=new.dtype)
    if old.shape == new.shape:
        return
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        both_known = old.shape is not None and new.shape is not None
        narrowed = side == "input" and old.shape is None
        yield PortChange(side, _name(new), "shape", both_known or narrowed, _shape(old), _shape(new))
        return
    for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
        (old_least, old_most), (least, most) = _range(was), _range(now)
        if (old_least, old_most) != (least, most) or isinstance(was, int) != isinstance(now, int):
            # An output that says more about its size takes nothing from a caller.
            is_narrower = least > old_least or most < old_most
            breaks = is_narrower if side == "input" else isinstance(was, int) and isinstance(now, int)
            yield PortChange(side, _name(new), "axis", breaks, _size(was), _size(now), _axis_name(axis, was, now))


def _name(port: Port) -> str:
    return one_line(port.name, 200)


def _axis_name(axis: int, *sizes: int | str) -> str:
    names = [size for size in sizes if isinstance(size, str) and size not in _UNNAMED_AXES]
    names = [name for name in names if not _BOUNDED.fullmatch(name)]
    return one_line(names[0], 100) if names else f"axis {axis}"


def _size(size: int | str) -> str:
    return str(size) if isinstance(size, int) or _BOUNDED.fullmatch(size) else "dynamic"


def _range(size: int | str) -> tuple[int, float]:
    if isinstance(size, int):
        return size, size
    bounds = _BOUNDED.fullmatch(size)
    return (max(int(bounds[1] or 1), 1), float(bounds[2] or "inf")) if bounds else (1, math.inf)


def _shape(port: Port) -> str:
    return "unknown" if port.shape is None else one_line(shape_in_words(port.shape), 200)


def _listed(ports: Sequence[Port]) -> str:
    return one_line(", ".join(f'"{port.name}"' for port in ports), 300)
