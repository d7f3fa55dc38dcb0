"""Values as they travel between a worker and the reference's process."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.worker.datasets import Value


def packed(value: Value, name: str = "") -> bytes:
    """Empty for what is no tensor."""
    if not isinstance(value, np.ndarray):
        return b""
    return numpy_helper.from_array(value, name).SerializeToString()


def unpacked(tensors: Iterable[bytes]) -> list[Value]:
    return [numpy_helper.to_array(onnx.TensorProto.FromString(tensor)) if tensor else None for tensor in tensors]
