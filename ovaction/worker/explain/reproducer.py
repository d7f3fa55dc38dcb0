"""Writes a cut-out as a zoo of one model: for each trial, and at last for a bug report."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.config.plan import Settings
from ovaction.worker.compare import EXACT, widened
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.external_data import externals_in, load_externals
from ovaction.worker.graph import text_of
from ovaction.worker.ov_tensors import RAW_BY_DTYPE
from ovaction.worker.record import write_data
from ovaction.worker.runtime import compile_properties

_MOST_INLINE = 2**30


def write_zoo(folder: Path, cutout: Cutout, source: str) -> None:
    """`source` is the model that it was cut from, beside which its external data lies."""
    folder.mkdir(parents=True, exist_ok=True)
    for external in externals_in(source, cutout.model):
        copy = folder / external.locations[0]
        # Not a hard link: the cache would take the original for replaced.
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(external.path, copy)
    (folder / "model.onnx").write_bytes(cutout.model.SerializeToString())
    if cutout.has_values:
        inputs, outputs = (
            [numpy_helper.from_array(cutout.trace.values[name], name).SerializeToString() for name in names]
            for names in (cutout.inputs, cutout.outputs)
        )
        write_data(folder, inputs, outputs, cutout.bounds)


def write_reproducer(folder: Path, cutout: Cutout, source: str) -> None:
    """As one file, where it can be."""
    if sum(external.size for external in externals_in(source, cutout.model)) < _MOST_INLINE:
        load_externals(source, cutout.model)
    write_zoo(folder, cutout, source)


def write_script(
    folder: Path,
    sets: Sequence[Cutout],
    settings: Settings,
    model: str = "model.onnx",
    as_ir: bool = False,
    timed: bool = False,
) -> None:
    """`sets` are one model with different values, which the script gives to one request in turn."""
    with_inputs = [cutout for cutout in sets if cutout.has_inputs]
    case = {
        "model": model,
        "as_ir": as_ir,
        "device": settings.device,
        "properties": compile_properties(settings.device, settings.precision, settings.properties),
        "timed": timed,
        "inputs": list(map(text_of, sets[0].inputs)),
        "outputs": list(map(text_of, sets[0].outputs)),
        "sets": [_write_set(folder / f"set_{number}.npz", cutout) for number, cutout in enumerate(with_inputs)],
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    shutil.copyfile(Path(__file__).with_name("repro_script.py"), folder / "repro.py")


def _write_set(path: Path, cutout: Cutout) -> dict[str, Any]:
    """Writes the data in types that NumPy alone can read, and gives what the script must know of them."""
    arrays: dict[str, Any] = {}
    inputs, outputs = [], []
    for position, name in enumerate(cutout.inputs):
        value = cutout.trace.values[name]
        raw = RAW_BY_DTYPE.get(value.dtype)
        inputs.append(raw and {"type": raw, "shape": value.shape})
        packed = np.frombuffer(numpy_helper.from_array(value).raw_data, np.uint8) if raw else None
        arrays[f"input_{position}"] = _plain(value) if packed is None else packed
    for position, name in enumerate(cutout.outputs):
        value, bound = cutout.trace.values.get(name), cutout.trace.bounds.get(name, EXACT)
        if bound is None or not isinstance(value, np.ndarray):
            continue
        limits = {key: getattr(bound, key) for key in ("rtol", "atol", "outliers", "relative_rms")}
        outputs.append({"name": text_of(name), **limits})
        arrays[f"output_{position}"] = _plain(value)
        if value.dtype in RAW_BY_DTYPE:
            patterns = np.arange(256**value.itemsize, dtype=f"u{value.itemsize}")
            arrays[f"codes_{position}"] = widened(patterns.view(value.dtype))
    np.savez_compressed(path, **arrays)
    return {"inputs": inputs, "outputs": outputs}


def _plain(value: Any) -> Any:
    if value.dtype.kind == "O":
        return value.astype(str)
    is_numpy = onnx.helper.np_dtype_to_tensor_dtype(value.dtype) < onnx.TensorProto.BFLOAT16
    return value if is_numpy else widened(value)
