"""What differs between two ONNX graphs. Weights are known by their digests, and are never loaded."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
from onnx import TensorProto, numpy_helper

from ovaction.records.changes import GraphDifference
from ovaction.sources.layout import may_be_ir
from ovaction.text import one_line
from ovaction.worker.model.computation import computation_digest
from ovaction.worker.model.external_data import External
from ovaction.worker.model.graph import operators_of, subgraphs, tensors_in, text_of, with_nested
from ovaction.worker.model.ir_file import read_ir
from ovaction.worker.model.ir_operators import layer_counts
from ovaction.worker.model.operators import VARYING_WORK, names
from ovaction.worker.model.skeleton import read_skeleton

_LISTED_WEIGHTS = 8
_DIGEST_BYTES = 32
_MOST_SIZES = 8
_VARYING_WORK = VARYING_WORK | names("Ceil Floor Round")
_CHUNK = 2**22
# Exporters rename and regroup these at will: they hold shapes, axes and switches.
_NOT_WEIGHTS = (TensorProto.INT64, TensorProto.BOOL)


@dataclass(frozen=True)
class Outline:
    """A model in which each tensor's `raw_data` is a digest of its type, shape and values."""

    proto: onnx.ModelProto
    weights: dict[str, bytes]
    is_ir: bool

    @functools.cached_property
    def digest(self) -> bytes:
        """Of all that can shape an output."""
        return computation_digest(self.proto)


def outline_of(path: str) -> Outline:
    """For a validated IR or binary ONNX model."""
    proto = read_ir(path).proto if may_be_ir(path) else read_skeleton(path, onnx.ModelProto, digests=True)
    for tensor in tensors_in(proto):
        content = _digest_of_values(tensor, path) + f"{tensor.data_type} {list(tensor.dims)}".encode()
        for field, _ in tensor.ListFields():
            if field.name not in ("name", "data_type", "dims"):
                tensor.ClearField(field.name)
        tensor.raw_data = hashlib.sha256(content).digest()
    weights = {text_of(name): t.raw_data for name, t in _constants(proto) if t.data_type not in _NOT_WEIGHTS}
    return Outline(proto, weights, may_be_ir(path))


def weights_only_in(model: Outline, other: Outline) -> list[str]:
    """Those with values that the other lacks: under that name where both use the same names, else under any."""
    if model.weights.keys() == other.weights.keys():
        return [name for name, digest in model.weights.items() if digest != other.weights[name]]
    known = set(other.weights.values())
    return [name for name, digest in model.weights.items() if digest not in known]


def graph_difference(old: Outline, new: Outline) -> GraphDifference:
    if old.is_ir != new.is_ir:
        return GraphDifference()  # conversion rewrites every operator, and rounds, folds and renames the weights
    changed, counts_of = weights_only_in(new, old), layer_counts if new.is_ir else _operator_counts
    return GraphDifference(
        opsets=_differing(_opsets(old.proto), _opsets(new.proto)),
        operators=_differing(counts_of(old.proto), counts_of(new.proto)),
        changed_weights=tuple(one_line(name, 200) for name in changed[:_LISTED_WEIGHTS]),
        changed_weight_count=len(changed),
        weight_count=len(new.weights),
    )


def does_the_same_work(old: Outline, new: Outline) -> bool:
    """Whether only the values of weights differ, in a graph where no value decides how much is computed."""
    is_fixed = _VARYING_WORK.isdisjoint(node.op_type for node in new.proto.graph.node) and not new.proto.functions
    return is_fixed and old.is_ir == new.is_ir and _without_weights(old) == _without_weights(new)


def _without_weights(outline: Outline) -> bytes:
    """A few values may be sizes or scales, so those stay."""
    proto = onnx.ModelProto()
    proto.CopyFrom(outline.proto)
    for tensor in tensors_in(proto):
        if tensor.data_type not in _NOT_WEIGHTS and math.prod(tensor.dims) > _MOST_SIZES:
            tensor.raw_data = f"{tensor.data_type} {list(tensor.dims)}".encode()
    return computation_digest(proto)


def _digest_of_values(tensor: TensorProto, path: str) -> bytes:
    """The same whether they are stored raw, in a typed field or in another file."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return _digest_of_external(External(path, tensor))
    # So many values can't fit in so few bytes, so read_skeleton has put their digest there.
    if len(tensor.raw_data) == _DIGEST_BYTES and math.prod(tensor.dims) > 8 * _DIGEST_BYTES:
        return tensor.raw_data
    if tensor.HasField("raw_data"):
        return hashlib.sha256(tensor.raw_data).digest()
    try:
        plain = numpy_helper.from_array(numpy_helper.to_array(tensor))
    except Exception:
        plain = tensor
    return hashlib.sha256(plain.raw_data or plain.SerializeToString()).digest()


def _digest_of_external(external: External) -> bytes:
    digest, left = hashlib.sha256(), external.size
    with open(external.path, "rb") as file:
        file.seek(int(external.keys.get("offset", 0)))
        while chunk := file.read(min(left, _CHUNK)):
            digest.update(chunk)
            left -= len(chunk)
    return digest.digest()


def _constants(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in model.graph.initializer)
    yield from ((sparse.values.name, sparse.values) for sparse in model.graph.sparse_initializer)
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in with_nested(nodes):
            yield from ((tensor.name, tensor) for graph in subgraphs(node) for tensor in graph.initializer)
            if node.op_type == "Constant" and node.output:
                yield from ((node.output[0], attribute.t) for attribute in node.attribute if attribute.HasField("t"))


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    """Of the domains that a node uses."""
    return {one_line(operator.domain, 200): operator.opset for operator in operators_of(model) if operator.opset}


def _operator_counts(model: onnx.ModelProto) -> dict[str, int]:
    counts = Counter[str]()
    for operator in operators_of(model):
        counts[operator.op_type if operator.domain == "ai.onnx" else operator.name] += operator.count
    return counts


def _differing(old: dict[str, int], new: dict[str, int]) -> dict[str, tuple[int, int]]:
    pairs = {key: (old.get(key, 0), new.get(key, 0)) for key in sorted({*old, *new})}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
