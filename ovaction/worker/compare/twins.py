"""Bounds for an IR, which no reference can measure: how far a model moves when OpenVINO itself rounds it otherwise."""

import contextlib
import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto

from ovaction.records.checks import Bound
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import Distance, distance
from ovaction.worker.metrics.drift import CaseDrift
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.metrics.outputs import OutputPairs, compared_outputs
from ovaction.worker.model.dataflow import graphs_in
from ovaction.worker.model.ir_file import IrFile
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.noise.noise import grade_of
from ovaction.worker.runtimes.version import Version

Run = Callable[[list[Value]], list[Value]]

_MARGIN = 3
_MOST_DRIFT = 0.05  # beyond it, no noise is an excuse
_MOST_SETS = 8
_QUANTIZER_JITTER = 2**-12
_ALIKE = 0.1  # of the twin's own drift: what may be left between it and the other model


@dataclasses.dataclass
class _TwinNoise:
    """What a twin shows of one output, at most."""

    drift: float = 0.0
    error: float = 0.0  # of one value, as a share of the largest
    is_the_other: bool = True  # the twin answers as the other model does

    def add(self, to_own: Distance, to_other: Distance) -> None:
        if to_own.drift and to_own.magnitude:
            self.drift = max(self.drift, to_own.drift)
            self.error = max(self.error, to_own.largest_error / to_own.magnitude)
        self.is_the_other &= to_other.drift is not None and to_other.drift <= _ALIKE * self.drift

    def applied_to(self, drift: CaseDrift) -> CaseDrift:
        new, old, found = drift.new, drift.old, drift.distance
        if self.is_the_other and (found.drift or 0.0) <= (1 + _ALIKE) * self.drift:
            return dataclasses.replace(drift, same=True, bound=None)
        if is_float(old) and new.dtype == old.dtype:
            atol = _MARGIN * self.error * found.magnitude
            bound = Bound(0.0, atol, "measured on OpenVINO", relative_rms=_MARGIN * self.drift)
            if compare(new, old, bound, "", "").passed:
                return dataclasses.replace(drift, same=True, bound=bound)
        return drift


def without_twins_noise(drifts: Sequence[CaseDrift], sets: SharedSets) -> list[CaseDrift]:
    """Marks as the same what moves little more than one of the versions does against a twin of itself."""
    for version, make_twin in _twins(sets.old, sets.new):
        doubtful = [one for one in drifts if one.moved and 0 < (one.distance.drift or 0) < _MOST_DRIFT]
        if not doubtful:
            break
        with contextlib.suppress(Fault):  # which leaves the bound tighter
            noise = _noise_of(make_twin(version, sets.precision), version, sets, drifts, doubtful)
            drifts = [noise[one.position].applied_to(one) if one in doubtful else one for one in drifts]
    return list(drifts)


def stores_weights_otherwise(old: Version, new: Version) -> bool:
    """Conversion has rounded some weights of one model to 16 bits, and not those of the other."""
    return (old.ir or new.ir) and _sizes_in_16_bits(old) != _sizes_in_16_bits(new)


def _sizes_in_16_bits(version: Version) -> Counter[int]:
    tensors = (tensor for graph in graphs_in(version.graph) for tensor in graph.initializer)
    return Counter(math.prod(tensor.dims) for tensor in tensors if tensor.data_type == TensorProto.FLOAT16)


def _twins(old: Version, new: Version) -> Iterator[tuple[Version, Callable[[Version, str], Run]]]:
    if stores_weights_otherwise(old, new) and old.hooks.backend is None:
        yield min(old, new, key=lambda one: sum(_sizes_in_16_bits(one).elements())), _with_fp16_weights
    if old.ir:
        yield old, _with_other_arithmetic


def _with_fp16_weights(version: Version, precision: str) -> Run:
    from ovaction.worker.runtimes.on_openvino import converted_by_ovc, read_ir_model, saved_with_fp16

    file = version.file
    model = read_ir_model(file.path, file.weights) if isinstance(file, IrFile) else converted_by_ovc(version.path)
    session = version.session_with(saved_with_fp16(model, version.context.scratch()), version.graph)
    session.compile()
    return session.run


def _with_other_arithmetic(version: Version, precision: str) -> Run:
    """Its inputs are off by one rounding, and a CPU does its quantized arithmetic in floats."""
    settings, size = version.settings, grade_of(precision, version.computed_types).epsilon
    if any(node.op_type == "QuantizeLinear" for node in version.graph.node):
        size = max(size, _QUANTIZER_JITTER)
        if settings.device == "CPU":
            settings = replace(settings, properties=settings.properties | {"LP_TRANSFORMS_MODE": False})
    session, random = dataclasses.replace(version, settings=settings).compiled(), np.random.default_rng(0)

    def jittered(value: Value) -> Value:
        if not is_float(value):
            return value
        return np.asarray(value * random.uniform(1 - size, 1 + size, value.shape)).astype(value.dtype)

    return lambda inputs: session.run(list(map(jittered, inputs)))


def _noise_of(
    twin: Run, version: Version, sets: SharedSets, drifts: Sequence[CaseDrift], doubtful: Sequence[CaseDrift]
) -> dict[int, _TwinNoise]:
    """By the position of the old version's outputs. It takes several sets, since a few values can be lucky on one."""
    worst_first = sorted(doubtful, key=lambda drift: drift.severity, reverse=True)
    cases = {drift.case.name: drift.case for drift in (*worst_first, *drifts)}
    is_old, outputs = version is sets.old, OutputPairs(version, version)
    positions = compared_outputs(sets.old, sets.new)
    noise: dict[int, _TwinNoise] = defaultdict(_TwinNoise)
    for case in list(cases.values())[:_MOST_SETS]:
        answer = twin(case.old if is_old else case.new)
        got = {output.position: output.new for output in outputs.of(answer, answer)}
        for drift in (one for one in drifts if one.case is case):
            position = drift.position if is_old else positions[drift.position]
            if position in got:
                own, other = (drift.old, drift.new) if is_old else (drift.new, drift.old)
                noise[drift.position].add(distance(got[position], own), distance(got[position], other))
    return noise
