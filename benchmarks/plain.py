"""The same import and execution tests with no harness around them. It shares no code with ovaction.

As a script it is the bare serial loop: `plain.py ZOO` prints the id of each model that passes.
"""

import json
import os
import sys
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import openvino as ov
from onnx import numpy_helper
from openvino.frontend import FrontEndManager

CORE, MANAGER = ov.Core(), FrontEndManager()
PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "ENABLE_CPU_PINNING": "NO"}
RAW = {16: "bf16", 17: "f8e4m3", 19: "f8e5m2", 21: "u4", 22: "i4", 23: "f4e2m1", 24: "f8e8m0"}


def models_in(zoo):
    return sorted(Path(zoo).rglob("*.onnx"))


def import_model(path):
    frontend = MANAGER.load_by_framework("onnx")
    return frontend.convert(frontend.load(str(path)))


def tensors(folder, kind):
    return [onnx.load_tensor(folder / f"{kind}_{index}.pb") for index in range(len(list(folder.glob(f"{kind}_*"))))]


def to_openvino(stored):
    array = numpy_helper.to_array(stored)
    if stored.data_type not in RAW:
        return ov.Tensor(array.astype(str) if array.dtype == object else array.copy())
    tensor = ov.Tensor(getattr(ov.Type, RAW[stored.data_type]), list(array.shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8)
    return tensor


def from_openvino(tensor, kind):
    if kind not in RAW:
        return tensor.str_data.astype(object) if tensor.element_type == ov.Type.string else tensor.data
    assert tensor.element_type.get_type_name() == RAW[kind]
    return numpy_helper.to_array(onnx.TensorProto(data_type=kind, dims=tensor.shape, raw_data=tensor.data.tobytes()))


def execute(path, model):
    request = CORE.compile_model(model, "CPU", PROPERTIES).create_infer_request()
    beside = path.with_name("data.json")
    tolerance = {"rtol": 1e-3, "atol": 1e-7} | (json.loads(beside.read_text()) if beside.exists() else {})
    for folder in path.parent.glob("test_data_set_*"):
        for position, stored in enumerate(tensors(folder, "input")):
            request.set_input_tensor(position, to_openvino(stored))
        request.infer(share_outputs=True)
        for position, stored in enumerate(tensors(folder, "output")):
            got = from_openvino(request.get_output_tensor(position), stored.data_type)
            expected = numpy_helper.to_array(stored)
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            if "float" in expected.dtype.name:
                rtol = 2**-6 if expected.dtype.name == "bfloat16" else tolerance["rtol"]
                assert np.allclose(got.astype(float), expected.astype(float), rtol, tolerance["atol"], equal_nan=True)
            else:
                assert np.array_equal(got, expected)


if __name__ == "__main__":
    for path in models_in(sys.argv[1]):
        try:
            execute(path, import_model(path))
        except Exception:
            continue
        print(path.relative_to(sys.argv[1]))
