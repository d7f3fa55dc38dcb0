import hashlib
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from zoos import (
    LFS_POINTER,
    PASSED,
    W,
    X,
    add,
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

from ovaction.models import Model
from ovaction.worker.faults import Fault
from ovaction.worker.model.onnx_file import validated
from ovaction.worker.model.skeleton import read_skeleton

LARGE = times(tensor(np.arange(30_000, dtype=np.float32), "w"))


def fault_of(folder, content, files=None):
    for name, data in (files or {}).items():
        write(folder / name, data)
    try:
        validated(Model("m", str(write(folder / "model.onnx", content))))
    except Fault as fault:
        return fault.reason, fault.message
    return None, ""


@pytest.mark.parametrize(
    ("content", "reason", "said"),
    [
        (b"", "not-onnx", "empty"),
        (b"\n<!doctype HTML><p>Sign in", "not-onnx", "web page"),
        (LFS_POINTER, "lfs-pointer", "git lfs pull"),
        (LFS_POINTER.replace(b"\n", b"\r\n"), "lfs-pointer", "lfs: true"),
        (b"PK\x03\x04rest", "not-onnx", "zip archive"),
        (b"Entry not found", "not-onnx", "Entry not found"),
        (LARGE.SerializeToString()[:100_000], "not-onnx", "cut off"),
        (bytes(100_000), "not-onnx", "damaged"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_a_broken_file_is_named_for_what_it_is(tmp_path, content, reason, said):
    found, message = fault_of(tmp_path, content)
    assert found == reason
    assert said in message


def test_a_model_cut_at_any_byte_is_refused(tmp_path):
    model = one_op()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    assert {fault_of(tmp_path, whole[:size])[0] for size in range(len(whole))} == {"not-onnx"}


@given(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), max_size=4))
def test_a_damaged_model_gives_a_fault_and_no_other_error(tmp_path_factory, changes):
    content = bytearray(LARGE.SerializeToString())
    for position, byte in changes:
        content[position] = byte
    assert fault_of(tmp_path_factory.getbasetemp() / "damaged", bytes(content))[0] in (None, "not-onnx")


def test_the_skeleton_is_the_model_without_its_large_values(tmp_path):
    expected = onnx.ModelProto.FromString(LARGE.SerializeToString())
    expected.graph.initializer[0].ClearField("raw_data")
    assert read_skeleton(str(write(tmp_path / "m.onnx", LARGE)), onnx.ModelProto) == expected


def test_nesting_past_the_limit_is_refused(tmp_path):
    model = one_op()
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    assert "deep" in fault_of(tmp_path, model)[1]


def hiding_places(bad):
    constant = node("Constant", [], ["w"], value=bad)
    sparse = onnx.SparseTensorProto(values=bad, indices=tensor(np.arange(6)), dims=[6])
    branch = helper.make_graph([constant], "branch", [], [value("w")])
    choice = node("If", ["x"], ["y"], then_branch=branch, else_branch=branch)

    def function(nodes, **more):
        return graph_model([], functions=[helper.make_function("custom", "F", ["x"], ["y"], nodes, [], **more)])

    in_sparse, in_indices, in_training = one_op(), one_op(), one_op()
    in_sparse.graph.sparse_initializer.append(sparse)
    in_indices.graph.sparse_initializer.add(values=tensor(W), indices=bad)
    in_training.training_info.add().algorithm.initializer.append(bad)
    return [
        times(bad),
        graph_model([constant]),
        graph_model([node("Any", [], ["w"], values=[tensor(W), bad])]),
        graph_model([node("Constant", [], ["w"], sparse_value=sparse)]),
        graph_model([choice]),
        function([choice]),
        function([], attribute_protos=[helper.make_attribute("default", bad)]),
        in_sparse,
        in_indices,
        in_training,
    ]


def test_an_external_tensor_is_checked_wherever_it_sits(tmp_path):
    assert {fault_of(tmp_path, model)[0] for model in hiding_places(stored_in("../w"))} == {"external-data-escapes"}
    assert {fault_of(tmp_path, model)[0] for model in hiding_places(stored_in("w"))} == {"external-data-missing"}


@pytest.mark.parametrize(
    "location",
    ["/etc/hostname", "a/../../w", "..\\w", "\\\\server\\share\\w", "D:\\w", "D:w", "w\0", "*/_ORT_MEM_ADDR_/*"],
)
def test_a_location_that_leaves_the_folder_is_refused(tmp_path, location):
    assert fault_of(tmp_path, times(stored_in(location)))[0] == "external-data-escapes"


def test_a_link_to_an_outside_folder_is_refused_without_opening_anything(tmp_path):
    (tmp_path / "outside").mkdir()
    os.mkfifo(tmp_path / "outside/w")  # opening it would hang
    (tmp_path / "m").mkdir()
    (tmp_path / "m/weights").symlink_to(tmp_path / "outside")
    assert fault_of(tmp_path / "m", times(stored_in("weights/w")))[0] == "external-data-escapes"


def test_an_escape_is_not_hidden_by_an_earlier_missing_file(tmp_path):
    model = graph_model([], weights=[stored_in("gone", name="a"), stored_in("../w", name="b")])
    assert fault_of(tmp_path, model)[0] == "external-data-escapes"


@pytest.mark.parametrize(
    "keys",
    [
        {"offset": -8},
        {"offset": "1e1"},
        {"offset": 2**70},
        {"offset": 20, "length": 24},
        {"length": 20},
        {"length": 0},
        {"length": 32},
        {"offset": 20},
        {"length": 24, "checksum": "f" * 40},
    ],
    ids=str,
)
def test_a_range_that_does_not_fit_is_corrupt(tmp_path, keys):
    assert fault_of(tmp_path, times(stored_in("w", **keys)), {"w": bytes(40)})[0] == "external-data-corrupt"


@pytest.mark.parametrize("keys", [{}, {"offset": 8}], ids=str)
def test_without_a_length_other_bytes_may_follow_a_tensor(tmp_path, keys):
    assert fault_of(tmp_path, times(stored_in("w", **keys)), {"w": bytes(40)}) == (None, "")


def test_packed_types_and_right_checksums_pass(tmp_path):
    nibbles = stored_in("w", np.zeros(5, ml_dtypes.int4), checksum=hashlib.sha1(b"abc").hexdigest().upper())
    assert fault_of(tmp_path, times(nibbles), {"w": b"abc"}) == (None, "")


def test_external_data_runs_in_every_ordinary_form(tmp_path):
    for index, name in enumerate(
        ["..w", "w..bin", "a b/é.bin", "./w", "sub/../w", "%2e%2e", "onnx::Mul_1", "~w", "-w"]
    ):
        folder = add(tmp_path / f"zoo/odd{index}", times(stored_in(name)), [X], [X * W])
        write(folder / name, W.tobytes())
    two = graph_model([node("Mul", ["x", "a"], ["t"]), node("Add", ["t", "b"], ["y"])])
    two.graph.initializer.extend([tensor(W, "a"), tensor(X, "b")])
    for one_file in (True, False):
        folder = add(tmp_path / f"zoo/one-file-{one_file}", two, [X], [X * W + X])
        copy = onnx.load(folder / "model.onnx")
        onnx.save(
            copy, folder / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0
        )
    folder = add(tmp_path / "zoo/external-input", one_op(), [stored_in("x.bin", X, "x")], [-X])
    write(folder / "test_data_set_0/x.bin", X.tobytes())
    add(tmp_path / "zoo/escaping-input", one_op(), [stored_in("../../x.bin", X, "x")], [-X])
    outcomes = ovaction(tmp_path, "run", "zoo").outcomes
    assert outcomes.pop("escaping-input") == ("failed", "validate", "external-data-escapes")
    assert outcomes == dict.fromkeys(outcomes, PASSED)


def test_validate_never_loads_openvino(tmp_path):
    write(tmp_path / "poison/openvino/__init__.py", "raise SystemExit('OpenVINO was loaded')")
    add(tmp_path / "zoo/good", one_op())
    add(tmp_path / "zoo/bad", b"")
    done = ovaction(tmp_path, "validate", "zoo", env={"PYTHONPATH": str(tmp_path / "poison")})
    assert done.code == 1
    assert done.outcomes == {"good": ("passed", "validate", None), "bad": ("failed", "validate", "not-onnx")}
    assert ovaction(tmp_path, "baseline", "ovaction-report", "--to", "b.json").code == 2
