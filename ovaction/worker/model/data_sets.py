"""Reads shipped test data, and binds it to a model's inputs and outputs."""

import contextlib
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.models import DataSet
from ovaction.sources.content import head_of, impostor_in
from ovaction.text import counted, one_line, shape_in_words, size_in_words
from ovaction.worker.faults import Fault, bad_data, native_text, raise_machine_trouble
from ovaction.worker.model.external_data import load_externals
from ovaction.worker.model.graph import declared_shape, fed_inputs, text_of, weight_names
from ovaction.worker.model.values import Value, dtype_name, fits

MAX_NPZ_BYTES = 4 * 2**30

Ports = Sequence[onnx.ValueInfoProto]
_STACKED_KEYS = {"inputs", "outputs"}
_STORED_AS = {"sequence_type": onnx.SequenceProto, "optional_type": onnx.OptionalProto, "map_type": onnx.MapProto}
_READERS: dict[Any, Any] = {
    onnx.TensorProto: numpy_helper.to_array,
    onnx.SequenceProto: numpy_helper.to_list,
    onnx.OptionalProto: numpy_helper.to_optional,
    onnx.MapProto: numpy_helper.to_dict,
}


@dataclass
class LoadedSet:
    """One data set, in the order of the model's inputs and outputs."""

    name: str
    inputs: list[Value]
    expected: list[Value]
    warnings: list[str] = field(default_factory=list)


def stored_kinds(data_set: DataSet, graph: onnx.GraphProto) -> dict[str, Any]:
    """Which message each `.pb` holds. The file doesn't say; the model's port at its position does."""
    kinds: dict[str, Any] = dict.fromkeys(data_set.inputs + data_set.outputs, onnx.TensorProto)
    for paths, ports in ((data_set.inputs, fed_inputs(graph)), (data_set.outputs, graph.output)):
        for path, port in zip(paths, ports, strict=False):
            kinds[path] = _STORED_AS.get(port.type.WhichOneof("value") or "", onnx.TensorProto)
    return kinds


def read_set(data_set: DataSet, graph: onnx.GraphProto) -> LoadedSet:
    name, ports = data_set.name, fed_inputs(graph)
    if data_set.npz:
        inputs, outputs = _read_npz(data_set.npz, name, ports, graph.output)
    else:
        read = {path: _read_value(path, kind, name) for path, kind in stored_kinds(data_set, graph).items()}
        inputs, outputs = ([read[path] for path in paths] for paths in (data_set.inputs, data_set.outputs))
    warnings = []
    if len(inputs) > len(ports):
        given, inputs = len(inputs), _without_weights(inputs, graph)
        warnings.append(f"{name} has values for {counted(given - len(inputs), 'weight')}; the model's own were used.")
    for kind, values, wanted in (("input", inputs, ports), ("output", outputs, graph.output)):
        if len(values) < len(wanted) or (kind == "input" and len(values) > len(wanted)):
            names = ", ".join(text_of(port.name) for port in wanted)
            message = f"{name} has {counted(len(values), kind)}, but the model has {len(wanted)} ({names})."
            raise bad_data(f"{message} Give it one for each.", f"wrong number of {kind}s")
    if surplus := len(outputs) - len(graph.output):
        warnings.append(f"{name} has {counted(surplus, 'output')} more than the model, which nothing was compared to.")
    sample = LoadedSet(name, _bind(inputs, ports), _bind(outputs, graph.output), warnings)
    check_inputs(sample.inputs, ports, name)
    return sample


def read_inputs(path: str, graph: onnx.GraphProto) -> list[Value]:
    """A sample: an `.npz` keyed by input name. In the order of the model's inputs; any other key is left unread."""
    name, ports = os.path.basename(path), fed_inputs(graph)
    wanted = [text_of(port.name) for port in ports]
    with _opened_npz(path, name) as stored:
        missing = [key for key in wanted if key not in stored]
        if missing:
            has = one_line(", ".join(stored.files), 200) or "none"
            message = f'{name} has no array for the input "{missing[0]}". Its keys: {has}.'
            raise bad_data(f"{message} Save one under each input's name.", "a sample lacks an input")
        return [_array(stored, key) for key in wanted]


def check_inputs(values: Sequence[Value], ports: Ports, source: str) -> None:
    """OpenVINO converts a wrong type in silence, so this comes first."""
    for value, port in zip(values, ports, strict=True):
        if not port.type.HasField("tensor_type"):
            continue
        subject, kind = f'{source}: the input "{text_of(port.name)}"', port.type.tensor_type.elem_type
        wanted = dtype_name(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(kind))) if kind else None
        if wanted and dtype_name(value) != wanted:
            message = f"{subject} is {dtype_name(value)}, but the model takes {wanted}. Store it as that."
            raise bad_data(message, "an input has the wrong type")
        shape = declared_shape(port)
        if shape is not None and not fits(value.shape, shape):
            message = (
                f"{subject} has the shape {shape_in_words(value.shape)}, but the model takes {shape_in_words(shape)}."
            )
            raise bad_data(message, "an input has the wrong shape")


def _without_weights(inputs: list[tuple[str, Value]], graph: onnx.GraphProto) -> list[tuple[str, Value]]:
    weights, names = weight_names(graph), [name for name, _ in inputs]
    listed = [port.name for port in graph.input]
    if not set(names) <= set(listed) and len(names) == len(listed):
        names = listed
    return [pair for pair, name in zip(inputs, names, strict=True) if name not in weights or name not in listed]


def _bind(values: list[tuple[str, Value]], ports: Ports) -> list[Value]:
    named = dict(values)
    if len(named) == len(values) and all(port.name in named for port in ports):
        return [named[port.name] for port in ports]
    return [value for _, value in values[: len(ports)]]


def _read_value(path: str, kind: Any, data_set: str) -> tuple[str, Value]:
    subject = f"{data_set}: {os.path.basename(path)}"
    _refuse_impostor(path, subject)
    try:
        with open(path, "rb") as file:
            stored = kind.FromString(file.read())
        load_externals(path, stored)
        return stored.name, _READERS[kind](stored)
    except Exception as error:
        raise_machine_trouble(error)
        message = f"{subject} is cut off, or not an ONNX {kind.__name__} ({native_text(error)}). Write it again."
        raise bad_data(message, "a tensor file can't be read") from None


def _refuse_impostor(path: str, subject: str) -> None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise bad_data(f"{subject} is not a readable file. Put the data in its place.", "a data file can't be read")
    impostor = impostor_in(head_of(path))
    if impostor and not (impostor.kind == "zip" and path.lower().endswith(".npz")):
        raise bad_data(f"{subject} is {impostor}", f"a data file is {impostor.what}")


@contextlib.contextmanager
def _opened_npz(path: str, name: str) -> Iterator[Any]:
    _refuse_impostor(path, name)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_NPZ_BYTES:
            raise ValueError(f"it unpacks to {size_in_words(size)}, over the limit of {size_in_words(MAX_NPZ_BYTES)}")
        with np.load(path, allow_pickle=False) as stored:
            yield stored
    except Fault:
        raise
    except Exception as error:
        raise_machine_trouble(error)
        message = f"{name} can't be read: {native_text(error)}. It needs plain arrays; pickle is never used."
        raise bad_data(message, "an .npz can't be read") from None


def _array(stored: Any, key: str) -> Value:
    array = np.asarray(stored[key])
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _read_npz(path: str, name: str, inputs: Ports, outputs: Ports) -> tuple[list[tuple[str, Value]], ...]:
    with _opened_npz(path, name) as stored:
        keys = set(stored.files)
        names = {port.name for port in (*inputs, *outputs)}
        if names <= keys and names != _STACKED_KEYS:
            return tuple([(port.name, _array(stored, port.name)) for port in ports] for ports in (inputs, outputs))
        if not keys >= _STACKED_KEYS:
            has = one_line(str(stored.files), 200)
            fix = 'It needs plain arrays under "inputs" and "outputs", or under the name of each input and output.'
            raise bad_data(f"{name} can't be read: it has the keys {has}. {fix}", "an .npz can't be read")
        given, wanted = _array(stored, "inputs"), _array(stored, "outputs")
    stacked = _is_stacked(given, inputs, otherwise=given.shape[:1] == (1,))
    return _unstack(given, stacked), _unstack(wanted, _is_stacked(wanted, outputs, otherwise=stacked))


def _is_stacked(array: Value, ports: Ports, otherwise: bool) -> bool:
    if len(ports) != 1:
        return True
    shape = declared_shape(ports[0])
    return otherwise if shape is None else array.ndim == len(shape) + 1


def _unstack(array: Value, stacked: bool) -> list[tuple[str, Value]]:
    return [("", array[index, ...]) for index in range(len(array))] if stacked and array.ndim else [("", array)]
