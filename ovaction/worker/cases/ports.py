"""One model's inputs as another takes them."""

from collections.abc import Sequence

import numpy as np
import onnx

from ovaction.ports import counterparts
from ovaction.worker.cases.datasets import Value, dtype_name, fits
from ovaction.worker.evaluate.elementwise import is_float
from ovaction.worker.formats.graph import fed_inputs
from ovaction.worker.runtimes.version import Version


def translated(values: Sequence[Value], origin: Version, target: Version) -> list[Value] | None:
    """None where the target doesn't take them, or needs more."""
    sources = counterparts(target.interface.inputs, origin.interface.inputs)
    if len(sources) < len(target.interface.inputs):
        return None
    taken = []
    for index, (port, declared) in enumerate(zip(target.interface.inputs, fed_inputs(target.graph), strict=True)):
        value = values[sources[index]]
        kind = declared.type.tensor_type.elem_type
        if kind and isinstance(value, np.ndarray):
            value = converted(value, onnx.helper.tensor_dtype_to_np_dtype(kind))
            if value is None or not (port.shape is None or fits(value.shape, port.shape)):
                return None
        taken.append(value)
    return taken


def converted(array: Value, dtype: np.dtype[np.generic]) -> Value | None:
    """None unless the values mean the same in that type. Floats may be rounded, but must stay finite."""
    like = np.empty(0, dtype)
    if dtype_name(array) == dtype_name(like):
        return array
    if any(side.dtype.kind in "OUSc" for side in (array, like)):
        return None
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if is_float(array) and is_float(like):
            kept = np.array_equal(np.isfinite(result), np.isfinite(array))
        else:
            kept = np.array_equal(result, array)
    return result if kept else None
