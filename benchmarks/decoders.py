"""decoders.py EXPORTS PYTHON TEXT [LINES]: real language models, sound and with a damaged cache.

EXPORTS is the folder that export_models.py filled, and PYTHON that script's interpreter, which has transformers.
The first LINES (16) lines of TEXT are the samples. Exits with 1 if a cache is misjudged, if a perplexity is more than
1% from transformers', or if a comparison takes over 1.3 times the memory of the larger model alone.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from measure import OVACTION, models_of
from onnx import helper, numpy_helper

SOURCE = "distilgpt2/fp32"
EXACT = ("distilgpt2/no-cache", "ir/distilgpt2-stateful")
QUANTIZED = ("distilgpt2/int8", "distilgpt2/int4")
TRANSFORMERS = """
import math, sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
tokenize = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
rows = [tokenize(line, return_tensors="pt").input_ids for line in sys.stdin.read().splitlines()]
with torch.no_grad():
    losses = [float(model(row, labels=row).loss) * (row.numel() - 1) for row in rows]
print(math.exp(sum(losses) / sum(row.numel() - 1 for row in rows)))
"""


def rewire(graph, names, added=()):
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for node in reversed(added):
        graph.node.insert(0, node)


def swap_keys_and_values(graph):
    key, value = "past_key_values.5.key", "past_key_values.5.value"
    rewire(graph, {key: value, value: key})


def lose_values(graph):
    past = "past_key_values.2.value"
    rewire(graph, {past: "lost"}, [helper.make_node("Sub", [past, past], ["lost"])])


def restart_positions(graph):
    graph.initializer.append(numpy_helper.from_array(np.array([0]), "leftmost"))
    first = helper.make_node("Gather", ["position_ids", "leftmost"], ["first"], axis=1)
    rewire(graph, {"position_ids": "anew"}, [first, helper.make_node("Sub", ["position_ids", "first"], ["anew"])])


def damaged(source, folder, damage):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("model.onnx"))
    model = onnx.load(source / "model.onnx")
    damage(model.graph)
    onnx.save(model, folder / "model.onnx")
    return folder


def run(work, *arguments):
    """Gives the model's result, the seconds, and the most memory that one of the processes held."""
    command = [*OVACTION, *arguments, "--out", "out", "--reference", "none", "--no-cache", "--max-slowdown", "0"]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, command), "--max-memory-growth", "0"], cwd=work, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max([peak, *(child.memory_info().rss for child in process.children(recursive=True))])
        time.sleep(0.05)
    return models_of(work / "out")[0], time.perf_counter() - started, peak


def misses(exports, python, lines, work):
    text = "\n".join(lines)
    (work / "text.txt").write_text(text)
    expected = float(subprocess.check_output([python, "-c", TRANSFORMERS], input=text, text=True))
    alone, seconds, peak_alone = run(work, "run", exports / SOURCE, "--samples", "text.txt")
    figure = alone["quality"]["new"]
    print(f"{SOURCE}: perplexity {figure:.2f}, transformers {expected:.2f}, {seconds:.0f} s, {peak_alone >> 20} MiB")
    yield alone["reason"] == "cache-mismatch" or abs(figure / expected - 1) > 0.01
    for name in (*QUANTIZED, *EXACT):
        model, seconds, peak = run(work, "diff", exports / SOURCE, exports / name, "--samples", "text.txt")
        decoding, quality = model["decoding"], model["quality"]
        # On OpenVINO, a dynamically quantized model can need more than its source.
        memory = peak / max(peak_alone, model["peak_memory"])
        print(
            f"{name}: cache agrees {decoding['cache_agrees']}, KL {decoding['kl']:.2g}, same token "
            f"{decoding['same_token']:.1%}, perplexity {quality['new']:.2f} ({quality['direction']}), "
            f"{seconds:.0f} s, {memory:.2f} times the memory"
        )
        yield decoding["cache_agrees"] is False or memory > 1.3
        yield name in EXACT and abs(quality["new"] / expected - 1) > 0.01
    # In int8, whose noise hides the most.
    for damage in (swap_keys_and_values, lose_values, restart_positions):
        model, seconds, _ = run(work, "run", damaged(exports / QUANTIZED[0], work / damage.__name__, damage))
        print(f"{damage.__name__}: {model['reason']}, {model['decoding']['mismatch']}, {seconds:.0f} s")
        yield model["reason"] != "cache-mismatch"


if __name__ == "__main__":
    match sys.argv[1:]:
        case [exports, python, text, *count]:
            lines = Path(text).read_text().splitlines()[: int(count[0]) if count else 16]
            with tempfile.TemporaryDirectory() as work:
                sys.exit(any(list(misses(Path(exports).resolve(), python, lines, Path(work)))))
        case _:
            sys.exit(__doc__)
