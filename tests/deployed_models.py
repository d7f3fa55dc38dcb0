"""Small models that are right, or wrong, only in some way of running them."""

import numpy as np
import onnx
import openvino as ov
from openvino import opset13 as ops
from small_models import noise

ROWS = "(float[batch,8] x) => (float[batch,8] y)"


def model_of(steps, ports=ROWS, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {ports} {{ {steps} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def by_row(ports=ROWS):
    return model_of("h = MatMul(x, w) y = Tanh(h)", ports, w=noise(8, 8) / 4)


def mixes_rows(ports=ROWS):
    """Like `by_row` at a batch of 1."""
    steps = "mean = ReduceMean<axes=[0]>(x) sum = Add(x, mean) z = Div(sum, two) h = MatMul(z, w) y = Tanh(h)"
    return model_of(steps, ports, w=noise(8, 8) / 4, two=np.float32(2))


def dynamic_int8(weights, ports=ROWS):
    steps = """q, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero) f = Cast<to=1>(p)
               y = Mul(f, scale)"""
    return model_of(steps, ports, w=weights.astype(np.int8))


def rotary():
    """OpenVINO 2026.5.1 loses the rotary size of this operator in its compile cache."""
    angles = np.outer(np.arange(64), [1, 0.3, 0.1, 0.01]).astype(np.float32)
    ports = "(float[batch,2,length,8] x, int64[batch,length] position_ids) => (float[batch,2,length,8] y)"
    steps = "h = Neg(x) y = RotaryEmbedding(h, cos, sin, position_ids)"
    return model_of(steps, ports, 23, cos=np.cos(angles), sin=np.sin(angles))


def save_ir(path, model, **runtime_options):
    model = model if isinstance(model, ov.Model) else ov.Core().read_model(model.SerializeToString())
    for name, value in runtime_options.items():
        model.set_rt_info(value, ["runtime_options", name])
    path.parent.mkdir(parents=True, exist_ok=True)
    ov.save_model(model, path, compress_to_fp16=False)


def attention_with_state(outlier=0.0):
    """A decoder whose attention the CPU fuses with its state. Each key has the outlier, so no answer depends on it."""
    ids, beam = ops.parameter([-1, -1], np.int64, name="input_ids"), ops.parameter([-1], np.int32, name="beam_idx")
    zero = np.int64(0)
    hidden = ops.gather(ops.constant(noise(50, 32)), ids, zero)
    query, key, value = (
        ops.unsqueeze(ops.matmul(hidden, noise(32, 32, seed=n) / 4, False, False), [1]) for n in range(3)
    )
    key = ops.add(key, np.float32([outlier, *[0] * 31]))
    rows = ops.gather(ops.shape_of(ids), [0], zero)
    nothing = ops.broadcast(np.float32(0), ops.concat([rows, ops.constant(np.int64([1, 0, 32]))], 0))
    kept, sinks = [], []
    for name, fresh in {"key": key, "value": value}.items():
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = ov.PartialShape([-1, 1, -1, 32]), ov.Type.f32, name
        state = ov.op.util.Variable(info)
        kept.append(ops.concat([ops.gather(ops.read_value(nothing, state), beam, zero), fresh], 2))
        sinks.append(ops.assign(kept[-1], state))
    new, total = (ops.gather(ops.shape_of(tensor), np.int64(2), zero) for tensor in (query, kept[0]))
    asking = ops.unsqueeze(ops.range(ops.subtract(total, new), total, np.int64(1), "i64"), [1])
    is_past = ops.unsqueeze(ops.greater_equal(asking, ops.range(zero, total, np.int64(1), "i64")), [0, 1])
    mixed = ops.scaled_dot_product_attention(query, *kept, ops.select(is_past, np.float32(0), np.float32(-1e9)))
    logits = ops.matmul(ops.squeeze(mixed, [1]), noise(32, 50), False, False)
    for node, name in ((ids, "input_ids"), (beam, "beam_idx"), (logits, "logits")):
        node.output(0).get_tensor().set_names({name})
    return ov.Model([ops.result(logits)], sinks, [ids, beam])
