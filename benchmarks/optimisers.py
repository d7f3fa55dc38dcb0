"""Real models after harmless optimisers must pass, and comparing two versions must stay quick.

optimisers.py write ZOO FOLDER          rewrites each model with ONNX Runtime's basic level and with onnxslim (needs it)
optimisers.py run ZOO FOLDER            compares each rewritten zoo with the original
optimisers.py time MINILM CHECKOUT [N]  compares two versions of MiniLM N times (3), here and in an older checkout
"""

import os
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measure import measure, models_of

HERE = Path(__file__).resolve().parents[1]


def basic(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    onnxruntime.InferenceSession(source, options)


def slim(source, target):
    import onnxslim

    onnx.save(onnxslim.slim(str(source)), target)


def tuned(source, target):
    """So slightly that it passes, which takes longest: the weights that differ are tried for reach."""
    model, random = onnx.load(source), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.ndim == 2:
            noisy = values * random.normal(1, 0.003, values.shape).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(noisy, tensor.name))
    onnx.save(model, target)


def write(zoo, folder):
    for source in sorted(zoo.rglob("*.onnx")):
        for rewrite in (basic, slim):
            target = folder / rewrite.__name__ / source.relative_to(zoo)
            target.parent.mkdir(parents=True, exist_ok=True)
            rewrite(source, target)


def compare(new, old, checkout, *flags):
    """With a cold cache. Gives the seconds, and the models of results.json."""
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-P", "-m", "ovaction", "run", new, "--against", old, "--cache-dir", "cache", *flags]
        done = measure(command, cwd=work, env=os.environ | {"PYTHONPATH": str(checkout)})
        assert done.code in (0, 1), done.output
        return done.seconds, models_of(Path(work, "ovaction-report"))


def run(zoo, folder):
    for rewritten in sorted(folder.iterdir()):
        _, models = compare(rewritten, zoo, HERE)
        print(f"{rewritten.name}: {dict(Counter(model['verdict'] for model in models))}")
        for model in models:
            if model["verdict"] not in ("ok", "known"):
                print(f"  {model['verdict']}: {model['id']}")


def time_minilm(minilm, checkout, rounds):
    for rewrite in (basic, tuned):
        with tempfile.TemporaryDirectory() as folder:
            old, new = Path(folder, "old"), Path(folder, "new")
            old.mkdir()
            new.mkdir()
            (old / "model.onnx").write_bytes(minilm.read_bytes())
            rewrite(minilm, new / "model.onnx")
            ratios = []
            for _ in range(rounds):
                (now, models), (then, _) = (compare(new, old, code, "--max-drift", 0.05) for code in (HERE, checkout))
                ratios.append(now / then)
        verdict = models[0]["verdict"]
        print(f"{rewrite.__name__} ({verdict}): {statistics.median(ratios):.2f} times as long; last {now:.1f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", zoo, folder]:
            write(Path(zoo), Path(folder))
        case ["run", zoo, folder]:
            run(Path(zoo).resolve(), Path(folder).resolve())
        case ["time", minilm, checkout, *rounds]:
            time_minilm(Path(minilm), Path(checkout).resolve(), int(*rounds or [3]))
        case _:
            sys.exit(__doc__)
