"""Small models from ONNX's text syntax, for comparing two versions."""

import numpy as np
import onnx

from ovaction.worker.model.graph import reads

W = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
V = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32)
PORTS = "(float[n,8] x) => (float[n,8] y)"


def parsed(steps="h = MatMul(x, w) y = Tanh(h)", ports=PORTS, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {ports} {{ {steps} }}')
    read = {name for node in model.graph.node for name in reads(node)}
    for name, values in ({"w": W} | weights).items():
        if name in read:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def only(difference):
    assert difference.problem is None
    (output,) = difference.outputs
    return output


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
