"""Writes a cut-out as a zoo of one model: for each trial, and at last for a bug report."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.config.plan import Settings
from ovaction.worker.compare import EXACT, widened
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.explain.trace import ReferenceTrace
from ovaction.worker.external_data import externals_in, load_externals
from ovaction.worker.record import write_data
from ovaction.worker.runtime import RAW_BY_DTYPE, compile_properties
from ovaction.worker.staging import place

_MOST_INLINE = 2**30


def has_values(cutout: Cutout, trace: ReferenceTrace) -> bool:
    return all(isinstance(trace.values.get(name), np.ndarray) for name in cutout.inputs + cutout.outputs)


def write_zoo(folder: Path, cutout: Cutout, trace: ReferenceTrace, source: str) -> None:
    """`source` is the model that it was cut from, beside which its external data lies."""
    folder.mkdir(parents=True, exist_ok=True)
    for external in externals_in(source, cutout.model):
        place(external.path, str(folder / external.locations[0]))
    (folder / "model.onnx").write_bytes(cutout.model.SerializeToString())
    if has_values(cutout, trace):
        inputs, outputs = (
            [numpy_helper.from_array(trace.values[name], name).SerializeToString() for name in names]
            for names in (cutout.inputs, cutout.outputs)
        )
        write_data(folder, inputs, outputs, {n: trace.bounds[n] for n in cutout.outputs if n in trace.bounds})


def write_reproducer(folder: Path, cutout: Cutout, trace: ReferenceTrace, source: str, settings: Settings) -> None:
    if sum(external.size for external in externals_in(source, cutout.model)) < _MOST_INLINE:
        load_externals(source, cutout.model)
    write_zoo(folder, cutout, trace, source)
    properties = compile_properties(settings.device, settings.precision, settings.properties)
    case: dict[str, Any] = {"device": settings.device, "properties": properties, "inputs": [], "outputs": []}
    if has_values(cutout, trace):
        np.savez(folder / "arrays.npz", **_plain_arrays(cutout, trace, case))
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    shutil.copyfile(Path(__file__).with_name("repro_script.py"), folder / "repro.py")


def _plain_arrays(cutout: Cutout, trace: ReferenceTrace, case: dict[str, Any]) -> dict[str, Any]:
    """The data in types that NumPy alone can read. Adds to `case` what the script must know of them."""
    arrays = {}
    for position, name in enumerate(cutout.inputs):
        value = trace.values[name]
        raw = RAW_BY_DTYPE.get(value.dtype)
        case["inputs"].append(raw and {"type": raw, "shape": value.shape})
        packed = np.frombuffer(numpy_helper.from_array(value).raw_data, np.uint8) if raw else None
        arrays[f"input_{position}"] = _plain(value) if packed is None else packed
    for position, name in enumerate(cutout.outputs):
        value, bound = trace.values[name], trace.bounds.get(name) or EXACT
        case["outputs"].append({"name": name, "rtol": bound.rtol, "atol": bound.atol, "outliers": bound.outliers})
        arrays[f"output_{position}"] = _plain(value)
        if value.dtype in RAW_BY_DTYPE:
            patterns = np.arange(256**value.itemsize, dtype=f"u{value.itemsize}")
            arrays[f"codes_{position}"] = widened(patterns.view(value.dtype))
    return arrays


def _plain(value: Any) -> Any:
    if value.dtype.kind == "O":
        return value.astype(str)
    is_numpy = onnx.helper.np_dtype_to_tensor_dtype(value.dtype) < onnx.TensorProto.BFLOAT16
    return value if is_numpy else widened(value)
