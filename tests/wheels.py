"""Stand-ins for other releases of OpenVINO."""

import zipfile
from pathlib import Path

import openvino


def own_build(folder, ending, version="2099.1.0"):
    """A wheel of the installed OpenVINO's Python code and libraries, which calls itself something else."""
    init = Path(openvino.__file__)
    source = f"__path__[:] = [{str(init.parent)!r}]\n__file__ = {str(init)!r}\n{init.read_text()}\n{ending}\n"
    info, path = f"openvino-{version}.dist-info", folder / f"openvino-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("openvino/__init__.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: openvino\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"openvino/__init__.py,sha256=x{len(ending)},1\n")
    return path
