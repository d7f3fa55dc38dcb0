import logging
import os
from pathlib import Path

import pytest
from sources.servers import IR, MODEL, discover, fetch, found, model_files, rules, tarred
from zoos import PASSED, W, X, one_op, ovaction, stored_in, tensor, times, write

from ovaction.errors import SourceError

REPO = {
    "README.md": b"# Zoo",
    "model.safetensors": b"large",
    **model_files("small"),
    "small/data.json": b'{"atol": 0.1}',
    "onnx/big.onnx": times(stored_in("weights/big.bin")).SerializeToString(),
    "onnx/weights/big.bin": W.tobytes(),
    "onnx/weights/unused.bin": b"large",
    "onnx/big.test_data/test_data_set_0/input_0.pb": tensor(X).SerializeToString(),
    "onnx/big.test_data/test_data_set_0/output_0.pb": stored_in("y.bin").SerializeToString(),
    "onnx/big.test_data/test_data_set_0/y.bin": (X * W).tobytes(),
    "onnx/int8.onnx": one_op("Abs").SerializeToString(),
    "triton/config.pbtxt": b'name: "zoo"',
    ".backup/old.onnx": MODEL,
}
IDS = ["acme/zoo/onnx/big.onnx", "acme/zoo/onnx/int8.onnx", "acme/zoo/small/model.onnx"]


def test_repo_folder_and_file_give_the_same_ids(hub):
    hub.push(REPO)
    assert list(found("hf://acme/zoo")) == IDS
    assert list(found("hf://acme/zoo/onnx/")) == IDS[:2]
    assert list(found("hf://acme/zoo/onnx/int8.onnx")) == IDS[1:2]
    assert list(found("hf://acme/zoo/onnx", "hf://acme/zoo")) == IDS


def test_only_the_model_the_data_it_names_and_its_test_data_are_fetched(hub):
    hub.push(REPO)
    fetch("hf://acme/zoo/onnx/big.onnx")
    assert hub.asked_for == {name for name in REPO if "big" in name}


def test_models_behind_the_first_thousand_files_are_found_and_remembered(hub):
    commit = hub.push({f"docs/{number}.md": b"" for number in range(2100)} | REPO)
    assert list(found("hf://acme/zoo")) == IDS
    hub.requests.clear()
    assert (list(found(f"hf://acme/zoo@{commit}")), hub.requests) == (IDS, [])


def test_library_sends_no_telemetry(hub):
    hub.push(REPO)
    fetch("hf://acme/zoo/small")
    assert {seen.path for seen in hub.requests if "/resolve/" not in seen.path} == {
        "/api/models/acme/zoo/revision/main"
    }


def test_each_model_is_in_one_shard_whatever_a_wider_run_has_cached(hub):
    hub.push(REPO)
    (narrow,) = fetch("hf://acme/zoo", include=["int8"])
    assert hub.asked_for == {"onnx/int8.onnx"}
    fetch("hf://acme/zoo")
    assert fetch("hf://acme/zoo", include=["int8"]) == [narrow]
    shards = [fetch("hf://acme/zoo", shard=f"{index}/3") for index in (1, 2, 3)]
    assert sorted(model.id for shard in shards for model in discover(shard)) == IDS
    assert all({*shard[0].unfetched, *(model.id for model in discover(shard))} >= set(IDS) for shard in shards)


@pytest.mark.parametrize(("ref", "written"), [("v1", "v1"), ("refs/pr/7", "refs/pr/7"), ("fix/a", "fix%2Fa")])
def test_revision_is_resolved_and_its_commit_recorded(hub, ref, written):
    hub.push(REPO)
    commit = hub.push({"x/new.onnx": MODEL}, ref)
    sources = fetch(f"hf://acme/zoo@{written}/x")
    assert (sources[0].revision, [model.id for model in discover(sources)]) == (commit, ["acme/zoo/x/new.onnx"])


def test_cached_commit_needs_no_request(hub):
    commit = hub.push(REPO)
    first = found("hf://acme/zoo")
    hub.requests.clear()
    assert found(f"hf://acme/zoo@{commit}") == first
    assert hub.requests == []


def test_new_commit_fetches_only_what_changed(hub):
    hub.push(REPO)
    fetch("hf://acme/zoo")
    changed = one_op("Relu").SerializeToString()
    commit = hub.push(REPO | {"onnx/int8.onnx": changed})
    hub.requests.clear()
    assert Path(found("hf://acme/zoo")[IDS[1]].path).read_bytes() == changed
    assert [path for path in hub.downloads if "resolve" in path] == [f"/acme/zoo/resolve/{commit}/onnx/int8.onnx"]


@pytest.mark.parametrize("location", ["absent.bin", "../README.md"])
def test_absent_or_escaping_external_data_is_left_to_the_validate_stage(hub, location):
    hub.push({"README.md": b"", "a/m.onnx": times(stored_in(location)).SerializeToString()})
    assert list(found("hf://acme/zoo")) == ["acme/zoo/a/m.onnx"]
    assert hub.asked_for == {"a/m.onnx"}


def test_archive_in_a_dataset_repo_is_unpacked(hub):
    hub.push({"zoo.tgz": tarred(model_files("a"))})
    assert list(found("hf://datasets/acme/zoo/zoo.tgz")) == ["datasets/acme/zoo/zoo.tgz/a/model.onnx"]


def test_gated_repo_says_so_and_opens_to_the_token(hub, monkeypatch):
    hub.push(REPO)
    hub.token = "hf_right"
    with pytest.raises(SourceError, match=r"is gated.*HF_TOKEN"):
        fetch("hf://acme/zoo/small")
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    assert list(found("hf://acme/zoo/small")) == IDS[2:]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("hf://acme/other", "doesn't exist, or is private"),
        ("hf://acme/zoo@v9", 'no revision "v9"'),
        ("hf://acme/zoo/onnx/bog.onnx", 'Did you mean "onnx/big.onnx"'),
        ("hf://acme/zoo/onnx/weights", "holds no ONNX model"),
        ("hf://acme", "OWNER/NAME"),
        ("hf://acme/..", "OWNER/NAME"),
    ],
)
def test_what_is_missing_is_named(hub, spec, message):
    hub.push(REPO)
    with pytest.raises(SourceError, match=message):
        fetch(spec)


def test_busy_hub_is_asked_again_but_not_for_ever(hub):
    hub.push(REPO)
    hub.scripts["/api/models/acme/zoo/revision/main"] = [lambda handler: handler.reply(503)] * 7
    with pytest.raises(SourceError, match="answered 503"):
        fetch("hf://acme/zoo")
    assert list(found("hf://acme/zoo")) == IDS


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": 7}, 7), ({"RateLimit": '"api";r=0;t=211'}, 211), ({"RateLimit": '"api";r=5;t=211'}, 0)],
)
def test_listing_waits_as_long_as_the_hub_asks(hub, waits, headers, seconds):
    hub.push(REPO)
    hub.scripts["/api/models/acme/zoo/revision/main"] = [lambda handler: handler.reply(429, headers=headers)]
    assert (list(found("hf://acme/zoo/small")), waits) == (IDS[2:], [seconds])


def test_the_librarys_logging_is_muted_only_during_our_requests(hub, caplog):
    hub.push(REPO)
    logger, levels = logging.getLogger("huggingface_hub"), []

    def answer(handler):
        levels.append(logger.level)
        hub.answer(handler)

    fetch("hf://acme/zoo/small")
    assert logger.level == logging.WARNING
    caplog.set_level(logging.INFO, "huggingface_hub")
    hub.scripts["/api/models/acme/zoo/revision/main"] = [answer]
    fetch("hf://acme/zoo/small")
    assert (levels, logger.level) == ([logging.CRITICAL], logging.INFO)


def test_ir_is_fetched_by_its_rule_with_its_weights_source_and_samples(hub):
    needed = {"ir/m.xml": IR, "ir/m.bin": b"ir", "ir/photos/a.npz": b"a", **model_files("small")}
    hub.push(needed | {"ir/photos/a.jpg": b"", "small/weights.npz": b"large", "other.onnx": MODEL})
    (source,) = fetch("hf://acme/zoo", exclude=["onnx"])
    assert (hub.asked_for, "(acme/zoo/ir/m.xml)" in source.notes[0]) == (set(), True)
    rule = [*rules("*.xml", "../small/model.onnx"), {"match": "ir", "samples": "photos/*"}]
    assert list(found("hf://acme/zoo/ir", model=rule)) == ["acme/zoo/ir/m.xml"]
    assert hub.asked_for == set(needed)


def test_test_data_in_any_layout_is_fetched(hub):
    data = ["io.npz", "Config.txt", "test_data/input_0.pb", "test_data/output_0.pb"]
    hub.push({"m.onnx": MODEL, "testdata/cat.jpg": b"large"} | {name: tensor(X).SerializeToString() for name in data})
    fetch("hf://acme/zoo")
    assert hub.asked_for == {"m.onnx", *data}


def test_dropped_connection_to_the_hub_is_made_good(hub):
    commit = hub.push(REPO)
    hub.scripts[f"/acme/zoo/resolve/{commit}/small/model.onnx"] = [hub.answer, lambda get: get.send_file(MODEL, cut=9)]
    assert Path(found("hf://acme/zoo/small")[IDS[2]].path).read_bytes() == MODEL


def test_models_of_a_repo_pass_and_fail_on_the_command_line_then_offline(hub, tmp_path):
    commit = hub.push(REPO | model_files("wrong", expected=X))
    write(tmp_path / "ovaction.toml", "explain-budget = 0")
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        hub.requests.clear()
        run = ovaction(tmp_path, "run", "hf://acme/zoo", "--exclude", "int8", "--no-cache", env=env)
        assert run.verdicts == {IDS[0]: "ok", "acme/zoo/small": "ok", "acme/zoo/wrong": "failing"}
        assert run.results["revisions"] == {"hf://acme/zoo": commit}
    assert hub.requests == []


@pytest.mark.skipif(os.environ.get("OVACTION_TEST_NETWORK") != "1", reason="set OVACTION_TEST_NETWORK=1 to download")
def test_real_minilm_passes_and_no_other_model_is_downloaded(tmp_path, cache):
    run = ovaction(tmp_path, "run", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    assert (run.code, run.outcomes) == (0, {"Xenova/all-MiniLM-L6-v2/onnx": PASSED})
    assert [path.name for path in cache.glob("**/snapshots/**/*.onnx")] == ["model.onnx"]


def test_a_data_yaml_brings_its_images_and_labels_and_a_rule_its_label_files(hub):
    needed = {"m.onnx": MODEL, "data.yaml": b"val: images/val", "images/val/a.png": b"a", "labels/val/a.txt": b"0"}
    hub.push(needed | {"images/train/b.png": b"b", "masks/a.png": b"mask"})
    fetch("hf://acme/zoo", model=[{"match": "m.onnx", "samples": "data.yaml"}])
    assert hub.asked_for == set(needed)
    fetch("hf://acme/zoo", model=[{"match": "m.onnx", "samples": "images/val/*", "labels": "masks"}])
    assert hub.asked_for - set(needed) == {"masks/a.png"}
