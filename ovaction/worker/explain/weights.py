"""Replaces a large weight by a small slice of itself, which a node repeats to the whole shape."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ovaction.worker.explain.cutouts import keep_only
from ovaction.worker.external_data import load_externals
from ovaction.worker.graph import subgraphs, with_nested

_LARGE = 2**14  # values
_SLICE = 2**10


def large_weights(model: onnx.ModelProto) -> list[str]:
    """The smallest first."""
    sizes = {name: math.prod(tensor.dims) for graph in _graphs(model) for name, tensor in _weights(graph)}
    return sorted((name for name, size in sizes.items() if size >= _LARGE), key=sizes.__getitem__)


def repeat_slices(model: onnx.ModelProto, names: set[str], source: str) -> None:
    """`source` is the model beside which the external data lies."""
    for graph in _graphs(model):
        chosen = {name: tensor for name, tensor in _weights(graph) if name in names}
        added = []
        for name, tensor in chosen.items():
            load_externals(source, tensor)
            added.append(numpy_helper.from_array(_slice_of(numpy_helper.to_array(tensor)), f"{name}.slice"))
            added.append(numpy_helper.from_array(np.array(tensor.dims, np.int64), f"{name}.shape"))
        keep_only(graph.initializer, lambda tensor: tensor.name not in names)
        keep_only(graph.node, lambda node: node.op_type != "Constant" or names.isdisjoint(node.output))
        graph.initializer.extend(added)
        for name in chosen:
            graph.node.insert(0, helper.make_node("Expand", [f"{name}.slice", f"{name}.shape"], [name]))


def _slice_of(array: np.ndarray) -> np.ndarray:
    while array.size > _SLICE:
        array = array.take([0], axis=int(np.argmax(array.shape)))
    return array


def _graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(graph for node in with_nested(model.graph.node) for graph in subgraphs(node))]


def _weights(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for tensor in graph.initializer:
        yield tensor.name, tensor
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t
