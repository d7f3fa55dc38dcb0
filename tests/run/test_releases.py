import zipfile
from pathlib import Path

import openvino
from zoos import PASSED, add_good, ovaction


def own_build(path, ending):
    """A wheel of the installed OpenVINO's Python code and libraries, which calls itself something else."""
    init = Path(openvino.__file__)
    source = f"__path__[:] = [{str(init.parent)!r}]\n__file__ = {str(init)!r}\n{init.read_text()}\n{ending}\n"
    info = "openvino-2099.1.0.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("openvino/__init__.py", source)
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: openvino\nVersion: 2099.1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"openvino/__init__.py,sha256=x{len(ending)},1\n")
    return path


def test_workers_run_the_given_wheel_which_is_installed_once(tmp_path):
    add_good(tmp_path / "zoo/good")
    wheel = own_build(tmp_path / "openvino-2099.1.0-py3-none-any.whl", "get_version = lambda: '2099.1.0-7-mine'")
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
    done = ovaction(
        tmp_path, "run", "zoo", "--openvino", own_build(tmp_path / "openvino-2099.1.0-py3-none-any.whl", no_frontends)
    )
    assert done.code == 2
    assert "has no ONNX frontend" in done.output
