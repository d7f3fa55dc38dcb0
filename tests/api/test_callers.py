"""The places that a Runner is called from."""

from pathlib import Path

import pytest
from zoos import write

import ovaction

SCRIPT = """
import numpy as np
import ovaction

with open("runs", "a") as runs:
    runs.write("once")
FACTOR = np.float32(1.1)

def scaled(output):
    return output * FACTOR

def fix(outputs):
    return [scaled(output) for output in outputs]

results = ovaction.Runner("models").include("drifts").postprocess("drifts", fix).run(progress=True)
assert len(results.ran) == 1, results.failed
"""
# As in a kernel: cells run in a __main__ that no file holds, under an event loop, and stdout is not a file.
NOTEBOOK = f"""
import asyncio, concurrent.futures, contextlib, io, sys, types

main = sys.modules["__main__"] = types.ModuleType("__main__")

async def cell():
    exec(compile({SCRIPT!r}, "<cell 1>", "exec"), vars(main))

with contextlib.redirect_stdout(io.StringIO()) as shown, concurrent.futures.ThreadPoolExecutor() as threads:
    threads.submit(asyncio.run, cell()).result()
print(shown.getvalue())
"""
BY_PATH = """
import importlib.util, sys
import ovaction

spec = importlib.util.spec_from_file_location("fixes", "elsewhere/fixes.py")
fixes = sys.modules["fixes"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(fixes)
assert ovaction.Runner("models").include("drifts").postprocess("drifts", fixes.fix).run(progress=True)
"""


@pytest.mark.parametrize(
    "arguments",
    [["script.py"], ["-c", "import script"], ["-c", NOTEBOOK], ["-c", BY_PATH]],
    ids=["unguarded-script", "imported-module", "notebook-thread", "module-off-the-path"],
)
def test_callers_function_reaches_the_workers_and_its_code_runs_once(models, python, tmp_path, arguments):
    write(tmp_path / "script.py", SCRIPT)
    write(tmp_path / "elsewhere/fixes.py", SCRIPT.partition("results =")[0])
    code, output = python(*arguments)
    assert code == 0 and "1 of 1 model passed" in output, output
    assert (tmp_path / "runs").read_text() == "once"


def test_neither_importing_nor_running_loads_the_native_libraries(models, python):
    code = """
import sys
from ovaction import *
assert Runner("models").include("good").run().ok
print(sorted({"onnx", "numpy", "openvino"} & set(sys.modules)))
"""
    assert python("-c", code) == (0, "[]\n")


def test_package_is_typed_and_offers_only_its_public_names():
    assert Path(ovaction.__file__).with_name("py.typed").exists()
    assert set(ovaction.__all__) <= set(dir(ovaction))
    assert not hasattr(ovaction, "Judged")
