"""The layers of one graph in an IR's XML: what feeds each, and what its tensors are called."""

import re
from xml.etree.ElementTree import Element

Shape = list[int | str | None] | None  # None for an unknown size, or an unknown rank
Source = tuple[Element, Element]  # a layer, and one of its output ports

CONSTANTS = ("Const", "Constant")
# What OpenVINO calls a layer that it made itself. The number differs from one conversion to the next.
NUMBERED = re.compile(r"[A-Z][A-Za-z]*_\d+(_compressed)?")


class Layers:
    def __init__(self, net: Element, taken: set[str]) -> None:
        """`taken` has the names of all tensors so far, in any graph."""
        self.all, self.taken = net.findall("layers/layer"), taken
        self.names: dict[Element, str] = {}  # of the tensor at each output port
        ports = {(layer.get("id"), port.get("id")): (layer, port) for layer in self.all for port in outputs(layer)}
        self._sources = {
            (edge.get("to-layer"), edge.get("to-port")): ports.get((edge.get("from-layer"), edge.get("from-port")))
            for edge in net.iterfind("edges/edge")
        }
        self._first_reader: dict[Element, tuple[Element, int]] = {}
        for reader in self.all:
            for position, source in enumerate(self.sources_of(reader)):
                if source:
                    self._first_reader.setdefault(source[0], (reader, position))

    def of_type(self, kind: str) -> list[Element]:
        return [layer for layer in self.all if layer.get("type") == kind]

    def sources_of(self, layer: Element) -> list[Source | None]:
        return [self._sources.get((layer.get("id"), port.get("id"))) for port in layer.iterfind("input/port")]

    def inputs_of(self, layer: Element) -> list[str]:
        return [self.name(*source) if source else "" for source in self.sources_of(layer)]

    def outputs_of(self, layer: Element) -> list[str]:
        return [self.name(layer, port) for port in outputs(layer)]

    def name(self, layer: Element, port: Element) -> str:
        if port not in self.names:
            name = best_name(names_in(port.get("names")), layer)
            is_anonymous = layer.get("type") in CONSTANTS and NUMBERED.fullmatch(name)
            self.names[port] = self.unique(self._by_its_use(layer) or name if is_anonymous else name)
        return self.names[port]

    def unique(self, name: str) -> str:
        wanted, count = name, 1
        while name in self.taken:
            # A long run of namesakes would take quadratic time.
            count = count + 1 if count < 9 else count + len(self.taken)
            name = f"{wanted} ({count})"
        self.taken.add(name)
        return name

    def _by_its_use(self, constant: Element) -> str | None:
        reader, position = self._first_reader.get(constant, (None, 0))
        if reader is not None and reader.get("type") == "Convert":
            reader, position = self._first_reader.get(reader, (None, 0))
        return None if reader is None else f"input {position} of {reader.get('name')}"


def outputs(layer: Element) -> list[Element]:
    return layer.findall("output/port")


def data_of(layer: Element) -> dict[str, str]:
    data = layer.find("data")
    return {} if data is None else data.attrib


def names_in(text: str | None) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text or "") if name]


def best_name(names: list[str], layer: Element) -> str:
    """The one that a person would use: conversion from PyTorch adds numbers."""
    own = layer.get("name") or "unnamed"
    return min(names, key=lambda name: (name.isdigit(), name != own, name), default=own)


def size_in(text: str) -> int | str | None:
    """A range, such as 1..512, is kept as the name of a dynamic size."""
    text = text.strip()
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    return text if ".." in text else None


def shape_of(data: dict[str, str]) -> Shape:
    """Of a parameter or a constant."""
    text = data.get("shape", "...").strip("[]")
    return None if text == "..." else [size_in(size) for size in text.split(",") if size.strip()]


def layout_of(port: Element) -> list[str]:
    marks = port.iterfind("rt_info/attribute[@name='layout']")
    return [axis for mark in marks for axis in mark.get("layout", "").strip("[]").split(",")]
