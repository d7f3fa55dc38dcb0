"""Finds out what is wrong with OpenVINO, the device or the properties before any model is blamed for it."""

import onnx
from msgspec.structs import replace

from ovaction.errors import did_you_mean
from ovaction.protocol.setup import Probe, Probed
from ovaction.worker.faults import native_text

_ONE_THREAD = (
    "OpenVINO has one thread for an inference here, and then swallows run-time errors: such an error will show as a "
    "mismatch, and a run whose outputs can't be compared doesn't count. Give it two cores and one stream."
)


def probe(job: Probe) -> Probed:
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain and not schema.deprecated}
    found = Probed(onnx.__version__, standard_operators=tuple(sorted(standard)))
    if not job.uses_openvino:
        return found
    try:
        return _probe_openvino(job, found)
    except Exception as error:
        return Probed(problem=f"OpenVINO can't be used: {native_text(error)}. Check its installation.")


def _probe_openvino(job: Probe, found: Probed) -> Probed:
    import numpy as np
    import openvino as ov

    from ovaction.worker.frontend import has_onnx_frontend
    from ovaction.worker.runtime import compile_properties, core, precision_of, swallows_errors

    build = ov.get_version()
    if not has_onnx_frontend():
        return Probed(problem=f"OpenVINO {build} has no ONNX frontend. Build it with -DENABLE_OV_ONNX_FRONTEND=ON.")
    data = ov.opset13.parameter([4], np.float32)
    model = ov.Model([ov.opset13.relu(data)], [data])
    try:
        compiled = core().compile_model(model, job.device)
    except RuntimeError as error:
        devices = core().available_devices
        nearest = did_you_mean(job.device.upper(), devices)
        problem = f'The device "{job.device}" can\'t be used: {native_text(error)}. Available: {", ".join(devices)}.'
        return Probed(problem=problem + nearest)
    used = compiled.get_property("EXECUTION_DEVICES")
    used = [name.strip("()") for name in ([used] if isinstance(used, str) else used)]
    names = [core().get_property(name, "FULL_DEVICE_NAME").strip() for name in used]
    versions = [
        (name, key) for name in used for key in core().get_property(name, "SUPPORTED_PROPERTIES") if "VERSION" in key
    ]
    found = replace(found, device_name=", ".join(names), driver=str([core().get_property(*pair) for pair in versions]))
    warnings = []
    for precision, given in job.configurations:
        properties = compile_properties(job.device, precision, given)
        try:
            compiled = core().compile_model(model, job.device, properties)
        except (RuntimeError, TypeError) as error:
            problem = (
                f"{job.device} refuses the precision {precision} with the properties {given}: {native_text(error)}."
            )
            return Probed(problem=f"{problem} Correct them, or use --precision native.")
        if precision != "native" and (actual := precision_of(compiled)) not in (None, precision):
            warnings.append(f"{job.device} has no {precision} here, so OpenVINO computes in {actual}.")
        if "CPU" in used and swallows_errors("CPU", properties if job.device == "CPU" else {}):
            warnings.append(_ONE_THREAD)
    return replace(found, openvino_build=build, warnings=tuple(dict.fromkeys(warnings)))
