"""Reads a model so that its large weights stay in its file. Copying it, and opening it, then cost almost nothing."""

import mmap
import os

import onnx
from onnx import GraphProto, ModelProto, TensorProto

from ovaction.zoo.wire import fields, mapped

_LARGE = 2**16


def read_with_weights_on_disk(path: str) -> ModelProto:
    """The large weights become external data, whose location is the file itself. The path must not be a link."""
    model, location = ModelProto(), os.path.basename(path)
    if os.path.getsize(path) <= _LARGE or not location.isprintable():
        return onnx.load(path, format="protobuf", load_external_data=False)
    with mapped(path) as content:
        for number, begin, payload, stop in fields(content, 0, len(content)):
            if number == ModelProto.GRAPH_FIELD_NUMBER:
                _read_graph(model.graph, content, payload, stop, location)
            else:
                model.MergeFromString(content[begin:stop])
    return model


def _read_graph(graph: GraphProto, content: mmap.mmap, start: int, end: int, location: str) -> None:
    for number, begin, payload, stop in fields(content, start, end):
        if number == GraphProto.INITIALIZER_FIELD_NUMBER and stop - payload > _LARGE:
            _read_weight(graph.initializer.add(), content, payload, stop, location)
        else:
            graph.MergeFromString(content[begin:stop])


def _read_weight(tensor: TensorProto, content: mmap.mmap, start: int, end: int, location: str) -> None:
    place = {}
    for number, begin, payload, stop in fields(content, start, end):
        if number == TensorProto.RAW_DATA_FIELD_NUMBER:
            place = {"location": location, "offset": str(payload), "length": str(stop - payload)}
        else:
            tensor.MergeFromString(content[begin:stop])
    if place and tensor.data_location != TensorProto.EXTERNAL:
        tensor.data_location = TensorProto.EXTERNAL
        tensor.ClearField("external_data")
        for key, value in place.items():
            tensor.external_data.add(key=key, value=value)
