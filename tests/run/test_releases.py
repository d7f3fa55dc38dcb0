import openvino
import pytest
from wheels import own_build
from zoos import PASSED, add_good, ovaction, write

from ovaction.cache.store import Store
from ovaction.errors import RuntimeUnavailableError
from ovaction.run.releases import install_openvino


def test_workers_run_the_given_wheel_which_is_installed_once(tmp_path):
    add_good(tmp_path / "zoo/good")
    wheel = own_build(tmp_path, "get_version = lambda: '2099.1.0-7-mine'")
    installs = []
    for _ in range(2):
        done = ovaction(tmp_path, "run", "zoo", "--openvino", wheel.name, "--no-cache")
        assert (done.outcomes, done.results["environment"]["openvino"]) == ({"good": PASSED}, "2099.1.0")
        installs += [path.stat().st_ctime_ns for path in (tmp_path / ".cache").rglob("METADATA")]
    assert installs == installs[:1] * 2
    plain = ovaction(tmp_path, "run", "zoo")
    assert plain.results["environment"]["openvino_build"] == openvino.get_version()
    assert not plain.models["good"]["cached"]


def test_a_build_without_the_onnx_frontend_is_a_clear_error(tmp_path):
    add_good(tmp_path / "zoo/good")
    no_frontends = "import openvino.frontend as f; f.FrontEndManager.get_available_front_ends = lambda self: ['ir']"
    done = ovaction(tmp_path, "run", "zoo", "--openvino", own_build(tmp_path, no_frontends))
    assert done.code == 2
    assert "has no ONNX frontend" in done.output


@pytest.mark.parametrize("wanted", ["2024.6.0", "openvino-2024.6.0-17404-cp311-cp311-manylinux2014_x86_64.whl"])
def test_a_release_that_is_too_old_is_refused_before_it_is_installed(tmp_path, wanted):
    with pytest.raises(RuntimeUnavailableError, match=r"The oldest release that works is 2025\.0\.0"):
        install_openvino(wanted, tmp_path, Store(tmp_path / "cache"))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("place", ["environment", "config"])
def test_pips_settings_choose_only_where_releases_come_from(tmp_path, monkeypatch, place):
    own_build(tmp_path, "", version="2099.0.0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    settings = {"no-index": 1, "quiet": 2, "user": 1, "dry-run": 1}
    settings |= {"prefix": tmp_path / "prefix", "root": tmp_path / "root"}
    if place == "config":
        lines = [f"{name} = {value}" for name, value in settings.items()]
        settings = {"config-file": write(tmp_path / "pip.conf", "\n".join(["[global]", *lines]))}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name.upper().replace('-', '_')}", str(value))
    # A workflow's YAML turns an unquoted 2099.0 into 2099.
    wanted = "latest" if place == "environment" else "2099"
    assert (install_openvino(wanted, tmp_path, Store(tmp_path / "cache")) / "openvino-2099.0.0.dist-info").is_dir()
