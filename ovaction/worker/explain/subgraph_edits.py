"""Changes that make the subgraphs of a model's last node smaller, and leave the model valid."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from ovaction.worker.dataflow import in_order
from ovaction.worker.datasets import Value
from ovaction.worker.explain.bodies import Body
from ovaction.worker.explain.cutouts import described, keep_only
from ovaction.worker.graph import declared_shape, reads, subgraphs

# The attribute that holds a subgraph, and the name of a tensor in it.
Inner = tuple[str, str]


def keep_outputs(model: onnx.ModelProto, positions: list[int]) -> None:
    """For an If."""
    node = model.graph.node[-1]
    dropped = [position for position in range(len(node.output)) if position not in positions]
    names = {node.output[position] for position in dropped}
    keep_only(model.graph.output, lambda port: port.name not in names)
    for position in reversed(dropped):
        del node.output[position]
        for branch in subgraphs(node):
            del branch.output[position]


class InnerNodes:
    """Replaces nodes of the subgraphs by new inputs of the model. A node is known by its first output."""

    def __init__(self, model: onnx.ModelProto, bodies: Sequence[Body]) -> None:
        node = model.graph.node[-1]
        self._ports: dict[Inner, onnx.ValueInfoProto] = {}
        self.values: dict[str, Value] = {}  # of the new inputs
        self.replaceable: list[Inner] = []  # those near the outputs first
        for body in bodies:
            graph = helper.get_node_attr_value(node, body.attribute)
            fixed = _deciding_the_end(graph) if node.op_type == "Loop" else set()
            for inner in reversed(in_order(graph.node)):
                names = [name for name in inner.output if name]
                if inner.op_type != "Constant" and fixed.isdisjoint(names) and self._add_ports(body, names):
                    self.replaceable.append((body.attribute, names[0]))

    def keep(self, model: onnx.ModelProto, kept: list[Inner]) -> None:
        replaced = set(self.replaceable) - set(kept)
        for attribute in model.graph.node[-1].attribute:
            if attribute.HasField("g"):
                nodes = [new for old in attribute.g.node for new in self._in_place_of(old, attribute.name, replaced)]
                del attribute.g.node[:]
                attribute.g.node.extend(nodes)
        model.graph.input.extend(self._ports.values())

    def _in_place_of(self, node: onnx.NodeProto, attribute: str, replaced: set[Inner]) -> list[onnx.NodeProto]:
        names = [name for name in node.output if name]
        if not names or (attribute, names[0]) not in replaced:
            return [node]
        return [helper.make_node("Identity", [self._ports[attribute, name].name], [name]) for name in names]

    def _add_ports(self, body: Body, names: list[str]) -> bool:
        """False where too little is known of these tensors to make inputs of them."""
        for name in names:
            value = body.trace.values.get(name)
            port = described(f"cut_{len(self._ports)}", value, body.types.get(name), dynamic=True)
            if declared_shape(port) is None:
                return False
            self._ports[body.attribute, name] = port
            if isinstance(value, np.ndarray):
                self.values[port.name] = value
        return bool(names)


def _deciding_the_end(body: onnx.GraphProto) -> set[str]:
    """The tensors on which a Loop's condition depends, now or in a later iteration. Without them it may not end."""
    sources = {name: reads(node) for node in body.node for name in node.output}
    sources |= {port.name: [carried.name] for port, carried in zip(body.input[1:], body.output, strict=False)}
    found, pending = set(), [body.output[0].name]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += sources.get(name, [])
    return found
