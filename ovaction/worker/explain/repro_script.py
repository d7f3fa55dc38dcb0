"""Runs model.onnx with nothing but OpenVINO and NumPy. Exits with 1, or crashes, if the fault shows."""

import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import openvino as ov


def to_tensor(array: Any, raw: dict[str, Any] | None) -> Any:
    if raw is None:
        return ov.Tensor(np.array(array))
    tensor = ov.Tensor(getattr(ov.Type, raw["type"]), raw["shape"])
    tensor.data.reshape(-1).view(np.uint8)[:] = array
    return tensor


def to_array(tensor: Any, codes: Any) -> Any:
    """`codes` has the value of each bit pattern of a type that NumPy lacks."""
    if codes is None:
        return tensor.str_data if tensor.element_type == ov.Type.string else tensor.data
    width = tensor.element_type.bitwidth
    bits = np.unpackbits(tensor.data.reshape(-1).view(np.uint8), bitorder="little")[: tensor.size * width]
    return codes[bits.reshape(-1, width) @ (1 << np.arange(width))].reshape(tuple(tensor.shape))


def differs(got: Any, expected: Any, output: dict[str, Any]) -> bool:
    if got.shape != expected.shape or got.dtype.kind != expected.dtype.kind:
        print(f"{output['name']!r}: got {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}")
        return True
    rtol, atol = output["rtol"], output["atol"]
    inexact = got.dtype.kind == "f" or atol
    wrong = ~np.isclose(got, expected, rtol, atol, equal_nan=True) if inexact else np.asarray(got != expected)
    print(f"{output['name']!r}: {wrong.sum()} of {wrong.size} values are outside rtol={rtol}, atol={atol}")
    for index in np.argwhere(wrong)[:5]:
        print(f"  at {index.tolist()}: got {got[tuple(index)]}, expected {expected[tuple(index)]}")
    return bool(wrong.sum() > output["outliers"])


def main() -> bool:
    here = Path(__file__).parent
    case = json.loads((here / "case.json").read_text())
    print("OpenVINO", ov.get_version(), "on", case["device"], "with", case["properties"])
    core = ov.Core()
    compiled = core.compile_model(core.read_model(here / "model.onnx"), case["device"], case["properties"])
    if not case["outputs"]:
        return False
    request, arrays = compiled.create_infer_request(), np.load(here / "arrays.npz")
    for position, raw in enumerate(case["inputs"]):
        request.set_input_tensor(position, to_tensor(arrays[f"input_{position}"], raw))
    request.infer(decode_strings=False)
    failed = False
    for position, output in enumerate(case["outputs"]):
        got = to_array(request.get_output_tensor(position), arrays.get(f"codes_{position}"))
        failed |= differs(got, arrays[f"output_{position}"], output)
    return failed


if __name__ == "__main__":
    sys.exit(main())
