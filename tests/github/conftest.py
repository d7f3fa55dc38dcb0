import pytest
from github.fake import FakeGitHub
from github.job import Job


@pytest.fixture
def github():
    with FakeGitHub() as fake:
        yield fake


@pytest.fixture
def job(tmp_path, github):
    return Job(tmp_path.resolve(), github)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client asked to wait, which it is spared."""
    asked = []
    monkeypatch.setattr("ovaction.sources.fetch.network.sleep", asked.append)
    return asked
