"""An IR's XML as an ONNX model that can be asked the same questions, though nothing can run it.

Whatever doesn't add up here is left open, and OpenVINO refuses it at import.
"""

import re
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, tostring

import onnx
from onnx import TensorProto, helper, numpy_helper

from ovaction.worker.model import ir_layers as xml
from ovaction.worker.model.ir_layers import CONSTANTS, Layers, Shape, Source
from ovaction.worker.model.ir_operators import element_type, node_for

ReadConstant = Callable[[dict[str, str]], TensorProto]  # from the attributes of its layer

_BODIES = {
    "then_body": ("then_branch", "then_port_map"),
    "else_body": ("else_branch", "else_port_map"),
    "body": ("body", "port_map"),
}
_AXES = {"N": "batch", "C": "channels", "H": "height", "W": "width", "D": "depth"}
_AUTOMATIC = re.compile(r"(Parameter|Result)_\d+")  # what OpenVINO calls a port that was given no name
_RANK_FROM_VALUES = ("Reshape", "Squeeze", "Unsqueeze", "Broadcast")
# These say how the file was made, and change with each conversion.
_PROVENANCE = re.compile(
    r"(OpenVINO Runtime|Runtime_version|MO_version|legacy_frontend|conversion_parameters|optimum|nncf)(/|$)"
)


def model_of(net: Element, read_constant: ReadConstant) -> onnx.ModelProto:
    """It has no opset, so that ONNX infers nothing: each tensor's type is declared."""
    model = onnx.ModelProto()
    facts = {key: value for key, value in _entries(net.find("rt_info")) if not _PROVENANCE.match(key)}
    # Conversion files an ONNX model's own metadata under this key.
    helper.set_model_props(model, {key.removeprefix("framework/"): value for key, value in facts.items()})
    options = {key: value for key, value in facts.items() if key.startswith("runtime_options/")}
    _Graph(model.graph, net, read_constant, set()).build_top(options)
    return model


def facts_of(port: onnx.ValueInfoProto, key: str) -> list[str]:
    """Of an IR's input or output: each "name" that OpenVINO knows it by, or its "layout", such as NHWC."""
    return [entry.value for entry in port.metadata_props if entry.key == key]


class _Graph:
    def __init__(self, graph: onnx.GraphProto, net: Element, read_constant: ReadConstant, taken: set[str]) -> None:
        self._graph, self._read_constant, self._layers = graph, read_constant, Layers(net, taken)
        self._shapes: dict[str, Shape] = {}
        self._constants: set[str] = set()
        self._integers: dict[str, int] = {}

    def build_top(self, options: dict[str, str]) -> None:
        for layer in self._layers.of_type("Parameter"):
            for port in xml.outputs(layer):
                self._add_input(layer, port)
        results = {layer: self._names_of_result(layer) for layer in self._layers.of_type("Result")}
        # These shape the outputs too, the state from the next call on, so each output gets a node that reads them.
        is_direct = not options and not self._layers.of_type("Assign")
        outputs = {}
        for layer, names in results.items():
            producer, port = self._source_of(layer)
            name = xml.best_name(names, producer)
            is_free = is_direct and port not in self._layers.names and producer.get("type") not in CONSTANTS
            outputs[layer] = name if self._layers.names.get(port) == name else self._layers.unique(name)
            if is_free:
                self._layers.names[port] = outputs[layer]
        self._add_layers()
        state = [name for layer in self._layers.of_type("Assign") for name in self._layers.outputs_of(layer)]
        for layer, name in outputs.items():
            port = self._source_of(layer)[1]
            tensor = self._layers.names.get(port, "")
            if tensor != name:
                self._add_node(node_for("Result", [tensor, *state], options), [name])
            declared = _declared(name, port, self._shapes.get(tensor))
            self._graph.output.append(_with_facts(declared, results[layer], port))

    def build_body(self, outer: dict[str | None, str]) -> None:
        """`outer` has the tensor that feeds each parameter. The owner's port map knows layers by their ids."""
        for layer in self._layers.of_type("Parameter"):
            fed = [outer[layer.get("id")]] if layer.get("id") in outer else []
            self._add_node(node_for("Parameter", fed, {"id": layer.get("id", "")}), self._layers.outputs_of(layer))
            self._declare(layer, xml.shape_of(xml.data_of(layer)) is not None)
        self._add_layers()
        for layer in self._layers.of_type("Result"):
            name = self._layers.unique(layer.get("name", ""))
            self._add_node(node_for("Result", self._layers.inputs_of(layer), {"id": layer.get("id", "")}), [name])
            self._graph.output.add(name=name)

    def _add_input(self, layer: Element, port: Element) -> None:
        name, shape, layout = self._layers.name(layer, port), xml.shape_of(xml.data_of(layer)), xml.layout_of(port)
        if shape is not None and len(layout) == len(shape):
            shape = [_AXES.get(axis) if size is None else size for size, axis in zip(shape, layout, strict=True)]
        if shape == [None] and name == "beam_idx":
            shape = ["batch"]
        self._shapes[name] = shape
        self._graph.input.append(_with_facts(_declared(name, port, shape), xml.names_in(port.get("names")), port))

    def _add_layers(self) -> None:
        for layer in self._layers.all:
            if layer.get("type") in CONSTANTS:
                self._add_constant(layer)
            elif layer.get("type") not in ("Parameter", "Result"):
                self._add_operation(layer)

    def _add_constant(self, layer: Element) -> None:
        data = xml.data_of(layer)
        for name in self._layers.outputs_of(layer)[:1]:
            tensor = self._read_constant(data)
            tensor.name, self._shapes[name] = name, list(tensor.dims)
            if tensor.data_type != element_type(data.get("element_type", "")):
                # It is only bytes to ONNX.
                tensor.name = self._layers.unique(f"{name} (packed)")
                meaning = {key: data.get(key, "") for key in ("element_type", "shape")}
                self._add_node(node_for("Const", [tensor.name], meaning), [name])
                self._declare(layer, True)
            elif tensor.data_type in (TensorProto.INT32, TensorProto.INT64) and set(tensor.dims) <= {1}:
                self._integers[name] = numpy_helper.to_array(tensor).item()
            self._constants.add(name)
            self._graph.initializer.append(tensor)

    def _add_operation(self, layer: Element) -> None:
        kind, inputs = layer.get("type", ""), self._layers.inputs_of(layer)
        # Such as that it must keep its precision.
        marks = [mark.attrib for mark in layer.iterfind("rt_info/attribute") if mark.get("name") != "fused_names"]
        wiring = [tostring(part) for part in layer if part.tag.endswith(("port_map", "back_edges"))]
        data = xml.data_of(layer) | {"version": layer.get("version", ""), "more": repr([marks, wiring])}
        node = node_for(kind, inputs, data, self._integers.get("".join(inputs[2:3])))
        node.name = layer.get("name", "")
        for body in (part for part in layer if part.tag in _BODIES):
            name, port_map = _BODIES[body.tag]
            by_port = dict(zip((port.get("id") for port in layer.iterfind("input/port")), inputs, strict=True))
            links = layer.iterfind(f"{port_map}/input")
            fed = {link.get("internal_layer_id"): by_port.get(link.get("external_port_id")) for link in links}
            inner = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            _Graph(inner, body, self._read_constant, self._layers.taken).build_body({k: v for k, v in fed.items() if v})
        self._add_node(node, self._layers.outputs_of(layer))
        shapes = [self._shapes.get(name) for name in inputs]
        is_static = all(isinstance(size, int) for shape in shapes for size in shape or ())
        is_fixed = is_static and self._constants.issuperset(inputs[1:])
        self._declare(layer, not wiring and None not in shapes and (is_fixed or kind not in _RANK_FROM_VALUES))

    def _declare(self, layer: Element, rank_is_known: bool) -> None:
        """A port with no sizes is a scalar, or of unknown rank: the XML has one form for both."""
        for port in xml.outputs(layer):
            name = self._layers.name(layer, port)
            sizes: Shape = [xml.size_in(dim.text or "") for dim in port.iterfind("dim")]
            self._shapes[name] = sizes if sizes or rank_is_known else None
            self._graph.value_info.append(_declared(name, port, self._shapes[name]))

    def _add_node(self, node: onnx.NodeProto, outputs: list[str]) -> None:
        node.output.extend(outputs)
        self._graph.node.append(node)

    def _source_of(self, result: Element) -> Source:
        return next(filter(None, self._layers.sources_of(result)), (result, result))

    def _names_of_result(self, result: Element) -> list[str]:
        return xml.names_in(result.get("output_names") or self._source_of(result)[1].get("names"))


def _declared(name: str, port: Element, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(port.get("precision", "")), shape)


def _with_facts(declared: onnx.ValueInfoProto, names: list[str], port: Element) -> onnx.ValueInfoProto:
    for name in names:
        if not _AUTOMATIC.fullmatch(name):
            declared.metadata_props.add(key="name", value=name)
    if xml.layout_of(port):
        declared.metadata_props.add(key="layout", value="".join(xml.layout_of(port)))
    return declared


def _entries(rt_info: Element | None, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in () if rt_info is None else rt_info:
        key = prefix + entry.get("name", entry.tag)
        if "value" in entry.attrib:
            yield key, entry.attrib["value"]
        yield from _entries(entry, f"{key}/")
