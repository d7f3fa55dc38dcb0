"""Compiles a model with OpenVINO, and moves arrays in and out of it intact."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import openvino as ov
from onnx import TensorProto, numpy_helper

from ovaction.config.plan import Settings
from ovaction.config.schema import Properties
from ovaction.records.results import Operator
from ovaction.records.terms import Precision
from ovaction.worker.datasets import Value
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.frontend import import_model
from ovaction.worker.graph import fed_inputs, tensors_in, text_of, with_nested

# The types that NumPy lacks. They travel as raw bytes, which both libraries pack alike.
RAW_TYPES = {
    "bf16": TensorProto.BFLOAT16,
    "f8e4m3": TensorProto.FLOAT8E4M3FN,
    "f8e5m2": TensorProto.FLOAT8E5M2,
    "f8e8m0": TensorProto.FLOAT8E8M0,
    "f4e2m1": TensorProto.FLOAT4E2M1,
    "i4": TensorProto.INT4,
    "u4": TensorProto.UINT4,
    "u2": TensorProto.UINT2,
}
RAW_BY_DTYPE = {onnx.helper.tensor_dtype_to_np_dtype(kind): name for name, kind in RAW_TYPES.items()}


@functools.cache
def core() -> Any:
    return ov.Core()


def compile_properties(device: str, precision: Precision, given: Properties) -> dict[str, str]:
    properties: Properties = {}
    if precision != "native":
        # Otherwise a CPU with bf16 computes in it, and 4-bit weights get dynamic quantization.
        properties = {"INFERENCE_PRECISION_HINT": precision, "EXECUTION_MODE_HINT": "ACCURACY"}
    if device == "CPU":
        # Workers side by side would all be pinned to the same cores.
        properties["ENABLE_CPU_PINNING"] = False
    return {k: ("NO", "YES")[v] if isinstance(v, bool) else str(v) for k, v in (properties | given).items()}


def precision_of(compiled: Any) -> str | None:
    """What the device really computes in, where it says."""
    try:
        return str(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
    except RuntimeError:
        return None


def swallows_errors(device: str, properties: dict[str, str]) -> bool:
    """With one thread for an inference, OpenVINO returns garbage where it should raise. This tries it."""
    data, shape = ov.opset13.parameter([4], np.float32), ov.opset13.parameter([2], np.int64)
    compiled = core().compile_model(
        ov.Model([ov.opset13.reshape(data, shape, False)], [data, shape]), device, properties
    )
    try:
        compiled([np.zeros(4, np.float32), np.array([3, 3])])
    except RuntimeError:
        return False
    return True


class OpenVino:
    """One model on its way through OpenVINO. Each step raises a Fault."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._properties = compile_properties(settings.device, settings.precision, settings.properties)

    def load(self, path: str, graph: onnx.GraphProto, operators: Sequence[Operator]) -> None:
        self._graph = graph
        self._inputs = [text_of(port.name) for port in fed_inputs(graph)]
        self._outputs = [text_of(port.name) for port in graph.output]
        try:
            self._model = import_model(path, self._settings.frontend, operators)
        except Fault as fault:
            # OpenVINO says "Unsupported type", but not which.
            if fault.reason == "import-error" and "type" in fault.message and (lacking := _lacking_types(graph)):
                message = f"{fault.message.rstrip('.')}. The model uses {lacking}, which the frontend lacks."
                raise Fault(fault.reason, message, f"unsupported type {lacking}") from None
            raise

    def compile(self) -> None:
        try:
            self._compiled = core().compile_model(self._model, self._settings.device, self._properties)
        except Exception as error:
            raise fault_from(error, "compile-error") from None

    @property
    def computed_in(self) -> str | None:
        return precision_of(self._compiled)

    @property
    def precision(self) -> str:
        """What bounds are measured for. Where the device doesn't say, its own choice may be the coarsest."""
        asked = self._settings.precision
        return self.computed_in or ("bf16" if asked == "native" else asked)

    def reports_errors(self) -> bool:
        return not swallows_errors(self._settings.device, self._properties)

    def run(self, inputs: list[Value]) -> list[Value]:
        try:
            # A request for each run, so that no state or stale buffer carries over.
            request = self._request = self._compiled.create_infer_request()
            for position, source in enumerate(self._input_sources()):
                request.set_input_tensor(position, _to_tensor(inputs[source], self._inputs[source]))
            request.infer(share_outputs=True, decode_strings=False)
            return [_to_array(request.get_output_tensor(position)) for position in self._output_positions()]
        except Exception as error:
            raise fault_from(error, "execute-error") from None

    def infer_again(self) -> None:
        """The last inputs again, with no copy in or out."""
        self._request.infer(share_outputs=True, decode_strings=False)

    def _input_sources(self) -> Sequence[int]:
        """For each of OpenVINO's inputs, which of ONNX's it is. Import may rename one, or drop an unused one."""
        ports = self._compiled.inputs
        if len(ports) == len(self._inputs):
            return range(len(ports))
        return [self._source_of(sorted(port.get_names())) for port in ports]

    def _source_of(self, names: list[str]) -> int:
        # A node that import leaves out, such as Dropout, gives its output's name to its first input.
        earlier = {text_of(n.output[0]): text_of(n.input[0]) for n in self._graph.node if n.input and n.output}
        for name in names:
            while name in earlier:
                name = earlier.pop(name)
            if name in self._inputs:
                return self._inputs.index(name)
        raise Fault("execute-error", f"OpenVINO made an input that the model lacks: {names}.")

    def _output_positions(self) -> Sequence[int]:
        ports = self._compiled.outputs
        if len(ports) == len(self._outputs):
            return range(len(ports))
        positions = {name: position for position, port in enumerate(ports) for name in port.get_names()}
        if lost := [name for name in self._outputs if name not in positions]:
            message = (
                f'OpenVINO gives {len(ports)} outputs for the model\'s {len(self._outputs)}, and none is "{lost[0]}".'
            )
            raise Fault("execute-error", message, "OpenVINO's outputs are not the model's")
        return [positions[name] for name in self._outputs]


def _lacking_types(graph: onnx.GraphProto) -> str:
    kinds = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output, *graph.value_info)}
    kinds.update(tensor.data_type for tensor in tensors_in(graph))
    kinds.update(a.i for node in with_nested(graph.node) for a in node.attribute if a.name in ("to", "output_dtype"))
    known = {*range(TensorProto.COMPLEX64), *RAW_TYPES.values()} - {TensorProto.UINT2}  # the frontend refuses it
    return ", ".join(name.lower() for name, kind in TensorProto.DataType.items() if kind in kinds - known)


def _to_tensor(array: Value, name: str) -> Any:
    if not isinstance(array, np.ndarray):
        kind = "an empty optional" if array is None else "a sequence or a map"
        message = f'The input "{name}" is {kind}, but OpenVINO imported it as a tensor.'
        raise Fault("execute-error", message, "OpenVINO takes only tensors")
    if array.dtype.kind in "OUS":
        return ov.Tensor(np.array(array, dtype=str))
    if raw_type := RAW_BY_DTYPE.get(array.dtype):
        tensor = ov.Tensor(getattr(ov.Type, raw_type), list(array.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
        return tensor
    # A copy: OpenVINO refuses read-only arrays, and may write to its inputs.
    tensor = ov.Tensor(ov.Type(array.dtype), list(array.shape))
    tensor.data[...] = array
    return tensor


def _to_array(tensor: Any) -> Value:
    name, shape = tensor.element_type.get_type_name(), tuple(tensor.shape)
    if name == "string":
        return np.array(tensor.str_data, dtype=object).reshape(shape)
    if name in RAW_TYPES:
        raw = tensor.data.tobytes() if tensor.size else b""
        return numpy_helper.to_array(TensorProto(data_type=RAW_TYPES[name], dims=shape, raw_data=raw))
    return np.array(tensor.data).reshape(shape)
