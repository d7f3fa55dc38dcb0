import pytest
from encoder_decoders import export, merged, samples
from zoos import ovaction, write

RULES = """
formats = ["onnx", "ir"]
usage = []
max-slowdown = 0

[[model]]
match = "worse/*"
samples = "../clips/metadata.csv"
labels = "right"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    for side in (root / "before", root / "after"):
        is_new = side.name == "after"
        samples(side / "clips", "sound")
        export(side / "worse", "sound", "ir", confuses={3: 4, 5: 6} if is_new else None)
        export(side / "broken", "text", damage="swapped" if is_new else None)
        export(side / "converted", "text", "ir" if is_new else "onnx")
        export(side / "fresh", "text")
    write(root / "after/fresh" / "decoder_model_merged.onnx", merged(compiles=False))
    write(root / "ovaction.toml", RULES)
    return ovaction(root, "run", "after", "--against", "before", "--reference", "none")


def lines_on(run, folder):
    in_view = (run.out / "summary.md").read_text().partition("<details")[0]
    return [line for line in in_view.splitlines() if f"{folder}/" in line]


def test_a_change_to_the_encoder_is_one_line_on_the_decoder(run):
    encoder, decoder = (run.models[f"worse/openvino_{role}_model.xml"] for role in ("encoder", "decoder"))
    assert (decoder["verdict"], decoder["quality"]["metric"], decoder["quality"]["direction"]) == (
        "changed",
        "wer",
        "worse",
    )
    assert encoder["parts"] == decoder["parts"] == {"encoder": encoder["id"], "decoder": decoder["id"]}
    assert (encoder["change"], decoder["id"] in encoder["note"]) == (None, True)
    assert encoder["generated"]["shapes"] == {"input_features": [1, 80, 400]}
    assert [decoder["id"] in line for line in lines_on(run, "worse")] == [True]


def test_a_broken_graph_for_later_steps_regresses_the_decoder(run):
    model = run.models["broken/decoder_model.onnx"]
    assert (model["verdict"], model["reason"]) == ("regressed", "cache-mismatch")
    assert [model["id"] in line for line in lines_on(run, "broken")] == [True]


def test_a_conversion_is_compared_in_tokens_and_removes_no_model(run):
    model = run.models["converted/openvino_decoder_model.xml"]
    assert (model["change"]["replaces"], model["decoding"]["same_token"]) == ("converted/decoder_model.onnx", 1)
    assert (len(lines_on(run, "converted")), run.results["removed"]) == (1, [])


def test_a_merged_decoder_that_cannot_compile_fails_with_the_rule_that_leaves_it_out(run):
    model = run.models["fresh/decoder_model_merged.onnx"]
    assert (model["verdict"], model["reason"], model["rule"][0]) == ("failing", "compile-error", "skip = true")
    assert run.models["fresh/decoder_model.onnx"]["decoding"]["cache_agrees"]
