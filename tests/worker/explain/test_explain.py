import functools
import json

import numpy as np
import onnx
import pytest
from deep import deep_model
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from wrong_nodes import FAULTS, INPUT, constant, explaining, run_script
from zoos import MISMATCH, add, add_good, node, ovaction, tensor, write

from ovaction.worker.explain.nodes import first_failing, smallest_failing


def add_with_true_data(folder, model):
    return add(folder, model, [INPUT], ReferenceEvaluator(model).run(None, {"x": INPUT}))


def explained(tmp_path, *arguments):
    done = ovaction(tmp_path, "explain", "zoo/m/model.onnx", "--out", "why", *arguments)
    assert done.code == 0, done.output
    return json.loads((tmp_path / "why/explain.json").read_text())


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    zoo = tmp_path_factory.mktemp("zoo")
    for fault, parts in FAULTS.items():
        model = deep_model(*parts)
        assert len(model.graph.node) >= 50
        add_with_true_data(zoo / fault, model)
    add(zoo / "import", deep_model([node("Unheard", ["before"], ["after"], "culprit", domain="custom")]))
    middle = [node("Equal", ["word", "words"], ["same"], "culprit"), node("Where", ["same", "before", "x"], ["after"])]
    model = deep_model(middle, [tensor(np.array(["a"] * 16, object), "words")])
    model.graph.input.append(onnx.helper.make_tensor_value_info("word", onnx.TensorProto.STRING, [16]))
    add(zoo / "compile", model)
    add(zoo / "data", deep_model(), [INPUT], [INPUT])
    with explaining(zoo, tmp_path_factory) as function:
        yield functools.cache(lambda name: function(f"{name}/model.onnx"))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_node_in_a_healthy_graph_is_named_and_cut_out(explain, fault):
    found, folder = explain(fault)
    assert (found.node, found.op_type, found.output) == ("culprit", fault, "b"), found
    assert len(onnx.load(folder / "why/repro/model.onnx").graph.node) == 1
    script = run_script(folder)
    assert (script.returncode, script.stderr) == (1, "")
    assert "values are outside" in script.stdout


def test_a_reproducer_is_a_zoo_that_fails_as_its_model_did(explain, tmp_path):
    wanted = dict.fromkeys(FAULTS, MISMATCH) | {"compile": ("failed", "compile", "compile-error")}
    assert {explain(name)[0].node for name in wanted} == {"culprit"}
    sources = [f"{name}={explain(name)[1]}/why/repro" for name in wanted]
    assert ovaction(tmp_path, "run", *sources, "--explain-budget", "0").outcomes == wanted


def test_run_names_the_node_in_every_report_and_the_budget_changes_no_result(tmp_path):
    add_with_true_data(tmp_path / "zoo/m", deep_model(*FAULTS["Resize"]))
    hurried = ovaction(tmp_path, "run", "zoo", "--explain-budget", "0.001", "--out", "hurried")
    assert (hurried.code, hurried.outcomes, hurried.models["m"]["diagnosis"]) == (1, {"m": MISMATCH}, None)
    assert "ovaction explain" in hurried.results["notes"][0]
    done = ovaction(tmp_path, "run", "zoo", "--no-cache")
    for text in (done.output, *((done.out / name).read_text() for name in ("junit.xml", "summary.md", "report.html"))):
        assert "culprit" in text
    assert ovaction(tmp_path, "run", "zoo").models["m"]["diagnosis"]["node"] == "culprit"


def test_a_run_time_error_is_traced_back_to_the_node_that_gave_a_wrong_shape(tmp_path):
    middle = [
        node("Reshape", ["before", "image"], ["a"]),
        node("MaxPool", ["a"], ["top", "b"], "culprit", kernel_shape=[1, 2], strides=[1, 2], storage_order=1),
        node("Cast", ["b"], ["c"], to=onnx.TensorProto.FLOAT),
        node("Mul", ["top", "c"], ["d"]),
        node("Tile", ["d", "twice"], ["e"]),
        node("Reshape", ["e", "row"], ["after"]),
    ]
    model = deep_model(middle, [constant("twice", [1, 1, 1, 2]), constant("row", [4, 16])])
    model.graph.input.append(onnx.helper.make_tensor_value_info("image", onnx.TensorProto.INT64, [4]))
    add(tmp_path / "zoo/m", model)
    write(tmp_path / "ovaction.toml", '[[model]]\nmatch = "m"\ninputs.image.value = [1, 1, 4, 16]')
    assert ovaction(tmp_path, "run", "zoo").models["m"]["reason"] == "execute-error"
    assert explained(tmp_path)["node"] == "culprit"
    assert (tmp_path / "why/repro/repro.py").is_file()


def test_an_import_failure_gets_a_reproducer(explain):
    found, folder = explain("import")
    assert found.node == "culprit"
    assert len(onnx.load(folder / "why/repro/model.onnx").graph.node) == 1
    assert "Unheard" in run_script(folder).stderr


def test_drift_under_too_tight_a_tolerance_blames_no_node(tmp_path):
    add_with_true_data(tmp_path / "zoo/m", deep_model())
    found = explained(tmp_path, "--rtol", "0", "--atol", "0")
    assert (found["node"], found["kind"]) == (None, "drift")


def test_wrong_test_data_is_the_suspect_when_the_reference_disagrees_too(explain):
    found, _ = explain("data")
    assert (found.node, found.kind) == (None, "data")
    assert "suspect the test data" in found.message


def test_a_healthy_model_has_no_node_and_a_users_folder_is_not_replaced(tmp_path):
    add_good(tmp_path / "zoo/m")
    assert [explained(tmp_path)[key] for key in ("node", "op_type", "output")] == [None] * 3
    mine = write(tmp_path / "why/repro/notes.txt", "mine")
    assert ovaction(tmp_path, "explain", "zoo/m", "--out", "why").code == 2
    assert mine.exists()


@given(st.integers(1, 3000), st.data())
def test_the_bisection_finds_the_first_failing_length(count, data):
    first = data.draw(st.integers(1, count))
    assert first_failing(count, lambda length: length >= first) == first


@given(st.sets(st.integers(1, 31), max_size=4))
def test_a_fault_that_needs_its_neighbours_is_widened_to_just_those(fusion):
    assert smallest_failing(list(range(100)), lambda chosen: fusion <= set(chosen)) == [0, *sorted(fusion)]
    assert smallest_failing([0, 1, 2], lambda chosen: False) is None
