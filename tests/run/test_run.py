import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
from zoos import (
    BAD_DATA,
    LFS_POINTER,
    MISMATCH,
    PASSED,
    X,
    add,
    add_good,
    add_unsupported,
    add_wrong,
    graph_model,
    node,
    one_op,
    ovaction,
    tensor,
    value,
    write,
    write_set,
)

TYPES = [
    *(np.float32, np.float64, np.float16, np.bool_, np.int8, np.int16, np.int32, np.int64),
    *(np.uint8, np.uint16, np.uint32, np.uint64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
    *(ml_dtypes.float4_e2m1fn, ml_dtypes.int4, ml_dtypes.uint4),
]


def test_every_element_type_goes_in_and_out_intact(tmp_path):
    floats, expected = np.array([1, 0, 4, 6, 2], np.float32), {}
    for kind in TYPES:
        typed, name = floats.astype(kind), np.dtype(kind).name
        cast_in = graph_model([node("Cast", ["x"], ["y"], to=1)], [value("x", typed)], [value("y", floats)], opset=23)
        to = tensor(typed).data_type
        cast_out = graph_model([node("Cast", ["x"], ["y"], to=to)], [value("x", floats)], [value("y", typed)], opset=23)
        add(tmp_path / f"zoo/{name}-in", cast_in, [typed], [typed.astype(np.float32)])
        add(tmp_path / f"zoo/{name}-out", cast_out, [floats], [typed])
        add(tmp_path / f"zoo/{name}-wrong", cast_out, [floats], [np.roll(typed, 1)])
        expected |= {f"{name}-in": PASSED, f"{name}-out": PASSED, f"{name}-wrong": MISMATCH}
    words = np.array([["größe", ""], ["a b", "長"]], object)
    add(tmp_path / "zoo/string", one_op("Identity", words), [words], [words])
    scalar = np.array(2, np.float32)
    add(tmp_path / "zoo/scalar", one_op("Neg", scalar), [scalar], [np.array(-scalar)])
    add(tmp_path / "zoo/empty", one_op("Neg", X[:0]), [X[:0]], [X[:0]])
    expected |= dict.fromkeys(["string", "scalar", "empty"], PASSED)
    assert ovaction(tmp_path, "run", "zoo", "--explain-budget", "0").outcomes == expected


def test_bad_test_data_is_that_models_result_and_names_the_cause(tmp_path):
    zoo, said = tmp_path / "zoo", {}

    def case(name, words, inputs=(), outputs=()):
        said[name] = words
        return add(zoo / name, one_op(), inputs, outputs)

    case("no-input", "0 inputs", [], [X])
    case("no-output", "0 outputs", [X], [])
    case("surplus-input", "2 inputs", [X, X], [-X])
    case("type", "is float64, but the model takes float32", [X.astype(float)], [-X])
    case("shape", "shape 3x2, but the model takes 2x3", [X.T], [-X])
    case("pointer", "Git LFS pointer", [LFS_POINTER], [-X])
    case("cut-off", "cut off", [X], [tensor(X).SerializeToString()[:-3]])
    write(case("tolerance", "data.json", [X], [-X]) / "data.json", '{"atol": "wide"}')
    case("step", 'Did you mean "y"', [X], [-X])
    case("ignored", "No output is left", [X], [-X])
    steps = {"step": '{ output = "yy", add-axis = 0 }', "ignored": "{ output = 0, ignore = true }"}
    write(tmp_path / "ovaction.toml", "".join(f'[[model]]\nmatch="{k}"\npostprocess=[{v}]\n' for k, v in steps.items()))
    np.savez(case("pickle", "pickle") / "test_data_0.npz", inputs=np.array([{}], object), outputs=-X)
    np.savez(case("keys", "inputs") / "test_data_0.npz", a=X, b=-X)
    with zipfile.ZipFile(case("bomb", "over the limit") / "test_data_0.npz", "w") as archive:
        archive.writestr("inputs.npy", b"")
        archive.filelist[0].file_size = 2**40
    done = ovaction(tmp_path, "run", "zoo")
    assert done.outcomes == dict.fromkeys(said, BAD_DATA)
    assert {name: words for name, words in said.items() if words not in done.models[name]["message"]} == {}


def test_every_output_of_every_set_is_compared(tmp_path):
    two = graph_model([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["z"])], outputs=[value("y"), value("z")])
    folder = add(tmp_path / "zoo/m", two, [X], [-X, abs(X)])
    write_set(folder / "test_data_set_11", [X], [-X, X])
    done = ovaction(tmp_path, "run", "zoo")
    assert (done.code, done.outcomes) == (1, {"m": MISMATCH})
    assert done.models["m"]["message"].startswith('test_data_set_11: the output "z" (float32, 2x3) has 2 of 6 values')


def test_an_import_failure_lists_every_unsupported_operator(tmp_path):
    inner = graph_model([node("Hidden", ["c"], ["y"], domain="custom")], inputs=[]).graph
    nodes = [
        node("First", ["x"], ["a"], domain="custom"),
        node("First", ["a"], ["b"], domain="custom"),
        node("Det", ["b"], ["c"]),
        node("If", ["flag"], ["d"], then_branch=inner, else_branch=inner),
        node("Relu", ["d"], ["out"]),
    ]
    add(tmp_path / "zoo/m", graph_model(nodes, [value("x"), value("flag", np.array(True))], [value("out")]))
    done = ovaction(tmp_path, "run", "zoo")
    assert done.outcomes == {"m": ("failed", "import", "unsupported-op")}
    for listed in ("custom::First (opset 1, 2x)", "ai.onnx::Det (opset 17, 1x)", "custom::Hidden (opset 1, 2x)"):
        assert listed in done.models["m"]["message"]


def test_rules_set_tolerances_xfails_skips_and_post_processing(tmp_path):
    for name in ("loose", "expected", "skipped"):
        add_wrong(tmp_path / "zoo" / name)
    add_good(tmp_path / "zoo/mended")
    add_unsupported(tmp_path / "zoo/flagged")
    add(tmp_path / "zoo/reshaped", one_op(), [X], [-X[None]])
    rules = {
        "loose": "rtol = 0.2",
        "expected": 'xfail = "execute"\nreason = "drifts"',
        "mended": 'xfail = "import"',
        "skipped": "skip = true",
        "reshaped": 'postprocess = [{ output = "y", add-axis = 0 }]',
        "nothing": "atol = 1",
    }
    write(
        tmp_path / "ovaction.toml",
        'sources = ["zoo"]\n' + "".join(f'[[model]]\nmatch = "{k}"\n{v}\n' for k, v in rules.items()),
    )
    done = ovaction(tmp_path, "run", "--xfail", "^flag")
    assert done.code == 0
    assert done.verdicts == {
        "loose": "ok",
        "expected": "known",
        "mended": "fixed",
        "skipped": "ok",
        "flagged": "known",
        "reshaped": "ok",
    }
    assert done.models["skipped"]["status"] == "skipped"
    assert done.results["warnings"] == ['The rule "nothing" matches no model. Correct or remove it.']
    assert ovaction(tmp_path, "run", "--no-xfail", "--exclude", "flagged").verdicts["expected"] == "failing"


def test_the_default_source_is_onnx_home_and_no_telemetry_is_written(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT")
    add_good(tmp_path / "onnx" / os.fsdecode(b"caf\xe9"))
    (tmp_path / "home").mkdir()
    done = ovaction(tmp_path, "run", env={"ONNX_HOME": str(tmp_path / "onnx"), "HOME": str(tmp_path / "home")})
    assert done.outcomes == {"caf\\xe9": PASSED}
    assert list((tmp_path / "home").iterdir()) == []


def test_the_two_step_frontend_gives_the_same_results(tmp_path):
    add_good(tmp_path / "zoo/good")
    add_wrong(tmp_path / "zoo/wrong")
    add_unsupported(tmp_path / "zoo/unsupported")
    # Here OpenVINO both drops an input and renames the other.
    ratio = np.array(0.5, np.float32)
    dropout = graph_model([node("Dropout", ["x", "r"], ["y"])], [value("r", ratio), value("x")])
    add(tmp_path / "zoo/dropout", dropout, [ratio, X], [X])
    expected = {
        "good": PASSED,
        "dropout": PASSED,
        "wrong": MISMATCH,
        "unsupported": ("failed", "import", "unsupported-op"),
    }
    assert ovaction(tmp_path, "run", "zoo", "--frontend", "decode", "--explain-budget", "0").outcomes == expected


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere"], "isn't there"),
        (["empty"], "No ONNX model"),
        (["zoo", "--include", "nothing"], "No model is selected"),
        (["zoo", "--include", "("], "not a regular expression"),
        (["zoo", "--device", "cpu"], 'Did you mean "CPU"'),
        (["zoo", "--rtol", "-1"], "rtol"),
        (["zoo", "--jobs", "0"], "jobs"),
        (["zoo", "--shard", "0/2"], "like 2/4"),
        (["zoo", "--frobnicate"], "Unknown argument"),
        (["zoo", "--memory-limit", "1M"], "memory limit"),
        (["zoo", "--config", "missing.toml"], "missing.toml"),
        (["zoo", "--config", "properties.toml"], "NO_SUCH"),
        (["zoo", "--baseline", "missing.json"], "ovaction baseline"),
        (["zoo", "--openvino", "newest"], "such as 2025.4.1"),
        (["zoo", "--out", "properties.toml"], "can't be written"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_usage_is_exit_2_before_any_model_runs(tmp_path, arguments, said):
    add_good(tmp_path / "zoo/good")
    (tmp_path / "empty").mkdir()
    write(tmp_path / "properties.toml", "properties.NO_SUCH = 1")
    done = ovaction(tmp_path, "run", *arguments)
    assert done.code == 2
    assert said in done.output
    assert len(done.output.splitlines()) == 1
    assert not (tmp_path / "ovaction-report").exists()
