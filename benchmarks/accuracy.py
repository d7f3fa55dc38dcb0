"""How true the verdicts on generated inputs are.

accuracy.py seeds ZOO [COUNT]   runs a zoo without test data on 20 seeds
accuracy.py stripped CORPUS     runs a zoo with its test data and without, and compares
accuracy.py weights MINILM      records MiniLM, then scales each attention matrix by 1.05 in turn
"""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from measure import OVACTION, measure, models_of
from onnx import numpy_helper


def run(work, zoo, *flags):
    done = measure(
        [*OVACTION, "run", zoo, "--cache-dir", "cache", "--out", "out", "--explain-budget", 0, *flags], cwd=work
    )
    assert done.code in (0, 1), done.output
    return {model["id"]: model for model in models_of(work / "out")}


def outcome(model):
    return model["reason"] or "compared and passed"


def seeds(work, zoo, count="20"):
    outcomes, used = defaultdict(Counter), defaultdict(float)
    for seed in range(int(count)):
        for name, model in run(work, zoo, "--seed", seed).items():
            outcomes[name][outcome(model)] += 1
            shares = [c["passing_atol"] / c["bound"]["atol"] for c in model["checks"] if c.get("passing_atol")]
            used[name] = max([used[name], *shares])
    for name, counts in outcomes.items():
        print(f"{name}: {dict(counts)}; at worst {used[name]:.0%} of the atol was needed")


def stripped(work, corpus):
    truth = run(work, corpus)
    found = run(work, shutil.copytree(corpus, work / "bare", ignore=shutil.ignore_patterns("test_data_set_*")))
    for group in ("compared and passed", "mismatch"):
        names = [name for name, model in truth.items() if outcome(model) == group]
        print(f"With test data, {len(names)} {group}. Without: {dict(Counter(outcome(found[n]) for n in names))}")
    for name, model in found.items():
        if model["status"] != "passed" and truth[name]["status"] == "passed":
            print(f"  red: {name}: {model['message']}")


def weights(work, minilm):
    path = work / "zoo/model.onnx"
    path.parent.mkdir()
    shutil.copyfile(minilm, path)
    measure([*OVACTION, "record", "zoo", "--cache-dir", "cache"], cwd=work)
    print("unchanged:", outcome(run(work, "zoo")["model.onnx"]))
    model, outcomes = onnx.load(path), Counter()
    read = {node.input[1] for node in model.graph.node if node.op_type == "MatMul" and "attention" in node.name}
    for matrix in (tensor for tensor in model.graph.initializer if tensor.name in read):
        original = numpy_helper.to_array(matrix)
        matrix.raw_data = (original * np.float32(1.05)).tobytes()
        onnx.save(model, path)
        outcomes[outcome(run(work, "zoo")["model.onnx"])] += 1
        matrix.raw_data = original.tobytes()
    print("one attention matrix scaled:", dict(outcomes))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["seeds" | "stripped" | "weights" as name, source, *more]:
            with tempfile.TemporaryDirectory() as folder:
                {"seeds": seeds, "stripped": stripped, "weights": weights}[name](
                    Path(folder), Path(source).resolve(), *more
                )
        case _:
            sys.exit(__doc__)
