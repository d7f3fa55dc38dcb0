"""Each way in which zoos are shipped, once with a right model and once with a wrong one, in one run."""

import os

import numpy as np
import onnx
import pytest
from zoos import MISMATCH, PASSED, W, X, add, graph_model, node, ovaction, stored_in, tensor, value, write, write_set

Y = X - W
LAYOUTS = {}


def layout(build):
    LAYOUTS[build.__name__] = build
    return build


def two_inputs(op):
    return graph_model([node(op, ["x", "w"], ["y"])], [value("x"), value("w")])


def weighted(op, weights=None):
    return graph_model([node(op, ["x", "w"], ["y"])], weights=[weights or tensor(W, "w")])


def named_files(*names):
    def build(folder, op):
        write(folder / "model.onnx", two_inputs(op))
        for name, array in zip(names, (X, W, Y), strict=True):
            write(folder / name, tensor(array))

    return build


def text_format(name):
    def build(folder, op):
        write(folder / "w.bin", W.tobytes())
        onnx.save(weighted(op, stored_in("w.bin")), folder / name)
        write_set(folder / "test_data_set_0", [X], [Y])

    return build


def tolerance_file(name, content):
    def build(folder, op):
        write(add(folder, weighted(op), [X], [Y + np.float32(0.05)]) / name, content)

    return build


LAYOUTS |= {
    "from_one": named_files(*(f"test_data_set_1/{name}.pb" for name in ("input_1", "input_2", "output_1"))),
    "beside": named_files("input_0.pb", "input_1.pb", "output_0.pb"),
    "prefixed": named_files("test_data_0_input_0.pb", "test_data_0_input_1.pb", "test_data_0_output.pb"),
    "numbered_folder": named_files(*(f"test_data_0/{name}.pb" for name in ("input_0", "input_1", "output_0"))),
    "unnumbered_folder": named_files(*(f"test_data/{name}.pb" for name in ("input_0", "input_1", "output_0"))),
    "textproto": text_format("model.textproto"),
    "onnxtxt": text_format("model.onnxtxt"),
    "onnxjson": text_format("model.onnxjson"),
    "data_json": tolerance_file("data.json", '\ufeff{"atol": 0.1}\r\n'),
    "config_txt": tolerance_file("config.txt", "per_sample_tolerance:0.1\r\n"),
}


@layout
def upper_case(folder, op):
    (add(folder, weighted(op), [X], [Y]) / "model.onnx").rename(folder / "MODEL.ONNX")


@layout
def names_out_of_order(folder, op):
    add(folder, two_inputs(op), [tensor(W, "w"), tensor(X, "x")], [Y])


@layout
def names_wrong(folder, op):
    add(folder, two_inputs(op), [tensor(X, "data"), tensor(W, "x")], [tensor(Y, "prob")])


@layout
def surplus_output(folder, op):
    add(folder, weighted(op), [X], [Y, X + W])


@layout
def weights_as_inputs(folder, op):
    model = weighted(op)
    model.graph.input.insert(0, value("w"))
    add(folder, model, [X], [Y])


@layout
def macos_leftovers(folder, op):
    add(folder, weighted(op), [X], [Y])
    write(folder / "._model.onnx", b"\0\5")
    write(folder / "test_data_set_0/._input_0.pb", b"\0\5")


@layout
def npz_stacked(folder, op):
    write(folder / "model.onnx", two_inputs(op))
    np.savez(folder / "test_data_0.npz", inputs=np.stack([X, W]), outputs=Y[None])


@layout
def npz_without_axis(folder, op):
    write(folder / "model.onnx", weighted(op))
    np.savez(folder / "test_data_0.npz", inputs=X, outputs=Y)


@layout
def npz_keyed_by_name(folder, op):
    write(folder / "model.onnx", two_inputs(op))
    np.savez(folder / "io.npz", y=Y, w=W, x=X)


@layout
def stray_copy(folder, op):
    write(add(folder, weighted(op), [X], [Y]) / "test_data_set_0/output_0_old.pb", tensor(X + W))


@layout
def length_of_zero(folder, op):
    write(add(folder, weighted(op, stored_in("w.bin", length=0)), [X], [Y]) / "w.bin", W.tobytes())


@layout
def only_the_second_set_tells(folder, op):
    add(folder, two_inputs(op), [X, 0 * W], [X])
    write_set(folder / "test_data_set_1", [X, W], [Y])


@layout
def several_models(folder, op):
    write(add(folder, weighted(op), [X], [Y]) / "twin.onnx", weighted(op))


@layout
def own_test_data(folder, op):
    add(folder, weighted(op), [X], [X + W])
    write_set(folder / "model.test_data/test_data_set_0", [X], [Y])


@layout
def external_test_data(folder, op):
    write(add(folder, weighted(op), [X], [stored_in("y.bin", name="y")]) / "test_data_set_0/y.bin", Y.tobytes())


@layout
def linked_model_and_data(folder, op):
    add(folder / "real", weighted(op), [X], [Y])
    for name in ("model.onnx", "test_data_set_0"):
        (folder / name).symlink_to(f"real/{name}")


@layout
def hard_linked_weights(folder, op):
    add(folder, weighted(op, stored_in("w.bin")), [X], [Y])
    os.link(write(folder.parent / "store.bin", W.tobytes()), folder / "w.bin")
    (folder.parent / "store.bin").rename(folder / "other.bin")


@layout
def hugging_face_cache(folder, op):
    snapshot = add(folder / "models--a--b/snapshots/1f", weighted(op, stored_in("w.bin")), [X], [Y])
    write(snapshot / "w.bin", W.tobytes())
    for number, file in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        blob = write(folder / f"models--a--b/blobs/{number}", file.read_bytes())
        if file.name == "w.bin":
            blob.rename(write(folder / f"blobs/ab/{'ab' * 32}", ""))
            blob.symlink_to(f"../../blobs/ab/{'ab' * 32}")
        file.unlink()
        file.symlink_to(os.path.relpath(blob, file.parent))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    top = tmp_path_factory.mktemp("layouts")
    snapshots = []
    for side, op in {"right": "Sub", "wrong": "Add"}.items():
        for name, build in LAYOUTS.items():
            build(top / "zoo" / side / name, op)
        hugging_face_cache(top / side, op)
        snapshots.append(f"{side}-snapshot={side}/models--a--b/snapshots/1f")
    write(top / "ovaction.toml", "explain-budget = 0")
    return ovaction(top, "run", "zoo", *snapshots).outcomes


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_passes_a_right_model_and_fails_a_wrong_one(outcomes, name):
    for side, expected in {"right": PASSED, "wrong": MISMATCH}.items():
        assert {got for key, got in outcomes.items() if f"{key}/".startswith(f"{side}/{name}/")} == {expected}


def test_snapshot_folder_can_be_the_source(outcomes):
    assert (outcomes["right-snapshot"], outcomes["wrong-snapshot"]) == (PASSED, MISMATCH)
