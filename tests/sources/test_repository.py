"""The user's git, in the set-ups that CI has."""

import os
import shutil
from pathlib import Path

import pytest
from sources.pairs import ABS, GIT, NEG, commit, git, pair

from ovaction.errors import SourceError
from ovaction.sources.git.repository import index_of

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")


@pytest.fixture(autouse=True)
def origin(tmp_path, monkeypatch):
    git("init", "-q", "origin")
    monkeypatch.chdir("origin")
    settings = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    (tmp_path / "gitconfig").write_text("[safe]\ndirectory = *\n")
    for name, value in (GIT | settings).items():
        monkeypatch.setenv(name, value)


def clone_of_a_change_in_lfs(monkeypatch):
    git("lfs", "install", "--local")
    commit({".gitattributes": "*.onnx filter=lfs -text", "models/a.onnx": NEG})
    commit({"models/a.onnx": ABS})
    git("clone", "-q", f"file://{os.getcwd()}", "../clone")
    monkeypatch.chdir("../clone")


@needs_lfs
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_what_root_downloads_into_a_checkout_belongs_to_its_owner(monkeypatch):
    clone_of_a_change_in_lfs(monkeypatch)
    for path in (Path(), *Path().rglob("*")):
        os.lchown(path, 1001, 1002)
    assert pair("models", against="git:HEAD~").old["a.onnx"]["a.onnx"] == NEG
    assert any(Path(".git/lfs/objects").iterdir())
    assert {path.lstat().st_uid for path in Path().rglob("*")} == {1001}


@needs_lfs
def test_an_object_that_cant_be_had_is_not_blamed_on_a_missing_git_lfs(monkeypatch):
    clone_of_a_change_in_lfs(monkeypatch)
    shutil.rmtree("../origin/.git/lfs")
    with pytest.raises(SourceError, match="git lfs fetch") as raised:
        pair("models", against="git:HEAD~")
    assert "Install" not in str(raised.value)


def test_a_branch_from_an_empty_variable_is_named_as_such():
    commit({"models/a.onnx": NEG})
    with pytest.raises(SourceError, match="merge_group"):
        pair("models", against="git:origin/")


def test_a_git_that_is_too_old_for_reftable_is_named():
    if "--ref-format" in os.popen("git init -h 2>&1").read().replace("[no-]", ""):
        pytest.skip("this git reads reftable")
    commit({"models/a.onnx": NEG})
    assert list(index_of(".")) == ["models/a.onnx"]
    git("config", "core.repositoryFormatVersion", "1")
    git("config", "extensions.refStorage", "reftable")
    assert index_of(".") is None
    with pytest.raises(SourceError, match=r"git 2\.45"):
        pair("models")
