"""Servers whose certificates a private authority has signed."""

import shutil
import ssl
import subprocess

import huggingface_hub
import pytest
from sources.servers import MODEL, Hub, found

from ovaction.errors import NoVerdictError
from ovaction.github.client import Client

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture
def private(tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    command += " -subj /CN=private -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    server = Hub(context)
    server.push({"m.onnx": MODEL})
    server.scripts["/m.onnx"] = [lambda handler: handler.send_file(MODEL)]
    for name in ("HF_ENDPOINT", "GITHUB_API_URL"):
        monkeypatch.setenv(name, server.url)
    monkeypatch.setenv("GITHUB_REPOSITORY", "org/zoo")
    monkeypatch.setenv("HF_TOKEN", "hf_for_tests")
    yield server
    server.close()
    huggingface_hub.close_session()


@pytest.mark.parametrize(
    ("variable", "ask"),
    [
        ("REQUESTS_CA_BUNDLE", lambda url: found(f"{url}/m.onnx")),
        ("REQUESTS_CA_BUNDLE", lambda url: Client("").send("GET", f"{url}/m.onnx").content),
        ("SSL_CERT_FILE", lambda url: found("hf://acme/zoo")),
    ],
    ids=["url", "github", "hub"],
)
def test_the_error_comes_at_once_and_names_the_variable_that_mends_it(private, monkeypatch, waits, variable, ask):
    def ask_afresh():
        huggingface_hub.close_session()
        return ask(private.url)

    with pytest.raises(NoVerdictError, match=f"not trusted.*{variable}"):
        ask_afresh()
    monkeypatch.setenv(variable, "/on/the/host.pem")
    with pytest.raises(NoVerdictError, match=f"{variable} names /on/the/host.pem"):
        ask_afresh()
    monkeypatch.setenv(variable, "ca.pem")
    assert ask_afresh()
    assert waits == []
