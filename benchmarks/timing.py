"""timing.py ZOO [--count N] [--busy]: false alarms on equal models, and how more work is caught and measured.

The zoo's models that are slow enough take turns. More work is more copies of a model's graph, side by side.
"""

import argparse
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ovaction.config.options import load_options
from ovaction.pool.machine import cpu_name, usable_cores
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tester
from ovaction.run.timing import time_pairs
from ovaction.worker.model.graph import fed_inputs, subgraphs, tensors_in

# The copies on the old side and on the new one, by the ratio of their work.
COPIES = {1.5: (2, 3), 2.0: (1, 2)}


def side_by_side(path, copies):
    """Each copy has slightly other weights, or OpenVINO would compute them once. None for a model with subgraphs."""
    model = onnx.load(path)
    if any(graph for node in model.graph.node for graph in subgraphs(node)):
        return None
    original = onnx.GraphProto.FromString(model.graph.SerializeToString())
    for number in range(1, copies):
        copy = onnx.compose.add_prefix_graph(original, f"copy{number}/")
        shared = {f"copy{number}/{port.name}": port.name for port in fed_inputs(original)}
        for node in copy.node:
            node.input[:] = [shared.get(name, name) for name in node.input]
        for stored in tensors_in(copy):
            if stored.data_type == onnx.TensorProto.FLOAT and np.prod(stored.dims) > 16:
                scaled = numpy_helper.to_array(stored) * np.float32(1 + number / 1000)
                stored.CopyFrom(numpy_helper.from_array(scaled, stored.name))
        model.graph.node.extend(copy.node)
        model.graph.initializer.extend(copy.initializer)
        model.graph.output.extend(copy.output)
    return model


@contextlib.contextmanager
def tested(zoo, cache):
    """Gives the resources, and the plan and result of each model that passes, by id."""
    with RunResources(load_options(None, {"sources": [str(zoo)], "cache_dir": str(cache)})) as resources:
        plans, found = gather(resources, Progress()).plans, []
        resources.prepare(plans)
        Tester(resources, found.append).test(plans)
        yield resources, {one.plan.model.id: (one.plan, one.result) for one in found if not one.result.failed}


@contextlib.contextmanager
def busy_cores(count):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def compare(old, new, resources):
    started = time.monotonic()
    timing = next(time_pairs([(old, new)], resources, resources, Progress()), (None, None))[1]
    return timing, time.monotonic() - started


def measure(pairs, count, work, resources):
    rows = []
    for name in itertools.islice(itertools.cycle(sorted(pairs)), count):
        timing, seconds = compare(*pairs[name], resources)
        rows.append((timing, seconds))
        print(f"  {work}x {name}: {seconds:.1f} s, {timing}", file=sys.stderr)
    ratios = [timing.time.value for timing, _ in rows if timing.time]
    states = ", ".join(f"{n} {state}" for state, n in Counter(timing.state for timing, _ in rows).most_common())
    slower, larger = (sum(getattr(timing, field) for timing, _ in rows) for field in ("slower", "larger"))
    near = sum(abs(ratio / work - 1) <= 0.1 for ratio in ratios)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios else "none"
    longest = max(seconds for _, seconds in rows)
    print(
        f"| {work:g} | {len(rows)} | {slower} | {larger} | {spread} | {near} | {states} | {longest:.1f} s |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--count", type=int, default=100, help="of equal models; each larger one gets a tenth")
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    arguments = parser.parse_args()
    load = usable_cores() if arguments.busy else 0
    print(f"{cpu_name()}, {usable_cores()} cores, {load} kept busy\n")
    print("| work | comparisons | slower | larger | ratios | within 10% | states | longest |\n" + "| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        cache, copies = Path(folder, "cache"), Path(folder, "copies")
        with tested(arguments.zoo, cache) as (resources, ran):
            timings = {name: compare(one, one, resources)[0] for name, one in ran.items()}
            equal = {name: (ran[name], ran[name]) for name, timing in timings.items() if timing and timing.time}
            with busy_cores(load):
                measure(equal, arguments.count, 1.0, resources)
        for name, count in itertools.product(equal, (1, 2, 3)):
            if model := side_by_side(ran[name][0].model.path, count):
                (copies / name).mkdir(parents=True, exist_ok=True)
                onnx.save(model, copies / name / f"{count}.onnx")
        with tested(copies, cache) as (resources, ran), busy_cores(load):
            for work, counts in COPIES.items():
                ids = {name: [f"{name}/{count}.onnx" for count in counts] for name in equal}
                pairs = {name: (ran[old], ran[new]) for name, (old, new) in ids.items() if old in ran and new in ran}
                measure(pairs, max(len(pairs), arguments.count // 10), work, resources)


if __name__ == "__main__":
    main()
