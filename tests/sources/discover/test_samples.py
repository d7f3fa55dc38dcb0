"""Which files are a model's samples, and its scorer."""

from pathlib import Path

import pytest
from sources.pairs import NEG, change, planned

from ovaction.config.options import load_options
from ovaction.errors import ConfigError
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.resources import RunResources
from ovaction.run.whole import whole_of

PHOTOS = ["val/cat/1.jpg", "val/cat/2.PNG", "val/dog/3.jpg"]
LITTER = ["val/.DS_Store", "val/cat/._1.jpg", "val/__MACOSX/1.jpg", "val/.thumbnails/1.jpg"]


@pytest.fixture(autouse=True)
def zoo():
    change(dict.fromkeys(PHOTOS + LITTER, "picture") | {"m/model.onnx": NEG, "m/labels.txt": "cat"}, "zoo")
    change({"outside/cat/9.jpg": "picture"})


def plan_with(rule, source="zoo", **flags):
    (plan,) = planned(source, model=[{"match": "*.onnx", **rule}], **flags).values()
    return plan


def names(plan, kind="samples"):
    return [plan.model.name_of_sample(path).removeprefix("../") for path in getattr(plan.model, kind)]


@pytest.mark.parametrize("pattern", ["../val/*/*", "../val/**", "../v?l/**/[123].*", "../*/*/*.*"])
def test_a_glob_leads_anywhere_in_the_source_and_passes_over_hidden_files(pattern):
    change({"zoo/val/cat/loop": Path("..")})
    plan = plan_with({"samples": pattern, "labels": "folder"})
    assert (names(plan), plan.warnings) == (PHOTOS, ())


def test_a_file_of_an_unknown_kind_is_named_and_a_side_file_is_no_sample():
    change({"zoo/m/lines.txt": "", "zoo/m/photo.heic": ""})
    plan = plan_with({"samples": "*"})
    assert (names(plan), "photo.heic" in plan.warnings[0]) == (["lines.txt"], True)


def test_pictures_beside_unlabelled_arrays_are_no_samples():
    change({"zoo/val/cat/1.npz": ""})
    assert names(plan_with({"samples": "../val/*/*"})) == ["val/cat/1.npz"]


@pytest.mark.parametrize(
    ("rule", "flags", "cause"),
    [
        ({"samples": "*.jpg"}, {}, "matches no sample"),
        ({"samples": "*.npz", "labels": "y"}, {}, "matches no sample"),
        ({"samples": "../../outside/*/*.jpg"}, {}, "outside every source"),
        ({"samples": "../val/*/*.jpg"}, {}, "outside every source"),
        ({"samples": "rows.csv"}, {}, "outside every source"),
        ({"scorer": "score.py"}, {}, "score.py"),
        ({}, {"samples": "*.npz"}, "working folder"),
    ],
)
def test_samples_that_cannot_be_had_end_the_run(rule, flags, cause):
    change(
        {
            "zoo/val/cat/9.jpg": Path("../../../outside/cat/9.jpg"),
            "zoo/m/rows.csv": "file_name\n../../outside/cat/9.jpg",
        }
    )
    with pytest.raises(ConfigError, match=cause):
        plan_with(rule, **flags)
    assert plan_with(rule | {"skip": True}, **flags).skip


@pytest.mark.parametrize("pattern", ["outside/*/*.jpg", "outside", "{}/outside/**/*.jpg"])
def test_the_flags_outrank_rules_and_may_lead_anywhere(tmp_path, pattern):
    plan = plan_with({"samples": "../val/*/*", "labels": "y"}, samples=pattern.format(tmp_path), labels="folder")
    assert (names(plan), plan.settings.labels) == (["cat/9.jpg"], "folder")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", '\ufefffile_name,label\r\ncat/1.jpg,"a,b"\r\n./dog/3.jpg,c\r\ncat/1.jpg,d\r\n'),
        ("metadata.jsonl", '{"file_name": "cat/1.jpg"}\n\n{"file_name": "dog/3.jpg"}\n{"file_name": 5}\n{'),
    ],
)
def test_a_table_lists_further_files_on_disk_and_on_the_hub(hub, name, content):
    change({f"zoo/val/{name}": content})
    hub.push({str(path)[4:]: path.read_bytes() for path in Path("zoo").rglob("*") if path.is_file()})
    for source in ("zoo", "hf://acme/zoo"):
        plan = plan_with({"samples": "../val/metadata.*", "labels": "label"}, source)
        assert (names(plan), names(plan, "listed_samples")) == ([f"val/{name}"], [PHOTOS[0], PHOTOS[2]])
    assert hub.asked_for == {"m/model.onnx", "m/labels.txt", f"val/{name}", PHOTOS[0], PHOTOS[2]}


def test_shards_agree_on_the_whole_only_while_their_samples_and_side_files_do():
    def whole(shard="1/2"):
        rule = {"match": "m", "samples": "../val/*/*"}
        with RunResources(load_options(None, {"sources": ["zoo"], "shard": shard, "model": [rule]})) as resources:
            return whole_of(resources.options, gather(resources, Progress()), None, resources.digester)

    seen = [whole()]
    assert whole("2/2") == seen[0]
    for edits in ({"m/labels.txt": "dog"}, {PHOTOS[0]: "other"}, {PHOTOS[2]: None, "val/fox/3.jpg": "picture"}):
        change(edits, "zoo")
        seen.append(whole())
    assert len(set(seen)) == 4


def test_a_scorers_path_starts_from_the_config(tmp_path):
    rule = '[[model]]\nmatch = "m"\nsamples = "../val/*/*"\nscorer = "score.py"'
    change({"ci/ovaction.toml": rule, "ci/score.py": ""})
    (plan,) = planned("zoo", config="ci/ovaction.toml").values()
    assert plan.model.scorer == str(tmp_path / "ci/score.py")
