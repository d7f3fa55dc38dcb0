"""`ovaction.backend`, and the evaluator behind the same interface."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from zoos import W, X, graph_model, node, one_op, stored_in, tensor, times, value, write

from ovaction import NoVerdictError
from ovaction import backend as openvino
from ovaction.backend import BackendError
from ovaction.evaluator import EvaluatorBackend


@pytest.fixture(params=[openvino, EvaluatorBackend()], ids=["openvino", "evaluator"])
def backend(request):
    return request.param


def two_by_two():
    """Its outputs are in another order than its nodes, and a weight is listed among its inputs."""
    nodes = [node("Sub", ["b", "a"], ["0/difference"]), node("Greater", ["a", "w"], ["count"])]
    outputs = [value("count", X > 0), value("0/difference")]
    return graph_model(nodes, [value("b"), value("w"), value("a")], outputs, [tensor(W, "w")])


def test_model_is_a_proto_bytes_or_a_path(backend, tmp_path):
    model = one_op()
    onnx.save(model, tmp_path / "m.textproto")
    for form in (model, model.SerializeToString(), write(tmp_path / "m.onnx", model), "m.onnx", "m.textproto"):
        assert backend.is_compatible(form)
        np.testing.assert_array_equal(backend.run_model(form, X)[0], -X, strict=True)


@pytest.mark.parametrize("inputs", [[W, X], (tensor(W), X), {"a": X, "b": W}], ids=["list", "tuple", "dict"])
def test_outputs_come_in_the_models_order_and_by_name(backend, inputs):
    outputs = backend.prepare(two_by_two()).run(inputs)
    np.testing.assert_array_equal(outputs[0], X > W, strict=True)
    np.testing.assert_array_equal(outputs[1], W - X, strict=True)
    assert outputs["count"] is outputs[0] and outputs["0/difference"] is outputs[1]


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "UINT8", "INT4", "BOOL", "FLOAT8E4M3FN"])
def test_output_keeps_the_models_type(kind):
    expected = np.abs(X).astype(np.int8).astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind)))
    cast = node("Cast", ["x"], ["y"], to=getattr(TensorProto, kind))
    (got,) = openvino.run_model(graph_model([cast], outputs=[value("y", expected)], opset=21), np.floor(np.abs(X)))
    assert got.dtype == expected.dtype and got.tolist() == expected.tolist()


def test_later_run_leaves_earlier_outputs_and_strided_inputs_intact():
    prepared = openvino.prepare(one_op())
    first, second = prepared.run(X), prepared.run(np.asfortranarray(W)[::-1])
    assert (first[0].tolist(), second[0].tolist()) == ((-X).tolist(), (-W[::-1]).tolist())


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (X, "given 1 input. It takes 2 inputs: b, a"),
        ({"a": X}, '"b" has no value'),
        ({"a": X, "b": X, "bb": X}, 'no input "bb". Did you mean "b"'),
        ([X, X.astype(np.float64)], '"a" is float64, but the model takes float32'),
        ([X, X.T], "has the shape 3x2"),
        ([X, None], '"a" has no value'),
        ([X, [[1], [2, 3]]], '"a" is not an array'),
    ],
)
def test_inputs_that_do_not_fit_are_refused(backend, inputs, words):
    with pytest.raises(BackendError, match=words) as raised:
        backend.run_model(two_by_two(), inputs)
    assert raised.value.reason == "bad-test-data"


def test_external_data_is_read_from_beside_the_model(backend, tmp_path):
    write(tmp_path / "store/w.bin", W.tobytes())
    (tmp_path / "w.bin").symlink_to("store/w.bin")
    prepared = backend.prepare(write(tmp_path / "m.onnx", times(stored_in("w.bin"))))
    np.testing.assert_array_equal(prepared.run(X)[0], X * W)


@pytest.mark.parametrize(
    ("location", "in_memory", "reason"),
    [
        ("../w.bin", False, "external-data-escapes"),
        ("../w.bin", True, "external-data-escapes"),
        ("w.bin", False, "external-data-missing"),
        ("w.bin", True, "external-data-missing"),
        ("short.bin", False, "external-data-corrupt"),
    ],
)
def test_external_data_is_validated_and_never_taken_from_the_working_folder(
    backend, tmp_path, location, in_memory, reason
):
    write(tmp_path / "w.bin", W.tobytes())
    write(tmp_path / "m/short.bin", b"123")
    model = times(stored_in(location))
    given = model if in_memory else write(tmp_path / "m/m.onnx", model)
    with pytest.raises(BackendError) as raised:
        backend.prepare(given)
    assert raised.value.reason == reason and not backend.is_compatible(given)


def test_what_is_no_model_is_refused(backend):
    with pytest.raises(BackendError, match="web page"):
        backend.prepare(b"<!DOCTYPE html><html>")
    with pytest.raises(TypeError, match="not GraphProto"):
        backend.prepare(one_op().graph)
    for function in (backend.prepare, backend.is_compatible):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            function("nowhere.onnx")


def test_unsupported_operator_is_incompatible_and_named(backend):
    model = one_op("Unheard", domain="custom")
    assert not backend.is_compatible(model)
    with pytest.raises((BackendError, NotImplementedError), match="Unheard"):
        backend.prepare(model)


def test_missing_device_is_unsupported_and_an_error_of_its_own(backend):
    assert backend.supports_device("CPU")
    assert not any(map(backend.supports_device, ("CUDA", "", "CPU.7x", "HETERO:NOPE")))
    assert not backend.is_compatible(one_op(), "CUDA")
    with pytest.raises(NoVerdictError, match="CUDA"):
        backend.prepare(one_op(), "CUDA")


@pytest.mark.parametrize("device", ["AUTO", "HETERO:CPU"])
def test_any_openvino_device_string_works(device):
    assert openvino.supports_device(device)
    np.testing.assert_array_equal(openvino.run_model(one_op(), X, device)[0], -X)


def test_settings_are_checked_and_backend_tests_tolerances_are_let_through():
    assert openvino.run_model(one_op(), X, properties={"NUM_STREAMS": 1}, rtol=1, atol=1)[0].tolist() == (-X).tolist()
    for wrong in ({"precision": "f64"}, {"properties": {"NO_SUCH": 1}}):
        with pytest.raises(NoVerdictError, match=r"f64|NO_SUCH"):
            openvino.prepare(one_op(), **wrong)


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "expected"),
    [
        (node("Sub", ["a", "b"], ["y"]), {"b": W, "a": X}, {}, X - W),
        (node("Add", ["a", "a"], ["y"]), [X, X], {}, X + X),
        (node("Add", ["a", "a"], ["y"]), X, {}, X + X),
        (node("Clip", ["a", "", "top"], ["y"]), [X, np.float32(1)], {}, np.minimum(X, 1)),
        (node("Clip", ["a", "", "top"], ["y"]), [X, None, np.float32(1)], {}, np.minimum(X, 1)),
        (node("Unsqueeze", ["a"], ["y"], axes=[0]), X, {"opset_version": 11}, X[None]),
        (node("Shape", ["a"], ["y"]), X, {"outputs_info": [(np.int64, (2,))]}, np.array([2, 3])),
        (node("Constant", [], ["y"], value=tensor(W)), [], {}, W),
    ],
)
def test_node_runs_without_a_model(backend, operator, inputs, options, expected):
    np.testing.assert_array_equal(backend.run_node(operator, inputs, **options)["y"], expected, strict=True)


def test_node_with_two_values_for_one_input_is_refused(backend):
    with pytest.raises(BackendError, match='"a" twice'):
        backend.run_node(node("Add", ["a", "a"], ["y"]), [X, W])
