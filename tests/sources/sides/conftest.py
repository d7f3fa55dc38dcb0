import pytest
from sources.pairs import GIT, git


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    for name, value in GIT.items():
        monkeypatch.setenv(name, value)
    git("init", "-qb", "main", tmp_path / "repository")
    monkeypatch.chdir(tmp_path / "repository")
    return tmp_path / "repository"
