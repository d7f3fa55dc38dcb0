"""Known limits of OpenVINO that may be behind a mismatch."""

from collections.abc import Iterable, Iterator

import numpy as np

from ovaction.worker.compare import is_float, widened
from ovaction.worker.datasets import Value


def hints_for(values: Iterable[Value], precision: str, is_random: bool) -> Iterator[str]:
    arrays = [value for value in values if isinstance(value, np.ndarray) and value.size]
    if is_random:
        yield "The output depends on a random operator, so no runtime can match stored values. Ignore it, or xfail it."
    integers = [array for array in arrays if array.dtype.name in ("int64", "uint64", "uint32")]
    if any(np.abs(widened(array)).max() >= 2**31 for array in integers):
        yield "Integers here exceed 32 bits, where OpenVINO's CPU plugin wraps them."
    if any(array.dtype == np.float64 for array in arrays):
        yield "OpenVINO's CPU plugin computes float64 as float32."
    if any(is_float(array) and not np.isfinite(widened(array)).all() for array in arrays):
        yield "There is a NaN or an infinity here, which OpenVINO doesn't always keep: Relu turns NaN into 0."
    if precision in ("bf16", "f16"):
        yield f"The device computes in {precision}, which keeps 2 or 3 digits. Try --precision f32."
