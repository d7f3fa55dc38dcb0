"""Builds small models and zoos, and runs the real command on them."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node
tensor = numpy_helper.from_array
X = np.array([[1.5, -2, 3], [0.25, 5, -6]], np.float32)
W = np.array([[2, 3, 4], [5, 6, 7]], np.float32)
PASSED = ("passed", "compare", None)
MISMATCH = ("failed", "compare", "mismatch")
BAD_DATA = ("failed", "execute", "bad-test-data")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"5" * 64 + b"\nsize 24\n"


def value(name, like=X, shape=None):
    kind = helper.np_dtype_to_tensor_dtype(like.dtype)
    return helper.make_tensor_value_info(name, kind, like.shape if shape is None else shape)


def graph_model(nodes, inputs=None, outputs=None, weights=(), opset=17, **more):
    """By default from `x` to `y`, both like X."""
    graph = helper.make_graph(
        nodes, "test", [value("x")] if inputs is None else inputs, outputs or [value("y")], weights
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("custom", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **more)


def one_op(op="Neg", like=X, opset=17, **attributes):
    return graph_model([node(op, ["x"], ["y"], **attributes)], [value("x", like)], [value("y", like)], opset=opset)


def times(weights):
    return graph_model([node("Mul", ["x", "w"], ["y"])], weights=[weights])


def stored_in(location, like=W, name="w", **keys):
    kind = helper.np_dtype_to_tensor_dtype(like.dtype)
    stored = TensorProto(name=name, data_type=kind, dims=like.shape, data_location=TensorProto.EXTERNAL)
    for key, text in ({"location": location} | keys).items():
        stored.external_data.add(key=key, value=str(text))
    return stored


def endless_loop():
    flag, step = np.array(True), np.array(0, np.int64)
    body = helper.make_graph(
        [node("Identity", ["c"], ["c2"]), node("Cos", ["v"], ["v2"])],
        "forever",
        [value("i", step), value("c", flag), value("v")],
        [value("c2", flag), value("v2")],
    )
    return graph_model([node("Loop", ["", "on", "x"], ["y"], body=body)], weights=[tensor(flag, "on")])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        content = content.encode()
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path


def write_set(folder, inputs, outputs):
    for kind, arrays in {"input": inputs, "output": outputs}.items():
        for index, array in enumerate(arrays):
            write(folder / f"{kind}_{index}.pb", tensor(array) if isinstance(array, np.ndarray) else array)


def add(folder, model, inputs=(), outputs=()):
    write(folder / "model.onnx", model)
    write_set(folder / "test_data_set_0", inputs, outputs)
    return folder


def add_good(folder):
    return add(folder, one_op(), [X], [-X])


def add_wrong(folder):
    return add(folder, one_op(), [X], [-X * np.float32(1.1)])


def add_unsupported(folder):
    return add(folder, one_op("Unheard", domain="custom"), [X], [X])


@dataclass
class Finished:
    code: int
    output: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def models(self):
        """By id, without a closing /model.onnx."""
        return {model["id"].removesuffix("/model.onnx"): model for model in self.results["models"]}

    @property
    def outcomes(self):
        return {name: (model["status"], model["stage"], model["reason"]) for name, model in self.models.items()}

    @property
    def verdicts(self):
        return {name: model["verdict"] for name, model in self.models.items()}


def command(*arguments):
    return [sys.executable, "-m", "ovaction", *map(str, arguments)]


def ovaction(cwd, *arguments, env=None):
    """Runs the command in `cwd`, with its cache in `cwd/.cache`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cwd / ".cache")} | (env or {})
    done = subprocess.run(command(*arguments), cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert "Traceback" not in done.stderr, done.stderr
    out = arguments[arguments.index("--out") + 1] if "--out" in arguments else "ovaction-report"
    return Finished(done.returncode, done.stdout + done.stderr, cwd / out)
