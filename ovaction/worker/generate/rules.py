"""The values that the user's rules give an input."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.config.schema import InputRule
from ovaction.worker.compare import is_float
from ovaction.worker.datasets import Value, bad_data, check_inputs
from ovaction.worker.faults import Fault, native_text, raise_machine_trouble
from ovaction.worker.generate.values import Input, between


def ruled_values(rule: InputRule, given: Input) -> Any:
    """None where the rule leaves them open."""
    if rule.value is not None:
        return _convert(rule.value, given.dtype, given.name)
    if not rule.range:
        return None
    low, high = rule.range
    if is_float(np.empty(0, given.dtype)):
        return low + given.unit * (high - low)
    return between(given.unit, low, high)


def dtype_of(port: onnx.ValueInfoProto) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def ruled_array(rule: InputRule, port: onnx.ValueInfoProto) -> Value:
    """The whole array, where the rule gives one."""
    try:
        if rule.file and rule.file.endswith(".npy"):
            array = np.load(rule.file, allow_pickle=False)
        elif rule.file:
            array = numpy_helper.to_array(onnx.load_tensor(rule.file, format="protobuf"))
        elif isinstance(rule.value, list):
            array = _convert(rule.value, dtype_of(port), port.name)
        else:
            return None
        array = array if rule.shape is None else array.reshape(rule.shape)
    except Fault:
        raise
    except Exception as error:
        raise_machine_trouble(error)
        raise bad_data(f'The rule for the input "{port.name}" can\'t be used: {native_text(error)}.') from None
    check_inputs([array], [port], "The input rules")
    return array


def _convert(value: Any, dtype: Any, name: str) -> Value:
    try:
        array = np.array(value, dtype)
        if is_float(array) or array.tolist() == value:
            return array
    except (ValueError, OverflowError, TypeError):
        pass
    raise bad_data(f'The value that a rule gives the input "{name}" is not of its type, {dtype.name}.')
