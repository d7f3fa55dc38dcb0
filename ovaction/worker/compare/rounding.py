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
from ovaction.worker.compare.movements import Movement, OutputPairs
from ovaction.worker.compare.pair import Pair
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import Distance, distance
from ovaction.worker.metrics.elementwise import compare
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
class _Evidence:
    """What a twin shows of one output, at most."""

    drift: float = 0.0
    error: float = 0.0  # of one value, as a share of the largest
    is_the_other: bool = True  # the twin answers as the other model does

    def add(self, to_own: Distance, to_other: Distance) -> None:
        if to_own.drift and to_own.magnitude:
            self.drift = max(self.drift, to_own.drift)
            self.error = max(self.error, to_own.largest_error / to_own.magnitude)
        self.is_the_other &= to_other.drift is not None and to_other.drift <= _ALIKE * self.drift

    def judge(self, movement: Movement) -> None:
        new, old, found = movement.new, movement.old, movement.distance
        if self.is_the_other and (found.drift or 0.0) <= (1 + _ALIKE) * self.drift:
            movement.same, movement.bound = True, None
        elif is_float(old) and new.dtype == old.dtype:
            atol = _MARGIN * self.error * found.magnitude
            bound = Bound(0.0, atol, "measured on OpenVINO", relative_rms=_MARGIN * self.drift)
            if compare(new, old, bound, "", "").passed:
                movement.same, movement.bound = True, bound


def excuse_rounding(pair: Pair, movements: Sequence[Movement] | None = None) -> None:
    """Marks as the same what moves little more than one of the models does against a twin of itself."""
    pair.movements.unmeasured &= not pair.old.ir
    candidates = pair.movements.all if movements is None else movements
    for version, make_twin in _twins(pair):
        doubtful = [one for one in candidates if one.moved and 0 < (one.distance.drift or 0) < _MOST_DRIFT]
        if not doubtful:
            return
        with contextlib.suppress(Fault):  # which leaves the bound tighter
            evidence = _witnessed(pair, version, make_twin(version, pair.sets.precision), doubtful)
            for movement in doubtful:
                evidence[movement.position].judge(movement)


def stores_weights_otherwise(old: Version, new: Version) -> bool:
    """Conversion has rounded some weights of one model to 16 bits, and not those of the other."""
    return (old.ir or new.ir) and _sizes_in_16_bits(old) != _sizes_in_16_bits(new)


def _sizes_in_16_bits(version: Version) -> Counter[int]:
    tensors = (tensor for graph in graphs_in(version.graph) for tensor in graph.initializer)
    return Counter(math.prod(tensor.dims) for tensor in tensors if tensor.data_type == TensorProto.FLOAT16)


def _twins(pair: Pair) -> Iterator[tuple[Version, Callable[[Version, str], Run]]]:
    if stores_weights_otherwise(pair.old, pair.new) and pair.old.hooks.backend is None:
        yield min(pair.old, pair.new, key=lambda one: sum(_sizes_in_16_bits(one).elements())), _with_fp16_weights
    if pair.old.ir:
        yield pair.old, _with_other_arithmetic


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


def _witnessed(pair: Pair, version: Version, twin: Run, doubtful: list[Movement]) -> dict[int, _Evidence]:
    """By the old model's outputs. It takes several sets, since a few values can be lucky on one."""
    worst_first = sorted(doubtful, key=lambda movement: movement.severity, reverse=True)
    sets = {movement.shared.name: movement.shared for movement in (*worst_first, *pair.movements.all)}
    is_old, outputs = version is pair.old, OutputPairs(version, version)
    evidence: dict[int, _Evidence] = defaultdict(_Evidence)
    for shared in list(sets.values())[:_MOST_SETS]:
        answer = twin(shared.old if is_old else shared.new)
        got = {output.position: output.new for output in outputs.of(answer, answer)}
        for movement in (one for one in pair.movements.all if one.shared is shared):
            position = movement.position if is_old else pair.outputs.positions[movement.position]
            if position in got:
                own, other = (movement.old, movement.new) if is_old else (movement.new, movement.old)
                evidence[movement.position].add(distance(got[position], own), distance(got[position], other))
    return evidence
