"""Which models differ from a commit, and that those get the commit's own files."""

import io
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from sources.pairs import ABS, COS, EXTERNAL, NEG, ZOO, change, commit, git, pair, rule
from sources.servers import IR, tarred
from zoos import W, X, one_op, stored_in, tensor, times

from ovaction.errors import NoVerdictError

CONFIG, ALL = "ovaction.toml", {"a", "b", "deep/c"}
SOURCES = 'sources = ["models"]\n'
SCORED = {
    CONFIG: rule("b", 'samples = "rows.csv"', 'scorer = "score.py"'),
    "score.py": "old",
    "models/b/rows.csv": "file_name\n../photos/1.jpg",
    "models/photos/1.jpg": "old",
}
LARGE = bytes(2**20 + 1)


def saved(function, *arrays, **named):
    file = io.BytesIO()
    function(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("base", "edits", "differ"),
    [
        ({}, {}, set()),
        ({}, {"README.md": "Hello", "models/README.md": "Hello", "models/b/notes.txt": "cat"}, set()),
        ({}, {"models/deep/c/weights/unused.bin": "other"}, set()),
        ({}, {"models/b/model.onnx": COS}, {"b"}),
        ({}, {"models/deep/c/weights/w.bin": (-W).tobytes()}, {"deep/c"}),
        ({"models/b/model.onnx": times(stored_in("w.md")), "models/b/w.md": "old"}, {"models/b/w.md": "new"}, {"b"}),
        ({}, {"models/deep/c/weights": None}, {"deep/c"}),
        ({"models/deep/c/weights/w.bin": LARGE}, {"models/deep/c/weights/w.bin": LARGE[1:] + b"1"}, {"deep/c"}),
        ({"models/deep/c/weights/w.bin": LARGE}, {"models/deep/c/notes.txt": ""}, set()),
        ({}, {"models/a/test_data_set_0/output_0.pb": tensor(X)}, {"a"}),
        ({}, {"models/a/test_data_set_0": None}, {"a"}),
        ({}, {"models/a/data.json": '{"atol": 1}'}, {"a"}),
        ({"models/a/data.json": '{"atol": 1}'}, {"models/a/data.json": '{"atol": 1.0}'}, set()),
        ({"models/a/data.json": '{"atol": 1}'}, {"models/a/data.json": None}, {"a"}),
        ({}, {CONFIG: rule("b", "seed = 1")}, {"b"}),
        ({CONFIG: rule("a", "atol = 1")}, {CONFIG: rule("a/*", "atol = 1")}, set()),
        ({}, {CONFIG: 'jobs = 1\nfail-on = "failure"' + rule("a", 'xfail = "execute"')}, set()),
        ({}, {CONFIG: 'precision = "bf16"'}, ALL),
        ({}, {CONFIG: 'memory-limit = "8G"'}, ALL),
        ({CONFIG: 'openvino = "2025.4.1"'}, {CONFIG: ""}, ALL),
        ({CONFIG: 'openvino = "ov.whl"', "ov.whl": "old"}, {"ov.whl": "new"}, ALL),
        ({CONFIG: 'openvino = "ov.whl"', "ov.whl": "old"}, {}, set()),
        ({CONFIG: rule("b", 'inputs.x = {file = "x.npy"}'), "x.npy": "old"}, {}, set()),
        ({CONFIG: rule("b", 'inputs.x = {file = "x.npy"}'), "x.npy": "old"}, {"x.npy": "new"}, {"b"}),
        ({CONFIG: rule("b", 'samples = "../real/*.npz"'), "models/real/1.npz": "old"}, {}, set()),
        (
            {CONFIG: rule("b", 'samples = "../real/*.npz"'), "models/real/1.npz": "old"},
            {"models/real/1.npz": ""},
            {"b"},
        ),
        ({"models/b/labels.txt": "cat"}, {}, set()),
        ({"models/b/labels.txt": "cat"}, {"models/b/labels.txt": "dog"}, {"b"}),
        ({CONFIG: rule("b", 'side-files = ["../x/*"]'), "models/x/y": "old"}, {"models/x/y": "new"}, {"b"}),
        (SCORED, {}, set()),
        (SCORED, {"score.py": "new"}, {"b"}),
        (SCORED, {"models/photos/1.jpg": "new"}, {"b"}),
        ({"models/b/cases.npz": saved(np.savez, x=X, y=abs(X))}, {"models/b/notes.txt": ""}, set()),
        (
            {"models/a/test_data_set_0/output_0.pb": stored_in("y.bin"), "models/a/test_data_set_0/y.bin": "old"},
            {"models/a/test_data_set_0/y.bin": "new"},
            {"a"},
        ),
        (
            {"models/deep/c/weights": Path(".store"), "models/deep/c/.store/w.bin": "old"},
            {"models/deep/c/.store/w.bin": "new"},
            {"deep/c"},
        ),
        (
            {"models/a/data.json": Path("../bounds.json"), "models/bounds.json": '{"atol": 1}'},
            {"models/bounds.json": '{"atol": 2}'},
            {"a"},
        ),
    ],
)
def test_only_the_models_that_a_change_reaches_differ(base, edits, differ):
    commit({})
    change(ZOO)
    commit(base)
    change(edits)
    paired = pair("models")
    assert (paired.differ, paired.unchanged, paired.other.removed) == (differ, ALL - differ, [])


def test_a_model_that_differs_has_each_sides_files_and_the_users_are_left_alone(repository):
    commit(ZOO | {CONFIG: rule("c", 'inputs.x = {file = "x.npy"}'), "x.npy": "old"})
    change({"models/deep/c/weights/w.bin": (-W).tobytes(), "x.npy": "new"})
    before = {path: path.stat().st_ctime_ns for path in repository.rglob("*")}
    paired = pair("models")
    assert paired.old == {"deep/c": {"model.onnx": EXTERNAL, "weights/w.bin": W.tobytes(), "../../../x.npy": b"old"}}
    assert paired.new["deep/c"]["weights/w.bin"] == (-W).tobytes()
    assert {path: path.stat().st_ctime_ns for path in repository.rglob("*")} == before


@pytest.mark.parametrize("source", ["models", "models/net/{}", "models/net/{}/model.onnx"])
@pytest.mark.parametrize("inner", ["onnx", "2"])
@pytest.mark.parametrize("name", ["tokenizer.json", "1_Pooling/config.json"])
def test_a_side_file_above_an_unchanged_folder_is_not_overlooked(source, inner, name):
    commit({f"models/net/{inner}/model.onnx": NEG, f"models/net/{name}": "old"})
    assert len(pair(source.format(inner)).unchanged) == 1
    change({f"models/net/{name}": "new"})
    (files,) = pair(source.format(inner)).old.values()
    assert files[f"../{name}"] == b"old"


def test_the_commit_has_its_own_samples_and_scorer_and_need_not_have_any():
    commit(ZOO | {CONFIG: SCORED[CONFIG]})
    change(SCORED)
    old = pair("models").other.plans["b/model.onnx"].model
    assert (old.samples, old.scorer) == ((), None)
    commit({})
    change({"score.py": "new", "models/b/rows.csv": "file_name"})
    files = pair("models").old["b"]
    assert (files["../photos/1.jpg"], files["../../score.py"]) == (b"old", b"old")


def test_the_flags_samples_are_the_commits_where_it_holds_them_and_else_the_same_files():
    commit(ZOO | {"val/cat/1.jpg": "old", "val/cat/2.jpg": "hard", "../far/1.jpg": ""})
    change({"ignored/1.jpg": ""})
    for pattern in ("val/*/*.jpg", "../far/*.jpg", "ignored/*.jpg"):
        assert pair("models", samples=pattern).unchanged == ALL
    change({"val/cat/2.jpg": None})
    old = pair("models", samples="val/*/*.jpg").other.plans["b/model.onnx"].model
    assert list(map(old.name_of_sample, old.samples)) == ["cat/1.jpg", "cat/2.jpg"]


def test_irs_are_the_commits_models_only_where_it_has_no_onnx_model():
    irs = {"models/x.xml": IR, "models/x.bin": "x", "models/ir/y.xml": IR, "models/ir/y.bin": "old"}
    commit(irs)
    change({"models/ir/y.bin": "new"})
    assert (pair("models").unchanged, pair("models").old["ir/y.xml"]["y.bin"]) == ({"x.xml"}, b"old")
    commit(ZOO)
    assert (pair("models").unchanged, pair("models").other.removed) == (ALL, [])
    assert pair("models", formats=["onnx", "ir"]).unchanged == ALL | {"x.xml", "ir/y.xml"}


def test_the_other_side_is_where_the_branch_started_and_has_its_own_openvino():
    commit(ZOO | {CONFIG: 'openvino = "ov.whl"', "ov.whl": "old"})
    git("switch", "-qc", "topic")
    commit({"models/b/model.onnx": COS})
    git("switch", "-q", "main")
    commit({"models/a/model.onnx": COS})
    git("switch", "-q", "topic")
    assert pair("models", against="git:main").differ == {"b"}
    change({CONFIG: 'openvino = "2025.4.1"'})
    assert pair("models", against="git:main").other.options.config.openvino.endswith("ov.whl")


def test_moved_models_keep_their_history_and_every_shard_agrees():
    commit(ZOO | {"models/twin/model.onnx": NEG, "models/gone/model.onnx": one_op(like=X[0])})
    for old, new in (("a", "one"), ("twin", "two"), ("deep", "three")):
        os.rename(f"models/{old}", f"models/{new}")
    change({"models/gone": None, "models/three/c/weights/w.bin": "other", "models/copy/model.onnx": ABS})
    whole = pair("models")
    moved = {"one/model.onnx": "a/model.onnx", "two/model.onnx": "twin/model.onnx", "b/model.onnx": "b/model.onnx"}
    assert (whole.other.unchanged, whole.added, whole.other.removed) == (moved, {"copy"}, ["gone/model.onnx"])
    assert whole.other.plans["three/c/model.onnx"].model.id == "deep/c/model.onnx"
    shards = [pair("models", shard=f"{index}/3") for index in (1, 2, 3)]
    assert [name for shard in shards for name in shard.other.removed] == whole.other.removed
    assert sorted(name for shard in shards for name in shard.differ | shard.unchanged) == ["b", "one", "three/c", "two"]
    assert all(shard.zoo.ids == whole.zoo.ids for shard in shards)


@pytest.mark.parametrize("base", ['exclude = ["^b/"]', rule("b", "skip = true")])
def test_a_model_that_the_base_did_not_test_runs_as_a_new_one_and_is_compared_if_it_differs(base):
    commit(ZOO | {CONFIG: base})
    change({CONFIG: ""})
    assert pair("models").added == {"b"}
    change({"models/b/model.onnx": COS})
    paired = pair("models")
    assert (paired.old, paired.other.plans["b/model.onnx"].skip) == ({"b": {"model.onnx": ABS}}, None)


def test_a_derived_model_differs_when_its_source_does_and_a_broken_rule_can_be_mended():
    derived = rule("b", 'derived-from = "../deep/c/model.onnx"')
    commit(ZOO | {CONFIG: derived})
    assert pair("models").unchanged == ALL
    change({"models/deep/c/weights/w.bin": "other"})
    assert pair("models", include=["^b"]).old["b"]["../deep/c/model.onnx"] == EXTERNAL
    commit({CONFIG: rule("b", 'derived-from = "absent.onnx"')})
    change({CONFIG: derived})
    paired = pair("models")
    assert (paired.differ, "absent.onnx" in paired.notes) == ({"b"}, True)


def test_a_new_config_pairs_the_folders_that_were_there_and_a_new_folder_is_new():
    commit(ZOO)
    change({CONFIG: 'sources = ["models", "more"]', "more/d/model.onnx": COS, "models/b/model.onnx": COS})
    paired = pair()
    assert (paired.differ, paired.added) == ({"b"}, {"d"})
    assert "more is not in HEAD" in paired.notes


def test_a_config_that_is_broken_at_the_base_can_be_mended():
    commit(ZOO | {CONFIG: SOURCES + "rtoll = 1"})
    change({CONFIG: SOURCES})
    paired = pair()
    assert paired.unchanged == ALL
    assert 'ovaction.toml: unknown key "rtoll"' in paired.notes


def test_the_base_has_its_own_sources():
    commit(ZOO | {CONFIG: SOURCES})
    os.rename("models", "zoo")
    change({CONFIG: 'sources = ["zoo"]', "zoo/b/model.onnx": COS})
    assert pair().old == {"b": {"model.onnx": ABS}}


@pytest.mark.parametrize(
    ("folder", "source", "differ"),
    [
        ("models", ".", "b"),
        ("models/a", "../b", "model.onnx"),
        ("models/a", "../b/model.onnx", "../b"),
        ("models", "mine=b/model.onnx", "mine/b"),
        ("..", "repository/models", "b"),
        (".", "{}/models", "b"),
        (".", "../linked/models", "b"),
        (".", "alias", "b"),
    ],
)
def test_a_source_pairs_however_it_is_spelt_and_from_any_folder(repository, monkeypatch, folder, source, differ):
    commit(ZOO | {"alias": Path("models"), "../linked": repository})
    change({"models/b/model.onnx": COS})
    monkeypatch.chdir(folder)
    assert pair(source.format(repository)).old == {differ: {"model.onnx": ABS}}


def test_a_model_that_is_named_alone_has_its_test_data():
    commit(ZOO)
    assert pair("models/a/model.onnx").unchanged == {"models/a"}
    change({"models/a/model.onnx": COS})
    assert pair("models/a/model.onnx").old["models/a"]["test_data_set_0/input_0.pb"] == tensor(X).SerializeToString()


@pytest.mark.parametrize("source", ["../elsewhere", "link", "ignored"])
def test_models_that_git_does_not_hold_always_run(source):
    commit({"../elsewhere/model.onnx": NEG, "link": Path("../elsewhere"), ".gitignore": "ignored"})
    change({"ignored/model.onnx": NEG})
    paired = pair(source)
    assert paired.added == {"model.onnx"}
    assert len(paired.other.alerts) == 1


def test_links_lead_to_the_commits_own_files(repository):
    links = {"models/latest": Path("b"), "models/whole.onnx": repository / "models/b/model.onnx"}
    commit(ZOO | links | {"models/loop": Path("loop"), "models/out.onnx": Path("../../out.onnx"), "../out.onnx": NEG})
    change({"models/b/model.onnx": COS})
    paired = pair("models")
    assert paired.differ == {"b", "latest", "whole.onnx"}
    assert paired.old["latest"]["model.onnx"] == paired.old["whole.onnx"]["whole.onnx"] == ABS
    change({"models/b/model.onnx": ABS, "models/latest": Path("a")})
    assert pair("models").differ == {"latest"}


def test_an_archive_in_git_is_compared_model_by_model():
    commit({"zoo.tar.gz": tarred({"a.onnx": NEG, "b.onnx": ABS})})
    assert pair("zoo.tar.gz").unchanged == {"a.onnx", "b.onnx"}
    change({"zoo.tar.gz": tarred({"a.onnx": NEG, "b.onnx": COS})})
    assert pair("zoo.tar.gz").old["b.onnx"]["b.onnx"] == ABS
    assert pair("zoo.tar.gz").unchanged == {"a.onnx"}


def test_odd_names_pair():
    names = ["A.onnx", "a.onnx", 'new\nline "é".onnx', os.fsdecode(b"\xff.ONNX"), "-x/:(top)*.onnx"]
    commit({f"models/{name}": NEG for name in names})
    assert len(pair("models").unchanged) == 5
    change({f"models/{name}": COS for name in names[1:]})
    assert (pair("models").unchanged, len(pair("models").differ)) == ({"A.onnx"}, 4)


def test_a_repository_with_sha256_hashes_pairs(tmp_path, monkeypatch):
    git("init", "-q", "--object-format=sha256", tmp_path / "newer")
    monkeypatch.chdir(tmp_path / "newer")
    commit(ZOO)
    change({"models/b/model.onnx": COS})
    assert pair("models").differ == {"b"}


@pytest.mark.parametrize("name", ["..", "."])
def test_a_tree_that_climbs_out_is_refused(tmp_path, name):
    commit(ZOO)
    inner = git("mktree", given=f"100644 blob {git('rev-parse', 'HEAD:models/b/model.onnx')}\tescaped.onnx")
    models = git("mktree", given=f"040000 tree {inner}\t{name}")
    git("update-ref", "HEAD", git("commit-tree", "-m", "Climb", git("mktree", given=f"040000 tree {models}\tmodels")))
    with pytest.raises(NoVerdictError, match="git itself would refuse"):
        pair("models")
    assert not list(tmp_path.rglob("escaped.onnx"))


def test_a_submodule_is_read_at_the_commit_that_the_base_pins(tmp_path):
    git("init", "-q", tmp_path / "inner")
    commit(ZOO, tmp_path / "inner")
    git("submodule", "add", "-q", tmp_path / "inner", "vendor")
    commit({})
    commit({"models/b/model.onnx": COS}, "vendor")
    assert pair("vendor/models").old == {"b": {"model.onnx": ABS}}
    assert pair(".").differ == {"vendor/models/b"}
    shutil.rmtree("vendor")
    git("init", "-q", "vendor")
    commit({"models/b/model.onnx": COS}, "vendor")
    with pytest.raises(NoVerdictError, match=r"git -C vendor fetch origin \w{40}"):
        pair("vendor/models")
    change({"vendor/models": None, "own.onnx": NEG})
    assert "vendor has no models" in pair(".").notes


def test_a_shallow_clone_is_told_the_fetch_that_mends_it(repository, monkeypatch):
    commit(ZOO)
    git("switch", "-qc", "topic")
    commit({"models/b/model.onnx": COS})
    git("clone", "-q", "--depth=1", "--branch=topic", f"file://{repository}", "../clone")
    monkeypatch.chdir("../clone")
    with pytest.raises(NoVerdictError, match="git fetch") as raised:
        pair("models", against="git:origin/main")
    git(*str(raised.value).partition("run: git ")[2].split())
    assert pair("models", against="git:origin/main").differ == {"b"}


@pytest.mark.parametrize(
    ("against", "fix"),
    [
        ("git:", "git:origin/main"),
        ("git:--all", "knows no commit"),
        ("git:unrelated", "no commit in common"),
        ("base", "only in the GitHub Action"),
        ("openvino:", "openvino:2025"),
        ("origin/main", "git:origin/main"),
        ("git:HEAD~9", "run: git fetch origin$"),
        ("ftp://old", "The other side, ftp://old, can't be had"),
        (".git/refs", "No ONNX model"),
    ],
)
def test_a_side_that_cant_be_had_gives_no_verdict(against, fix):
    commit(ZOO)
    git("branch", "unrelated", git("commit-tree", "-m", "Alone", "HEAD^{tree}"))
    with pytest.raises(NoVerdictError, match=fix):
        pair("models", against=against)


def test_outside_a_repository_git_is_no_side():
    change(ZOO | {".git": None})
    with pytest.raises(NoVerdictError, match="no git repository"):
        pair("models")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("has_content", [True, False])
def test_git_lfs_gives_the_versions_that_differ_and_no_others(repository, monkeypatch, has_content):
    git("lfs", "install", "--local")
    commit(ZOO | {".gitattributes": "*.onnx filter=lfs -text\n*.bin filter=lfs -text"})
    commit({"models/deep/c/weights/w.bin": (-W).tobytes()})
    if not has_content:
        git("clone", "-q", f"file://{repository}", "../clone")
        monkeypatch.chdir("../clone")
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
        git("lfs", "install", "--local", "--skip-repo")
    paired = pair("models", against="git:HEAD~")
    assert paired.old == {"deep/c": {"model.onnx": EXTERNAL, "weights/w.bin": W.tobytes()}}
    assert paired.new == {"deep/c": {"model.onnx": EXTERNAL, "weights/w.bin": (-W).tobytes()}}
    if not has_content:
        assert len(list(Path(".git/lfs/objects").glob("*/*/*"))) == 3
        assert Path("models/deep/c/model.onnx").read_bytes().startswith(b"version ")
        assert not Path(".git/hooks/pre-push").exists()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize(
    ("name", "config"), [("tokenizer.json", ""), ("onnx/val/1.jpg", rule("*.onnx", 'samples = "val/*.jpg"'))]
)
def test_side_files_and_samples_in_git_lfs_are_fetched_for_a_checkout_with_pointers(monkeypatch, name, config):
    git("lfs", "install", "--local")
    commit({"onnx/model.onnx": NEG, name: "old", CONFIG: config, ".gitattributes": f"{name} filter=lfs -text"})
    commit({name: "new"})
    git("clone", "-q", f"file://{os.getcwd()}", "../clone")
    monkeypatch.chdir("../clone")
    git("lfs", "install", "--local", "--skip-repo", "--skip-smudge")
    assert pair("onnx").unchanged == {"model.onnx"}
    paired, below = pair("onnx", against="git:HEAD~"), os.path.relpath(name, "onnx")
    assert (paired.old["model.onnx"][below], paired.new["model.onnx"][below]) == (b"old", b"new")


@pytest.mark.parametrize("seed", range(8))
def test_a_commit_pairs_as_a_copy_of_its_files_does(seed):
    choose = random.Random(seed)
    contents = {
        "model.onnx": [NEG, ABS, EXTERNAL, Path("../a/model.onnx")],
        "other.onnx": [COS, EXTERNAL],
        "weights/w.bin": ["1", "2"],
        "test_data_set_0/input_0.pb": [tensor(X), tensor(W)],
        "data.json": ['{"atol": 1}', '{"atol": 2}'],
        "README.md": ["1", "2"],
        "labels.txt": ["1", "2"],
    }

    def edits(count):
        names = choose.choices(list(contents), k=count)
        folders = choose.choices(["a", "b", "b/c", "b/onnx", "d", "d/e", "d/1"], k=count)
        return {
            f"models/{at}/{name}": choose.choice([*contents[name], None])
            for at, name in zip(folders, names, strict=True)
        }

    commit(edits(16) | {"models/z/model.onnx": COS})
    shutil.copytree("models", "../copy", symlinks=True)
    change(edits(3))
    with_git, with_copy = pair("models"), pair("models", against="../copy")
    assert with_git.other.unchanged == with_copy.other.unchanged
    assert (with_git.differ, with_git.other.removed) == (with_copy.differ, with_copy.other.removed)
    for name, files in with_git.old.items():
        filled = {path: content for path, content in files.items() if content}
        assert filled.items() <= with_copy.old[name].items()
        if files.get(os.path.basename(name), files.get("model.onnx")) == EXTERNAL:
            assert files.get("weights/w.bin") == with_copy.old[name].get("weights/w.bin")
