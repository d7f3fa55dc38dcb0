"""rewrites.py CORPUS: rewrites every model in two ways, and compares each copy with the original, without test data.

A harmless rewrite passes the first output through an Identity. A harmful one scales floats by 1.05, adds 1 to integers
and negates booleans.
"""

import copy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from measure import OVACTION, measure, models_of
from onnx import TensorProto, helper, numpy_helper

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
INTEGERS = (TensorProto.INT32, TensorProto.INT64)
OLDEST_OPSET = 7  # before it, Mul and Add don't broadcast


def harmless(source, port):
    return [helper.make_node("Identity", [source], [port.name])]


def harmful(source, port):
    kind = port.type.tensor_type.elem_type
    if kind == TensorProto.BOOL:
        return [helper.make_node("Not", [source], [port.name])]
    operator, operand = ("Mul", 1.05) if kind in FLOATS else ("Add", 1)
    value = numpy_helper.from_array(np.array(operand, helper.tensor_dtype_to_np_dtype(kind)))
    constant = helper.make_node("Constant", [], [f"{source} operand"], value=value)
    return [constant, helper.make_node(operator, [source, constant.output[0]], [port.name])]


def takes_both_rewrites(model):
    graph, port = model.graph, model.graph.output[0]
    opsets = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    is_read = any(port.name in node.input for node in graph.node)
    is_computed = any(port.name in node.output for node in graph.node)
    has_plain_type = port.type.tensor_type.elem_type in (*FLOATS, *INTEGERS, TensorProto.BOOL)
    return is_computed and not is_read and has_plain_type and max(opsets, default=0) >= OLDEST_OPSET


def rewritten(original, rewrite):
    """A copy whose first output is rewritten."""
    model = copy.deepcopy(original)
    graph, port = model.graph, model.graph.output[0]
    maker = next(node for node in graph.node if port.name in node.output)
    source = f"{port.name} before"
    maker.output[list(maker.output).index(port.name)] = source
    graph.node.extend(rewrite(source, port))
    return model


def main(corpus, work):
    for path in sorted(corpus.rglob("*.onnx")):
        original = onnx.load(path)
        if not takes_both_rewrites(original):
            continue
        copies = {rewrite.__name__: rewritten(original, rewrite) for rewrite in (harmless, harmful)}
        for name, model in (copies | {"original": original}).items():
            (work / name / path.parent.relative_to(corpus)).mkdir(parents=True)
            onnx.save(model, work / name / path.relative_to(corpus))
    for name, expected in (("harmless", "ok"), ("harmful", "changed")):
        flags = ["--against", "original", "--cache-dir", "cache", "--out", f"{name}-out", "--explain-budget", 0]
        done = measure([*OVACTION, "run", name, *flags], cwd=work)
        assert done.code in (0, 1), done.output
        models = models_of(work / f"{name}-out")
        print(f"{name}, {len(models)} models: {dict(Counter(model['verdict'] for model in models))}")
        for model in models:
            if model["verdict"] not in (expected, "known"):
                print(f"  {model['verdict']}: {model['id']}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
