"""What explain says of each kind of set and of failure."""

import json

import numpy as np
import openvino as ov
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from onnx.reference import ReferenceEvaluator
from wrong_nodes import constant, explaining, run_script
from zoos import W, X, add, add_wrong, graph_model, node, one_op, tensor, times, value, write

from ovaction.text import abridged
from ovaction.worker.explain.diagnose import hints_for

CONFIG = """
formats = ["onnx", "ir"]
[[model]]
match = "sample"
samples = "*.npz"
[[model]]
match = "derived/copy.*"
derived-from = "source.onnx"
[[model]]
match = "as ir"
frontend = "ir"
[[model]]
match = "corner"
corners = true
"""


def wrong_above_batch_1():
    """OpenVINO doesn't antialias, which shows only where there are two rows to make one of."""
    resize = node("Resize", ["x", "", "", "size"], ["y"], "culprit", mode="linear", antialias=1)
    ports = [value("x", shape=["batch", 3])], [value("y", shape=[1, 3])]
    return graph_model([resize], *ports, [constant("size", [1, 3])], opset=19)


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    zoo = tmp_path_factory.mktemp("zoo")
    add_wrong(zoo / "data")
    write(zoo / "generated/model.onnx", wrong_above_batch_1())
    add(zoo / "sample", one_op("Relu"), [X], [np.maximum(X, 0)])
    np.savez(zoo / "sample/real.npz", x=X * np.nan)
    add(zoo / "corner", one_op("Relu"), [X], [np.maximum(X, 0)])
    write(zoo / "derived/source.onnx", times(tensor(W, "w")))
    copy = write(zoo / "derived/copy.onnx", times(tensor(W * 2, "w")))
    ov.save_model(ov.Core().read_model(copy), zoo / "derived/copy.xml")
    write(zoo / "as ir/model.onnx", times(tensor(np.where(W == 2, 1e6, W), "w")))
    resize = wrong_above_batch_1().graph.node[0]
    rows = np.float32([[1, 2, 3], [9, 0, 4], [2, 2, 8]])
    ports = [value("x", rows)], [value("y", shape=[1, 3]), value("z", rows)]
    two = graph_model([resize, node("Neg", ["x"], ["z"])], *ports, [constant("size", [1, 3])], opset=19)
    add(zoo / "two outputs", two, [rows], [ReferenceEvaluator(two).run(None, {"x": rows})[0], rows])
    add(zoo / "ir with data", one_op(), [X], [X])
    ov.save_model(ov.Core().read_model(zoo / "ir with data/model.onnx"), zoo / "ir with data/model.xml")
    (zoo / "ir with data/model.onnx").unlink()
    with explaining(zoo, tmp_path_factory, write(zoo / "ovaction.toml", CONFIG)) as function:
        yield function


@pytest.mark.parametrize(("name", "operator"), [("generated", "Resize"), ("sample", "Relu"), ("corner", "Relu")])
def test_the_search_uses_the_set_that_failed_though_the_first_passes(explain, name, operator):
    diagnosis, folder = explain(f"{name}/model.onnx")
    assert diagnosis.op_type == operator, diagnosis
    script = run_script(folder)
    assert (script.returncode, script.stderr) == (1, "")


def test_a_model_that_changed_under_its_test_data_is_blamed_and_the_data_is_not(explain):
    assert "suspect the test data" in explain("data/model.onnx")[0].message
    message = explain("data/model.onnx", model_changed=True)[0].message
    assert "The model changed and its test data didn't" in message
    assert "suspect" not in message


@pytest.mark.parametrize(("computed_in", "hinted"), [("f32", False), ("bf16", True)])
def test_f32_is_suggested_only_where_the_device_computed_in_less(explain, computed_in, hinted):
    diagnosis, _ = explain("sample/model.onnx", lambda result: replace(result, computed_in=computed_in))
    assert any("--precision f32" in hint for hint in diagnosis.hints) == hinted


@pytest.mark.parametrize(
    ("model_id", "said"),
    [
        ("derived/copy.onnx", 'only when it is compared with its source, "derived/source.onnx"'),
        ("derived/copy.xml", "an IR has no ONNX nodes"),
        ("as ir/model.onnx", "only when it is saved as an IR"),
    ],
)
def test_a_difference_from_the_source_blames_no_node(explain, model_id, said):
    diagnosis, _ = explain(model_id)
    assert (diagnosis.node, said in diagnosis.message) == (None, True), diagnosis


def test_the_reproducer_of_a_regressed_ir_holds_it_to_its_source(explain):
    script = run_script(explain("derived/copy.xml", good_openvino=())[1])
    assert (script.returncode, script.stderr) == (1, "")
    assert "the relative RMS error is 1, and may be 0.01" in script.stdout


def test_a_failure_on_a_reused_request_is_said_to_be_that_and_reproduced_with_every_set(explain):
    def only_reused(result):
        return replace(result, checks=tuple(replace(check, only_reused=not check.passed) for check in result.checks))

    diagnosis, folder = explain("sample/model.onnx", only_reused, good_openvino=())
    assert (diagnosis.node, "passes on a new infer request" in diagnosis.message) == (None, True)
    assert len(json.loads((folder / "why/repro/case.json").read_text())["sets"]) == 3


def test_a_wrong_node_and_wrong_data_are_said_to_be_two_outputs(explain):
    diagnosis, _ = explain("two outputs/model.onnx")
    assert (diagnosis.op_type, diagnosis.output) == ("Resize", "y")
    assert 'Another output, "z", doesn\'t depend on that node' in diagnosis.message


@pytest.mark.parametrize("operator", ["Relu", "Neg"])
def test_a_hint_names_no_operator_that_the_model_lacks(operator):
    (hint,) = hints_for([X * np.nan], "f32", False, one_op(operator))
    assert ("Relu" in hint) == (operator == "Relu")


def test_an_ir_that_misses_its_test_data_gets_a_reproducer(explain):
    script = run_script(explain("ir with data/model.xml")[1])
    assert (script.returncode, script.stderr) == (1, "")


@given(st.lists(st.sampled_from(["node", "fails.", "x" * 9]), max_size=60), st.integers(30, 200))
def test_a_long_message_is_never_cut_inside_a_word(words, limit):
    short = abridged(" ".join(words), limit)
    kept = short.removesuffix(" …").split()
    assert len(short) <= limit
    assert kept == words[: len(kept)]
