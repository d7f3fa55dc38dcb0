"""Which files are deployed with a model, in every kind of source."""

import os
from pathlib import Path

import pytest
from sources.pairs import NEG, change, planned
from sources.servers import IR, found, tarred

REPOSITORY = {
    "README.md": "Hello",
    "tokenizer.json": "above",
    "config.json": "above",
    "val_labels.txt": "answers",
    "1_Pooling/config.json": "mean",
    "extra/rules.yaml": "extra",
    "onnx/model.onnx": NEG,
    "onnx/config.json": "beside",
    "onnx/._tokenizer.json": "macOS",
}
SIDE_FILES = {"tokenizer.json": "above", "config.json": "beside", "1_Pooling/config.json": "mean"}


def side_files(model):
    return {name: Path(path).read_text() for name, path in model.side_files.items()}


def as_bytes(files):
    return {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}


@pytest.mark.parametrize("source", ["repo", "repo/onnx", "repo/onnx/model.onnx", "repo.tar.gz"])
def test_the_nearest_file_of_each_usual_name_counts_however_the_model_is_named(source):
    change(REPOSITORY, "repo")
    change({"repo.tar.gz": tarred(as_bytes(REPOSITORY)), "labels.txt": "of another folder"})
    (model,) = found(source).values()
    assert side_files(model) == SIDE_FILES


@pytest.mark.parametrize("path", ["", "/onnx", "/onnx/model.onnx"])
def test_side_files_are_downloaded_from_the_hub_and_no_other_files(hub, path):
    hub.push(as_bytes(REPOSITORY))
    (plan,) = planned(f"hf://acme/zoo{path}", model=[{"match": "*.onnx", "side-files": ["../extra/*"]}]).values()
    assert side_files(plan.model) == SIDE_FILES | {"../extra/rules.yaml": "extra"}
    assert len(hub.asked_for) == 5


def test_a_url_has_the_side_files_that_a_rule_names_in_full(server):
    server.add("/v1/labels.txt", b"cat")
    (plan,) = planned(server.add("/v1/m.onnx", NEG), model=[{"match": "*", "side-files": ["labels.txt"]}]).values()
    assert side_files(plan.model) == {"labels.txt": "cat"}


def test_a_file_that_is_named_after_a_model_is_not_its_neighbours():
    models = dict.fromkeys(["amy.onnx", "amy_int8.onnx", "bob.onnx", "tokenizer.onnx"], NEG)
    names = ["amy.onnx.json", "amy_labels.txt", "bob.names", "labels.txt", "tiny-tokens.txt", "tokenizer_config.json"]
    change(models | {name: name for name in names}, "zoo")
    shared = {name: name for name in names[3:]}
    assert {name: side_files(model) for name, model in found("zoo").items()} == {
        "amy.onnx": shared | {"model.onnx.json": "amy.onnx.json", "labels.txt": "amy_labels.txt"},
        "amy_int8.onnx": shared | {"labels.txt": "amy_labels.txt"},
        "bob.onnx": shared | {"model.names": "bob.names"},
        "tokenizer.onnx": shared,
    }


def test_a_served_version_has_its_models_side_files_and_another_subfolder_has_not():
    change({"net/labels.txt": "cat", "net/2/model.onnx": NEG, "net/old/model.onnx": NEG}, "zoo")
    assert [side_files(model) for model in found("zoo").values()] == [{"labels.txt": "cat"}, {}]


def test_nothing_is_taken_from_above_a_checkout():
    change({"labels.txt": "cat", "onnx/.git/HEAD": "", "onnx/model.onnx": NEG})
    assert found("onnx")["model.onnx"].side_files == {}


def test_the_tokenizer_irs_are_side_files_of_an_ir_alone():
    names = [f"openvino_{kind}.{suffix}" for kind in ("tokenizer", "detokenizer") for suffix in ("xml", "bin")]
    change(dict.fromkeys([*names, "openvino_model.xml", "openvino_model.bin"], IR) | {"model.onnx": NEG}, "zoo")
    models = found("zoo", formats=["onnx", "ir"])
    assert {name: set(model.side_files) for name, model in models.items()} == {
        "model.onnx": set(),
        "openvino_model.xml": set(names),
    }


@pytest.mark.parametrize("target", ["../../secret.txt", "../.git/config"])
def test_a_link_out_of_the_sources_or_to_gits_own_files_is_not_followed(target):
    change({"secret.txt": "secret", "zoo/.git/config": "token", "zoo/vocabulary": "words", "zoo/m/model.onnx": NEG})
    change({"labels.txt": Path(target), "vocab.txt": Path("../vocabulary"), "more.dat": Path(target)}, "zoo/m")
    os.mkfifo("zoo/m/tokens.txt")
    (plan,) = planned("zoo", model=[{"match": "m", "side-files": ["*.dat", "../../*.txt", "none.*"]}]).values()
    assert side_files(plan.model) == {"vocab.txt": "words"}
    assert ["outside" in warning for warning in plan.warnings] == [True, True, False]
