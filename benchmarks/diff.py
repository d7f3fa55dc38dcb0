"""Times `ovaction diff` of two small models against `ovaction run` of one of them, each with an empty cache.

    python benchmarks/diff.py [--rounds 7] [OLD NEW]

Without models, it makes a small classifier and retrains its head. Exits with 1 if the ratio is over 2.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import seconds_of

LIMIT = 2.0
CLASSIFIER = """<ir_version: 10, opset_import: ["": 17]>
classifier (float[batch,64] x) => (float[batch,10] logits) { h = MatMul(x, body) r = Relu(h) logits = MatMul(r, head) }
"""


def write_classifier(path, head_seed):
    model = onnx.parser.parse_model(CLASSIFIER)
    for name, seed, shape in (("body", 0, (64, 128)), ("head", head_seed, (128, 10))):
        weights = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=lambda path: Path(path).absolute())
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        old, new = args.models or [write_classifier(Path(folder, f"{seed}.onnx"), seed) for seed in (1, 2)]
        rounds = [(seconds_of("run", new), seconds_of("diff", old, new)) for _ in range(args.rounds)]
    run, diff = map(statistics.median, zip(*rounds, strict=True))
    print(f"run {run:.2f} s, diff {diff:.2f} s: {diff / run:.2f} times, and {LIMIT} is the limit")
    return int(diff / run > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
