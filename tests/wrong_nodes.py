"""Nodes that OpenVINO gets wrong, and how to explain them and run their reproducer."""

import contextlib
import subprocess
import sys

import numpy as np
import onnx
from deep import ROW
from msgspec.structs import replace
from zoos import node, tensor

from ovaction.cli.explain import diagnose
from ovaction.config.options import load_options
from ovaction.protocol import Explain
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tester

INPUT = np.random.default_rng(5).random(ROW.shape, np.float32)


def constant(name, values, kind=np.int64):
    return tensor(np.array(values, kind), name)


def image_fault(culprit, *constants):
    """The culprit takes a 4x16 image "a" and gives a 4x8 image "b"."""
    back = [node("Tile", ["b", "twice"], ["c"]), node("Reshape", ["c", "row"], ["after"])]
    shapes = [constant("image", [1, 1, 4, 16]), constant("twice", [1, 1, 1, 2]), constant("row", [4, 16])]
    return [node("Reshape", ["before", "image"], ["a"]), culprit, *back], [*shapes, *constants]


# Nodes that the locked OpenVINO really gets wrong. Replace one when a release mends it.
FAULTS = {
    "Resize": image_fault(
        node("Resize", ["a", "", "", "size"], ["b"], "culprit", mode="linear", antialias=1),
        constant("size", [1, 1, 4, 8]),
    ),
    "RoiAlign": image_fault(
        node(
            "RoiAlign",
            ["a", "box", "batch"],
            ["b"],
            "culprit",
            mode="max",
            output_height=4,
            output_width=8,
            sampling_ratio=2,
        ),
        constant("box", [[0, 0, 13, 3]], np.float32),
        constant("batch", [0]),
    ),
    "MaxPool": (
        [
            node("Reshape", ["before", "image"], ["a"]),
            node("MaxPool", ["a"], ["top", "b"], "culprit", kernel_shape=[2, 2], strides=[2, 2], storage_order=1),
            node("Cast", ["b"], ["c"], to=onnx.TensorProto.FLOAT),
            node("Reshape", ["c", "row"], ["d"]),
            node("Sin", ["d"], ["e"]),
            node("Add", ["before", "e"], ["after"]),
        ],
        [constant("image", [1, 1, 8, 8]), constant("row", [1, 16])],
    ),
}


def run_script(tmp_path):
    """With onnx and ovaction out of reach."""
    start = "import sys, runpy; sys.modules.update(onnx=None, ovaction=None); "
    start += "runpy.run_path(sys.argv[1], run_name='__main__')"
    return subprocess.run(
        [sys.executable, "-c", start, tmp_path / "why/repro/repro.py"], capture_output=True, text=True
    )


@contextlib.contextmanager
def explaining(zoo, folders, config=None):
    """Tests the zoo, and gives a function from an id to its diagnosis and the folder that has why/repro."""
    options = load_options(config, {"sources": [str(zoo)], "cache_dir": str(folders.mktemp("cache"))})
    with RunResources(options) as resources:
        plans, tested = gather(resources, Progress()).plans, []
        resources.prepare(plans)
        Tester(resources, tested.append, lambda _: False).test(plans)

        def explain(model_id, change_result=lambda result: result, **more):
            (one,) = (one for one in tested if one.plan.model.id == model_id)
            folder = folders.mktemp("explained")
            job = Explain(one.plan.model, one.plan.settings, change_result(one.result), str(folder / "why/repro"))
            return diagnose(resources, replace(job, **more)), folder

        yield explain
