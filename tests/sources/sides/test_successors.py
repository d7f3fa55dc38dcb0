"""Which model of the other side a model with a new id is compared with."""

import itertools
import random

import numpy as np
import pytest
from sources.pairs import ABS, COS, NEG, change, commit, git, pair, rule, short
from sources.servers import IR
from zoos import graph_model, node, value

from ovaction.errors import ConfigError

_edition = itertools.count()


def model(width=3, port="x"):
    """Other bytes each time."""
    like = np.zeros(width, np.float32)
    nodes = [node("Neg", [port], ["y"], name=f"n{next(_edition)}")]
    return graph_model(nodes, [value(port, like)], [value("y", like)])


def files(models):
    return {name if "." in name else f"{name}/model.onnx": content for name, content in models.items()}


def successors(paired):
    earlier = {name: plan.model.id for name, plan in paired.other.plans.items()} | paired.other.unchanged
    return {short(new): short(old) for new, old in earlier.items() if new != old}


def pair_folders(before, after, **flags):
    kept = {"kept/model.onnx": COS}
    change(files(before) | kept, "before")
    change(files(after) | kept, "after")
    return pair("after", against="before", **flags)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": model()}, {"b": model()}, {"b": "a"}),
        ({"a": model()}, {"b": model(4)}, {}),
        ({"a": model()}, {"b": model(port="z")}, {}),
        ({"a": model(), "b": model(4)}, {"c": model(4), "d": model(), "e": model(5)}, {"c": "b", "d": "a"}),
        ({"yolov8n.onnx": model()}, {"x/yolov8n_v2.onnx": model(4, "z")}, {"x/yolov8n_v2.onnx": "yolov8n.onnx"}),
        ({"resnet18": model()}, {"resnet50": model(4)}, {"resnet50": "resnet18"}),
        ({"a/model_int8.onnx": model()}, {"b/model_int8.onnx": model(4)}, {}),
        ({"x/a": model(), "x/b": model()}, {"y/a": model(), "y/b": model()}, {"y/a": "x/a", "y/b": "x/b"}),
        (
            {"a": model(), "a/model_q4.onnx": model()},
            {"b": model(), "b/model_q4.onnx": model()},
            {"b": "a", "b/model_q4.onnx": "a/model_q4.onnx"},
        ),
        ({"clf.onnx": model()}, {"clf.xml": IR, "clf.bin": ""}, {"clf.xml": "clf.onnx"}),
        ({"a": NEG, "b": model()}, {"b2": NEG}, {"b2": "a"}),
        ({"m/2": NEG, "m/9": ABS}, {"m/2": NEG, "m/9": ABS, "m/10": model(4)}, {"m/10": "m/9"}),
        ({"m_v1.onnx": NEG}, {"m_v1.onnx": NEG, "m_v2.onnx": model(4)}, {"m_v2.onnx": "m_v1.onnx"}),
        ({"m.onnx": NEG}, {"m.onnx": NEG, "m-v1.1.onnx": ABS, "n-v2.onnx": ABS}, {"m-v1.1.onnx": "m.onnx"}),
        ({"v9": NEG, "v10": ABS}, {"v9": NEG, "v10": ABS, "v11": NEG, "v1": ABS}, {"v11": "v10"}),
        ({"m_v1": NEG}, {"z/m_v1": NEG, "m_v2": ABS}, {"z/m_v1": "m_v1", "m_v2": "m_v1"}),
        ({"ranker": NEG}, {"archive/ranker": NEG, "ranker2": ABS}, {"archive/ranker": "ranker", "ranker2": "ranker"}),
        ({"a": NEG}, {"vision/a": NEG, "b": ABS}, {"vision/a": "a"}),
        ({"m/1": NEG, "m/2": ABS}, {"m/3": NEG}, {"m/3": "m/2"}),
        ({"m/1": NEG}, {"m/1": NEG, "m/2": ABS, "m/3": ABS, "n/2": ABS}, {"m/2": "m/1", "m/3": "m/1"}),
        ({"m/1/a.onnx": NEG}, {"m/1/a.onnx": NEG, "m/2/b.onnx": ABS}, {"m/2/b.onnx": "m/1/a.onnx"}),
        ({"m/1": NEG, "m/2": ABS}, {"m/1": NEG, "m/2": ABS, "m/2/more.onnx": ABS, "m/0": ABS}, {}),
    ],
)
def test_a_new_model_succeeds_the_one_that_the_evidence_points_to(before, after, expected):
    paired = pair_folders(before, after, formats=["onnx", "ir"])
    assert (successors(paired), paired.other.alerts) == (expected, [])
    assert set(map(short, paired.other.removed)) == before.keys() - after.keys() - set(expected.values())


def test_where_two_fit_alike_none_is_taken_and_the_report_says_so_until_a_rule_decides():
    before, after = {"a": model(), "b": model()}, {"c": model()}
    paired = pair_folders(before, after)
    assert (successors(paired), len(paired.other.removed), "replaces" in paired.other.alerts[0]) == ({}, 2, True)
    paired = pair("after", against="before", model=[{"match": "c", "replaces": "b/model.onnx"}])
    assert (successors(paired), paired.other.removed, paired.other.alerts) == ({"c": "b"}, ["a/model.onnx"], [])


def test_replaces_may_name_a_model_that_stays_must_name_one_and_is_spent_once_it_has_landed():
    commit(files({"models/a": NEG, "models/b": ABS}))
    change(files({"models/c": COS}) | {"ovaction.toml": rule("c", 'replaces = "a/modle.onnx"')})
    with pytest.raises(ConfigError, match=r'mean "a/model\.onnx"'):
        pair("models")
    change({"ovaction.toml": rule("c", 'replaces = "a/model.onnx"')})
    paired = pair("models")
    assert (paired.old, paired.unchanged) == ({"c": {"model.onnx": NEG}}, {"a", "b"})
    commit({"models/a": None})
    assert pair("models").unchanged == {"b", "c"}


@pytest.mark.parametrize("old", ["old", "old/a.onnx", "hf://acme/zoo"])
@pytest.mark.parametrize("new", ["new", "new/deep/b.xml"])
def test_two_single_models_are_paired_whatever_their_names_and_formats(hub, old, new):
    hub.push({"onnx/a.onnx": NEG})
    change({"old/a.onnx": NEG, "new/deep/b.xml": IR, "new/deep/b.bin": ""})
    paired = pair(new, against=old)
    assert (len(successors(paired)), paired.other.removed) == (1, [])


def test_a_served_version_on_the_hub_fetches_its_predecessor_and_no_other(hub):
    served = files({"m/1": NEG, "m/2": ABS})
    old, new = hub.push(served), hub.push(served | files({"m/3": COS}))
    paired = pair(f"hf://acme/zoo@{new}", against=f"hf://acme/zoo@{old}", include=["/3/"])
    assert (successors(paired), hub.asked_for) == ({"acme/zoo/m/3": "acme/zoo/m/2"}, set(files({"m/2": 0, "m/3": 0})))


@pytest.mark.parametrize(
    ("source", "after", "old"),
    [
        ("zoo", {"zoo/a": COS, "zoo/b": ABS}, {"a": NEG}),
        ("zoo", {"zoo/first": COS, "zoo/second": ABS}, {"first": NEG}),
        ("zoo/model.onnx", {"zoo": COS, "assets/models/b": ABS}, {"zoo": NEG}),
    ],
)
def test_a_source_that_was_renamed_is_compared_with_its_earlier_place(source, after, old):
    commit(files({"assets/models/a": NEG, "assets/models/b": ABS, "tests/a": NEG}))
    change({"assets": None} | files(after))
    paired = pair(source)
    assert ({name: found["model.onnx"] for name, found in paired.old.items()}, paired.other.removed) == (old, [])


def test_models_that_a_sparse_checkout_leaves_out_are_no_earlier_place():
    commit(files({"far/a": NEG}))
    git("sparse-checkout", "set", "zoo")
    change(files({"zoo/a": COS}))
    assert pair("zoo").added == {"a"}


@pytest.mark.parametrize("seed", range(4))
def test_each_removed_model_has_one_successor_or_is_listed_once_whatever_the_shards(seed):
    choose = random.Random(seed)
    names = [f"{top}/{name}" for top in "xyz" for name in ("a", "b", "c", "d")]
    before, after = ({name: model(choose.randint(1, 3)) for name in choose.sample(names, 5)} for _ in range(2))
    whole = pair_folders(before, after)
    assert sorted([*successors(whole).values(), *map(short, whole.other.removed)]) == sorted(before.keys() - after)
    shards = [pair("after", against="before", shard=f"{index}/2") for index in (1, 2)]
    assert successors(shards[0]) | successors(shards[1]) == successors(whole)
    assert sorted(shards[0].other.removed + shards[1].other.removed) == whole.other.removed


@pytest.mark.parametrize(("old", "new", "stays"), [("net/1", "net/2", True), ("ranker", "ranker_v2", False)])
def test_a_replaces_that_passes_over_the_predecessor_is_a_weakened_check(old, new, stays):
    handy = model(5)
    commit(files({old: model(), "handy": handy}), "models")
    change(files({new: handy} | ({} if stays else {old: None})), "models")
    change({"ovaction.toml": rule(f"{new}/*", 'replaces = "handy/model.onnx"')})
    (weakening,) = pair("models").other.weakened
    assert f'in place of "{old}/model.onnx"' in weakening.detail


def test_a_side_file_that_only_the_new_rule_names_is_found_on_the_other_side_too():
    commit({"models/a/model.onnx": NEG, "models/a/rules.json": "1"})
    change({"models/a/rules.json": "2", "ovaction.toml": rule("a/*", 'side-files = ["rules.json"]')})
    assert "rules.json" in pair("models").other.plans["a/model.onnx"].model.side_files
