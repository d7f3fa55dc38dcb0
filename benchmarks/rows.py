"""Two versions of a tiny classifier on a table of labelled rows, against a plain script that infers row by row.

    python benchmarks/rows.py [--rows 100000] [--kind csv|npz] [--keep FOLDER]

The new version has its weights rounded to float16. Exits with 1 if the ratio is over 0.5.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import OVACTION, measure, models_of

LIMIT = 0.5
FEATURES, CLASSES = 16, 4
TINY = f"""<ir_version: 10, opset_import: ["": 17]>
tiny (float[batch,{FEATURES}] x) => (float[batch,{CLASSES}] logits) {{
    h = MatMul(x, body) r = Relu(h) logits = MatMul(r, head)
}}
"""


def plain(root, kind):
    import openvino as ov

    if kind == "npz":
        stored = np.load(root / "rows.npz")
        rows, labels = stored["x"], stored["label"]
    else:
        with open(root / "rows.csv", newline="") as file:
            table = np.array([list(map(float, cells)) for cells in list(csv.reader(file))[1:]], np.float32)
        rows, labels = table[:, :-1], table[:, -1]
    for side in ("old", "new"):
        model = ov.compile_model(root / side / "model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        print(np.mean([model(row[None])[0].argmax() == label for row, label in zip(rows, labels, strict=True)]))


def write(root, count, kind):
    import onnx

    random = np.random.default_rng(0)
    weights = {"body": random.normal(size=(FEATURES, 32)), "head": random.normal(size=(32, CLASSES))}
    for side, precision in (("old", np.float32), ("new", np.float16)):
        model = onnx.parser.parse_model(TINY)
        for name, values in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values.astype(precision)), name))
        (root / side).mkdir(parents=True)
        onnx.save(model, root / side / "model.onnx")
    rows = random.normal(size=(count, FEATURES)).astype(np.float32)
    scores = np.maximum(rows @ weights["body"], 0) @ weights["head"]
    labels = (scores + random.normal(size=scores.shape) * 3).argmax(axis=1)
    if kind == "npz":
        np.savez(root / "rows.npz", x=rows, label=labels)
    else:
        header = ",".join([*(f"f{n}" for n in range(FEATURES)), "label"])
        np.savetxt(root / "rows.csv", np.column_stack([rows, labels]), "%.6g", ",", header=header, comments="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--kind", choices=["csv", "npz"], default="csv")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return plain(args.plain, args.kind)
    with tempfile.TemporaryDirectory() as folder:
        root = args.keep or Path(folder)
        write(root, args.rows, args.kind)
        script = measure([sys.executable, __file__, "--plain", root, "--kind", args.kind])
        compare = ["run", "new", "--against", "old", "--samples", f"rows.{args.kind}", "--labels", "label"]
        ours = measure([*OVACTION, *compare, "--cache-dir", f"{folder}/cache"], cwd=root)
        [model] = models_of(root / "ovaction-report")
    figures = [model["quality"]["old"], model["quality"]["new"]]
    assert model["quality"]["samples"] == args.rows and np.allclose(figures, np.float64(script.output.split()), 0, 1e-4)
    ratio = ours.seconds / script.seconds
    print(
        f"{args.rows:,} rows: a plain script {script.seconds:.1f} s, ovaction {ours.seconds:.1f} s: {ratio:.2f} times"
    )
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
