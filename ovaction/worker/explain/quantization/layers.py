"""Which of the source's layers each quantizer of a copy belongs to, and what takes its place in float."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ovaction.worker.explain.quantization.graphs import UNBOUNDED, Bypass, Edge, EditableGraph, Feeds
from ovaction.worker.explain.quantization.weights import Restoring, closest, rescaled
from ovaction.worker.model.dataflow import attributes_of
from ovaction.worker.model.graph import reads, text_of
from ovaction.worker.model.values import Value, is_float

_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear", "FakeQuantize", "FakeConvert"}
_OF_SHAPES = {"Shape", "ShapeOf", "Size"}
# These move or pick values, or are activations. A quantizer before one of them belongs to the layer behind it.
_PASSING = _QUANTIZERS | {
    *("Broadcast", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad"),
    *("Reshape", "Result", "Slice", "SpaceToDepth", "Split", "Squeeze", "StridedSlice", "Tile", "Transpose"),
    *("Unsqueeze", "VariadicSplit", "Clamp", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "HSigmoid", "HSwish"),
    *("LeakyRelu", "Mish", "Relu", "Sigmoid", "Swish", "Tanh"),
}
_UNKNOWN_TO_ONNX_RUNTIME = {"Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "ReduceMean", "Swish", "Tanh"}


class QuantizerWiring:
    """Who makes and who reads each tensor of a graph."""

    def __init__(self, graph: EditableGraph) -> None:
        self.graph, self.nodes = graph, graph.nodes
        self.maker = {name: position for position, node in enumerate(self.nodes) for name in node.output}
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.varying = set(graph.inputs)
        self.quantized: set[str] = set()  # weights that have been through a quantizer
        for position, node in enumerate(self.nodes):
            for name in node.input if node.op_type not in _OF_SHAPES else ():
                self.readers[name].append(position)
            if not self.varying.isdisjoint(reads(node)):
                self.varying.update(node.output)
            elif node.op_type in _QUANTIZERS or not self.quantized.isdisjoint(node.input):
                self.quantized.update(node.output)

    def edges(self) -> Iterator[tuple[Edge, str]]:
        """The inputs of the nodes that work at run time, but for quantizers."""
        for position, node in enumerate(self.nodes):
            if node.op_type not in _QUANTIZERS and not self.varying.isdisjoint(node.input):
                yield from ((Edge(position, port), name) for port, name in enumerate(node.input) if name)

    def float_constants(self) -> dict[Edge, Value]:
        constant = {edge: name for edge, name in self.edges() if name not in self.varying}
        values = self.graph.constants(list(constant.values()))
        return {edge: values[name] for edge, name in constant.items() if is_float(values[name])}

    def unquantized(self, tensor: str) -> str:
        """What went into the quantizer that gives this tensor. Any other tensor is its own."""
        node = self.nodes[self.maker[tensor]] if tensor in self.maker else None
        if node and node.op_type == "DequantizeLinear":
            node = self.nodes[self.maker[node.input[0]]] if node.input[0] in self.maker else None
        elif node and node.op_type == "QuantizeLinear":
            return tensor
        return self.unquantized(node.input[0]) if node and node.op_type in _QUANTIZERS else tensor


@dataclass(frozen=True)
class Weights:
    """A constant that a layer reads, as the copy and the source have it."""

    layer: str
    copy: Value
    source: Value
    is_quantized: bool  # else it is a bias, which the quantizer may have corrected

    @functools.cached_property
    def rescaled(self) -> Value:
        return rescaled(self.source, self.copy)


class QuantizedLayers:
    """A layer is a node of the source. In float, it has the source's weights, and its inputs pass no quantizer."""

    def __init__(self, source: EditableGraph, copy: EditableGraph) -> None:
        self._source, self._copy = QuantizerWiring(source), QuantizerWiring(copy)
        self._names = [text_of(node.name or node.output[0]) for node in source.nodes]
        aliases = [(name, at) for at in range(len(source.nodes)) for name in source.names_of(at)[1:]]
        self._by_name = dict(aliases) | {node.name: at for at, node in enumerate(source.nodes) if node.name}
        self._counterparts = [self._counterpart(position) for position in range(len(copy.nodes))]
        self.weights = dict(self._weights())
        self.bypasses = dict(self._bypasses())
        owners = {edge: self._layer_behind(edge.node) or self._layer_before(edge.node) for edge in self.bypasses}
        owners |= {edge: weights.layer for edge, weights in self.weights.items()}
        self.owners = {edge: layer for edge, layer in sorted(owners.items()) if layer}
        self._quantized = [edge for edge in self.owners if edge in self.bypasses or self.weights[edge].is_quantized]
        self.names = list(dict.fromkeys(self.owners[edge] for edge in self._quantized))
        self.restoring = Restoring()

    def feeds(self, in_float: Collection[str]) -> Feeds:
        return {edge: self._in_float(edge) for edge, layer in self.owners.items() if layer in in_float}

    def feeds_as_excluded(self, in_float: Collection[str]) -> Feeds:
        """What ONNX Runtime makes of `nodes_to_exclude`, which has the layers' neighbours too."""
        copy, excluded = self._copy, set(self.nodes_to_exclude(in_float))

        def asks_for_none(position: int) -> bool:
            kind = copy.nodes[position].op_type
            return self._layer_of(position) in excluded or kind in _UNKNOWN_TO_ONNX_RUNTIME

        def is_left(edge: Edge) -> bool:
            if edge in self.weights:
                return self.owners[edge] in excluded
            tensor, readers = self.bypasses[edge].tensor, copy.readers[copy.nodes[edge.node].input[edge.port]]
            return all(map(asks_for_none, [*readers, *([copy.maker[tensor]] if tensor in copy.maker else [])]))

        return {edge: self._in_float(edge) for edge in filter(is_left, self.owners)} | dict(self.feeds(in_float))

    def neighbours(self, in_float: Collection[str]) -> set[str]:
        """The other layers whose weights ONNX Runtime then leaves in float."""
        weighted = {weights.layer for weights in self.weights.values() if weights.is_quantized}
        return weighted.intersection(self.nodes_to_exclude(in_float)).difference(in_float)

    def _in_float(self, edge: Edge) -> Bypass | Value:
        weights = self.weights.get(edge)
        if weights is None:
            return self.bypasses[edge]
        if weights.copy.squeeze().ndim > 1:
            return weights.rescaled if self.restoring.rescales else weights.source
        return weights.source if self.restoring.takes_biases else weights.copy

    def ignored_scope(self, in_float: Collection[str]) -> list[str]:
        """NNCF drops a quantizer once no reader needs it. In an IR it goes by such names as "conv1/WithoutBiases"."""
        copy, positions = self._copy, []
        for edge in (edge for edge in self._quantized if self.owners[edge] in in_float):
            positions += [edge.node] if edge in self.weights else self._working_nodes(edge.node)
        if copy.graph.version.ir:
            return list(dict.fromkeys(copy.nodes[position].name for position in positions))
        return self._with_names_of(in_float, positions)

    def nodes_to_exclude(self, in_float: Collection[str]) -> list[str]:
        """ONNX Runtime leaves a tensor in float only where its maker and all its readers are excluded."""
        copy, positions = self._copy, []
        for edge, bypass in self.bypasses.items():
            if self.owners.get(edge) in in_float:
                positions += [copy.maker[bypass.tensor]] if bypass.tensor in copy.maker else []
                positions += copy.readers[copy.nodes[edge.node].input[edge.port]]
        return self._with_names_of(in_float, positions)

    def _with_names_of(self, layers: Collection[str], positions: list[int]) -> list[str]:
        return list(dict.fromkeys([*layers, *filter(None, map(self._layer_of, positions))]))

    def _layer_of(self, position: int) -> str | None:
        counterpart = self._counterparts[position]
        return None if counterpart is None else self._names[counterpart]

    def _counterpart(self, position: int) -> int | None:
        """OpenVINO calls the parts of a node by its name and a suffix, and some by the name of their output."""
        if self._copy.nodes[position].op_type in (*_QUANTIZERS, "Parameter", "Result"):
            return None
        own, *outputs = self._copy.graph.names_of(position)
        names = (own, *outputs, text_of(own).rpartition("/")[0])
        return next((self._by_name[name] for name in names if name in self._by_name), None)

    def _working_nodes(self, start: int) -> list[int]:
        """The node itself if it computes, and else the first ones behind it that do."""
        copy, found, pending, seen = self._copy, [], [start], set()
        while pending:
            position = pending.pop()
            node = copy.nodes[position]
            if position in seen or node.op_type in _OF_SHAPES:
                continue
            seen.add(position)
            if self._counterparts[position] is not None and node.op_type not in _PASSING:
                found.append(position)
            else:
                pending += [reader for name in node.output for reader in copy.readers[name]]
        return found

    def _layer_behind(self, position: int) -> str | None:
        """Of several, the last: an earlier one is mostly a side branch, which that one reads too."""
        working = self._working_nodes(position)
        return self._layer_of(max(working)) if working else None

    def _layer_before(self, position: int | None) -> str | None:
        """The owner of a quantizer that only an output follows."""
        while position is not None and self._counterparts[position] is None:
            position = self._copy.maker.get("".join(self._copy.nodes[position].input[:1]))
        return None if position is None else self._layer_of(position)

    def _bypasses(self) -> Iterator[tuple[Edge, Bypass]]:
        copy = self._copy
        for edge, name in copy.edges():
            tensor = copy.unquantized(name)
            if name in copy.varying and tensor != name and copy.nodes[edge.node].op_type not in _OF_SHAPES:
                yield edge, Bypass(tensor, self._dropped_bounds(tensor))

    def _dropped_bounds(self, tensor: str) -> tuple[float, float]:
        source, copy = self._source, self._copy
        maker = self._counterparts[copy.maker[tensor]] if tensor in copy.maker else None
        if maker is None or copy.graph.version.ir or source.graph.version.ir:
            return UNBOUNDED
        readers = source.readers[source.nodes[maker].output[0]]
        node = source.nodes[readers[0]] if len(readers) == 1 and readers[0] not in self._counterparts else None
        if node is None or node.op_type not in ("Relu", "Clip"):
            return UNBOUNDED
        given = (self._source_constants.get(Edge(readers[0], port)) for port in (1, 2))
        ends = {key: end.item() for key, end in zip(("min", "max"), given, strict=True) if end is not None}
        ends |= attributes_of(node)
        return ends.get("min", 0.0 if node.op_type == "Relu" else UNBOUNDED[0]), ends.get("max", UNBOUNDED[1])

    @functools.cached_property
    def _source_constants(self) -> dict[Edge, Value]:
        return self._source.float_constants()

    def _weights(self) -> Iterator[tuple[Edge, Weights]]:
        copy, weighted = self._copy, dict[int, str]()  # the layer of each node that has quantized weights
        by_layer: dict[str, list[tuple[int, Value]]] = defaultdict(list)
        for edge, value in self._source_constants.items():
            by_layer[self._names[edge.node]].append((edge.node, value))
        for edge, value in copy.float_constants().items():
            node, own = copy.nodes[edge.node], self._counterparts[edge.node]
            is_quantized = node.input[edge.port] in copy.quantized
            layer = self._layer_of(edge.node) or self._layer_behind(edge.node) or ""
            found = closest(value, by_layer[layer], not is_quantized)
            if is_quantized and not found and value.squeeze().ndim > 1:
                # Conversion has fused the node with another, and given it that one's name.
                found = closest(value, [one for constants in by_layer.values() for one in constants], True)
                self._counterparts[edge.node] = found[0] if found else own
            if is_quantized and (found or layer):
                layer = weighted[edge.node] = self._names[found[0]] if found else layer
                yield edge, Weights(layer, value, found[1] if found else value, True)
            elif found:
                # A bias that a node of its own adds belongs to the layer with the weights.
                before = (weighted.get(copy.maker.get(name, -1)) for name in node.input)
                yield edge, Weights(next(filter(None, before), self._names[found[0]]), value, found[1], False)
