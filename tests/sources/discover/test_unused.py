"""Nothing that looks like a model or its test data is passed over in silence."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sources.servers import IR, MODEL, fetch, found, rules
from zoos import LFS_POINTER, W, X, add_good, graph_model, node, one_op, tensor, times, value, write, write_set

from ovaction.config.options import load_options
from ovaction.errors import SourceError
from ovaction.sources.content import impostor_in, parse_lfs_pointer
from ovaction.sources.discover.finding import find_models
from ovaction.sources.discover.model_ports import ports_of


@pytest.fixture
def zoo(tmp_path):
    return write(tmp_path / "zoo/net.onnx", MODEL).parent


def search(*specs, **flags):
    return find_models(fetch(*specs, **flags), load_options(None, flags))


def sets_of(model):
    return [data_set.name for data_set in model.data.sets]


@pytest.mark.parametrize(
    "folder", ["test_data", "TestData", "test-data-set-1", "test_data/test_data_set_0", "NET.Test_Data"]
)
def test_a_set_in_a_folder_of_another_spelling_is_used(zoo, folder):
    write_set(zoo / folder, [X], [-X])
    (model,), notes, warnings = search(zoo)[:3]
    assert (len(sets_of(model)), model.warnings, notes, warnings) == (1, (), [], [])


@pytest.mark.parametrize("name", ["cat.jpg", "input_0.pb", "x.npy"])
def test_a_test_data_folder_with_no_set_is_a_warning_not_a_failure(zoo, name):
    write(zoo / "test_data" / name, tensor(X))
    (model,), _, warnings = search(zoo)[:3]
    assert (model.data.present, warnings) == (False, [])
    assert "test_data is not used as test data" in model.warnings[0]


def test_models_in_a_test_data_folder_keep_their_data(zoo):
    add_good(zoo / "test_data")
    assert {key: (sets_of(model), model.warnings) for key, model in found(zoo).items()} == {
        "net.onnx": ([], ()),
        "test_data/model.onnx": (["test_data_set_0"], ()),
    }


def test_a_stray_copy_is_named_and_makes_every_set_new(zoo):
    for number in range(2):
        write_set(zoo / f"test_data_set_{number}", [X], [-X])
    write(zoo / "test_data_set_1/output_0 (1).pb", tensor(X))
    write(zoo / "test_data_set_0/data.json", '{"atol": 1}')
    model = found(zoo)["net.onnx"]
    assert sets_of(model) == ["test_data_set_0", "test_data_set_1"]
    assert [warning.split(" is not")[0].split(" sets no")[0] for warning in model.warnings] == [
        "test_data_set_0/data.json",
        "test_data_set_1/output_0 (1).pb",
    ]


@pytest.mark.parametrize(
    ("name", "keys", "is_data", "warning"),
    [
        ("io.npz", "x y", True, None),
        ("IO.NPZ", "x y hidden", True, None),
        ("voices.npz", "alice bob", False, None),
        ("input_0.npz", "x", False, "only inputs"),
        ("io.npz", "x logits", False, 'no array named "y"'),
        ("io.npz", "y", False, 'no array named "x"'),
        ("data.npz", "inputs outputs", False, "name it test_data_0.npz"),
    ],
)
def test_an_npz_is_test_data_only_if_it_has_every_input_and_output(zoo, name, keys, is_data, warning):
    with (zoo / name).open("wb") as file:
        np.savez(file, **dict.fromkeys(keys.split(), X))
    model = found(zoo)["net.onnx"]
    assert (sets_of(model), model.data.problem) == ([name] if is_data else [], None)
    assert [warning in said for said in model.warnings] == ([True] if warning else [])


def test_an_npz_among_several_models_goes_to_the_one_that_it_names_or_fits(zoo):
    write(zoo / "net_int8.onnx", MODEL)
    write(zoo / "other.onnx", graph_model([node("Neg", ["a"], ["b"])], [value("a")], [value("b")]))
    for name, keys in {"net": "xy", "net_int8_io": "xy", "io": "ab", "unclear": "xy"}.items():
        np.savez(zoo / name, **dict.fromkeys(keys, X))
    models = found(zoo).values()
    assert [sets_of(model) for model in models] == [["net.npz"], ["net_int8_io.npz"], ["io.npz"]]
    assert [["several models" in said for said in model.warnings] for model in models] == [[True], [True], []]


def test_a_sample_is_not_test_data_and_an_unreadable_npz_is_named(zoo):
    np.savez(zoo / "photo.npz", x=X, y=X)
    write(zoo / "io.npz", LFS_POINTER)
    model = found(zoo, model=[{"match": "net.onnx", "samples": "photo*"}])["net.onnx"]
    assert (model.data.present, len(model.warnings)) == (False, 1)
    assert model.warnings[0].startswith("io.npz is not used as test data: it can't be read")


def test_data_that_no_model_uses_and_dead_links_are_named_once(zoo):
    write_set(zoo / "renamed.test_data/test_data_set_0", [X], [X])
    write_set(zoo / "removed/test_data_set_0", [X], [X])
    write_set(zoo / "net.test_data/test_data_set_0", [X], [X])
    write_set(zoo / "test_data_set_7", [X], [X])
    for name in ("latest", "resnet.v2"):
        (zoo / name).symlink_to("gone")
    data, links = search(zoo).warnings
    assert "in removed/test_data_set_0, renamed.test_data, test_data_set_7." in data
    assert ": latest, resnet.v2." in links
    assert search(zoo, include=["^net"]).warnings == []


def test_ids_are_composed_and_an_own_folder_is_found_in_either_form(zoo):
    write(zoo / unicodedata.normalize("NFD", "café.onnx"), MODEL)
    write_set(zoo / "café.test_data", [X], [X])
    assert found(zoo)["café.onnx"].data.present
    write(zoo / "café.onnx", MODEL)
    with pytest.raises(SourceError, match="spelt in two ways"):
        found(zoo)


def test_an_ir_beside_onnx_is_a_model_by_a_rule_and_leaves_its_neighbours_data_alone(zoo):
    write_set(zoo / "test_data_set_0", [X], [-X])
    for name, content in {"net.xml": IR, "net.bin": b"weights", "pom.xml": "<?xml ?><project/>", "pom.bin": ""}.items():
        write(zoo / name, content)
    (before,), (note,), _ = search(zoo)[:3]
    assert all(part in note for part in ("(net.xml)", "formats", 'match = "./net.xml"', 'derived-from = "net.onnx"'))
    (onnx, ir), notes, warnings = search(zoo, model=rules("net.xml"))[:3]
    assert (onnx, notes, warnings) == (before, [], [])
    assert (ir.id, ir.files, ir.data.present) == ("net.xml", (f"{zoo}/net.xml", f"{zoo}/net.bin"), False)


def test_a_named_ir_is_a_model_and_its_weights_must_stay_in_the_zoo(zoo, tmp_path):
    write(zoo / "net.xml", IR)
    assert found("zoo/net.xml")["zoo/net.xml"].refusal is None
    (zoo / "net.bin").symlink_to(write(tmp_path / "outside.bin", "secret"))
    assert found(zoo, model=rules("net.xml"))["net.xml"].refusal.reason == "external-data-escapes"


def test_ports_are_read_without_the_weights_that_a_model_lists_as_inputs(tmp_path):
    model = times(tensor(W, "w"))
    model.graph.input.append(value("w"))
    assert ports_of(str(write(tmp_path / "m.onnx", model))) == ({"x": (2, 3)}, {"y": (2, 3)})


@given(st.integers(0, len(MODEL)), st.binary(max_size=8), st.booleans())
def test_no_damage_to_a_model_upsets_the_reading_of_its_ports(tmp_path_factory, position, junk, is_cut):
    content = MODEL[:position] + junk + (b"" if is_cut else MODEL[position + len(junk) :])
    ports = ports_of(str(write(tmp_path_factory.getbasetemp() / "damaged.onnx", content)))
    assert ports is None or ports.outputs


def test_a_files_start_says_what_it_is():
    kinds = {b"": "empty", LFS_POINTER: "lfs-pointer", IR: "ir", b"\n<html>": "web-page", b"PK\3\4": "zip"}
    assert {head: impostor_in(head).kind for head in kinds} == kinds
    assert impostor_in(one_op().SerializeToString()) is None
    assert parse_lfs_pointer(LFS_POINTER) == parse_lfs_pointer(LFS_POINTER.replace(b"\n", b"\r\n")) == ("5" * 64, 24)
    assert parse_lfs_pointer(LFS_POINTER[:60]) is None
