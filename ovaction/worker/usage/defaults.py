"""What OpenVINO quantizes by itself, unless it is told to be accurate: a model's cache, and activations."""

import dataclasses

from msgspec.structs import replace
from onnx import TensorProto

from ovaction.config.schema import Properties
from ovaction.protocol import Measurements
from ovaction.records.changes import FileUse
from ovaction.side_files.summary import METADATA
from ovaction.worker.model.graph import tensors_in, text_of
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.trials import QUANTIZERS, operators_in

DEFAULTS: Properties = {"EXECUTION_MODE_HINT": "PERFORMANCE"}
# The cheapest comes first.
REMEDIES: tuple[Properties, ...] = (
    {"KV_CACHE_PRECISION": "f16"},
    {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"},
    {"KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"},
)
_COMPRESSED = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4, TensorProto.UINT2)
_OPTIONS = "runtime_options/"


def runtime_options(version: Version) -> dict[str, str]:
    """The properties that an IR asks for. OpenVINO obeys them, unless it is told to be accurate."""
    entries = {text_of(entry.key): text_of(entry.value) for entry in version.file.proto.metadata_props}
    return {
        key.removeprefix(_OPTIONS): value for key, value in entries.items() if key.startswith(_OPTIONS) and version.ir
    }


def as_their_options_ask(old: Version, new: Version) -> tuple[Version, Version]:
    """Where two IRs ask for other options, both run with OpenVINO's defaults, so that the difference shows."""
    if not (old.ir and new.ir) or runtime_options(old) == runtime_options(new):
        return old, new

    def freed(version: Version) -> Version:
        settings = replace(version.settings, properties=DEFAULTS | version.settings.properties)
        return dataclasses.replace(version, settings=settings)

    return freed(old), freed(new)


def with_options_used(measured: Measurements, old: Version, new: Version) -> Measurements:
    """Options that both versions ran with shaped their answers, so a figure on those covers them."""
    use = measured.used.get(METADATA, FileUse(keys=()))
    if use.keys is None or not all(DEFAULTS.items() <= each.settings.properties.items() for each in (old, new)):
        return measured
    keys = [_OPTIONS + name for name in runtime_options(old) | runtime_options(new)]
    return replace(measured, used=measured.used | {METADATA: replace(use, keys=(*use.keys, *keys))})


def _is_held_back(version: Version) -> bool:
    """Whether its settings keep OpenVINO from its own choices."""
    return version.settings.precision != "native" and "EXECUTION_MODE_HINT" not in version.settings.properties


def defaults_may_differ(version: Version) -> bool:
    """A state may be a cache of keys and values, and compressed weights get quantized activations."""
    if not _is_held_back(version):
        return False
    if version.is_stateful:
        return True
    operators = operators_in(version)
    if operators.isdisjoint({"MatMul", "Gemm", "MatMulNBits"}) or not operators.isdisjoint(QUANTIZERS):
        return False
    tensors = tensors_in(version.file.proto)
    return bool(runtime_options(version)) or any(each.data_type in _COMPRESSED and each.dims[1:] for each in tensors)
