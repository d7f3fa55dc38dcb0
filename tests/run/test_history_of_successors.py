"""A model whose id is new is held to its predecessor, by a baseline too, and can't bring its own judges unseen."""

import numpy as np
from zoos import W, X, graph_model, node, one_op, ovaction, tensor, times, value, write

RENAMED = graph_model([node("Neg", ["pixels"], ["y"])], [value("pixels")])


def test_a_baseline_holds_a_served_version_to_the_one_before(tmp_path):
    write(tmp_path / "zoo/net/1/model.onnx", one_op())
    ovaction(tmp_path, "run", "zoo")
    ovaction(tmp_path, "baseline", "ovaction-report", "--to", "base.json")
    write(tmp_path / "zoo/net/2/model.onnx", RENAMED)
    successor = ovaction(tmp_path, "run", "zoo", "--baseline", "base.json").models["net/2"]
    assert (successor["verdict"], successor["change"]["replaces"]) == ("changed", "net/1/model.onnx")


def test_first_labels_are_listed_and_a_predecessors_samples_still_count(tmp_path):
    rows = np.stack([X, X])

    def put(folder, weights, labels=None):
        write(tmp_path / folder / "model.onnx", times(tensor(weights, "w")))
        if labels:
            np.savez(tmp_path / folder / "val.npz", x=rows[: len(labels)], truth=np.float32(labels) * X[None, 0, 0])

    put("old/first", W)
    put("new/first", 2 * W, [1, 2])
    put("old/ranker", W + 1, [1, 2])
    put("new/ranker_v2", W + 2, [1])
    write(tmp_path / "score.py", "def score(outputs, sample):\n    return 1.0\n")
    rule = '[[model]]\nmatch = "{}/*"\nsamples = "val.npz"\nlabels = "truth"\nscorer = "score.py"\n'
    write(tmp_path / "ovaction.toml", rule.format("first") + rule.format("ranker_v2"))
    done = ovaction(tmp_path, "run", "new", "--against", "old")
    weakened = {(one["subject"], one["kind"]) for one in done.results["weakened"]}
    assert {("first/model.onnx", "new labels"), ("ranker_v2/model.onnx", "changed samples")} <= weakened


def test_a_diff_with_what_is_no_model_has_no_answer(tmp_path):
    write(tmp_path / "old.onnx", b"junk")
    write(tmp_path / "new.onnx", one_op())
    assert ovaction(tmp_path, "diff", "old.onnx", "new.onnx").code == 2
