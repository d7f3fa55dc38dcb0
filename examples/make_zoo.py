"""Writes examples/zoo, which passes, and examples/faulty, in which OpenVINO 2026.5.1 gets a node wrong."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)
node = helper.make_node


def noise(*shape):
    return RANDOM.normal(0, 0.5, shape).astype(np.float32)


def save(folder, nodes, given, shape, weights, with_data=True, **options):
    """The model leads from "x", which is like `given`, to "y", which has `shape`."""
    kind = helper.np_dtype_to_tensor_dtype(given.dtype)
    inputs = [helper.make_tensor_value_info("x", kind, ["batch", *given.shape[1:]])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", *shape])]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, folder.name, inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if with_data:
        (folder / "test_data_set_0").mkdir()
        (expected,) = ReferenceEvaluator(model).run(None, {"x": given})
        onnx.save_tensor(numpy_helper.from_array(given, "x"), folder / "test_data_set_0/input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(expected, "y"), folder / "test_data_set_0/output_0.pb")
    onnx.save(model, folder / "model.onnx", **options)


features = [node("Conv", ["x", "filters"], ["a"], "conv", pads=[1] * 4), node("Relu", ["a"], ["b"], "relu")]
head = [node("GlobalAveragePool", ["b"], ["c"]), node("Flatten", ["c"], ["d"]), node("Softmax", ["d"], ["y"])]
save(HERE / "zoo/classifier", features + head, noise(1, 3, 8, 8), [4], {"filters": noise(4, 3, 3, 3)})

dense = [node("MatMul", ["x", "matrix"], ["a"]), node("Sigmoid", ["a"], ["y"])]
external = {"save_as_external_data": True, "location": "weights.bin"}
save(HERE / "zoo/external-weights", dense, noise(1, 32), [16], {"matrix": noise(32, 16)}, **external)

embed = [node("Gather", ["table", "x"], ["a"]), node("Tanh", ["a"], ["y"])]
save(HERE / "zoo/no-test-data", embed, np.zeros((1, 8), np.int64), [8, 4], {"table": noise(50, 4)}, with_data=False)

shrink = [
    node("Resize", ["b", "", "", "size"], ["c"], "shrink", mode="linear", antialias=1),
    node("Tanh", ["c"], ["y"]),
]
weights = {"filters": noise(4, 3, 3, 3), "size": np.array([1, 4, 3, 3])}
save(HERE / "faulty/thumbnail", features + shrink, noise(1, 3, 8, 8), [4, 3, 3], weights)
