import hashlib
import tomllib

import numpy as np
import pytest
from deep import ROW, deep_model
from hypothesis import given
from hypothesis import strategies as st
from zoos import (
    BAD_DATA,
    MISMATCH,
    PASSED,
    W,
    X,
    add,
    endless_loop,
    graph_model,
    node,
    one_op,
    ovaction,
    stored_in,
    tensor,
    times,
    value,
    write,
)

from ovaction.config.schema import InputRule
from ovaction.worker.cases.generate.inputs import Generator
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.model.dataflow import known_types
from ovaction.worker.noise.measuring import Measurer
from ovaction.worker.runtimes.reference import OnnxRuntime

IDS = np.zeros((1, 1), np.int64)


def first_inputs(model, seed=0, **rules):
    _, values = next(Generator(model.graph, known_types(model), rules, seed).candidates())
    return {port.name: array for port, array in zip(model.graph.input, values, strict=True)}


def lookup(rows, *more_inputs):
    nodes = [node("Cast", ["ids"], ["small"], to=6), node("Gather", ["table", "small"], ["y"])]
    inputs = [value("ids", IDS, ["batch", "tokens"]), *more_inputs]
    table = tensor(np.arange(rows * 2, dtype=np.float32).reshape(rows, 2), "table")
    return graph_model(nodes, inputs, [value("y", shape=["batch", "tokens", 2])], [table])


@given(st.integers(1, 300), st.integers(0, 2**32 - 1))
def test_an_index_stays_below_the_size_of_its_table(rows, seed):
    ids = first_inputs(lookup(rows), seed)["ids"]
    assert 0 <= ids.min() <= ids.max() < rows


def test_names_and_conventions_shape_the_inputs():
    extra = [value(name, IDS, ["batch", "tokens"]) for name in ("attention_mask", "token_type_ids", "position_ids")]
    extra += [value("input_lengths", IDS, ["batch"]), value("sr", IDS, []), value("state", shape=[2, None, 4])]
    made = first_inputs(lookup(500, *extra), ids=InputRule(shape=(2, 3)))
    assert made["attention_mask"].tolist() == [[1, 1, 1]] * 2
    assert made["token_type_ids"].tolist() == [[0, 0, 0]] * 2
    assert made["position_ids"].tolist() == [[0, 1, 2]] * 2
    assert (made["input_lengths"].tolist(), made["sr"], made["state"].shape) == ([3, 3], 16000, (2, 1, 4))
    assert not made["state"].any()


def test_a_seed_gives_the_same_inputs_on_every_machine():
    assert hashlib.sha256(first_inputs(one_op(), 7)["x"].tobytes()).hexdigest()[:16] == "9037e45232fdb113"
    assert (first_inputs(one_op(), 8)["x"] != first_inputs(one_op(), 7)["x"]).all()


def test_a_rule_sets_a_range_a_value_or_a_file(tmp_path):
    np.save(tmp_path / "x.npy", W)
    assert first_inputs(one_op(), x=InputRule(range=(-9, -8)))["x"].max() <= -8
    assert (first_inputs(one_op(), x=InputRule(value=3))["x"] == 3).all()
    assert (first_inputs(one_op(), x=InputRule(value=X.tolist()))["x"] == X).all()
    assert (first_inputs(one_op(), x=InputRule(file=str(tmp_path / "x.npy")))["x"] == W).all()


def measured(model):
    inputs, reference = list(first_inputs(model).values()), OnnxRuntime("/nowhere/model.onnx")
    expected = reference.open(model)(inputs)
    return expected[0], Measurer(model, known_types(model), reference, "f32").bounds(inputs, expected).get("y", "exact")


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_bound_follows_the_outputs_magnitude(scale):
    expected, bound = measured(times(tensor(W * np.float32(scale), "w")))
    assert compare(expected * np.float32(1.0005), expected, bound, "", "").passed
    assert not compare(expected * np.float32(1.005), expected, bound, "", "").passed


def test_an_argmax_may_flip_only_where_the_scores_nearly_tie():
    def argmax(rows):
        scores = np.tile(np.array([1, 2, 3], np.float32), (8, 1))
        scores[:rows, 1] = 3.000001
        nodes = [node("Mul", ["x", "w"], ["a"]), node("Exp", ["a"], ["b"]), node("ArgMax", ["b"], ["y"], axis=1)]
        return graph_model(nodes, [value("x", shape=[1])], [value("y", IDS, [8, 1])], [tensor(scores, "w")])

    assert measured(argmax(0))[1] == "exact"
    assert measured(argmax(1))[1].outliers == 2
    assert measured(argmax(8))[1] is None


def quantized_model():
    middle = [
        node("DynamicQuantizeLinear", ["before"], ["q", "scale", "zero"]),
        node("DequantizeLinear", ["q", "scale", "zero"], ["after"]),
    ]
    return deep_model(middle)


def test_a_quantized_models_bound_allows_rounding_but_not_a_wrong_output():
    expected, bound = measured(quantized_model())
    assert bound.measured and bound.relative_rms > measured(deep_model())[1].relative_rms
    assert not compare(expected * np.float32(0.9), expected, bound, "", "").passed


def test_the_reference_does_not_saturate_on_large_8_bit_products():
    bright, weights = np.full((4, 64), 255, np.uint8), np.full((64, 64), 127, np.int8)
    ports = [value("x", bright)], [value("y", bright.astype(np.int32))]
    model = graph_model([node("MatMulInteger", ["x", "w"], ["y"])], *ports, [tensor(weights, "w")])
    assert (OnnxRuntime("/nowhere/model.onnx").open(model)([bright])[0] == 255 * 127 * 64).all()


def test_models_without_test_data_get_an_execution_test(tmp_path):
    zoo, flat = tmp_path / "zoo", np.zeros((1, 64), np.float32)
    add(zoo / "deep", deep_model())
    add(zoo / "quantized", quantized_model())
    add(zoo / "lookup", lookup(5))
    write(add(zoo / "external", times(stored_in("w"))) / "w", W.tobytes())
    add(zoo / "evaluator", deep_model())
    only_64 = [node("Add", ["x", "w"], ["y"])]
    add(zoo / "ladder", graph_model(only_64, [value("x", shape=["n", "m"])], [value("y", flat)], [tensor(flat, "w")]))
    image = value("x", shape=[1, 3, "h", "w"])
    add(
        zoo / "pool",
        graph_model(
            [node("MaxPool", ["x"], ["y"], kernel_shape=[40, 40], strides=[40, 40])],
            [image],
            [value("y", shape=[1, 3, "a", "b"])],
        ),
    )
    noisy = [node("RandomNormalLike", ["x"], ["noise"]), node("Add", ["x", "noise"], ["y"]), node("Neg", ["x"], ["z"])]
    add(zoo / "random", graph_model(noisy))
    add(zoo / "half-random", graph_model(noisy, outputs=[value("y"), value("z")]))
    add(
        zoo / "wraps",
        graph_model([node("Mul", ["x", "w"], ["y"])], [value("x", IDS)], [value("y", IDS)], [tensor(IDS + 2**40, "w")]),
    )
    add(zoo / "turned-off", one_op())
    add(zoo / "bad-rule", one_op())
    add(zoo / "hangs", endless_loop())
    rules = {
        "evaluator": 'reference = "onnx"',
        "turned-off": 'reference = "none"',
        "bad-rule": "inputs.z.value = 1",
        "hangs": "timeout = 5",
    }
    write(tmp_path / "ovaction.toml", "".join(f'[[model]]\nmatch = "{k}"\n{v}\n' for k, v in rules.items()))
    done = ovaction(tmp_path, "run", "zoo", "--seed", "3")
    assert done.outcomes == {
        **dict.fromkeys(
            ["deep", "quantized", "lookup", "external", "evaluator", "ladder", "pool", "half-random"], PASSED
        ),
        **dict.fromkeys(["turned-off", "hangs"], ("passed", "compile", "no-reference")),
        "random": ("passed", "execute", "nondeterministic"),
        "wraps": MISMATCH,
        "bad-rule": BAD_DATA,
    }
    assert (done.models["ladder"]["generated"]["seed"], done.models["ladder"]["generated"]["shapes"]) == (
        3,
        {"x": [1, 64]},
    )
    assert {check["output"] for check in done.models["half-random"]["checks"]} == {"z"}
    assert done.models["evaluator"]["generated"]["reference"].startswith("onnx ")
    assert "32 bits" in done.models["wraps"]["diagnosis"]["hints"][0]


def test_where_no_inputs_are_valid_the_message_shows_a_rule_that_works(tmp_path):
    odd = np.zeros((1, 37), np.float32)
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    add(
        tmp_path / "zoo/m",
        graph_model(nodes, [value("x", shape=["n", "m"])], [value("y", shape=["n", 1])], [tensor(odd.T + 1, "w")]),
    )
    done = ovaction(tmp_path, "run", "zoo")
    assert (done.code, done.outcomes) == (0, {"m": ("passed", "compile", "no-inputs")})
    rule = "[[model]]" + done.models["m"]["message"].partition("[[model]]")[2]
    write(tmp_path / "ovaction.toml", rule.replace("[1, 1]", "[1, 37]"))
    assert ovaction(tmp_path, "run", "zoo").outcomes == {"m": PASSED}


def test_a_reference_that_crashes_never_fails_the_model(tmp_path):
    write(tmp_path / "broken/onnxruntime/__init__.py", "import os; os.abort()")
    add(tmp_path / "zoo/m", one_op())
    done = ovaction(tmp_path, "run", "zoo", env={"PYTHONPATH": str(tmp_path / "broken")})
    assert (done.code, done.outcomes) == (0, {"m": ("passed", "compile", "no-reference")})


def test_shipped_data_that_zeros_would_pass_draws_a_warning(tmp_path):
    tiny = X * np.float32(1e-9)
    add(tmp_path / "zoo/m", one_op(), [tiny], [-tiny])
    model = ovaction(tmp_path, "run", "zoo").models["m"]
    assert model["checks"][0]["vacuous"] and model["warnings"]


def test_tune_prints_rules_that_pass_and_an_xfail_for_a_fault(tmp_path):
    add(tmp_path / "zoo/drift [1]", one_op(), [X], [-X + np.float32(0.0123)])
    add(tmp_path / "zoo/fault", one_op(), [X], [X])
    add(tmp_path / "zoo/shape", one_op(), [X], [ROW])
    add(tmp_path / "zoo/good", one_op(), [X], [-X])
    ovaction(tmp_path, "run", "zoo", "--explain-budget", "0")
    printed = ovaction(tmp_path, "tune", "ovaction-report").output
    assert [(rule.get("atol"), rule.get("xfail")) for rule in tomllib.loads(printed)["model"]] == [
        (0.013, None),
        (None, "execute"),
        (None, "execute"),
    ]
    write(tmp_path / "ovaction.toml", ovaction(tmp_path, "tune", "ovaction-report", "--all").output)
    done = ovaction(tmp_path, "run", "zoo")
    assert done.verdicts == {"drift [1]": "ok", "fault": "known", "shape": "known", "good": "ok"}
    assert done.models["good"]["checks"][0]["bound"]["atol"] == 0
