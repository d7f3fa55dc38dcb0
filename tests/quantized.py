"""A seeded network in float, and int8 copies of it in which chosen layers are damaged."""

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as ops
from labelled import put, table
from onnx import helper, numpy_helper
from zoos import write

WIDTH, CLASSES, DEPTH = 16, 4, 8
NAMES = [f"fc{number}" for number in range(DEPTH)]
# The factor of the input's range, and the levels that the weights have on each side. 63 saturate on no CPU.
FAULTS = {None: (1, 63), "clipped": (0.15, 63), "wide": (100, 63), "weights": (1, 1)}


class Network:
    """Residual layers `x + Relu(MatMul(x, w) + b)`, of which the last is a plain head."""

    def __init__(self, seed=0, samples=40):
        random = np.random.default_rng(seed)
        self.weights = [random.normal(0, 0.12, (WIDTH, WIDTH)).astype(np.float32) for _ in NAMES]
        self.weights[-1] = random.normal(size=(WIDTH, CLASSES)).astype(np.float32)
        self.biases = [random.normal(-0.1, 0.1, each.shape[1]).astype(np.float32) for each in self.weights]
        self.rows = values = random.normal(size=(samples, WIDTH)).astype(np.float32)
        self.peaks = []
        for weights, bias in zip(self.weights, self.biases, strict=True):
            self.peaks.append(float(np.abs(values).max()))
            scores = values @ weights + bias
            values = values + np.maximum(scores, 0) if scores.shape == values.shape else scores
        self.biases[-1] -= values.mean(axis=0)
        self.scores = values - values.mean(axis=0)

    def write_samples(self, path, labelled=True):
        header = ",".join([*(f"f{number}" for number in range(WIDTH)), *["label"] * labelled])
        rows = [[*row, *[label] * labelled] for row, label in zip(self.rows, self.scores.argmax(axis=1), strict=True)]
        return put(path, table(header, rows))

    def _quantized(self, number, faults, factors=1):
        """The step of the layer's input, its weights as integers, and their step."""
        factor, levels = FAULTS[faults.get(NAMES[number])]
        weights = (self.weights[number].T / factors).T
        step = np.float32(np.abs(weights).max() / levels)
        return np.float32(self.peaks[number] * factor / 127), np.round(weights / step).astype(np.int8), step

    def write_onnx(self, path, faults=None):
        """In float where `faults` is None."""
        nodes, constants, x = [], {"zero": np.int8(0)}, "x"

        def node(kind, name, *inputs):
            nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name))
            return f"{name}_out"

        for number, name in enumerate(NAMES):
            constants |= {f"{name}.w": self.weights[number], f"{name}.b": self.biases[number]}
            operands = x, f"{name}.w"
            if faults is not None:
                constants |= zip(
                    (f"{name}.xs", f"{name}.w", f"{name}.ws"), self._quantized(number, faults), strict=True
                )
                levels = node("QuantizeLinear", f"{name}/q", x, f"{name}.xs", "zero")
                operands = (
                    node("DequantizeLinear", f"{name}/dq", levels, f"{name}.xs", "zero"),
                    node("DequantizeLinear", f"{name}/dq_w", f"{name}.w", f"{name}.ws"),
                )
            scores = node("Add", f"{name}_bias", node("MatMul", name, *operands), f"{name}.b")
            x = scores if name == NAMES[-1] else node("Add", f"{name}_sum", x, node("Relu", f"{name}_relu", scores))
        nodes[-1].output[0] = x = "logits"
        ports = [helper.make_tensor_value_info(*one) for one in (("x", 1, [1, WIDTH]), (x, 1, [1, CLASSES]))]
        weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
        graph = helper.make_graph(nodes, "network", ports[:1], ports[1:], weights)
        return write(path, helper.make_model(graph, ir_version=9, opset_imports=[onnx.OperatorSetIdProto(version=19)]))

    def write_ir(self, path, source, faults, smooth=False):
        """As NNCF makes it: transposed weights, corrected biases, and with `smooth` channels that are rescaled."""
        model = ov.Core().read_model(source)
        named = {operation.get_friendly_name(): operation for operation in model.get_ops()}
        for number, name in enumerate(NAMES):
            factors = np.float32(np.linspace(0.4, 1, WIDTH) if smooth else np.ones(WIDTH))
            input_step, levels, step = self._quantized(number, faults, factors)
            x, low, high = named[name].input_value(0), -128 * input_step, 127 * input_step
            x = ops.fake_quantize(ops.multiply(x, factors) if smooth else x, low, high, low, high, 256)
            weights = ops.multiply(ops.convert(ops.constant(levels.T.copy()), "f32"), step)
            product = ops.matmul(x, weights, False, True, name=name)
            for reader in named[name].output(0).get_target_inputs():
                reader.replace_source_output(product.output(0))
                reader.get_node().input(1).replace_source_output(ops.constant(self.biases[number] * 1.01).output(0))
        path.parent.mkdir(parents=True, exist_ok=True)
        ov.save_model(model, path)
        return path
