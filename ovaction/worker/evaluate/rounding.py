"""Bounds for an IR, which no reference can measure: how far a model moves when OpenVINO itself rounds it otherwise."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from msgspec.structs import replace
from onnx import TensorProto

from ovaction.records.checks import Bound
from ovaction.worker.bounds.noise import grade_of
from ovaction.worker.cases.datasets import Value
from ovaction.worker.evaluate.distance import Distance, distance
from ovaction.worker.evaluate.elementwise import compare, is_float
from ovaction.worker.evaluate.movements import Movement, OutputPairs
from ovaction.worker.evaluate.pair import Pair
from ovaction.worker.faults import Fault
from ovaction.worker.formats.dataflow import graphs_in
from ovaction.worker.runtimes.version import Version

Run = Callable[[list[Value]], list[Value]]

_MARGIN = 3
_MOST_DRIFT = 0.05  # beyond it, no noise is an excuse
_MOST_SETS = 8
_QUANTIZER_JITTER = 2**-12


def excuse_rounding(pair: Pair) -> None:
    """Marks as the same what moves little more than one of the models does against a twin of itself."""
    pair.movements.unmeasured &= not pair.old.ir
    for version, make_twin in _twins(pair):
        doubtful = [one for one in pair.movements.all if one.moved and 0 < (one.distance.drift or 0) < _MOST_DRIFT]
        if not doubtful:
            return
        with contextlib.suppress(Fault):  # which leaves the bound tighter
            noises = _noises(pair, version, make_twin(version, pair.sets.precision), doubtful)
            for movement in doubtful:
                _hold_to(noises.get(movement.position, []), movement)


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
    from ovaction.worker.runtimes.on_openvino import OpenVino, saved_with_fp16

    imported = version.imported()
    assert isinstance(imported, OpenVino)
    session = version.session_with(saved_with_fp16(imported.model, version.context.scratch()), version.graph)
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


def _noises(pair: Pair, version: Version, twin: Run, doubtful: list[Movement]) -> dict[int, list[Distance]]:
    """By the old model's outputs. Those of several sets, since a few values can be lucky on one."""
    worst_first = sorted(doubtful, key=lambda movement: movement.severity, reverse=True)
    sets = {movement.shared.name: movement.shared for movement in (*worst_first, *pair.movements.all)}
    is_old, outputs = version is pair.old, OutputPairs(version, version)
    noises: dict[int, list[Distance]] = {}
    for shared in list(sets.values())[:_MOST_SETS]:
        answer = twin(shared.old if is_old else shared.new)
        got = {output.position: output.new for output in outputs.of(answer, answer)}
        for movement in (one for one in pair.movements.all if one.shared is shared):
            position = movement.position if is_old else pair.outputs.positions[movement.position]
            if position in got:
                noise = distance(got[position], movement.old if is_old else movement.new)
                noises.setdefault(movement.position, []).append(noise)
    return noises


def _hold_to(noises: list[Distance], movement: Movement) -> None:
    finite = [noise for noise in noises if noise.drift and noise.magnitude]
    new, old = movement.new, movement.old
    if not (finite and is_float(old) and new.dtype == old.dtype):
        return
    share = max(noise.largest_error / noise.magnitude for noise in finite)
    rms = _MARGIN * max(noise.drift or 0.0 for noise in finite)
    bound = Bound(0.0, _MARGIN * share * movement.distance.magnitude, "measured on OpenVINO", relative_rms=rms)
    if compare(new, old, bound, "", "").passed:
        movement.same, movement.bound = True, bound
