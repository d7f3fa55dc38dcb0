import csv
from pathlib import Path

import numpy as np
import pytest
from zoos import MISMATCH, PASSED, X, add, graph_model, node, one_op, ovaction, value, write

from ovaction.config import presets
from ovaction.config.presets import MODEL_ZOO, preset_rules


def tolerances(model_id):
    return [(rule.atol, rule.rtol) for _, rule in preset_rules([MODEL_ZOO], model_id)]


def test_each_of_the_62_rows_applies_to_its_folder_and_the_credit_is_kept():
    text = Path(presets.__file__).with_name("model_zoo_tolerances.csv").read_text()
    _, *rows = csv.reader(line for line in text.splitlines() if not line.startswith("#"))
    assert len(rows) == 62
    assert all(tolerances(f"vision/{folder}/m.onnx") == [(float(atol), float(rtol))] for folder, atol, rtol in rows)
    assert "openvinotoolkit/openvino, 2021" in text


def test_preset_is_off_unless_named():
    assert list(preset_rules([], "candy-9/m.onnx")) == []


def test_folder_is_also_found_without_its_last_suffix():
    assert tolerances("mobilenetv2-1.0/m.onnx") == [(1e-4, 1e-3)]


@pytest.mark.parametrize("model_id", ["candy/mine/m.onnx", "candy.onnx", "candy-99/m.onnx"])
def test_only_the_folder_that_holds_the_model_counts(model_id):
    assert tolerances(model_id) == []


def test_named_preset_loosens_and_unpads_and_still_fails_a_wrong_model(tmp_path):
    boxes = np.array([[0, 1, 5], [0, 2, 7]], np.int32)
    padded = np.concatenate([boxes, np.full((2, 3), -1, np.int32)])
    for folder, indices in {"yolov3": padded, "tinyyolov3": padded[None], "tiny-yolov3-11": padded[None]}.items():
        nodes = [node("Neg", ["x"], ["a"]), node("Abs", ["x"], ["b"]), node("Identity", ["i"], ["c"])]
        model = graph_model(nodes, [value("x"), value("i", indices)], [value("a"), value("b"), value("c", indices)])
        kept = boxes.reshape(1, -1) if folder == "yolov3" else boxes[None]
        add(tmp_path / "zoo/right" / folder, model, [X, indices], [-X, abs(X), kept])
        add(tmp_path / "zoo/wrong" / folder, model, [X, indices], [-X, abs(X), kept + 1])
    add(tmp_path / "zoo/right/candy-9", one_op(), [X], [-X + np.float32(0.005)])
    add(tmp_path / "zoo/wrong/candy-9", one_op(), [X], [-X + np.float32(0.05)])
    write(tmp_path / "ovaction.toml", 'presets = ["onnx-model-zoo"]\nexplain-budget = 0')
    run = ovaction(tmp_path, "run", "zoo")
    assert run.outcomes == {name: PASSED if name.startswith("right") else MISMATCH for name in run.outcomes}
    assert len(run.outcomes) == 8
    assert '"candy-9" of the preset' in run.models["right/candy-9"]["checks"][0]["bound"]["source"]
