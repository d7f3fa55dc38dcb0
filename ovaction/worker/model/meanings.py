"""What each output of a model holds, as far as its name and the nodes that make it tell."""

import re
from dataclasses import dataclass
from typing import Literal

import onnx

from ovaction.records.results import Interface
from ovaction.worker.model.dataflow import downstream
from ovaction.worker.model.graph import text_of, weight_names
from ovaction.worker.model.operators import PASS_THROUGH, names

_LABELS = re.compile(r"label|class|categor|pred|token|ind(ex|ices)|(^|_)ids?$", re.IGNORECASE)
_SCORES = re.compile(r"logit|prob|score|softmax|sigmoid", re.IGNORECASE)
_FEATURES = re.compile(r"embed|hidden|feat|pool|state|present|box|latent", re.IGNORECASE)
_QUANTITIES = re.compile(r"box|coord|point|count|num_|score|len", re.IGNORECASE)

_CHOOSERS = names("ArgMax ArgMin TopK NonMaxSuppression LabelEncoder CategoryMapper")
_SOFTMAXES = names("Softmax LogSoftmax")
_PROBABILITIES = names("Softmax Sigmoid HardSigmoid")
_HEADS = names("Gemm MatMul QGemm QLinearMatMul MatMulInteger Conv Sigmoid")
_AFTER_A_HEAD = names("Add Mul Cast Identity Reshape Flatten Squeeze QuantizeLinear DequantizeLinear")
_MOST_STEPS = 6


@dataclass(frozen=True)
class OutputMeaning:
    """`labels` are whole numbers or strings that name something, so that 905 for 900 is as wrong as 0 would be."""

    kind: Literal["labels", "scores", "features", "numbers"]
    made_by: Literal["softmax", "head", "other"] = "other"
    is_probability: bool = False  # it comes straight from a softmax or a sigmoid
    is_logit: bool = False  # by its name

    def holds_class_scores(self, rank: int) -> bool:
        """Whether the last axis scores classes. At rank 4, those of a segmentation may lie along any axis."""
        if rank > 3 or self.kind == "features":
            return False
        return self.kind == "scores" or self.made_by == "softmax" or (self.made_by == "head" and rank < 3)


def meanings_of(model: onnx.ModelProto, interface: Interface) -> tuple[OutputMeaning, ...]:
    """In the order of the outputs."""
    graph = _Producers(model)
    pairs = zip(model.graph.output, interface.outputs, strict=False)
    return tuple(graph.meaning_of(value.name, port.dtype) for value, port in pairs)


class _Producers:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._nodes = {name: node for node in model.graph.node for name in node.output}
        self._weights = weight_names(model.graph)
        self._chosen = downstream(model, _chooses)

    def meaning_of(self, tensor: str, dtype: str) -> OutputMeaning:
        name = text_of(tensor)
        if self._holds_labels(tensor, dtype):
            return OutputMeaning("labels")
        if _FEATURES.search(name):
            return OutputMeaning("features")
        maker = self._behind_reshaping(tensor)
        return OutputMeaning(
            "scores" if _SCORES.search(name) else "numbers",
            self._head_of(tensor),
            is_probability=maker is not None and maker.op_type in _PROBABILITIES,
            is_logit="logit" in name.lower(),
        )

    def _holds_labels(self, tensor: str, dtype: str) -> bool:
        is_discrete = "int" in dtype or dtype in ("string", "bool") or self._is_an_index(tensor)
        if not is_discrete or _QUANTITIES.search(text_of(tensor)):
            return False
        return bool(_LABELS.search(text_of(tensor))) or tensor in self._chosen or self._is_looked_up(tensor)

    def _is_an_index(self, tensor: str) -> bool:
        """Whether it is an index that was only cast, moved about or shifted, as where all outputs must be floats."""
        for _ in self._nodes:
            node = self._nodes.get(tensor)
            if node is None or not node.input:
                break
            is_shift = node.op_type == "Add" and not self._weights.isdisjoint(node.input[1:])
            if not (is_shift or node.op_type in PASS_THROUGH):
                return node.op_type in ("ArgMax", "ArgMin") or (node.op_type == "TopK" and tensor != node.output[0])
            tensor = node.input[0]
        return False

    def _is_looked_up(self, tensor: str) -> bool:
        """Whether it comes from a table, as where one numbering of classes is mapped to another."""
        node = self._nodes.get(tensor)
        sources = {"Gather": node.input[:1], "Where": node.input[1:]}.get(node.op_type, ()) if node else ()
        return not self._weights.isdisjoint(sources)

    def _behind_reshaping(self, tensor: str) -> onnx.NodeProto | None:
        for _ in self._nodes:
            node = self._nodes.get(tensor)
            if node is None or node.op_type not in PASS_THROUGH or not node.input:
                return node
            tensor = node.input[0]
        return None

    def _head_of(self, tensor: str) -> Literal["softmax", "head", "other"]:
        for _ in range(_MOST_STEPS):
            node = self._nodes.get(tensor)
            if node is None:
                break
            if node.op_type not in _AFTER_A_HEAD:
                return "softmax" if node.op_type in _SOFTMAXES else "head" if node.op_type in _HEADS else "other"
            tensor = next((source for source in node.input if source in self._nodes), "")
        return "other"


def _chooses(node: onnx.NodeProto) -> bool:
    return node.op_type in _CHOOSERS or text_of(node.op_type).endswith("Classifier")
