"""Changes that show only in the way that a model is deployed."""

import numpy as np
import pytest
from decoders import as_text, tokenizer
from deployed_models import attention_with_state, by_row, dynamic_int8, mixes_rows, model_of, save_ir
from small_models import noise
from zoos import add, ovaction, tensor, write

SINGLE, FREE = "(float[1,8] x) => (float[1,8] y)", "(float[n,8] x) => (float[n,8] y)"
EYE = np.eye(8, dtype=np.float32)
CONFIG = """formats = ["onnx", "ir"]
max-slowdown = 0
[[model]]
match = "int8*"
samples = "rows.npz"
labels = "label"
[[model]]
match = "int8-alone"
usage = ["cache"]
[[model]]
match = "f16"
samples = "text.txt"
"""


def labelled_rows():
    """One row in ten is so large that the 8 bits of its batch leave nothing of the others."""
    labels = np.arange(640) % 8
    return {
        "x": (EYE[labels] + noise(640, 8) / 20) * np.where(np.arange(640) % 10, 1, 1e4)[:, None].astype(np.float32),
        "label": labels,
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    only_one = model_of(
        "z = Reshape(x, one) h = MatMul(z, w) y = Tanh(h)", FREE, w=noise(8, 8) / 4, one=np.int64([1, 8])
    )
    in_floats = model_of("y = MatMul(x, w)", w=EYE)
    changes = {
        "freed": (by_row(SINGLE), by_row(FREE)),
        "freed-mixing": (by_row(SINGLE), mixes_rows(FREE)),
        "freed-refusing": (by_row(SINGLE), only_one),
        "int8": (in_floats, dynamic_int8(EYE)),
        "int8-alone": (in_floats, dynamic_int8(EYE)),
    }
    for name, versions in changes.items():
        for side, model in zip(("old", "new"), versions, strict=True):
            write(folder / side / name / "model.onnx", model)
            if name.startswith("int8"):
                np.savez(folder / side / name / "rows.npz", **labelled_rows())
    row = noise(1, 8)
    for side, model, weights in (("old", by_row(), EYE), ("new", mixes_rows(), EYE[::-1])):
        add(folder / side / "shipped", model, [row], [np.tanh(row @ noise(8, 8) / 4)])
        write(folder / side / "shipped/test_data_set_1/input_0.pb", tensor(-row))
        write(folder / side / "shipped/test_data_set_1/output_0.pb", tensor(np.tanh(-row @ noise(8, 8) / 4)))
        save_ir(folder / side / "retrained/model.xml", model_of("y = MatMul(x, w)", w=weights))
        for precision in ("u4", "f16"):
            options = {"KV_CACHE_PRECISION": precision} if side == "new" else {}
            save_ir(folder / side / precision / "model.xml", attention_with_state(), **options)
        write(folder / side / "f16/tokenizer.json", tokenizer(range(50)))
        write(folder / side / "f16/text.txt", as_text(np.random.default_rng(0).integers(50, size=(30, 40))))
    write(folder / "rules.toml", CONFIG)
    done = ovaction(folder, "diff", "old", "new", "--config", "rules.toml", "--out", "out")
    return {model["id"].partition("/")[0]: model for model in done.results["models"]}


def test_a_freed_batch_must_give_what_single_rows_give(run):
    assert [run[name]["verdict"] for name in ("freed", "freed-mixing", "freed-refusing")] == [
        "ok",
        "changed",
        "changed",
    ]


def test_a_model_with_test_data_is_run_in_a_batch_once_it_is_compared(run):
    assert (run["shipped"]["verdict"], run["shipped"]["regressed_check"]["usage"]) == ("changed", "batch")


def test_labelled_samples_count_in_batches_too(run):
    assert (run["int8-alone"]["quality"]["direction"], run["int8-alone"]["quality"]["new"]) == ("no-worse", 1)
    assert run["int8"]["quality"]["direction"] == "worse"
    assert run["int8"]["quality"]["new"] < 0.5


def test_new_weights_beside_the_same_xml_draw_a_warning(run):
    assert [name for name, model in run.items() if any("CACHE_DIR" in each for each in model["warnings"])] == [
        "retrained"
    ]


def test_the_effect_of_a_runtime_option_is_measured(run):
    coarse, fine = (run[name]["change"] for name in ("u4", "f16"))
    assert coarse["drift"] > 10 * fine["drift"] > 0
    assert ("outputs" in coarse["concerns"], fine["concerns"]) == (True, [])
