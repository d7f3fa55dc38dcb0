"""Reads a model's inputs and outputs from its file, without a worker."""

import mmap
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ovaction.sources import layout
from ovaction.sources.wire import fields, mapped
from ovaction.trouble import stop_for_trouble

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Field numbers of onnx.proto.
_GRAPH, _INITIALIZER, _INPUT, _OUTPUT, _TENSOR_NAME, _PORT_NAME = 7, 5, 11, 12, 8, 1
_WAY_TO_SHAPE, _DIM_VALUE = (2, 1, 2), 1
_MOST_FIELDS = 2_000_000
_LONGEST_NAME = 2**16
_MOST_AXES = 64

Shape = tuple[int, ...]  # -1 for a free axis


class ModelPorts(NamedTuple):
    inputs: dict[str, Shape]  # without the weights that old models list
    outputs: dict[str, Shape]


def ports_of(path: str) -> ModelPorts | None:
    """None for an ONNX model in a text format, or a damaged model."""
    try:
        ports = _of_ir(path) if layout.may_be_ir(path) else _of_onnx(path)
    except (OSError, ValueError, SyntaxError, LookupError) as error:
        stop_for_trouble(error, f"reading {path}")
        return None
    return ports if ports.outputs else None


def _of_onnx(path: str) -> ModelPorts:
    weights, ports = set(), ModelPorts({}, {})
    with mapped(path) as content:
        graph = _first(content, 0, len(content), _GRAPH)
        for number, _, start, end in islice(fields(content, *graph), _MOST_FIELDS):
            if number == _INITIALIZER:
                weights.add(_text(content, start, end, _TENSOR_NAME))
            elif number in (_INPUT, _OUTPUT):
                group = ports.inputs if number == _INPUT else ports.outputs
                group[_text(content, start, end, _PORT_NAME)] = tuple(_axes(content, start, end))
    return ModelPorts({name: shape for name, shape in ports.inputs.items() if name not in weights}, ports.outputs)


def _axes(content: mmap.mmap, start: int, end: int) -> Iterator[int]:
    for number in _WAY_TO_SHAPE:
        start, end = _first(content, start, end, number)
    for _, _, begin, stop in islice(fields(content, start, end), _MOST_AXES):
        first, last = _first(content, begin, stop, _DIM_VALUE)
        digits = content[first : min(last, first + 10)]
        size = sum((digit & 0x7F) << 7 * place for place, digit in enumerate(digits))
        yield size if digits and size < 2**63 else -1


def _text(content: mmap.mmap, start: int, end: int, number: int) -> str:
    begin, stop = _first(content, start, end, number)
    return content[begin : min(stop, begin + _LONGEST_NAME)].decode(errors="replace")


def _first(content: mmap.mmap, start: int, end: int, wanted: int) -> tuple[int, int]:
    """Where a field's payload begins and ends; an empty stretch if it is missing."""
    for number, _, payload, stop in islice(fields(content, start, end), _MOST_FIELDS):
        if number == wanted:
            return payload, stop
    return 0, 0


def _of_ir(path: str) -> ModelPorts:
    from xml.etree import ElementTree

    net = ElementTree.parse(path).getroot()
    layers = net.findall("layers/layer")
    tensors = {(layer.get("id"), port.get("id")): port for layer in layers for port in layer.iterfind("output/port")}
    feeds = {edge.get("to-layer"): (edge.get("from-layer"), edge.get("from-port")) for edge in net.iterfind("edges/*")}
    ports = ModelPorts({}, {})
    for layer in layers:
        if layer.get("type") == "Parameter":
            ports.inputs.update(_ir_port(layer, layer.findall("output/port")[0]))
        elif layer.get("type") == "Result":
            ports.outputs.update(_ir_port(layer, tensors[feeds[layer.get("id")]]))
    return ports


def _ir_port(layer: "Element", tensor: "Element") -> dict[str, Shape]:
    """Of a tensor's several names, the layer is called after the one that the exporter gave."""
    own = layer.get("name", "")
    names = (layer.get("output_names") or tensor.get("names") or own).split(",")
    name = max(filter(own.startswith, names), key=len, default=names[0])
    return {name: tuple(int(dim.text or -1) for dim in tensor.iterfind("dim"))}
