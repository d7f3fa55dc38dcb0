"""Picks the first inputs that are valid for a model. The reference decides, by running them."""

from collections.abc import Iterator

import numpy as np
import onnx

from ovaction.worker.compare import is_float
from ovaction.worker.datasets import Value, fits
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.reference import Reference
from ovaction.worker.graph import declared_shape

_POOLS = {"MaxPool", "AveragePool", "LpPool"}


def first_valid(
    candidates: Iterator[list[Value]], model: onnx.ModelProto, reference: Reference
) -> tuple[list[Value], list[Value]]:
    """The inputs and their outputs. Raises a Fault with the reference's objection if none will do."""
    graph, count = model.graph, len(model.graph.output)
    pools = [node for node in graph.node if node.op_type in _POOLS and node.input]
    shapes = [f"ovaction shape {index}" for index in range(len(pools))]
    graph.node.extend(
        onnx.helper.make_node("Shape", p.input[:1], [name]) for p, name in zip(pools, shapes, strict=True)
    )
    graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None) for name in shapes)
    try:
        session = reference.open(model)
    finally:
        del graph.node[len(graph.node) - len(pools) :], graph.output[count:]
    objection = None
    second_best: dict[bool, tuple[list[Value], list[Value]]] = {}
    for inputs in candidates:
        try:
            values = session(inputs)
        except Exception as error:
            objection = objection or fault_from(error, "no-inputs")
            continue
        outputs = values[:count]
        arrays = [
            (v, declared_shape(p)) for v, p in zip(outputs, graph.output, strict=True) if isinstance(v, np.ndarray)
        ]
        if not all(map(_window_fits, pools, values[count:])):
            objection = objection or Fault("no-inputs", "a pooling window is larger than what reaches it")
        elif any(is_float(value) and np.isnan(value).any() for value, _ in arrays):
            objection = objection or Fault("no-inputs", "the reference gives NaN")
        else:
            is_empty = not all(value.size for value, _ in arrays)
            if not is_empty and all(shape is None or fits(value.shape, shape) for value, shape in arrays):
                return inputs, outputs
            # Exporters often declare wrong output shapes, and a detector may find nothing, so these may have to do.
            second_best.setdefault(is_empty, (inputs, outputs))
    if second_best:
        return second_best[min(second_best)]
    assert objection, "there is always a candidate"
    raise objection


def _window_fits(pool: onnx.NodeProto, shape: Value) -> bool:
    """ONNX Runtime pools an image that is smaller than the window. ONNX gives that no result, and OpenVINO refuses."""
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in pool.attribute}
    kernel = np.array(attributes["kernel_shape"])
    padding = np.reshape(attributes.get("pads", [0, 0]), (2, -1)).sum(axis=0)
    window = (kernel - 1) * np.array(attributes.get("dilations", 1)) + 1
    return attributes.get("auto_pad", b"").startswith(b"SAME") or bool((window <= shape[2:] + padding).all())
