import json

import numpy as np
import onnx
import pytest
from deep import ROW, layers
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator
from wrong_nodes import FAULTS, INPUT, explaining, run_script
from zoos import add, graph_model, node, tensor, value

from ovaction.worker.explain.nodes import fewest_failing
from ovaction.worker.model.graph import with_nested

FLAG, STEP = np.array(True), np.array(0)
WIDE = np.random.default_rng(1).normal(size=(16, 2**14)).astype(np.float32)


def around(middle, weights, source="x"):
    """Healthy layers on both sides of `middle`, from `source` to "end"."""
    front, front_weights, last = layers(source, "front", 2)
    back, back_weights, end = layers("after", "back", 2)
    nodes = [*front, node("Neg", [last], ["before"]), *middle, *back, node("Neg", [end], ["end"])]
    return nodes, [*front_weights, *weights, *back_weights]


def in_a_branch(middle, weights):
    nodes, weights = around(middle, weights)
    healthy = helper.make_graph([node("Abs", ["x"], ["plain"])], "then", [], [value("plain", ROW)])
    faulty = helper.make_graph(nodes, "else", [], [value("end", ROW)], weights)
    choice = node("If", ["flag"], ["y"], "choice", then_branch=healthy, else_branch=faulty)
    return graph_model([choice], [value("x", ROW), value("flag", FLAG)], [value("y", ROW)], opset=19), [INPUT, ~FLAG]


def in_a_loop(middle, weights):
    """Its first iteration is on zeros, where nothing is wrong yet."""
    nodes = [node("Identity", ["v"], ["before"]), *middle, node("Add", ["after", "x"], ["end"])]
    ports = [value("i", STEP), value("go", FLAG), value("v", ROW)], [value("again", FLAG), value("end", ROW)]
    body = helper.make_graph([node("Identity", ["go"], ["again"]), *nodes], "body", *ports)
    loop = node("Loop", ["trips", "on", "zeros"], ["y"], "loop", body=body)
    weights = [*weights, tensor(STEP + 3, "trips"), tensor(FLAG, "on"), tensor(ROW, "zeros")]
    return graph_model([loop], [value("x", ROW)], [value("y", ROW)], weights, opset=19), [INPUT]


def in_a_scan(middle, weights):
    nodes, weights = around(middle, weights, "slice")
    body = helper.make_graph(nodes, "body", [value("slice", ROW)], [value("end", ROW)], weights)
    scan, rows = node("Scan", ["x"], ["y"], "scan", body=body, num_scan_inputs=1), np.stack([INPUT, -INPUT])
    return graph_model([scan], [value("x", rows)], [value("y", rows)], opset=19), [rows]


def of_two_ranks():
    """The CPU plugin refuses an If whose branches give different ranks. Neither branch fails alone."""
    nodes, weights = around([node("Identity", ["before"], ["after"])], [tensor(WIDE, "wide")])
    nodes += [node("MatMul", ["end", "wide"], ["big"]), node("Sin", ["end"], ["spare"])]
    names = ("big", "spare", "a", "b", "y", "z")
    anything = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
    deep = helper.make_graph(nodes, "then", [], anything[:2], weights)
    flat = helper.make_graph(
        [node("ReduceSum", ["x"], ["a"], keepdims=0), node("Cos", ["x"], ["b"])], "else", [], anything[2:4]
    )
    choice = node("If", ["flag"], ["y", "z"], "choice", then_branch=deep, else_branch=flat)
    return graph_model([choice], [value("x", ROW), value("flag", FLAG)], anything[4:]), [INPUT, FLAG]


def with_a_large_weight():
    """Its fault needs the weight's shape, but not its values."""
    resize = node("Resize", ["image", "", "scales"], ["y"], "culprit", mode="linear", antialias=1)
    weights, scales = [tensor(WIDE.reshape(1, 1024, 16, 16), "image")], np.array([1, 1, 1, 0.5], np.float32)
    output = value("y", ROW, [1, 1024, 16, 8])
    return graph_model([resize], [value("scales", scales)], [output], weights, opset=19), [scales]


MODELS = {
    "If": in_a_branch(*FAULTS["Resize"]),
    "Loop": in_a_loop(*FAULTS["Resize"]),
    "Scan": in_a_scan(*FAULTS["Resize"]),
    "unsupported": in_a_branch([node("Unheard", ["before"], ["after"], "culprit", domain="custom")], []),
    "ranks": of_two_ranks(),
    "weight": with_a_large_weight(),
}


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    """Gives a function from a model's name to its diagnosis, its folder and its reproducer's model."""
    zoo = tmp_path_factory.mktemp("zoo")
    for name, (model, inputs) in MODELS.items():
        given_inputs = {port.name: np.asarray(array) for port, array in zip(model.graph.input, inputs, strict=True)}
        truth = [ROW] if name == "unsupported" else ReferenceEvaluator(model).run(None, given_inputs)
        add(zoo / name, model, list(given_inputs.values()), truth)
    with explaining(zoo, tmp_path_factory) as explain:

        def with_its_model(name):
            diagnosis, folder = explain(f"{name}/model.onnx")
            assert diagnosis.node, diagnosis
            return diagnosis, folder, onnx.load(folder / "why/repro/model.onnx")

        yield with_its_model


@pytest.mark.parametrize("outer", ["If", "Loop", "Scan"])
def test_a_wrong_node_inside_a_subgraph_is_named_and_cut_out_alone(explained, outer):
    diagnosis, folder, model = explained(outer)
    assert (diagnosis.node, diagnosis.kind) == ("culprit", "node")
    assert f"in the {outer} " in diagnosis.message
    assert [found.op_type for found in model.graph.node] == ["Resize"]
    assert json.loads((folder / "why/repro/case.json").read_text())["sets"]


def test_an_unsupported_node_inside_a_branch_is_cut_out_alone(explained):
    diagnosis, _, model = explained("unsupported")
    assert (diagnosis.node, [found.op_type for found in model.graph.node]) == ("culprit", ["Unheard"])


def test_an_if_that_fails_as_a_whole_keeps_only_what_the_failure_needs(explained):
    diagnosis, folder, model = explained("ranks")
    assert (diagnosis.node, diagnosis.output) == ("choice", "y")
    assert sorted(found.op_type for found in with_nested(model.graph.node)) == ["Identity", "Identity", "If"]
    assert model.ByteSize() < 1000
    assert "If operation with dynamic rank" in run_script(folder).stderr


def test_a_large_weight_is_shrunk_and_the_expected_values_follow(explained):
    _, folder, model = explained("weight")
    assert model.ByteSize() < WIDE.nbytes / 100
    (truth,) = ReferenceEvaluator(model).run(None, {"scales": MODELS["weight"][1][0]})
    np.testing.assert_allclose(np.load(folder / "why/repro/set_0.npz")["output_0"], truth, atol=1e-5)
    script = run_script(folder)
    assert (script.returncode, script.stderr) == (1, "")


@given(st.integers(0, 60).flatmap(lambda count: st.tuples(st.just(count), st.sets(st.integers(0, 60), max_size=4))))
def test_all_is_dropped_but_what_the_failure_needs(case):
    count, wanted = case
    needed = {item for item in wanted if item < count}
    assert fewest_failing(range(count), lambda kept: needed <= set(kept)) == sorted(needed)
