"""Whether an output is class scores, and how often two models pick the same class."""

import re

import numpy as np
import onnx

from ovaction.worker.model.graph import text_of
from ovaction.worker.model.values import Value, is_float, widened

_SCORES = re.compile(r"logit|prob|softmax", re.IGNORECASE)
_OTHER = re.compile(r"embed|hidden|feat|pool|state|present|box|latent", re.IGNORECASE)
_SOFTMAXES = {"Softmax", "LogSoftmax"}
_HEADS = {"Gemm", "MatMul", "QGemm", "QLinearMatMul", "MatMulInteger", "Conv", "Sigmoid"}
_AFTER_A_HEAD = {
    "Add",
    "Mul",
    "Cast",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "QuantizeLinear",
    "DequantizeLinear",
}
_MOST_STEPS = 6


def top1_matches(graph: onnx.GraphProto, position: int, new: Value, old: Value) -> tuple[int, int]:
    """In how many rows the best class is the same, and how many there are. None, unless they are class scores."""
    if not (isinstance(old, np.ndarray) and is_float(old) and old.size and np.shape(new) == old.shape):
        return 0, 0
    while old.ndim > 2 and old.shape[-1] == 1:
        new, old = new[..., 0], old[..., 0]
    if not (old.ndim and old.shape[-1] > 1 and _holds_scores(graph, position, old.ndim)):
        return 0, 0
    agree = widened(new).argmax(axis=-1) == widened(old).argmax(axis=-1)
    return int(np.count_nonzero(agree)), int(agree.size)


def _holds_scores(graph: onnx.GraphProto, position: int, rank: int) -> bool:
    name = graph.output[position].name
    # At rank 4, the classes of a segmentation may lie along any axis.
    if rank > 3 or _OTHER.search(text_of(name)):
        return False
    if _SCORES.search(text_of(name)):
        return True
    producers = {output: node for node in graph.node for output in node.output}
    for _ in range(_MOST_STEPS):
        node = producers.get(name)
        if node is None or node.op_type not in _AFTER_A_HEAD:
            return node is not None and (node.op_type in _SOFTMAXES or (rank < 3 and node.op_type in _HEADS))
        name = next((source for source in node.input if source in producers), "")
    return False
