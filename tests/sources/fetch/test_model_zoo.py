import json

import pytest
from sources.servers import MODEL, discover, fetch, found, model_files, sha256, tarred
from zoos import write

from ovaction.config.options import load_options
from ovaction.config.plan import plan_for
from ovaction.errors import SourceError
from ovaction.sources.fetch import model_zoo

# The folder and the model's name inside each archive.
STEMS = {
    "mnist-8": ("model", "model.onnx"),
    "mnist-12": ("model", "model.onnx"),
    "candy-9": ("candy-9", "candy.onnx"),
    "yolov3-10": ("yolov3", "yolov3.onnx"),
}


@pytest.fixture(autouse=True)
def mirror(server, monkeypatch):
    index = []
    for stem, (folder, name) in STEMS.items():
        archive = tarred(model_files(folder, name=name) | {"about": stem.encode()})
        server.add(f"/vision/{stem}.tar.gz", archive)
        server.add(f"/vision/{stem}.onnx", MODEL)
        metadata = {"model_with_data_path": f"vision/{stem}.tar.gz", "model_with_data_sha": sha256(archive)}
        index.append({"model_path": f"vision/{stem}.onnx", "metadata": metadata | {"model_sha": sha256(MODEL)}})
    server.add("/ONNX_HUB_MANIFEST.json", json.dumps(index).encode())
    monkeypatch.setenv("OVACTION_ZOO_URL", server.url)
    monkeypatch.setattr(model_zoo, "DEFAULT_INDEX", f"{server.url}/ONNX_HUB_MANIFEST.json")
    monkeypatch.setattr(
        model_zoo, "DEFAULT_LOCATIONS", (f"{server.url}/old/{{path}}", f"{server.url}/{{stem}}/{{file}}")
    )


def models_downloaded(server):
    return [path for path in server.downloads if not path.endswith(".json")]


def test_glob_prefers_the_archives_and_their_ids_cannot_collide(server):
    models = found("zoo://mnist*", "zoo://mnist-8")
    assert {key: len(model.data.sets) for key, model in models.items()} == {
        "mnist-12/mnist-12.onnx": 1,
        "mnist-8/mnist-8.onnx": 1,
    }
    assert models_downloaded(server) == ["/vision/mnist-12.tar.gz", "/vision/mnist-8.tar.gz"]


def test_wrong_name_gets_the_nearest():
    with pytest.raises(SourceError, match='Did you mean "mnist-12"'):
        fetch("zoo://mnist12")


def test_download_that_misses_the_hash_of_the_index_is_refused(server):
    server.add("/vision/mnist-8.tar.gz", tarred(model_files("other")))
    with pytest.raises(SourceError, match="has the SHA-256"):
        fetch("zoo://mnist-8")


def test_bare_model_stands_in_for_a_missing_archive_with_a_note_until_there_is_one(server):
    archive = server.files.pop("/vision/mnist-8.tar.gz")
    sources = fetch("zoo://mnist-8")
    assert [(model.id, model.data.present) for model in discover(sources)] == [("mnist-8/mnist-8.onnx", False)]
    assert "no archive with test data" in sources[0].notes[0]
    server.add("/vision/mnist-8.tar.gz", archive)
    assert found("zoo://mnist-8")["mnist-8/mnist-8.onnx"].data.present


def test_server_fault_is_an_error_rather_than_a_run_without_test_data(server):
    server.scripts["/vision/mnist-8.tar.gz"] = [lambda handler: handler.reply(500)] * 5
    with pytest.raises(SourceError, match="answered 500"):
        fetch("zoo://mnist-8")


def test_each_shard_downloads_only_its_own_and_knows_the_rest(server):
    seen = []
    for index in (1, 2):
        server.requests.clear()
        sources = fetch("z=zoo://*", shard=f"{index}/2")
        ids = [model.id for model in discover(sources)]
        assert len(models_downloaded(server)) == len(ids) == len(STEMS) - sum(len(s.unfetched) for s in sources)
        seen += ids
    assert sorted(seen) == sorted(f"z/{stem}/{stem}.onnx" for stem in STEMS)


def test_cached_model_runs_with_a_note_when_the_index_cannot_be_reached(server):
    first = found("zoo://mnist-8")
    server.scripts["/ONNX_HUB_MANIFEST.json"] = [lambda handler: None] * 9
    sources = fetch("zoo://mnist-8")
    assert discover(sources) == list(first.values())
    assert "cached copy" in sources[-1].notes[0]


def test_flags_set_a_template_and_a_local_index(server, tmp_path):
    write(tmp_path / "index.json", b"\xef\xbb\xbf" + server.files.pop("/ONNX_HUB_MANIFEST.json"))
    server.add("/mnist-8/main/mnist-8.tar.gz", server.files["/vision/mnist-8.tar.gz"])
    fetch("zoo://mnist-8", zoo_url=server.url + "/{stem}/main/{file}", zoo_index="index.json")
    assert server.downloads == ["/mnist-8/main/mnist-8.tar.gz"]


@pytest.mark.parametrize("status", [404, 401], ids=["no such file", "no such repo"])
def test_default_locations_are_tried_in_turn(server, monkeypatch, status):
    server.scripts["/old/vision/mnist-8.tar.gz"] = [lambda handler: handler.reply(status)]
    monkeypatch.delenv("OVACTION_ZOO_URL")
    server.add("/mnist-8/mnist-8.tar.gz", server.files["/vision/mnist-8.tar.gz"])
    fetch("zoo://mnist-8")
    assert [seen.path for seen in server.requests[1:]] == ["/old/vision/mnist-8.tar.gz", "/mnist-8/mnist-8.tar.gz"]


@pytest.mark.parametrize("content", [None, b"{}", b'[{"model_path": "a.onnx", "metadata": {}}]', b"\xff"])
def test_missing_or_damaged_index_names_the_flag(server, content):
    server.add("/ONNX_HUB_MANIFEST.json", content)
    with pytest.raises(SourceError, match="--zoo-index"):
        fetch("zoo://mnist-8")


def test_preset_is_on_and_knows_the_folder_inside_the_archive():
    options = load_options(None, {})
    settings = {key.split("/")[0]: plan_for(model, options).settings for key, model in found("zoo://*").items()}
    assert (settings["candy-9"].atol, settings["mnist-8"].atol) == (0.007, None)
    assert settings["yolov3-10"].bound.source == 'the rule "yolov3" of the preset onnx-model-zoo'
    assert len(settings["yolov3-10"].postprocess) == 2
