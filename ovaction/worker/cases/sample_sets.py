"""The samples that a model's own test takes, as sets of inputs."""

import os
from collections.abc import Callable
from functools import partial

import onnx

from ovaction.text import one_line
from ovaction.worker.cases.samples.catalog import has_raw_samples
from ovaction.worker.faults import Fault, detached, throw
from ovaction.worker.model.data_sets import LoadedSet, check_inputs, read_inputs
from ovaction.worker.model.graph import fed_inputs
from ovaction.worker.model.values import Value, converted
from ovaction.worker.runtimes.version import Version


def has_samples_to_prepare(version: Version) -> bool:
    """Any but an .npz that is one set of inputs. A decoder reads its samples itself."""
    if version.model.role not in (None, "encoder"):
        return False
    if not has_raw_samples(version.model, version.settings, version.interface.inputs):
        return False
    from ovaction.worker.drivers.recognise import recognise

    return not recognise(version)


def sample_sets(version: Version) -> dict[str, Callable[[], LoadedSet]]:
    """How to read each sample that a model is tested on, by the name of its set. Reading raises a Fault."""
    model = version.model
    if not has_samples_to_prepare(version):
        # A glob may match shipped data too.
        paths = [path for path in model.samples if path.lower().endswith(".npz") and path not in model.data.files]
        names = {f"sample {one_line(model.name_of_sample(path))}": path for path in paths}
        return {name: partial(_read_real_inputs, name, path, version.graph) for name, path in names.items()}
    from ovaction.worker.cases.samples.few import few_samples

    try:
        return {sample.name: version.context.put_aside(sample) for sample in few_samples(version)}
    except Fault as fault:
        return {"the samples": partial(throw, detached(fault))}


def _read_real_inputs(name: str, path: str, graph: onnx.GraphProto) -> LoadedSet:
    """People save what NumPy gives them, so a type is converted where that loses no more than rounding does."""
    ports = fed_inputs(graph)
    inputs = [_as_taken(value, port) for value, port in zip(read_inputs(path, graph), ports, strict=True)]
    check_inputs(inputs, ports, os.path.basename(path))
    return LoadedSet(name, inputs, [])


def _as_taken(value: Value, port: onnx.ValueInfoProto) -> Value:
    kind = port.type.tensor_type.elem_type
    taken = converted(value, onnx.helper.tensor_dtype_to_np_dtype(kind)) if kind else None
    return value if taken is None else taken
