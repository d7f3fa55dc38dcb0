"""Runs the model beside it with nothing but OpenVINO and NumPy. Exits with 1, or crashes, if a fault shows."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import openvino as ov

HERE = Path(__file__).parent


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
    if output["logits"]:
        got, expected = centred(got), centred(expected)
    if output["relative_rms"] is not None and output["outliers"] >= got.size:
        print(f"{output['name']!r}:")
        return is_too_far(got, expected, output["relative_rms"])
    rtol, atol = output["rtol"], output["atol"]
    inexact = got.dtype.kind == "f" or atol
    wrong = ~np.isclose(got, expected, rtol, atol, equal_nan=True) if inexact else np.asarray(got != expected)
    print(f"{output['name']!r}: {wrong.sum()} of {wrong.size} values are outside rtol={rtol}, atol={atol}")
    for index in np.argwhere(wrong)[:5]:
        print(f"  at {index.tolist()}: got {got[tuple(index)]}, expected {expected[tuple(index)]}")
    return bool(wrong.sum() > output["outliers"]) or is_too_far(got, expected, output["relative_rms"])


def centred(logits: Any) -> Any:
    """Decoding doesn't see a shift of all logits, nor how far below the top a banned token is."""
    kept = np.maximum(logits - logits.max(-1, keepdims=True), -100)
    return kept - kept.mean(-1, keepdims=True)


def is_too_far(got: Any, expected: Any, limit: float | None) -> bool:
    if limit is None:
        return False
    finite = np.isfinite(expected)
    got, expected = got[finite].astype(np.float64), expected[finite].astype(np.float64)
    size = np.linalg.norm(expected)
    error = np.linalg.norm(got - expected) / size if size else 0.0
    print(f"  the relative RMS error is {error:.3g}, and may be {limit}")
    return not error <= limit


def compile_model(case: dict[str, Any]) -> Any:
    core = ov.Core()
    model = core.read_model(HERE / case["model"])
    print("Imported")
    with tempfile.TemporaryDirectory() as folder:
        if case["as_ir"]:
            ov.save_model(model, Path(folder, "model.xml"))
            model = core.read_model(Path(folder, "model.xml"))
        if case["shapes"]:
            shapes = {position_of(model.inputs, case["inputs"], at): each for at, each in enumerate(case["shapes"])}
            model.reshape({at: ov.PartialShape(each) for at, each in shapes.items() if at is not None})
        properties = case["properties"] | ({"CACHE_DIR": folder} if case["from_cache"] else {})
        compiled = core.compile_model(model, case["device"], properties)
        print("Compiled")
        if case["from_cache"]:
            compiled = core.compile_model(model, case["device"], properties)
            print("Loaded from the compile cache:", compiled.get_property("LOADED_FROM_CACHE"))
    return compiled


def position_of(ports: Any, names: list[str], position: int) -> int | None:
    """Where OpenVINO has the model's port. Import may rename one, drop an unused one, or reorder those of an IR."""
    named = [index for index, port in enumerate(ports) if names[position] in port.get_names()]
    if position in named or (not named and len(ports) == len(names)):
        return position
    return named[0] if named else None


def infer(request: Any, keeps_state: bool = False) -> None:
    if not keeps_state:
        request.reset_state()
    # With one thread, infer() swallows errors.
    request.start_async()
    request.wait()


def print_time_and_memory(request: Any) -> None:
    seconds: list[float] = []
    while len(seconds) < 5 or sum(seconds) < 0.5:
        started = time.perf_counter()
        infer(request)
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"The quickest of {len(seconds)} inferences took {1000 * min(seconds):.2f} ms. Peak memory: {peak:.0f} MiB")


def main() -> bool:
    case = json.loads((HERE / "case.json").read_text())
    print("OpenVINO", ov.get_version(), "on", case["device"], "with", case["properties"])
    compiled = compile_model(case)
    request, failed = compiled.create_infer_request(), False
    for number, data in enumerate(case["sets"]):
        arrays = np.load(HERE / f"set_{number}.npz")
        for index, raw in enumerate(data["inputs"]):
            position = position_of(compiled.inputs, case["inputs"], index)
            if position is not None:
                request.set_input_tensor(position, to_tensor(arrays[f"input_{index}"], raw))
        infer(request, case["keeps_state"])
        for output in data["outputs"]:
            index = case["outputs"].index(output["name"])
            tensor = request.get_output_tensor(position_of(compiled.outputs, case["outputs"], index))
            failed |= differs(to_array(tensor, arrays.get(f"codes_{index}")), arrays[f"output_{index}"], output)
    if case["timed"] and case["sets"]:
        print_time_and_memory(request)
    return failed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
