"""Checks that a large model with external data passes, and that getting and validating it takes little memory.

    python benchmarks/large_model.py [--size 3G] [--folder DIR]

Needs about three times the size in free disk, and for the last step enough memory to run the model.
Exits with 1 if a step fails or passes its limit.
"""

import argparse
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

from ovaction.config.schema import parse_size

LIMIT_MB = 300
SIDE = 2048
LAYER_BYTES = SIDE * SIDE * 4


def write_model(folder: Path, size: int) -> None:
    """The sum of x @ W over many different W. Small whole numbers keep it exact, so every weight counts."""
    random = np.random.default_rng(0)
    x = random.integers(1, 3, (1, SIDE)).astype(np.float32)
    expected = np.zeros_like(x)
    weights, nodes = [], []
    (folder / "test_data_set_0").mkdir(parents=True)
    with (folder / "weights.bin").open("wb") as file:
        for index in range(math.ceil(size / LAYER_BYTES)):
            layer = random.integers(-1, 2, (SIDE, SIDE), np.int8).astype(np.float32)
            stored = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=layer.shape)
            stored.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": LAYER_BYTES}.items():
                stored.external_data.add(key=key, value=str(value))
            file.write(layer.tobytes())
            expected += x @ layer
            weights.append(stored)
            nodes.append(helper.make_node("MatMul", ["x", stored.name], [f"p{index}"]))
    nodes.append(helper.make_node("Sum", [node.output[0] for node in nodes], ["y"]))
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
    graph = helper.make_graph(nodes, "large", ports[0], ports[1], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for name, array in {"input_0.pb": x, "output_0.pb": expected}.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / "test_data_set_0" / name)


def measure(work: Path, command: str, source: str) -> tuple[str, float, float]:
    """The outcome, the seconds, and the peak memory in MB of ovaction and its workers together."""
    for stale in ("cache", "ovaction-report"):
        shutil.rmtree(work / stale, ignore_errors=True)
    started, peak = time.monotonic(), 0
    with (work / "log.txt").open("w") as log:
        arguments = [sys.executable, "-m", "ovaction", command, source, "--cache-dir", "cache"]
        run = psutil.Popen(arguments, cwd=work, stdout=log, stderr=subprocess.STDOUT)
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory_of([run, *run.children(recursive=True)]))
            time.sleep(0.02)
    seconds = time.monotonic() - started
    if run.returncode:
        print((work / "log.txt").read_text(), file=sys.stderr)
        return f"exit {run.returncode}", seconds, peak / 1e6
    (model,) = json.loads((work / "ovaction-report/results.json").read_text())["models"]
    return f"{model['status']} at {model['stage']}", seconds, peak / 1e6


def memory_of(processes: list[psutil.Process]) -> int:
    """Shared pages count once. The kernel's mark for each process catches a spike between two samples."""
    statuses = [Path(f"/proc/{process.pid}/status") for process in processes]
    marks = [0]
    for status in statuses:
        with suppress(OSError, IndexError):
            marks.append(int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024)
    return max(*marks, sum(int(process.memory_full_info().pss) for process in processes))


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=parse_size, default="3G", help="of the weights (3G)")
    parser.add_argument("--folder", help="where to put the temporary files")
    args = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        work = Path(name).absolute()
        write_model(work / "large", args.size)
        with tarfile.open(work / "large.tar.gz", "w:gz", compresslevel=1) as tar:
            tar.add(work / "large", "large")
        server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=str(work)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        steps = {
            "validate": ("validate", "large"),
            "download, validate": ("validate", f"{url}/large/model.onnx"),
            "download, unpack, validate": ("validate", f"{url}/large.tar.gz"),
            "run": ("run", "large"),
        }
        print(f"Weights: {(work / 'large/weights.bin').stat().st_size / 2**30:.2f} GiB. Limit: {LIMIT_MB} MB.\n")
        print("| step | outcome | seconds | peak MB |\n| --- | --- | --- | --- |")
        all_good = True
        for step, (command, source) in steps.items():
            outcome, seconds, peak = measure(work, command, source)
            over = command == "validate" and peak >= LIMIT_MB
            all_good &= not over and outcome == f"passed at {'compare' if command == 'run' else 'validate'}"
            print(
                f"| {step} | {outcome}{', over the limit' if over else ''} | {seconds:.1f} | {peak:.0f} |", flush=True
            )
    return 0 if all_good else 1


if __name__ == "__main__":
    sys.exit(main())
