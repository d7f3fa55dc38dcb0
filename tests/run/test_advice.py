"""Advice works: a rule that a report or `tune` offers passes that model when it is pasted."""

import tomllib

import numpy as np
from labelled import parsed, put, table
from zoos import ovaction, write

RANDOM = np.random.default_rng(0)
W, NOISE = RANDOM.normal(size=(2, 8, 5))


def boxes(scales=(640, 640, 640, 640, 1), w=W):
    steps = "m = MatMul(x, w) s = Sigmoid(m) y = Mul(s, k)"
    return parsed("(float[n,50,8] x) => (float[n,50,5] y)", steps, w=w, k=scales)


def classifier(w=W):
    return parsed("(float[n,8] x) => (float[n,5] logits)", "logits = MatMul(x, w)", w=w)


SOUND = {
    "drifts": (boxes(), boxes(w=W + NOISE / 20)),
    "part": (boxes(), boxes((650, 650, 650, 650, 0.8))),
    "classes": (classifier(), classifier(W + NOISE / 20)),
}
DAMAGED = {
    "zeros": (boxes(), boxes([0] * 5)),
    "dead-part": (boxes(), boxes((640, 640, 640, 640, 0))),
    "other-classes": (classifier(), classifier(W + NOISE * 0.7)),
}


def test_a_limit_is_offered_to_sound_copies_alone_and_passes_them(tmp_path):
    config = 'usage = []\nexplain-budget = 0\n[[model]]\nmatch = "copy.onnx"\nderived-from = "model.onnx"\n'
    config += '[[model]]\nmatch = "*classes"\nsamples = "../val.csv"\n'
    put(tmp_path / "zoo/val.csv", table(",".join("abcdefgh"), RANDOM.normal(size=(300, 8))))
    for name, (source, copy) in (SOUND | DAMAGED).items():
        write(tmp_path / "zoo" / name / "model.onnx", source)
        write(tmp_path / "zoo" / name / "copy.onnx", copy)
    write(tmp_path / "ovaction.toml", config)
    first = ovaction(tmp_path, "run", "zoo", "--include", "copy")
    offered = {model["id"]: model["rule"] for model in first.results["models"] if model["rule"]}
    assert offered.keys() == {f"{name}/copy.onnx" for name in SOUND}
    assert offered["classes/copy.onnx"][0].startswith("min-agreement")

    tuned = ovaction(tmp_path, "tune", "ovaction-report").output
    rules = {rule.pop("match").removeprefix("./"): rule for rule in tomllib.loads(tuned)["model"]}
    assert rules == {name: tomllib.loads(lines[0]) for name, lines in offered.items()}
    write(tmp_path / "ovaction.toml", config + tuned)
    second = ovaction(tmp_path, "run", "zoo", "--include", "copy").results["models"]
    assert {model["id"] for model in second if model["status"] == "passed"} == offered.keys()
