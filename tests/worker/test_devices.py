"""What a CPU can show of other devices."""

import time

import pytest
from deployed_models import by_row
from zoos import write

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol import Hooks
from ovaction.worker.cases.fixed_sizes import with_fixed_sizes
from ovaction.worker.context import Context, Stopwatch
from ovaction.worker.faults import fault_from
from ovaction.worker.runtimes.on_openvino import compile_properties
from ovaction.worker.runtimes.probe import driver_files
from ovaction.worker.runtimes.version import version_of
from ovaction.worker.usage.defaults import DEFAULTS


@pytest.fixture
def compiled(tmp_path):
    model = Model("model", str(write(tmp_path / "model.onnx", by_row())))
    with Context() as context:
        yield lambda **settings: with_fixed_sizes(version_of(model, Settings(**settings), Hooks(), context)).compiled()


def test_auto_has_no_fallback_and_takes_what_a_gpu_is_told(compiled):
    properties = compile_properties("AUTO", "f32", {})
    assert [properties[f"ENABLE_{when}_FALLBACK"] for when in ("STARTUP", "RUNTIME")] == ["NO", "NO"]
    assert compiled(device="AUTO").device_warnings == ()


def test_a_gpu_keeps_its_own_8_bit_cache_only_for_the_run_with_defaults():
    careful = compile_properties("GPU.1", "f16", {})
    assert (careful["KV_CACHE_PRECISION"], careful["DYNAMIC_QUANTIZATION_GROUP_SIZE"]) == ("f16", "0")
    assert "KV_CACHE_PRECISION" not in compile_properties("GPU", "f16", DEFAULTS) | compile_properties(
        "GPU", "native", {}
    )


def test_sizes_are_fixed_on_an_npu_unless_that_is_turned_off(compiled):
    assert [Settings(device="NPU", reshape=asked).fixes_sizes for asked in (None, False)] == [True, False]
    assert [compiled(reshape=asked).model.is_dynamic() for asked in (None, True)] == [True, False]


@pytest.mark.parametrize(
    "said",
    [
        "[GPU] clEnqueueNDRangeKernel, error code: -5 CL_OUT_OF_RESOURCES",
        "[GPU] clCreateBuffer, error code: -4 CL_MEM_OBJECT_ALLOCATION_FAILURE",
        "[GPU] Exceeded max size of memory object allocation: requested 5 bytes",
        "L0 zeMemAllocHost result: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
    ],
)
def test_a_full_device_is_a_lack_of_memory(said):
    assert fault_from(RuntimeError(said), "execute-error").reason == "out-of-memory"


def test_waiting_for_another_device_counts_as_its_time():
    stopwatch = Stopwatch("GPU")
    time.sleep(0.02)
    assert stopwatch.seconds >= 0.02


def test_another_gpu_driver_is_told_apart(tmp_path):
    memory_map = "".join(f"7f00-7f10 r-xp 0 08:01 7   {tmp_path}/{name}\n" for name in ("libigdrcl.so", "libc.so.6"))
    write(tmp_path / "libigdrcl.so", "one")
    before = driver_files(memory_map)
    write(tmp_path / "libigdrcl.so", "two")
    assert [name for name, _ in before] == ["libigdrcl.so"]
    assert driver_files(memory_map) != before
