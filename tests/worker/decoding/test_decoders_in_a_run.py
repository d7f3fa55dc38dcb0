import numpy as np
import pytest
from decoders import WIDTH, as_text, blurred, decoder, deploy, sampled_tokens, save_stateful
from wheels import own_build
from zoos import ovaction, write

RULES = """
formats = ["onnx", "ir"]

[[model]]
match = "text/*/*"
samples = "../text.txt"

[[model]]
match = "*/source/openvino_model.xml"
derived-from = "model.onnx"
"""


def rare_row(flipped):
    words = np.random.default_rng(0).standard_normal((5000, WIDTH)).astype(np.float32)
    head = words.T / 2
    words[4321] *= -1 if flipped else 1
    return decoder(words=words, head=head)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("decoders")
    before, after = root / "before", root / "after"
    for side in (before, after):
        write(side / "text/text.txt", as_text(sampled_tokens()))
        deploy(side / "text/worse", decoder(head=blurred) if side is after else decoder())
        deploy(side / "rare-row", rare_row(flipped=side is after), words=None)
        (side / "broken").mkdir()
        save_stateful(decoder(damage="swapped" if side is after else None), side / "broken")
    save_stateful(decoder(), deploy(after / "text/source", decoder()))
    write(root / "ovaction.toml", RULES)
    return ovaction(root, "run", "after", "--against", "before", "--reference", "none").models


def test_text_alone_says_that_a_decoder_got_worse(models):
    model = models["text/worse"]
    assert (model["verdict"], model["quality"]["direction"]) == ("changed", "worse")
    assert (model["decoding"]["cache_agrees"], model["decoding"]["kl"] > 0.1) == (True, True)
    assert [output["output"] for output in model["change"]["difference"]["outputs"]] == ["logits"]


def test_the_row_of_one_rare_token_is_a_change(models):
    assert models["rare-row"]["verdict"] == "changed"


def test_a_stateful_ir_whose_cache_broke_has_regressed(models):
    model = models["broken/openvino_model.xml"]
    assert (model["verdict"], model["reason"]) == ("regressed", "cache-mismatch")
    assert model["decoding"]["mismatch"]["step"] == 1


def test_a_stateful_ir_is_held_to_the_onnx_model_that_it_came_from(models):
    model = models["text/source/openvino_model.xml"]
    assert (model["verdict"], model["quality"]["direction"], model["decoding"]["same_token"]) == ("ok", "no-worse", 1)
    assert model["quality"]["old"] == pytest.approx(models["text/source"]["quality"]["new"])


SIGMOID_FOR_SOFTMAX = """
get_version = lambda: "2099.1.0-7-mine"
from openvino import opset13
def _compile(self, model, *more, compile=Core.compile_model):
    for op in model.get_ops():
        if op.get_type_name() == "Softmax":
            op.output(0).replace(opset13.sigmoid(op.input_value(0)).output(0))
    return compile(self, model, *more)
Core.compile_model = _compile
"""


def test_the_older_release_is_the_oracle_of_a_stateful_ir_that_agrees_with_itself(tmp_path):
    save_stateful(decoder(), tmp_path)
    wheel = own_build(tmp_path, SIGMOID_FOR_SOFTMAX)
    flags = ("--against", f"openvino:{wheel.name}", "--max-slowdown", "0")
    (model,) = ovaction(tmp_path, "run", "openvino_model.xml", *flags).models.values()
    assert (model["verdict"], model["decoding"]["cache_agrees"]) == ("changed", True)
