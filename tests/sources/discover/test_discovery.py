import os

import pytest
from sources.servers import MODEL, found
from zoos import X, add_good, one_op, write, write_set

from ovaction.errors import SourceError


@pytest.fixture
def zoo(tmp_path):
    add_good(tmp_path / "zoo/a")
    return tmp_path / "zoo"


def test_only_onnx_files_are_models(zoo):
    for name in (
        "B.ONNX",
        "c.onnxtxt",
        "d.onnxjson",
        "tf.pb",
        "config.json",
        "._B.ONNX",
        ".git/x.onnx",
        "e.onnx/f.txt",
    ):
        write(zoo / name, MODEL)
    write(zoo / "onnx.pbtxt", str(one_op()))
    write(zoo / "caffe.prototxt", 'name: "LeNet"\n' + "\n" * 100_000)
    assert list(found(zoo)) == ["B.ONNX", "a/model.onnx", "c.onnxtxt", "d.onnxjson", "onnx.pbtxt"]


def test_ids_follow_the_kind_of_source(zoo):
    assert list(found("zoo/", "mine=zoo/a", "./zoo/a/model.onnx")) == [
        "a/model.onnx",
        "mine/model.onnx",
        "zoo/a/model.onnx",
    ]


def test_two_models_with_one_id_are_refused_with_the_fix(zoo, tmp_path):
    add_good(tmp_path / "other/a")
    with pytest.raises(SourceError, match="NAME=other"):
        found("zoo", "other")


def test_own_test_data_takes_the_place_of_the_shared_but_keeps_its_tolerances(zoo):
    write(zoo / "a/int8.onnx", MODEL)
    write(zoo / "a/data.json", "{}")
    write_set(zoo / "a/int8.test_data/test_data_set_0", [X], [X])
    shared, own = (found(zoo)[f"a/{name}.onnx"].data for name in ("model", "int8"))
    assert own.sets[0].inputs == (f"{zoo}/a/int8.test_data/test_data_set_0/input_0.pb",)
    assert shared.sets[0].inputs == (f"{zoo}/a/test_data_set_0/input_0.pb",)
    assert own.tolerance_files == shared.tolerance_files == (f"{zoo}/a/data.json",)


def test_sets_and_tensors_are_in_the_order_of_their_numbers(zoo):
    for number in (10, 2):
        write_set(zoo / f"a/test_data_set_{number}", [X] * 11, [X])
    sets = found(zoo)["a/model.onnx"].data.sets
    assert [data_set.name for data_set in sets] == ["test_data_set_0", "test_data_set_2", "test_data_set_10"]
    assert [os.path.basename(path) for path in sets[1].inputs] == [f"input_{number}.pb" for number in range(11)]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["test_data_set_0/x.npy"], "holds x.npy"),
        (["test_data_set_0/input_0.pb", "test_data_set_0/expected.pb"], "holds expected.pb"),
        (["test_data_set_0/input_0.pb", "test_data_set_0/input_2.pb"], "gap"),
        (["input_1.pb", "input_01.pb"], "Two files"),
        (["test_data_set_0.zip"], "can't be read as a folder"),
        (["model.test_data/notes.txt"], "holds no test data"),
        (["input_0.npy", "output_0.npy"], "no known layout"),
    ],
)
def test_data_that_cannot_be_understood_is_never_passed_over(tmp_path, names, cause):
    for name in ("model.onnx", *names):
        write(tmp_path / "zoo" / name, MODEL)
    assert cause in found("zoo")["model.onnx"].data.problem


def test_links_inside_are_followed_without_looping(zoo):
    (zoo / "b").symlink_to("a")
    (zoo / "c.onnx").symlink_to("a/model.onnx")
    (zoo / "a/up").symlink_to("..")
    (zoo / "self").symlink_to("self")
    assert list(found(zoo)) == ["a/model.onnx", "b/model.onnx", "c.onnx"]


def test_adding_a_link_takes_no_id_away(zoo):
    (zoo / "m").mkdir()
    (zoo / "m/link").symlink_to("../a")
    before = set(found(zoo))
    (zoo / "b").symlink_to("m")
    (zoo / "z").symlink_to("m")
    assert set(found(zoo)) > before


def test_ladder_of_links_does_not_multiply_the_zoo(zoo):
    for rung in range(30):
        (zoo / f"r{rung}").mkdir()
        for side in "lr":
            (zoo / f"r{rung}/{side}").symlink_to(f"../r{rung + 1}" if rung < 29 else "../a")
    assert 1 < len(found(zoo)) < 200


@pytest.mark.parametrize(("name", "target"), [("b", "a"), ("b.onnx", "a/model.onnx"), ("b-1.0", "unmounted")])
def test_link_that_leaves_every_source_is_reported_with_the_fix(zoo, tmp_path, name, target):
    add_good(tmp_path / "outside/a")
    (zoo / name).symlink_to(tmp_path / "outside" / target)
    refusal = found(zoo)[name].refusal
    assert (refusal.reason, "as a source" in refusal.message) == ("external-data-escapes", True)
    assert not any(model.refusal for model in found(zoo, "more=outside").values())


@pytest.mark.parametrize("name", ["test_data_set_1", "test_data_set_0/output_1.pb", "data.json"])
def test_test_data_behind_a_link_that_leaves_is_not_opened(zoo, tmp_path, name):
    write_set(tmp_path / "outside", [X], [X])
    (zoo / "a" / name).symlink_to(tmp_path / ("outside/input_0.pb" if "." in name else "outside"))
    data = found(zoo)["a/model.onnx"].data
    assert (data.sets, "outside every source" in data.problem) == ((), True)


def test_dead_link_and_pipe_are_failures_not_hangs(zoo):
    (zoo / "dead.onnx").symlink_to("gone.onnx")
    os.mkfifo(zoo / "pipe.onnx")
    assert [found(zoo)[name].refusal.reason for name in ("dead.onnx", "pipe.onnx")] == ["not-onnx"] * 2
