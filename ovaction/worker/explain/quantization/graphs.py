"""An ONNX model or an IR as one list of nodes, whose inputs can be fed with other tensors."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import openvino as ov
from onnx import helper, numpy_helper

from ovaction.config.plan import Settings
from ovaction.worker.model.dataflow import in_order
from ovaction.worker.model.graph import fed_inputs, reads
from ovaction.worker.model.ir_file import IrFile
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.on_openvino import OpenVino, core, read_ir_model
from ovaction.worker.runtimes.version import Version

UNBOUNDED = (-math.inf, math.inf)


class Edge(NamedTuple):
    """One input of one node, by their positions."""

    node: int
    port: int


@dataclass(frozen=True)
class Bypass:
    """The tensor that a quantizer reads."""

    tensor: str
    bounds: tuple[float, float] = UNBOUNDED  # of a Relu or Clip that ONNX Runtime dropped, as the range does its work


Feeds = Mapping[Edge, Bypass | Value]


class EditableGraph(ABC):
    nodes: list[onnx.NodeProto]  # producers first
    inputs: set[str]

    def __init__(self, version: Version) -> None:
        self.version = version

    def names_of(self, position: int) -> list[str]:
        """A node's own name, and then those of its outputs."""
        return [self.nodes[position].name, *self.nodes[position].output]

    @abstractmethod
    def saved(self, feeds: Feeds, folder: Path) -> Version:
        """Writes the model with these feeds into the folder."""

    @abstractmethod
    def _with_outputs(self, feeds: Feeds, tensors: Sequence[str], takes_inputs: bool) -> Any:
        """An ov.Model that gives these tensors."""

    def values(self, tensors: Sequence[str], feeds: Feeds, cases: Iterable[list[Value]]) -> Iterator[dict[str, Value]]:
        """Computes tensors in float32, for each set of inputs."""
        return self._computed(tensors, feeds, cases, takes_inputs=True)

    def constants(self, tensors: Sequence[str]) -> dict[str, Value]:
        """Computes tensors that depend on no input."""
        return next(self._computed(tensors, {}, [[]], takes_inputs=False)) if tensors else {}

    def _computed(
        self, tensors: Sequence[str], feeds: Feeds, cases: Iterable[list[Value]], takes_inputs: bool
    ) -> Iterator[dict[str, Value]]:
        tensors, graph = list(dict.fromkeys(tensors)), self.version.graph
        ports = [onnx.ValueInfoProto(name=name) for name in tensors]
        outline = onnx.GraphProto(node=graph.node, input=fed_inputs(graph) if takes_inputs else [], output=ports)
        session = OpenVino(Settings(properties={"LP_TRANSFORMS_MODE": False}))
        session.adopt(self._with_outputs(feeds, tensors, takes_inputs), outline)
        session.compile()
        return (dict(zip(tensors, session.run(inputs), strict=True)) for inputs in cases)


def editable(version: Version) -> EditableGraph:
    return IrGraph(version) if version.ir else OnnxGraph(version)


class OnnxGraph(EditableGraph):
    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._model = onnx.load(version.path)
        graph = self._model.graph
        self.nodes, self.inputs = in_order(graph.node), {port.name for port in fed_inputs(graph)}
        # An output keeps its name when its quantizer is bypassed.
        outputs = {port.name for port in graph.output}
        for node in [node for node in self.nodes if node.op_type == "DequantizeLinear" and node.output[0] in outputs]:
            name, node.output[0] = node.output[0], f"{node.output[0]}/dequantized"
            self.nodes.insert(self.nodes.index(node) + 1, helper.make_node("Identity", node.output, [name]))

    def constants(self, tensors: Sequence[str]) -> dict[str, Value]:
        # OpenVINO refuses an empty initializer as an output.
        stored = {tensor.name: tensor for tensor in self._model.graph.initializer}
        found = {name: numpy_helper.to_array(stored[name]) for name in stored.keys() & tensors}
        return found | super().constants([name for name in tensors if name not in found])

    def saved(self, feeds: Feeds, folder: Path) -> Version:
        path = folder / "model.onnx"
        path.write_bytes(self._edited(feeds, self._model.graph.output, True))
        return dataclasses.replace(self.version, path=str(path))

    def _with_outputs(self, feeds: Feeds, tensors: Sequence[str], takes_inputs: bool) -> Any:
        return core().read_model(
            self._edited(feeds, [onnx.ValueInfoProto(name=name) for name in tensors], takes_inputs)
        )

    def _edited(self, feeds: Feeds, outputs: Sequence[onnx.ValueInfoProto], takes_inputs: bool) -> bytes:
        model, graph = self._model, self._model.graph
        edited = onnx.GraphProto(node=self.nodes)
        for edge, feed in feeds.items():
            edited.node[edge.node].input[edge.port] = self._added(feed, edge, edited)
        needed, nodes = {port.name for port in outputs}, []
        for node in reversed(in_order(edited.node)):
            if not needed.isdisjoint(node.output):
                needed.update(reads(node))
                nodes.append(node)
        result = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
        result.MergeFrom(onnx.ModelProto(functions=model.functions, metadata_props=model.metadata_props))
        result.graph.name = graph.name
        result.graph.node.extend(reversed(nodes))
        result.graph.input.extend(fed_inputs(graph) if takes_inputs else ())
        result.graph.output.extend(outputs)
        result.graph.initializer.extend(one for one in (*graph.initializer, *edited.initializer) if one.name in needed)
        result.graph.sparse_initializer.extend(graph.sparse_initializer)
        return bytes(result.SerializeToString())

    def _added(self, feed: Bypass | Value, edge: Edge, graph: onnx.GraphProto) -> str:
        """Adds what makes this feed, and gives the name of its tensor."""
        name = f"{self.nodes[edge.node].output[0]}/float_input_{edge.port}"
        if not isinstance(feed, Bypass):
            graph.initializer.append(numpy_helper.from_array(feed, name))
        elif feed.bounds == UNBOUNDED:
            return feed.tensor
        elif feed.bounds == (0, math.inf):
            graph.node.append(helper.make_node("Relu", [feed.tensor], [name]))
        else:
            ends = [f"{name}/min", f"{name}/max"]
            graph.initializer.extend(map(numpy_helper.from_array, np.array(feed.bounds, np.float32), ends))
            graph.node.append(helper.make_node("Clip", [feed.tensor, *ends], [name]))
        return name


class IrGraph(EditableGraph):
    """A tensor is called by the positions of its node and its port, since few have names."""

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        assert isinstance(version.file, IrFile)
        self._file, self._model = version.file, read_ir_model(version.path, version.file.weights)
        self._operations = self._model.get_ordered_ops()
        self._positions = {one.get_instance_id(): position for position, one in enumerate(self._operations)}
        self.nodes = [self._as_node(operation) for operation in self._operations]
        self.inputs = {node.output[0] for node in self.nodes if node.op_type in ("Parameter", "ReadValue")}

    def _as_node(self, operation: Any) -> onnx.NodeProto:
        def names(ports: Sequence[Any]) -> list[str]:
            return [f"{self._positions[port.get_node().get_instance_id()]}:{port.get_index()}" for port in ports]

        kind, sources = operation.get_type_name(), operation.input_values()
        if kind == "Convert" and sources[0].get_node().get_type_name() == "Constant":
            kind = "DequantizeLinear" if sources[0].get_element_type().bitwidth <= 8 else kind
        return helper.make_node(kind, names(sources), names(operation.outputs()), operation.get_friendly_name())

    def names_of(self, position: int) -> list[str]:
        outputs = self._operations[position].outputs()
        return [self.nodes[position].name, *(name for port in outputs for name in sorted(port.get_names()))]

    def saved(self, feeds: Feeds, folder: Path) -> Version:
        model, _ = self._edited(feeds)
        for port, before in zip(model.outputs, self._model.outputs, strict=True):
            port.set_names(before.get_names())
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)
        file = dataclasses.replace(self._file, weights=str(folder / "model.bin"))
        return dataclasses.replace(self.version, path=str(folder / "model.xml"), file=file)

    def _with_outputs(self, feeds: Feeds, tensors: Sequence[str], takes_inputs: bool) -> Any:
        model, operations = self._edited(feeds)
        ports = [_port(operations, name) for name in tensors]
        if takes_inputs:
            return ov.Model(ports, model.get_sinks(), model.get_parameters())
        return ov.Model(ports, [])

    def _edited(self, feeds: Feeds) -> tuple[Any, list[Any]]:
        model = self._model.clone()
        operations = model.get_ordered_ops()
        for edge, feed in feeds.items():
            port = _port(operations, feed.tensor) if isinstance(feed, Bypass) else ov.opset13.constant(feed).output(0)
            operations[edge.node].input(edge.port).replace_source_output(port)
        return model, operations


def _port(operations: Sequence[Any], tensor: str) -> Any:
    position, index = map(int, tensor.split(":"))
    return operations[position].output(index)
