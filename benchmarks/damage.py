"""How much damage to a model's weights a recording catches.

damage.py variants MINILM FOLDER   writes MiniLM in fp16 and in int4 (needs the package onnx-ir)
damage.py run MODEL...             records each model, damages it in twelve seeded ways, and tests each copy
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measure import OVACTION, measure, models_of
from onnx import numpy_helper

PRODUCTS = {"MatMul", "Gemm", "Conv", "MatMulInteger", "ConvInteger", "MatMulNBits", "DequantizeLinear"}
MUST_CATCH = 0.02


def variants(minilm, folder):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer, QuantFormat
    from onnxruntime.transformers.float16 import convert_float_to_float16

    # A blocked DequantizeLinear needs opset 21.
    newer = onnx.version_converter.convert_version(onnx.load(minilm), 21)
    newer.ir_version = 10
    int4 = MatMulNBitsQuantizer(newer, block_size=32, is_symmetric=True, quant_format=QuantFormat.QDQ)
    int4.process()
    fp16 = convert_float_to_float16(onnx.load(minilm), keep_io_types=True)
    for name, model in {"minilm-fp16": fp16, "minilm-int4": int4.model.model}.items():
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        onnx.save(model, Path(folder, name, "model.onnx"))


def scaled(factor):
    return lambda values, random: values * factor


def noisy(share):
    return lambda values, random: values + random.normal(0, share * values.std(), values.shape)


def zeroed(share):
    return lambda values, random: np.where(random.random(values.shape) < share, 0, values)


def rows_swapped(share):
    def swap(values, random):
        rows = random.choice(len(values), max(2, round(share * len(values))), replace=False)
        swapped = values.copy()
        swapped[rows] = values[np.roll(rows, 1)]
        return swapped

    return swap


DAMAGES = {
    "scaled by 1.03": scaled(1.03),
    "scaled by 0.9": scaled(0.9),
    "scaled by 0.5": scaled(0.5),
    "negated": scaled(-1),
    "noise of 3%": noisy(0.03),
    "noise of 10%": noisy(0.1),
    "noise of 50%": noisy(0.5),
    "1% zeroed": zeroed(0.01),
    "10% zeroed": zeroed(0.1),
    "all zeroed": zeroed(1),
    "2% of rows swapped": rows_swapped(0.02),
    "all rows swapped": rows_swapped(1),
}


def matrices(model):
    """The weights of products. Tables of embeddings are left out, since any inputs read only some of their rows."""
    read = {name for node in model.graph.node if node.op_type in PRODUCTS for name in node.input[:2]}
    scales = {node.input[1] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    return [tensor for tensor in model.graph.initializer if tensor.name in read - scales and len(tensor.dims) > 1]


def damaged(tensor, damage, random):
    values = numpy_helper.to_array(tensor)
    wide = values.astype(np.float64)
    changed = damage(wide, random)
    if "float" not in values.dtype.name:
        changed = np.clip(changed.round(), wide.min(), wide.max())
    return numpy_helper.from_array(changed.astype(values.dtype), tensor.name)


def outputs_of(path, sets):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return [output.astype(np.float64) for inputs in sets for output in session.run(None, inputs)]


def recorded_inputs(folder):
    sets = [[onnx.load_tensor(file) for file in found.glob("input_*.pb")] for found in folder.glob("test_data_set_*")]
    return [{tensor.name: numpy_helper.to_array(tensor) for tensor in tensors} for tensors in sets]


def outcome(work):
    done = measure([*OVACTION, "run", "zoo", "--cache-dir", "cache", "--out", "out", "--explain-budget", 0], cwd=work)
    assert done.code in (0, 1), done.output
    return models_of(work / "out")[0]["reason"] or "passed"


def run(work, source):
    path = work / "zoo/model.onnx"
    path.parent.mkdir()
    shutil.copyfile(source, path)
    recording = measure([*OVACTION, "record", "zoo", "--cache-dir", "cache"], cwd=work)
    assert recording.code == 0, recording.output
    print(f"{source}\n  {recording.output.strip()}\n  undamaged: {outcome(work)}", flush=True)
    model, sets = onnx.load(path), recorded_inputs(path.parent)
    sound, caught, missed = outputs_of(path, sets), [], []
    for seed, (name, damage) in enumerate(DAMAGES.items()):
        random, candidates = np.random.default_rng(seed), matrices(model)
        tensor = candidates[random.integers(len(candidates))]
        original = tensor.SerializeToString()
        tensor.CopyFrom(damaged(tensor, damage, random))
        onnx.save(model, path)
        tensor.ParseFromString(original)
        pairs = zip(outputs_of(path, sets), sound, strict=True)
        moved = max(np.linalg.norm(new - old) / np.linalg.norm(old) for new, old in pairs)
        found = outcome(work)
        (missed if found == "passed" else caught).append(moved)
        print(f"  {tensor.name} {name}: moves an output by {moved:.2%}; {found}", flush=True)
    serious = sum(moved >= MUST_CATCH for moved in missed)
    print(f"  caught: {len(caught)} of {len(DAMAGES)}; missed at {MUST_CATCH:.0%} or more: {serious}", end="; ")
    print(f"largest missed: {max(missed, default=0):.2%}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["variants", minilm, folder]:
            variants(minilm, folder)
        case ["run", *sources] if sources:
            for source in sources:
                with tempfile.TemporaryDirectory() as folder:
                    run(Path(folder), source)
        case _:
            sys.exit(__doc__)
