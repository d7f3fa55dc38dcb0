"""What our two `onnx.backend`s share: the forms that models, nodes and inputs may come in. Runs in the caller."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper, numpy_helper
from onnx.backend.base import BackendRep, namedtupledict

from ovaction.errors import did_you_mean
from ovaction.records.terms import Reason
from ovaction.text import counted
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.data_sets import check_inputs
from ovaction.worker.model.external_data import check_externals
from ovaction.worker.model.graph import fed_inputs, reads, text_of, with_nested
from ovaction.worker.model.onnx_file import read_model
from ovaction.worker.model.staging import loadable_path
from ovaction.worker.model.values import Value

AnyModel = onnx.ModelProto | bytes | str | os.PathLike[str]
OutputsInfo = Sequence[tuple[Any, Sequence[int]]]  # each output's dtype and shape


class BackendError(RuntimeError):
    """A model can't be loaded or run, or the inputs don't fit it. `reason` is as in results.json."""

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


@contextlib.contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise BackendError(fault.message, fault.reason) from None


@contextlib.contextmanager
def validated(model: AnyModel) -> Iterator[tuple[str, onnx.ModelProto]]:
    """A path that a runtime may load, and the model without its large tensors."""
    with public_errors(), Context() as context:
        if isinstance(model, str | os.PathLike):
            if not os.path.exists(model):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(model))
            file = read_model(os.path.abspath(model))
        else:
            # Alone in a new folder, so that no location in it leads to a file, least of all in the working folder.
            scratch = context.scratch()
            path = scratch / f"{scratch.name}.onnx"
            path.write_bytes(_serialized(model))
            file = read_model(str(path))
        try:
            check_externals(file.externals)
        except Fault as fault:
            if fault.reason != "external-data-missing" or isinstance(model, str | os.PathLike):
                raise
            subject = file.externals[0].describe(file.externals[0].keys["location"])
            raise Fault(fault.reason, f"{subject}, but a model in memory has no folder. Pass its path.") from None
        yield loadable_path(file, context), file.proto


def _serialized(model: onnx.ModelProto | bytes) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return model
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"A model is a ModelProto, bytes or a path, not {type(model).__name__}.")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise Fault("not-onnx", "The model is over 2 GiB. Save it with external data, and pass its path.") from None


class PreparedModel(BackendRep):
    """A model that is ready to run, any number of times."""

    def __init__(self, graph: onnx.GraphProto, run: Callable[[list[Value]], Sequence[Value]]) -> None:
        self._ports, self._run = fed_inputs(graph), run
        self._outputs: Any = namedtupledict("Outputs", [text_of(port.name) for port in graph.output])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict by name. The outputs can be read by position or by name."""
        with public_errors():
            given = _in_order(inputs, [text_of(port.name) for port in self._ports])
            values = [
                _as_array(value, text_of(port.name)) if port.type.HasField("tensor_type") else value
                for value, port in zip(given, self._ports, strict=True)
            ]
            check_inputs(values, self._ports, "inputs")
            outputs: tuple[Any, ...] = self._outputs(*self._run(values))
            return outputs


def _in_order(inputs: Any, names: Sequence[str]) -> list[Value]:
    wanted = f"It takes {counted(len(names), 'input')}" + (f": {', '.join(names)}." if names else ".")
    if isinstance(inputs, Mapping):
        unknown = [str(name) for name in inputs if name not in names]
        if unknown:
            raise bad_data(f'The model has no input "{unknown[0]}".{did_you_mean(unknown[0], names)} {wanted}')
        missing = [name for name in names if name not in inputs]
        if missing:
            raise bad_data(f'The model\'s input "{missing[0]}" has no value. {wanted}')
        return [inputs[name] for name in names]
    values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise bad_data(f"The model was given {counted(len(values), 'input')}. {wanted}")
    return values


def _as_array(value: Any, name: str) -> Value:
    if value is None:
        raise bad_data(f'The input "{name}" has no value.')
    try:
        return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise bad_data(f'The input "{name}" is not an array: {error}') from None


def node_as_model(
    node: onnx.NodeProto, inputs: Any, outputs_info: OutputsInfo | None, opset_version: int | None
) -> tuple[onnx.ModelProto, dict[str, Value]]:
    """The model of this one node, and its inputs by name."""
    names = list(dict.fromkeys(reads(node)))
    results = [name for name in node.output if name]
    with public_errors():
        # A list may also have a place for each input that the node repeats or leaves out.
        for places in (node.input, reads(node)):
            if isinstance(inputs, list | tuple) and len(inputs) == len(places) != len(names):
                inputs = _by_name(places, inputs)
        feeds = {name: _as_array(value, name) for name, value in zip(names, _in_order(inputs, names), strict=True)}
        if outputs_info is not None and len(outputs_info) != len(results):
            raise bad_data(f"outputs_info has {len(outputs_info)} entries, and the node {len(results)} outputs.")
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    if outputs_info is not None:
        outputs = [_port(name, *info) for name, info in zip(results, outputs_info, strict=True)]
    graph = helper.make_graph([node], node.op_type, [_port(n, v.dtype, v.shape) for n, v in feeds.items()], outputs)
    newest = onnx.defs.C.schema_version_map()
    domains = ["", *(inner.domain for inner in with_nested([node]))]
    opsets = {domain: newest[domain][1] if domain in newest else 1 for domain in domains}
    if opset_version is not None:
        opsets[node.domain] = opset_version
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()]), feeds


def _by_name(places: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in zip(places, values, strict=True):
        if name and named.setdefault(name, value) is not value and not np.array_equal(named[name], value):
            raise bad_data(f'The node reads "{name}" twice, but was given two different values for it.')
    return named


def _port(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    is_text = np.dtype(dtype).kind in "OUS"
    kind = onnx.TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
