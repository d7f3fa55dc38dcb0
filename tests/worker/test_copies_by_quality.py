"""Copies that labels or tokens hold to their source, whatever their ports, through the real command."""

import json

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
from decoders import WIDTH, as_text, blurred, decoder, deploy, sampled_tokens
from openvino.preprocess import PrePostProcessor
from PIL import Image
from zoos import MISMATCH, PASSED, graph_model, node, ovaction, tensor, value, write

COLOURS = ("red", "green", "blue")
PREPROCESSING = {"size": {"height": 8, "width": 8}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
ODD = np.eye(3) + 0.1234 * np.arange(3)[::-1] / 9  # which fp16 rounds


def classifier(weights):
    """Names the strongest channel."""
    nodes = [node("ReduceMean", ["x"], ["means"], axes=[2, 3], keepdims=0), node("MatMul", ["means", "w"], ["scores"])]
    like = np.float32(weights)
    return graph_model(
        nodes, [value("x", like, ["n", 3, 8, 8])], [value("scores", like, ["n", 3])], [tensor(like, "w")]
    )


def with_preprocessing(proto, reverse=False):
    steps = PrePostProcessor(ov.Core().read_model(proto.SerializeToString()))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).mean(127.5).scale(127.5)
    if reverse:
        steps.input().preprocess().reverse_channels()
    return steps.build()


def stateful(proto):
    """As optimum-intel exports it."""
    model = ov.Core().read_model(proto.SerializeToString())
    beam = ops.parameter([-1], np.int32, name="beam_idx")
    beam.output(0).set_names({"beam_idx"})
    model.add_parameters([beam])
    batch = ops.gather(ops.shape_of(model.input("input_ids")), [0], 0)
    empty = ops.broadcast(np.float32(0), ops.concat([batch, ops.constant(np.int64([1, 0, WIDTH]))], 0))
    for name in [port.any_name for port in model.inputs if port.any_name.startswith("past")]:
        past, present = model.input(name).get_node(), model.output(name.replace("past_key_values", "present"))
        info = ov.op.util.VariableInfo()
        info.data_shape, info.data_type, info.variable_id = past.get_partial_shape(), ov.Type.f32, name
        variable = ov.op.util.Variable(info)
        kept = ops.gather(ops.read_value(empty, variable), beam, 0)
        for reader in past.output(0).get_target_inputs():
            reader.replace_source_output(kept.output(0))
        model.add_variables([variable])
        model.add_sinks([ops.assign(present.get_node().input_value(0).get_node(), variable)])
        model.remove_result(present.get_node())
        model.remove_parameter(past)
    model.validate_nodes_and_infer_types()
    return model


def rule(match, more=""):
    return f'[[model]]\nmatch = "{match}"\nderived-from = "model.onnx"\n{more}\n'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("copies"), np.random.default_rng(0)
    images, sound = root / "zoo/images", classifier(np.eye(3))
    write(images / "model.onnx", sound)
    for folder in (images, images / "odd"):
        write(folder / "preprocessor_config.json", json.dumps(PREPROCESSING))
        write(folder / "config.json", json.dumps({"id2label": dict(enumerate(COLOURS))}))
    for channel, colour in enumerate(COLOURS):
        (images / "photos" / colour).mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(0, 120, (8, 8, 3)) + 120 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(images / f"photos/{colour}/{number}.png")
    for name in ("louder", "few"):
        write(images / f"{name}.onnx", classifier(2 * np.eye(3)))
    write(images / "odd/model.onnx", classifier(ODD))
    ov.save_model(ov.Core().read_model(images / "odd/model.onnx"), images / "odd/fp16.xml")
    for name in ("built_in", "unlabelled", "unsampled"):
        ov.save_model(with_preprocessing(sound), images / f"{name}.xml")
    ov.save_model(with_preprocessing(sound, reverse=True), images / "reversed.xml")
    text = deploy(root / "zoo/text", decoder())
    write(text / "text.txt", as_text(sampled_tokens()))
    for name, proto in {"sound": decoder(), "ruined": decoder(head=blurred)}.items():
        for suffix in ("", "_without_text"):
            ov.save_model(stateful(proto), text / f"{name}{suffix}.xml", compress_to_fp16=False)
    write(text / "same_ports.onnx", decoder())
    labelled = 'samples = "photos/*/*.png"\nlabels = "folder"\n'
    rules = [rule(name, labelled + "max-drop = 0.2") for name in ("louder.onnx", "built_in.xml", "reversed.xml")]
    rules += [rule("few.onnx", labelled), rule("unlabelled.xml", 'samples = "photos/*/*.png"'), rule("unsampled.xml")]
    rules += [rule("fp16.xml", labelled.replace("photos", "../photos"))]
    rules += [rule(name, 'samples = "text.txt"') for name in ("sound.xml", "ruined.xml")]
    write(root / "ovaction.toml", "".join([*rules, rule("*_without_text.xml"), rule("same_ports.onnx")]))
    return ovaction(root, "run", "zoo", "--exclude", "model.onnx")


@pytest.mark.parametrize(
    ("name", "outcome", "direction"),
    [
        ("images/louder.onnx", PASSED, "no-worse"),
        ("images/few.onnx", MISMATCH, "unsure"),
        ("images/odd/fp16.xml", PASSED, "no-worse"),
        ("images/built_in.xml", PASSED, "no-worse"),
        ("images/reversed.xml", MISMATCH, "worse"),
        ("text/sound.xml", PASSED, "no-worse"),
        ("text/ruined.xml", MISMATCH, "worse"),
    ],
)
def test_the_direction_takes_the_place_of_drift(run, name, outcome, direction):
    model = run.models[name]
    assert run.outcomes[name] == outcome, model["message"]
    assert (model["quality"]["direction"], model["quality"]["compared_with"]) == (direction, "source")
    (check,) = [check for check in model["checks"] if check.get("origin") == "source"]
    assert check["passed"] == (outcome == PASSED)


def test_preprocessing_built_in_needs_samples_and_no_labels(run):
    assert run.outcomes["images/unlabelled.xml"] == PASSED and run.outcomes["images/unsampled.xml"] == MISMATCH
    (check,) = (check for check in run.models["images/unlabelled.xml"]["checks"] if "usage" not in check)
    assert check["drift"] < 0.01 and "samples" in run.models["images/unsampled.xml"]["message"]


def test_a_stateful_decoder_is_held_to_its_source_without_text(run):
    sound, ruined = (run.models[f"text/{name}_without_text.xml"] for name in ("sound", "ruined"))
    assert (sound["status"], ruined["reason"]) == ("passed", "mismatch") and not ruined["rule"]
    assert sound["decoding"]["cache_agrees"] and sound["decoding"]["kl"] < 1e-4 < ruined["decoding"]["kl"]


def test_a_decoder_with_its_sources_ports_and_no_text_keeps_its_single_calls(run):
    model = run.models["text/same_ports.onnx"]
    assert model["status"] == "passed" and model["decoding"]["same_token"] == 1
    assert any(check.get("origin") == "source" for check in model["checks"])


def test_frontend_ir_is_judged_by_labels_too(run):
    root = run.out.parent
    samples = ("--samples", "zoo/images/photos/*/*.png", "--labels", "folder", "--max-drop", "0.2", "--out", "second")
    ovaction(root, "run", "zoo/images/odd/model.onnx", "--frontend", "ir", *samples)
    (model,) = json.loads((root / "second/results.json").read_text())["models"]
    assert model["status"] == "passed"
    assert (model["quality"]["direction"], model["quality"]["compared_with"]) == ("no-worse", "onnx")


def test_samples_that_fail_both_routes_are_reported_once(run):
    samples = ("--samples", "zoo/images/photos/*/*.png", "--labels", "missing", "--out", "third")
    ovaction(run.out.parent, "run", "zoo/images/odd/model.onnx", "--frontend", "ir", *samples)
    (model,) = json.loads((run.out.parent / "third/results.json").read_text())["models"]
    assert model["message"].count('"missing"') == 1
