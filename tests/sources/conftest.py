import pytest
from sources.servers import Hub, Server

from ovaction.sources.fetch import network


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(network, "FIRST_PAUSE", 0.0)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / ".huggingface"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "OVACTION_ZOO_URL", "OVACTION_ZOO_INDEX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that were to be waited."""
    asked = []
    monkeypatch.setattr(network, "sleep", asked.append)
    return asked


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/ovaction"


@pytest.fixture
def server():
    running = Server()
    yield running
    running.close()


other_server = pytest.fixture(name="other_server")(server.__wrapped__)


@pytest.fixture
def hub(monkeypatch):
    running = Hub()
    monkeypatch.setenv("HF_ENDPOINT", running.url)
    monkeypatch.setenv("HF_TOKEN", "hf_for_tests")  # or the library would send the developer's own
    yield running
    running.close()
