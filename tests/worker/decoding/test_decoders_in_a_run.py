import numpy as np
import pytest
from decoders import WIDTH, as_text, blurred, decoder, deploy, sampled_tokens, save_stateful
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
