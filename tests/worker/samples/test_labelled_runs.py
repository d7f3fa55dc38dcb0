"""The real command on labelled samples: the example of digits, changed in many ways at once."""

import json
import runpy
import shutil
from pathlib import Path

import onnx
import openvino as ov
import pytest
from labelled import put, table
from onnx import helper
from zoos import node, ovaction

MAKE = Path(__file__).parents[3] / "examples" / "digits" / "make.py"
RULES = """
[[model]]
match = "**"
samples = "../val/*/*[0-3].png"
labels = "folder"

[[model]]
match = "listed/**"
samples = "../val/metadata.csv"
labels = "digit"

[[model]]
match = "copies/copy-*"
derived-from = "model.onnx"
"""


def with_batch_of_4(model):
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 4
    return model


def with_features(model, operator):
    model.graph.node.append(node(operator, ["pixels"], ["features"]))
    model.graph.output.append(helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", 64]))
    return model


def save_with_preprocessing(source, path):
    steps = ov.preprocess.PrePostProcessor(ov.Core().read_model(source))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).mean(127.5).scale(127.5)
    ov.save_model(steps.build(), path)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    root = tmp_path_factory.mktemp("example")
    runpy.run_path(str(MAKE))["main"](root)
    shutil.copy(root / "models/classifier/model.onnx", root / "versions/first.onnx")
    return root


@pytest.fixture(scope="module")
def models(example):
    def load(name):
        return onnx.load(example / f"versions/{name}.onnx")

    def add(name, old, new):
        for side, model in (("old", old), ("new", new)):
            if model:
                put(example / side / name / "model.onnx", load(model) if isinstance(model, str) else model)
                for file in ("labels.txt", "preprocessor_config.json"):
                    shutil.copy(example / "versions" / file, example / side / name)
        return example / "new" / name

    for side in ("old", "new"):
        val = shutil.copytree(example / "models/classifier/val", example / side / "val")
        put(val / "one/.DS_Store", b"\0\0\0\1Bud1")
        rows = [(path.relative_to(val), path.parent.name) for path in sorted(val.glob("*/*0.png"))]
        put(val / "metadata.csv", "\ufeff" + table("file_name,digit", rows).replace(",", ";").replace("\n", "\r\n"))
    add("retrained", "first", "retrained")
    add("few-eights", "first", "few-eights")
    add("fixed-batch", with_batch_of_4(load("first")), with_batch_of_4(load("rounded")))
    add("listed", "first", "rounded")
    add("unscored-output", with_features(load("first"), "Neg"), with_features(load("retrained"), "Abs"))
    edited = add("mean-edited", "first", "first") / "preprocessor_config.json"
    put(edited, json.loads(edited.read_text()) | {"image_mean": [2.5]})
    (add("mean-unknown", None, "first") / "preprocessor_config.json").unlink()
    put(add("names-unknown", None, "first") / "labels.txt", "\n".join("abcdefghij"))
    copies = add("copies", None, "first")
    put(copies / "copy-sound.onnx", load("rounded"))
    put(copies / "copy-damaged.onnx", load("few-eights"))
    save_with_preprocessing(copies / "model.onnx", copies / "copy-of-bytes.xml")
    put(example / "rules.toml", RULES)
    return ovaction(example, "run", "new", "--against", "old", "--config", "rules.toml").models


@pytest.mark.parametrize(
    ("name", "verdict", "direction", "compared_with"),
    [
        ("retrained", "ok", "better", "other-side"),
        ("few-eights", "changed", "worse", "other-side"),
        ("fixed-batch", "ok", "no-worse", "other-side"),
        ("listed", "changed", "unsure", "other-side"),
        ("unscored-output", "changed", "better", "other-side"),
        ("mean-edited", "changed", "worse", "other-side"),
        ("copies", "ok", None, None),
        ("copies/copy-sound.onnx", "ok", "no-worse", "source"),
        ("copies/copy-of-bytes.xml", "ok", "no-worse", "source"),
        ("copies/copy-damaged.onnx", "failing", "worse", "source"),
    ],
)
def test_the_direction_gives_the_verdict(models, name, verdict, direction, compared_with):
    quality = models[name]["quality"]
    assert (models[name]["verdict"], quality["direction"], quality["compared_with"]) == (
        verdict,
        direction,
        compared_with,
    )


def test_the_examples_model_that_saw_few_eights_loses_that_class(models):
    assert models["few-eights"]["quality"]["worse_classes"] == ["eight"]


def test_what_samples_need_and_lack_fails_the_model_with_its_fix(models):
    assert {models[name]["reason"] for name in ("mean-unknown", "names-unknown")} == {"bad-test-data"}
    assert models["mean-unknown"]["rule"] == ["preprocess = { mean = GREY, std = GREY }"]
    assert '"eight"' in models["names-unknown"]["message"]


def test_labels_hold_an_ir_to_the_model_that_it_is_saved_from(example):
    quality = ovaction(example, "run", "models", "--frontend", "ir").models["classifier"]["quality"]
    assert (quality["direction"], quality["compared_with"], quality["samples"]) == ("no-worse", "onnx", 1000)
