"""Any `onnx.backend` in OpenVINO's place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ovaction.records import Operator
from ovaction.worker.datasets import Value
from ovaction.worker.external_data import load_externals
from ovaction.worker.faults import Fault, fault_from


def load_whole(path: str) -> onnx.ModelProto:
    """A validated binary model, with all its values."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    load_externals(path, model)
    return model


class OtherBackend:
    """Its `prepare` counts as the import, and there is nothing to compile."""

    precision = "f32"

    def __init__(self, backend: Any, device: str) -> None:
        self._backend, self._device = backend, device

    def load(self, path: str, graph: onnx.GraphProto, operators: Sequence[Operator]) -> None:
        self._output_count = len(graph.output)
        try:
            self._prepared = self._backend.prepare(load_whole(path), self._device)
        except Exception as error:
            raise fault_from(error, "import-error") from None

    def compile(self) -> None:
        pass

    def reports_errors(self) -> bool:
        return True

    def run(self, inputs: list[Value]) -> list[Value]:
        try:
            outputs = self._prepared.run([value.copy() if isinstance(value, np.ndarray) else value for value in inputs])
        except Exception as error:
            raise fault_from(error, "execute-error") from None
        outputs = [outputs] if isinstance(outputs, np.ndarray) else list(outputs)
        if len(outputs) != self._output_count:
            raise Fault("execute-error", f"The backend gave {len(outputs)} outputs, not {self._output_count}.")
        return outputs
