"""Judges real text models from raw files: a classifier, an embedder, a reranker, a reader, a recogniser and a tagger.

    python benchmarks/export_text_models.py WORK          once, where torch is installed
    python benchmarks/tasks_on_real_models.py WORK [NAME...]

Each figure must be within a point of that of the model's own tools, and each damaged copy must be `worse`, or for an
embedder need new vectors. Without labels, one min-agreement must pass an int8 copy and stop each damaged one.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from measure import OVACTION, measure, models_of

LEAST_AGREEMENT = {"classifier": 0.9, "embedder": 0.9, "reader": 0.9}
# Only the answers count here, and not the time or the ways of running.
CONFIG = """[[model]]
match = "*/model.onnx"
samples = "../data/samples.jsonl"
usage = []
max-slowdown = 0
max-memory-growth = 0
"""
LABELLED = 'labels = "label"'
RULES = {"classifier": LABELLED, "embedder": "", "reader": "", "reranker": LABELLED, "tagger": "", "recogniser": ""}


def judged(folder, run, copies, rule):
    """As a pull request that replaces the export with each copy."""
    root = folder / "runs" / run
    shutil.rmtree(root, ignore_errors=True)
    for side in ("before", "after"):
        for name in ("data", *copies):
            source = "base" if side == "before" and name != "data" else name
            shutil.copytree(folder / source, root / side / name, copy_function=os.link)
    (root / "ovaction.toml").write_text(CONFIG + rule)
    measure([*OVACTION, "run", "after", "--against", "before", "--out", "out"], cwd=root)
    return {model["id"].partition("/")[0]: model for model in models_of(root / "out")}


def rows_for(folder):
    """Each has a copy, what was found, and whether that is right."""
    own = json.loads((folder / "figure.json").read_text())
    copies = sorted(path.name for pattern in ("int8", "damaged-*") for path in folder.glob(pattern))
    for name, model in judged(folder, "labelled", copies, RULES[folder.name]).items():
        quality = model.get("quality") or {"metric": "no figure", "old": -1, "new": -1, "direction": None, "gaps": []}
        is_stopped = quality["direction"] == "worse" or any("made again" in gap["what"] for gap in quality["gaps"])
        is_right = abs(quality["old"] - own) <= 0.01 and is_stopped == (name != "int8")
        figures = f"{quality['metric']} {quality['old']:.4f} (own tools {own:.4f}) to {quality['new']:.4f}"
        yield name, f"{figures}, {quality['direction']}, {model['verdict']}", is_right
    least = LEAST_AGREEMENT.get(folder.name)
    for name, model in judged(folder, "unlabelled", copies, f"min-agreement = {least}").items() if least else ():
        agreement = model.get("agreement") or {"in_words": "no agreement", "low": -1}
        found = f"{agreement['in_words']}; at least {agreement['low']:.3f} against {least}, {model['verdict']}"
        yield name, found, agreement["low"] >= 0 and model["verdict"] == ("ok" if name == "int8" else "changed")


if __name__ == "__main__":
    wrong = 0
    for model in sys.argv[2:] or RULES:
        for name, found, is_right in rows_for(Path(sys.argv[1]).resolve() / model):
            print(f"{'right' if is_right else 'WRONG'}  {model:<11}{name:<21}{found}", flush=True)
            wrong += not is_right
    sys.exit(bool(wrong))
