import os
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from zoos import write

from ovaction.containment import EscapeError, check_spelling, locate


@pytest.mark.parametrize("location", ["/w", "../w", "a/../../w", "../model/w", "..\\w", "C:w", "\\\\host\\w", "w\0"])
def test_location_that_leaves_on_any_system_is_refused(location):
    with pytest.raises(EscapeError):
        check_spelling(location)


@given(st.lists(st.sampled_from(["a", "..", ".", "/", "\\"]), max_size=8).map("".join))
def test_accepted_location_stays_inside_with_either_slash(location):
    try:
        check_spelling(location)
    except EscapeError:
        return
    for spelling in (location, location.replace("\\", "/")):
        assert (posixpath.normpath(posixpath.join("/zoo/model", spelling)) + "/").startswith("/zoo/model/")


def test_link_is_followed_inside_the_folder_and_refused_beyond(tmp_path):
    model, weights = write(tmp_path / "m/model.onnx", ""), write(tmp_path / "m/data/w", "")
    (tmp_path / "m/in").symlink_to("data/w")
    (tmp_path / "m/out").symlink_to(write(tmp_path / "m2/w", ""))
    assert locate(str(model), "in") == locate(str(model), "data/../data/w") == str(weights)
    with pytest.raises(EscapeError, match="through a link"):
        locate(str(model), "out")


def test_linked_model_finds_its_data_beside_its_target(tmp_path):
    weights = write(tmp_path / "v2/w", "")
    (tmp_path / "latest.onnx").symlink_to(write(tmp_path / "v2/model.onnx", ""))
    assert locate(str(tmp_path / "latest.onnx"), "w") == str(weights)


@pytest.mark.parametrize(
    ("blob", "allowed"),
    [
        ("models--a--b/blobs/etag", True),
        (f"blobs/ab/{'ab' * 32}", True),
        ("models--c--d/blobs/etag", False),
        ("blobs/token", False),
        ("../token", False),
    ],
)
def test_hugging_face_cache_may_link_to_its_own_and_the_shared_blobs_only(tmp_path, blob, allowed):
    model = write(tmp_path / "hub/models--a--b/snapshots/1f/onnx/model.onnx", "")
    weights = write(tmp_path / "hub" / blob, "")
    (tmp_path / "hub/models--a--b/blobs").mkdir(exist_ok=True)
    (tmp_path / "hub/models--a--b/blobs/link").symlink_to(weights)
    (model.parent / "w").symlink_to("../../../blobs/link")
    if allowed:
        assert locate(str(model), "w") == str(weights)
    else:
        with pytest.raises(EscapeError):
            locate(str(model), "w")


def test_links_too_long_to_resolve_are_refused(tmp_path):
    model = write(tmp_path / "m/model.onnx", "")
    write(tmp_path / "outside", "")
    long, short, depth = "d" * 240, model.parent, 18
    for _ in range(depth):
        (short / long).mkdir()
        (short / "s").symlink_to(long)
        short /= "s"
    (short / "up").symlink_to("/".join([".."] * depth))
    (model.parent / "w").symlink_to("s/" * depth + "up/../outside")
    assert os.path.samefile(model.parent / "w", tmp_path / "outside")
    with pytest.raises(EscapeError):
        locate(str(model), "w")
