"""tight_memory.py [LIMIT]: three 2 GB models on two workers, in a cgroup with room for one (5G). Needs root."""

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import OVACTION, measure, models_of
from onnx import helper, numpy_helper

SIDE, LAYERS = 8192, 8


def write_model(folder, seed):
    (folder / "test_data_set_0").mkdir(parents=True)
    random, weights = np.random.default_rng(seed), []
    given = expected = random.random((1, SIDE), np.float32)
    with (folder / "weights").open("wb") as file:
        for layer in range(LAYERS):
            matrix = random.random((SIDE, SIDE), np.float32) * np.float32(2 / SIDE)
            weights.append(onnx.TensorProto(name=f"w{layer}", data_type=1, dims=matrix.shape, data_location=1))
            for key, value in {"location": "weights", "offset": file.tell(), "length": matrix.nbytes}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            matrix.tofile(file)
            expected = expected @ matrix
    nodes = [helper.make_node("MatMul", [f"t{layer}", f"w{layer}"], [f"t{layer + 1}"]) for layer in range(LAYERS)]
    ports = [[helper.make_tensor_value_info(f"t{layer}", 1, given.shape)] for layer in (0, LAYERS)]
    graph = helper.make_graph(nodes, "large", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    for name, array in (("input", given), ("output", expected)):
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}_0.pb")


def own_cgroup():
    """This process's memory cgroup, and the name of the file with its limit."""
    groups = Path("/proc/self/cgroup").read_text()
    if old := re.search(r":memory:/(.*)", groups):
        return Path("/sys/fs/cgroup/memory", old[1]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup", re.search(r"0::/(.*)", groups)[1]), "memory.max"


def main(limit="5G"):
    parent, limit_file = own_cgroup()
    group = parent / f"ovaction-benchmark-{os.getpid()}"
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for seed in range(3):
            write_model(work / f"zoo/{seed}", seed)
        group.mkdir()
        try:
            (group / limit_file).write_text(limit)
            command = [*OVACTION, "run", "zoo", "--jobs", "2", "--cache-dir", "cache", "--out", "out"]
            run = measure(command, cwd=work, preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
            events = "".join(
                path.read_text() for path in group.glob("memory.*") if path.suffix in (".events", ".oom_control")
            )
        finally:
            group.rmdir()
        for model in models_of(work / "out"):
            print(f"{model['id']}: {model['status']} at {model['stage']}, peak {model['peak_memory'] / 2**30:.1f} GiB")
    print(f"limit {limit}: exit code {run.code}, {re.search(r'oom_kill ([0-9]+)', events)[1]} killed for memory")
    return run.code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
