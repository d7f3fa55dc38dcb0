"""Any `onnx.backend` in OpenVINO's place."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ovaction.records.results import Operator
from ovaction.records.terms import Reason
from ovaction.text import counted
from ovaction.worker.datasets import Value
from ovaction.worker.external_data import load_externals
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.graph import text_of


def load_whole(path: str) -> onnx.ModelProto:
    """A validated binary model, with all its values."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    load_externals(path, model)
    return model


class OtherBackend:
    """Its `prepare` counts as the import, and there is nothing to compile."""

    computed_in = None
    precision = "f32"

    def __init__(self, backend: Any, device: str) -> None:
        self._backend, self._device = backend, device

    def load(self, path: str, graph: onnx.GraphProto, operators: Sequence[Operator]) -> None:
        self._outputs = [text_of(port.name) for port in graph.output]
        try:
            self._prepared = self._backend.prepare(load_whole(path), self._device)
        except Exception as error:
            raise _fault(error, "import-error") from None
        if self._prepared is None:
            raise Fault("import-error", "The backend's prepare returned None, not a model to run.")

    def compile(self) -> None:
        pass

    def reports_errors(self) -> bool:
        return True

    def run(self, inputs: list[Value]) -> list[Value]:
        try:
            # Arrays read from test data are read-only, and a backend may write to its inputs.
            outputs = self._prepared.run(copy.deepcopy(inputs))
        except Exception as error:
            raise _fault(error, "execute-error") from None
        if isinstance(outputs, Mapping):
            outputs = [outputs[name] for name in self._outputs if name in outputs]
        elif not isinstance(outputs, list | tuple):
            outputs = [] if outputs is None else [outputs]
        if len(outputs) != len(self._outputs):
            message = f"The backend gave {counted(len(outputs), 'output')} for the model's {len(self._outputs)}."
            raise Fault("execute-error", message)
        return [list(value) if isinstance(value, tuple) else value for value in outputs]


def _fault(error: Exception, reason: Reason) -> Fault:
    fault = fault_from(error, reason)
    # The text of a Python error, such as a KeyError's, often means nothing without its type.
    return Fault(reason, f"{type(error).__name__}: {fault.message}") if fault.reason == reason else fault
