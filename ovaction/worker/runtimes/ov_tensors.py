"""Moves arrays in and out of OpenVINO intact."""

from typing import Any

import numpy as np
import onnx
import openvino as ov
from onnx import TensorProto, numpy_helper

from ovaction.worker.faults import Fault
from ovaction.worker.model.ir_operators import RAW_TYPES
from ovaction.worker.model.values import Value

# They travel as raw bytes.
RAW_BY_DTYPE = {onnx.helper.tensor_dtype_to_np_dtype(kind): name for name, kind in RAW_TYPES.items()}


def to_tensor(array: Value, name: str) -> Any:
    if not isinstance(array, np.ndarray):
        kind = "an empty optional" if array is None else "a sequence or a map"
        message = f'The input "{name}" is {kind}, but OpenVINO imported it as a tensor.'
        raise Fault("execute-error", message, "OpenVINO takes only tensors")
    if array.dtype.kind in "OUS":
        return ov.Tensor(np.array(array, dtype=str))
    if array.dtype in RAW_BY_DTYPE:
        tensor = ov.Tensor(getattr(ov.Type, RAW_BY_DTYPE[array.dtype]), list(array.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
        return tensor
    # A copy: OpenVINO refuses read-only arrays, and may write to its inputs.
    tensor = ov.Tensor(ov.Type(array.dtype), list(array.shape))
    tensor.data[...] = array
    return tensor


def to_array(tensor: Any) -> Value:
    name, shape = tensor.element_type.get_type_name(), tuple(tensor.shape)
    if name == "string":
        return np.array(tensor.str_data, dtype=object).reshape(shape)
    if name in RAW_TYPES:
        raw = tensor.data.tobytes() if tensor.size else b""
        return numpy_helper.to_array(TensorProto(data_type=RAW_TYPES[name], dims=shape, raw_data=raw))
    return np.array(tensor.data).reshape(shape)
