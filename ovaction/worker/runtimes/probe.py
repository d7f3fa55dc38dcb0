"""Finds out what is wrong with OpenVINO, the device or the properties before any model is blamed for it."""

import re
import zlib
from pathlib import Path
from typing import Any

import onnx
from msgspec.structs import replace

from ovaction.errors import did_you_mean
from ovaction.protocol import OLDEST_OPENVINO, Probe, Probed
from ovaction.worker.faults import fault_from

_DRIVER = re.compile(r"/.*/lib(?:igdrcl|igc|ze_intel_gpu)\.so[.\d+]*$", re.MULTILINE)


class _Unusable(Exception):
    pass


def probe(job: Probe) -> Probed:
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain and not schema.deprecated}
    found = Probed(onnx.__version__, standard_operators=tuple(sorted(standard)))
    if not job.uses_openvino:
        return found
    try:
        return _probe_openvino(job, found)
    except _Unusable as problem:
        return Probed(problem=str(problem))
    except Exception as error:
        return Probed(problem=_problem(error, "OpenVINO can't be used", "Check its installation."))


def _probe_openvino(job: Probe, found: Probed) -> Probed:
    import numpy as np
    import openvino as ov

    build = _usable_build()
    data = ov.opset13.parameter([4], np.float32)
    model = ov.Model([ov.opset13.relu(data)], [data])
    device_name, driver = _identify_device(model, job.device)
    warnings = _try_configurations(model, job)
    return replace(found, openvino_build=build, device_name=device_name, driver=driver, warnings=warnings)


def _usable_build() -> str:
    import openvino as ov

    build: str = ov.get_version()
    # A build from source may have no release number.
    release = _release_of(build)
    if release and release < _release_of(OLDEST_OPENVINO):
        raise _Unusable(
            f"OpenVINO {build.partition('-')[0]} is too old: the oldest release that works is {OLDEST_OPENVINO}. "
            "Upgrade it, or name another with --openvino."
        )
    from ovaction.worker.runtimes.frontend import has_onnx_frontend

    if not has_onnx_frontend():
        raise _Unusable(f"OpenVINO {build} has no ONNX frontend. Build it with -DENABLE_OV_ONNX_FRONTEND=ON.")
    return build


def _release_of(build: str) -> tuple[int, ...]:
    numbers = re.match(r"(\d{4})\.(\d+)\.(\d+)", build)
    return tuple(map(int, numbers.groups())) if numbers else ()


def _identify_device(model: Any, device: str) -> tuple[str, str]:
    """Its full name, and the versions of its driver."""
    from ovaction.worker.runtimes.on_openvino import compile_properties, core, devices_of

    try:
        compiled = core().compile_model(model, device, compile_properties(device, "native", {}))
    except RuntimeError as error:
        devices = core().available_devices
        fix = f"Available: {', '.join(devices)}.{did_you_mean(device.upper(), devices)}"
        raise _Unusable(_problem(error, f'The device "{device}" can\'t be used', fix)) from None
    names, versions = [], []
    for name in devices_of(compiled):
        names.append(core().get_property(name, "FULL_DEVICE_NAME").strip())
        keys = core().get_property(name, "SUPPORTED_PROPERTIES")
        versions += [core().get_property(name, key) for key in keys if "VERSION" in key]
    # Most releases have no property for a GPU's driver, but it is loaded by now.
    return ", ".join(names), str([*versions, *driver_files(Path("/proc/self/maps").read_text(errors="replace"))])


def driver_files(memory_map: str) -> list[tuple[str, int]]:
    """The name and the checksum of each library of a GPU's driver or compiler that a process has loaded."""
    paths = sorted({Path(found) for found in _DRIVER.findall(memory_map)})
    return [(path.name, zlib.crc32(path.read_bytes())) for path in paths]


def _try_configurations(model: Any, job: Probe) -> tuple[str, ...]:
    """Gives the warnings."""
    from ovaction.worker.runtimes.on_openvino import compile_properties, core, precision_of

    warnings = []
    for precision, given in job.configurations:
        try:
            compiled = core().compile_model(model, job.device, compile_properties(job.device, precision, given))
        except (RuntimeError, TypeError) as error:
            refusal = f"{job.device} refuses the precision {precision} with the properties {given}"
            raise _Unusable(_problem(error, refusal, "Correct them, or use --precision native.")) from None
        actual = precision_of(compiled)
        if precision != "native" and actual not in (None, precision):
            warnings.append(f"{job.device} has no {precision} here, so OpenVINO computes in {actual}.")
    return tuple(dict.fromkeys(warnings))


def _problem(error: Exception, what: str, fix: str) -> str:
    fault = fault_from(error, "compile-error")
    if fault.reason == "out-of-memory":
        return f"OpenVINO can't compile a one-node model. {fault.message}"
    return f"{what}: {fault.message}. {fix}"
