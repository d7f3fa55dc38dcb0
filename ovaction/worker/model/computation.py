"""A digest of what a model computes. Inner names, notes, the order of nodes and unused nodes are no part of that."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Iterable, MutableMapping

import onnx

from ovaction.worker.model.dataflow import in_order, is_random
from ovaction.worker.model.graph import declared_shape, fed_inputs, with_nested

# Each tensor stands for the digest of how it is computed, by its name.
_Scope = MutableMapping[str, bytes]


def computation_digest(model: onnx.ModelProto) -> bytes:
    """For an outline, whose tensors hold digests of their values."""
    digester, graph = _Digester(), model.graph
    # Callers know the ports by their names.
    ports = [port.name for port in (*fed_inputs(graph), *graph.output)]
    functions = sorted(map(digester.of_function, model.functions))
    return _digest(ports, _opsets(model.opset_import), functions, digester.of_graph(graph, ChainMap()))


class _Digester:
    def __init__(self) -> None:
        self._draws = Counter[bytes]()

    def of_graph(self, graph: onnx.GraphProto, outer: ChainMap[str, bytes]) -> bytes:
        scope, inputs = outer.new_child(), fed_inputs(graph)
        scope.update({port.name: _digest(len(scope.maps), position) for position, port in enumerate(inputs)})
        scope.update({tensor.name: _of_tensor(tensor) for tensor in graph.initializer})
        scope.update({sparse.values.name: _of_sparse(sparse) for sparse in graph.sparse_initializer})
        self._add_nodes(graph.node, scope)
        types = [_type_of(port) for port in (*inputs, *graph.output)]
        return _digest(types, _looked_up((port.name for port in graph.output), scope))

    def of_function(self, function: onnx.FunctionProto) -> bytes:
        scope = ChainMap({name: _digest("argument", position) for position, name in enumerate(function.input)})
        self._add_nodes(function.node, scope)
        defaults = [self._of_attribute(attribute, scope) for attribute in function.attribute_proto]
        called_as = (function.domain, function.name, function.overload, len(function.input))
        return _digest(called_as, _opsets(function.opset_import), defaults, _looked_up(function.output, scope))

    def _add_nodes(self, nodes: Iterable[onnx.NodeProto], scope: ChainMap[str, bytes]) -> None:
        for node in in_order(nodes):
            results = zip(node.output, self._results(node, scope), strict=False)
            scope.update({name: result for name, result in results if name})

    def _results(self, node: onnx.NodeProto, scope: ChainMap[str, bytes]) -> list[bytes]:
        operands = _looked_up(node.input, scope)
        operator = (node.domain or "ai.onnx", node.op_type, node.overload)
        if operator == ("ai.onnx", "Identity", ""):
            return operands
        if operator == ("ai.onnx", "Constant", "") and [each.HasField("t") for each in node.attribute] == [True]:
            return [_of_tensor(node.attribute[0].t)]
        attributes = sorted(self._of_attribute(attribute, scope) for attribute in node.attribute)
        # Which outputs are asked for can decide what an operator does, as with Split.
        call = _digest(operator, operands, attributes, [bool(name) for name in node.output])
        if any(map(_may_draw, with_nested([node]))):
            # Two draws that are written alike are not one draw that is read twice.
            self._draws[call] += 1
        return [_digest(call, self._draws[call], position) for position in range(len(node.output))]

    def _of_attribute(self, attribute: onnx.AttributeProto, scope: ChainMap[str, bytes]) -> bytes:
        parts: list[object] = []
        for field, value in attribute.ListFields():
            match field.name:
                case "g":
                    parts.append(self.of_graph(value, scope))
                case "graphs":
                    parts += [self.of_graph(graph, scope) for graph in value]
                case "t":
                    parts.append(_of_tensor(value))
                case "sparse_tensor":
                    parts.append(_of_sparse(value))
                case name if name != "doc_string":
                    parts.append((name, value))
        return _digest(parts)


def _may_draw(node: onnx.NodeProto) -> bool:
    return is_random(node) or node.op_type == "Dropout" or node.domain not in ("", "ai.onnx")


def _looked_up(names: Iterable[str], scope: _Scope) -> list[bytes]:
    """A name that nothing defines, such as the empty one, stands for itself."""
    return [scope.get(name) or _digest(name) for name in names]


def _of_tensor(tensor: onnx.TensorProto) -> bytes:
    return _digest(tensor.data_type, list(tensor.dims), tensor.raw_data)


def _of_sparse(sparse: onnx.SparseTensorProto) -> bytes:
    return _digest(_of_tensor(sparse.values), _of_tensor(sparse.indices), list(sparse.dims))


def _type_of(port: onnx.ValueInfoProto) -> object:
    """Without the names of its dynamic dimensions."""
    if not port.type.HasField("tensor_type"):
        return port.type.SerializeToString(deterministic=True)
    shape = declared_shape(port)
    return port.type.tensor_type.elem_type, shape and [size if isinstance(size, int) else None for size in shape]


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> list[bytes]:
    return sorted(_digest(entry.domain or "ai.onnx", entry.version) for entry in imports)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
