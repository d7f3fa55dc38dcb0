"""Sides that are sources, and commits whose config names downloads."""

import pytest
from sources.pairs import ABS, COS, NEG, ZOO, change, commit, pair, rule
from sources.servers import sha256

from ovaction.errors import NoVerdictError

CONFIG = "ovaction.toml"
REPO = {"a.onnx": NEG, "b.onnx": ABS}


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / ".huggingface"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)


def pinned(commit):
    return f'sources = ["hf://acme/zoo@{commit}"]'


def test_a_folder_is_paired_by_id():
    change(ZOO, "old")
    change(ZOO | {"models/b/model.onnx": COS, "models/deep/c/weights/w.bin": "other"})
    paired = pair("models", against="old/models")
    assert (paired.differ, paired.unchanged, paired.other.own_config) == ({"b", "deep/c"}, {"a"}, False)


def test_two_files_are_paired_whatever_their_names():
    change({"old.onnx": NEG, "new.onnx": ABS})
    assert pair("new.onnx", against="old.onnx").other.plans["new.onnx"].model.id == "old.onnx"


def test_against_a_release_every_model_is_paired_with_itself():
    change(ZOO)
    paired = pair("models", against="openvino:2025.4.1")
    assert (paired.old, paired.other.options.config.openvino) == (paired.new, "2025.4.1")
    assert len(paired.differ) == 3


def test_downloads_that_both_sides_pin_are_not_fetched(hub, server):
    url = server.add("/c.onnx", COS) + f"#sha256={sha256(COS)}"
    commit({CONFIG: f'sources = ["hf://acme/zoo@{hub.push(REPO)}", "{url}"]'})
    paired = pair()
    assert paired.unchanged == {plan.model.id for plan in paired.zoo.plans}
    assert (len(paired.unchanged), hub.asked_for, server.requests) == (3, set(), [])


def test_a_new_rule_fetches_only_the_model_that_it_reaches(hub):
    config = pinned(hub.push(REPO))
    commit({CONFIG: config})
    change({CONFIG: config + rule("b.onnx", "seed = 1")})
    assert (pair().differ, hub.asked_for) == ({"acme/zoo/b.onnx"}, {"b.onnx"})


def test_a_new_pin_is_a_change_of_the_models_that_differ_and_a_removed_one_is_not_fetched(hub):
    commit({CONFIG: pinned(hub.push(REPO | {"gone.onnx": COS}))})
    change({CONFIG: pinned(hub.push(REPO | {"b.onnx": COS}))})
    paired = pair()
    assert (paired.old["acme/zoo/b.onnx"]["b.onnx"], paired.unchanged) == (ABS, {"acme/zoo/a.onnx"})
    assert (paired.other.removed, hub.asked_for) == (["acme/zoo/gone.onnx"], set(REPO))


def test_a_download_that_moved_keeps_its_history(hub):
    commit({CONFIG: pinned(hub.push(REPO))})
    change({CONFIG: pinned(hub.push({"a.onnx": NEG, "moved.onnx": ABS}))})
    assert pair().other.unchanged["acme/zoo/moved.onnx"] == "acme/zoo/b.onnx"


def test_a_download_that_only_the_command_names_is_not_taken_for_unchanged(server):
    commit({})
    with pytest.raises(NoVerdictError, match="under sources"):
        pair(server.add("/c.onnx", COS))
