"""OpenVINO as an `onnx.backend`. It validates, imports and feeds as a run does, but in the caller's own process."""

import functools
import warnings
from typing import Any

import msgspec
import onnx

from ovaction.config.plan import Settings
from ovaction.config.schema import Properties, to_config
from ovaction.errors import RuntimeUnavailableError
from ovaction.protocol import Probe, Probed
from ovaction.records.terms import Precision
from ovaction.worker.model.graph import operators_of
from ovaction.worker.runtimes.on_openvino import OpenVino
from ovaction.worker.runtimes.onnx_interface import (
    AnyModel,
    BackendError,
    OutputsInfo,
    PreparedModel,
    node_as_model,
    validated,
)
from ovaction.worker.runtimes.probe import probe

__all__ = ["BackendError", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def prepare(
    model: AnyModel,
    device: str = "CPU",
    *,
    precision: Precision = "f32",
    properties: Properties | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> PreparedModel:
    """Imports and compiles a ModelProto, its bytes or its file.

    `rtol` and `atol` do nothing: ONNX's BackendTest hands its own on. Raises FileNotFoundError, BackendError for the
    model's faults, and NoVerdictError if the device or the settings can't be used.
    """
    config = to_config({"device": device, "precision": precision, "properties": properties or {}}, "prepare")
    probed = _probe(device, ((config.precision, config.properties),))
    if probed.problem:
        raise RuntimeUnavailableError(probed.problem)
    for warning in probed.warnings:
        warnings.warn(warning, stacklevel=2)
    session = OpenVino(Settings(device=device, precision=config.precision, properties=config.properties))
    with validated(model) as (path, proto):
        session.load(path, proto.graph, operators_of(proto))
        session.compile()
    return PreparedModel(proto.graph, session.run)


def run_model(model: AnyModel, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """`prepare`, then one run."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: OutputsInfo | None = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node, in the newest opset that onnx knows unless `opset_version` names another."""
    return run_model(*node_as_model(node, inputs, outputs_info, opset_version), device, **kwargs)


def supports_device(device: str) -> bool:
    """Whether OpenVINO can compile for this device string here."""
    return bool(device) and not _probe(device, ()).problem


def is_compatible(model: AnyModel, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is there, and the model passes the import test. It compiles nothing."""
    if not supports_device(device):
        return False
    try:
        with validated(model) as (path, proto):
            OpenVino(Settings(device=device)).load(path, proto.graph, operators_of(proto))
    except BackendError:
        return False
    return True


def _probe(device: str, configurations: tuple[tuple[Precision, Properties], ...]) -> Probed:
    # Encoded, because properties can't be hashed.
    return _probe_once(msgspec.msgpack.encode(Probe(device, "convert", configurations)))


@functools.cache
def _probe_once(job: bytes) -> Probed:
    return probe(msgspec.msgpack.decode(job, type=Probe))
