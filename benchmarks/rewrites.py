"""Rewrites every model in three ways, and compares each copy with the original, without test data.

Two rewrites are harmless. One passes the first output through an Identity, which the comparison sees through. The other
negates it twice, so both versions must run. The harmful one scales floats by 1.05, adds 1 to integers and negates
booleans.
"""

import argparse
import copy
import re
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


def passed_on(source, port):
    return [helper.make_node("Identity", [source], [port.name])]


def negated_twice(source, port):
    operator = "Not" if port.type.tensor_type.elem_type == TensorProto.BOOL else "Neg"
    negated = f"{source} negated"
    return [helper.make_node(operator, [source], [negated]), helper.make_node(operator, [negated], [port.name])]


def harmful(source, port):
    kind = port.type.tensor_type.elem_type
    if kind == TensorProto.BOOL:
        return [helper.make_node("Not", [source], [port.name])]
    operator, operand = ("Mul", 1.05) if kind in FLOATS else ("Add", 1)
    value = numpy_helper.from_array(np.array(operand, helper.tensor_dtype_to_np_dtype(kind)))
    constant = helper.make_node("Constant", [], [f"{source} operand"], value=value)
    return [constant, helper.make_node(operator, [source, constant.output[0]], [port.name])]


EXPECTED = {passed_on: "ok", negated_twice: "ok", harmful: "changed"}


def takes_rewrites(model):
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


def main(corpus, paths, work):
    for path in paths:
        original = onnx.load(path)
        if not takes_rewrites(original):
            continue
        copies = {rewrite.__name__: rewritten(original, rewrite) for rewrite in EXPECTED}
        for name, model in (copies | {"original": original}).items():
            (work / name / path.parent.relative_to(corpus)).mkdir(parents=True)
            onnx.save(model, work / name / path.relative_to(corpus))
    for rewrite, expected in EXPECTED.items():
        name = rewrite.__name__
        flags = ["--against", "original", "--cache-dir", "cache", "--out", f"{name}-out", "--explain-budget", 0]
        done = measure([*OVACTION, "run", name, *flags], cwd=work)
        assert done.code in (0, 1), done.output
        models = models_of(work / f"{name}-out")
        print(f"{name}, {len(models)} models: {dict(Counter(model['verdict'] for model in models))}")
        for model in models:
            if model["verdict"] not in (expected, "known"):
                print(f"  {model['verdict']}: {model['id']}: {evidence(model)}")


def evidence(model):
    """Tells a difference that was seen from outputs that couldn't be compared."""
    difference = (model["change"] or {}).get("difference") or {}
    moved = [output for output in difference.get("outputs", []) if not output.get("same")]
    seen = [output.get("problem") or f"drift {output['drift']:.2g} on {output['data_set']}" for output in moved]
    return (difference.get("problem") or "; ".join(seen) or model["message"])[:150]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="take the models whose paths match")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth of them")
    options = parser.parse_args()
    root = options.corpus.resolve()
    found = [path for path in sorted(root.rglob("*.onnx")) if re.search(options.only, str(path.relative_to(root)))]
    with tempfile.TemporaryDirectory() as folder:
        main(root, found[:: options.every], Path(folder))
