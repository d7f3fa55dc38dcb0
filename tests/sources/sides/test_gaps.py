"""A model that may have changed is never green for want of its other version."""

from pathlib import Path

import pytest
from sources.pairs import ABS, COS, EXTERNAL, NEG, ZOO, change, commit, git, pair
from sources.servers import IR, tarred
from zoos import LFS_POINTER, W

from ovaction.errors import NoVerdictError

KEPT = {"models/kept.onnx": COS}


def pointer(content, name="net.onnx"):
    return f"outs:\n- md5: {content}\n  size: 93\n  hash: md5\n  path: {name}\n"


def lock(model, data="1"):
    return (
        f"schema: '2.0'\nstages:\n  train:\n    cmd: python train.py\n    deps:\n    - path: data\n      md5: {data}\n"
        f"    outs:\n    - path: models/net.onnx\n      hash: md5\n      md5: {model}\n      size: 93\n"
    )


@pytest.mark.parametrize(
    ("ignored", "name", "same", "other"),
    [
        ("net.onnx", "models/net.onnx.dvc", pointer("a") + "desc: Ours", pointer("b")),
        ("net.onnx", "models.dvc", pointer("a"), pointer("b")),
        ("net.onnx", "models/net.onnx.dvc", pointer("a"), None),
        ("net.onnx", "dvc.lock", lock("a", data="2"), lock("b")),
    ],
)
def test_a_model_in_dvc_is_said_to_be_uncompared_and_has_no_verdict_once_its_pointer_differs(
    ignored, name, same, other
):
    first = lock("a") if name == "dvc.lock" else pointer("a")
    commit(KEPT | {".gitignore": ignored, "models/net.onnx": NEG, name: first})
    change({name: same})
    paired = pair("models")
    assert (paired.added, ["net.onnx" in alert for alert in paired.other.alerts]) == ({"net.onnx"}, [True])
    change({name: other})
    with pytest.raises(NoVerdictError, match=f"{name}.*DVC.*against"):
        pair("models")


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("models/absent.onnx", None, "models"),
        ("models/labels.txt", "cat", "models"),
        ("zoo.tar.gz", tarred({"a.onnx": NEG}), "zoo.tar.gz"),
    ],
    ids=["not pulled", "side file", "archive"],
)
def test_any_pointer_that_a_model_depends_on_counts(name, content, source):
    commit(KEPT | {".gitignore": name, name: content, f"{name}.dvc": pointer("a"), "models/data.dvc": pointer("a")})
    change({"models/data.dvc": pointer("b")})
    pair(source)
    change({f"{name}.dvc": pointer("b")})
    with pytest.raises(NoVerdictError, match="DVC"):
        pair(source)


def test_a_model_that_is_built_is_said_to_be_uncompared_and_one_that_is_added_is_just_new():
    commit(KEPT)
    change({"models/net.onnx": NEG})
    assert "net.onnx" in pair("models").other.alerts[0]
    git("add", "models")
    assert pair("models").other.alerts == []


@pytest.mark.parametrize("files", [{"net.onnx": EXTERNAL, "weights/w.bin": "w"}, {"net.xml": IR, "net.bin": "w"}])
def test_weights_that_the_base_lacks_give_no_verdict_unless_this_change_adds_them(files):
    change(files, "models")
    commit({".gitignore": "*.bin"})
    with pytest.raises(NoVerdictError, match=r"lacks the content of \w+\.bin"):
        pair("models")
    git("add", "--force", "models")
    assert len(pair("models").differ) == 1


@pytest.mark.parametrize(
    ("edits", "fix"),
    [
        ({"models/deep/c/weights": None}, "lacks the content"),
        ({"models/deep/c/weights/w.bin": LFS_POINTER}, "git lfs pull"),
        ({"models/b/model.onnx": LFS_POINTER}, "git lfs pull"),
        ({"models/b/model.onnx": None, "models/b/model.onnx.dvc": pointer("a")}, "dvc pull"),
        ({"models/b/model.onnx": Path("../../v1.onnx"), "v1.onnx": NEG}, "link"),
    ],
)
def test_a_folder_that_was_not_fetched_whole_gives_no_verdict(edits, fix):
    change(ZOO)
    change(ZOO, "base")
    change(edits, "base")
    with pytest.raises(NoVerdictError, match=fix):
        pair("models", against="base/models")


def test_a_model_that_lacks_its_weights_on_both_sides_just_fails_on_both():
    commit(ZOO | {"models/deep/c/weights/w.bin": None})
    change({"models/deep/c/notes.bin": W.tobytes()})
    assert pair("models").differ == {"deep/c"}


@pytest.mark.parametrize(("link", "target"), [("net.onnx", "../store/{}/net.onnx"), ("net", "../store/{}")])
def test_a_link_out_of_the_sources_is_unchanged_only_while_what_it_leads_to_is(link, target):
    store = {"store/v1/net.onnx": NEG, "store/v2/net.onnx": ABS}
    commit(KEPT | store | {f"models/{link}": Path(target.format("v1"))})
    assert pair("models").unchanged == {"kept.onnx", link}
    for edits in ({"store/v1/net.onnx": COS}, store | {f"models/{link}": Path(target.format("v2"))}):
        change(edits)
        with pytest.raises(NoVerdictError, match="part of the sources"):
            pair("models")
    change({"ovaction.toml": 'sources = ["models", "store"]'})
    assert [files["net.onnx"] for files in pair().old.values()] == [NEG]


def test_a_link_that_is_replaced_by_a_file_is_compared_with_what_it_led_to():
    commit(KEPT | {"store/v1.onnx": NEG, "models/net.onnx": Path("../store/v1.onnx")})
    change({"models/net.onnx": ABS})
    assert pair("models").old["net.onnx"]["net.onnx"] == NEG


def test_a_link_out_of_the_repository_is_said_to_be_uncompared_until_it_is_pointed_elsewhere(tmp_path):
    commit(KEPT | {"../v1.onnx": NEG, "../v2.onnx": ABS, "models/net.onnx": tmp_path / "v1.onnx"})
    assert "net.onnx" in pair("models").other.alerts[0]
    change({"models/net.onnx": tmp_path / "v2.onnx"})
    with pytest.raises(NoVerdictError, match="link"):
        pair("models")


def test_a_submodule_that_is_not_checked_out_gives_no_verdict_once_it_moves():
    def pin(path, digit):
        Path(path).mkdir(exist_ok=True)
        git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},{path}")

    commit(KEPT)
    pin("models/vendor", "1")
    pin("library", "1")
    assert "models/vendor" in pair("models").other.alerts[0]
    git("commit", "-qm", "Pin")
    pin("library", "2")
    paired = pair("models")
    assert ("models/vendor" in paired.notes, paired.other.alerts) == (True, [])
    pin("models/vendor", "2")
    with pytest.raises(NoVerdictError, match="git submodule update --init models/vendor"):
        pair("models")
    assert pair("models", exclude=["^vendor/"]).unchanged == {"kept.onnx"}


IRS = {"models/a/net.xml": IR, "models/a/net.bin": "w"}


@pytest.mark.parametrize("is_first", [False, True])
def test_a_changed_ir_is_judged_though_its_source_has_an_onnx_model(is_first):
    helper = {"models/b/helper.onnx": NEG}
    commit(IRS | {"models/c/net.xml": IR, "models/c/net.bin": "w", "models/c/labels.txt": "a"})
    change(helper) if is_first else commit(helper)
    paired = pair("models")
    assert (paired.differ, paired.other.removed) == (set(), [])
    change({"models/a/net.bin": "v"})
    assert pair("models").differ == {"a/net.xml"}
    change({"models/c/labels.txt": "b"})
    assert (pair("models").differ, pair("models").zoo.notes) == ({"a/net.xml", "c/net.xml"}, [])
    assert pair("models", formats=["onnx"]).differ == set()


@pytest.mark.parametrize(
    ("output", "present"),
    [
        ("net.onnx", ["net.onnx"]),
        ("net.onnx", []),
        ("export", ["export/net.onnx"]),
        ("export", []),
        ("net.bin", ["net.bin"]),
        ("voices.npy", ["voices.npy"]),
    ],
)
@pytest.mark.parametrize(("folder", "wdir", "way"), [("train", ".", "../models"), ("a/b", "../..", "models")])
def test_a_changed_output_of_a_lock_gives_no_verdict_wherever_the_lock_lies(output, present, folder, wdir, way):
    def locked(content):
        return {f"{folder}/dvc.lock": lock(content).replace("models/net.onnx", f"{way}/{output}")}

    stages = {f"{folder}/dvc.yaml": f"stages:\n  train:\n    wdir: {wdir}\n", "models/net.xml": IR}
    commit(KEPT | locked("a") | stages | {".gitignore": output} | {f"models/{name}": NEG for name in present})
    pair("models")
    change(locked("b"))
    with pytest.raises(NoVerdictError, match=f"{folder}/dvc.lock"):
        pair("models")


@pytest.mark.parametrize("edit", [{"models/b/helper.onnx": None}, {"ovaction.toml": 'formats = ["onnx", "ir"]'}])
def test_an_ir_that_only_now_is_a_model_is_compared(edit):
    commit(IRS | {"models/b/helper.onnx": NEG})
    change(edit | {"models/a/net.bin": "v"})
    assert pair("models").other.plans["a/net.xml"].model.id == "a/net.xml"


def test_samples_in_dvc_that_change_with_the_model_give_no_verdict():
    config = '[[model]]\nmatch = "net.onnx"\nsamples = "val.csv"\nlabels = "label"'
    commit({"ovaction.toml": config, ".gitignore": "val.csv", "models/val.csv": "x,label\n1,0"})
    commit({"models/net.onnx": NEG, "models/val.csv.dvc": pointer("a")})
    change({"models/val.csv.dvc": pointer("b")})
    pair("models")
    change({"models/net.onnx": EXTERNAL})
    with pytest.raises(NoVerdictError, match="DVC"):
        pair("models")


def test_a_changed_pointer_that_was_not_pulled_is_never_passed_over():
    commit(KEPT | {"models/folder.dvc": pointer("a"), "models/labels.txt.dvc": pointer("a")})
    change({"models/folder.dvc": pointer("b")})
    assert "models/folder" in pair("models").other.alerts[0]
    change({"models/labels.txt.dvc": pointer("b")})
    with pytest.raises(NoVerdictError, match="labels"):
        pair("models")
