"""Holds one way of running a model to its plain answers, allowing for what rounding does to those."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ovaction.records.checks import Bound, CheckFault
from ovaction.worker.faults import unless_faulty
from ovaction.worker.metrics.distance import distance
from ovaction.worker.model.dataflow import random_tensors
from ovaction.worker.model.graph import text_of, with_nested
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.noise.noise import GRADES, grade_of
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

Calls = list[list[Value]]  # the inputs, or the outputs, of each call of one infer request

# These take their scale from the whole batch. In an IR, only the Round is left of them.
DYNAMIC_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "QAttention", "Round"}
QUANTIZERS = {*DYNAMIC_QUANTIZERS, "QuantizeLinear", "QLinearConv", "QLinearMatMul", "FakeQuantize", "FakeConvert"}
# No rounding of a sound model that was measured comes near this share of an output.
FAR = 0.5
_NUDGES, _MARGIN = 4, 3
_NEGLIGIBLE = 1e-7
_LOWEST_LOGIT = -100.0


def operators_in(version: Version) -> set[str]:
    return {text_of(node.op_type) for node in with_nested(version.graph.node)}


def in_turn(session: Session, calls: Calls) -> Calls:
    return list(map(session.new_request(), calls))


@dataclass
class Trial:
    """Some calls, their plain answers, and how to get those. An output that has no plain answer is None."""

    calls: Calls
    expected: Calls
    plainly: Callable[[Calls], Calls]
    bounds: Mapping[str, Bound | None] = field(default_factory=dict)  # by output, where the reference measured them
    of_logits: bool = False  # decoding doesn't see a shift of them all


@dataclass(frozen=True)
class Departure:
    """How far one output lies from its plain answer, in the call that is worst."""

    position: int
    error: float  # as a share of its norm; infinite where `problem` says why there is no figure
    limit: float = 0.0
    problem: str | None = None
    fault: CheckFault = "norm"

    @property
    def passes(self) -> bool:
        return self.error <= self.limit

    @property
    def in_words(self) -> str:
        """Ends a sentence about the output."""
        if self.problem:
            return self.problem
        return f"is off by {100 * self.error:.3g}%" if self.error < 10 else "is off by many times its size"


class Yardstick:
    """Measures the departures of one model, which computes in `precision`."""

    def __init__(self, version: Version, precision: str) -> None:
        self._names = version.output_names
        self._grade = grade_of(precision, version.computed_types)
        settings = version.settings
        is_told = any("CACHE_PRECISION" in name or "QUANTIZATION" in name for name in settings.properties)
        is_free = settings.precision == "native" or "EXECUTION_MODE_HINT" in settings.properties
        self._quantizes = is_told or is_free or not QUANTIZERS.isdisjoint(operators_in(version))
        random, ignored = random_tensors(version.file.proto), {s.output for s in settings.postprocess if s.ignore}
        self.positions = [
            position
            for position, (port, name) in enumerate(zip(version.graph.output, self._names, strict=True))
            if port.name not in random and ignored.isdisjoint((position, name))
        ]

    def departures(self, trial: Trial, got: Calls, usual_loss: float = 0.0) -> list[Departure]:
        """`usual_loss` is what this way of running may cost, if it is one that quantizes."""
        is_coarse = bool(usual_loss) or self._quantizes or self._grade.name != "f32"
        grade = self._grade
        least = max(usual_loss, grade.rtol + grade.share if grade.name == "f32" else grade.margin * grade.rtol)
        nudged = functools.cache(lambda: _nudged_answers(trial, GRADES["bf16"].epsilon if is_coarse else 2**-16))
        found = []
        for position in self.positions:
            bound = trial.bounds.get(self._names[position], _UNMEASURED)
            ours = _departure(trial, got, position)
            if bound is None or ours is None:
                continue
            limit = max(least, bound.relative_rms or 0.0)
            is_discrete = ours.fault == "shape" or not is_float(trial.expected[-1][position])
            if is_discrete and is_coarse and (usual_loss or ours.fault != "shape"):
                continue  # few bits flip a tie, and no norm says how near it was
            if ours.error > limit:
                noises = [_departure(trial, answers, position) for answers in nudged()]
                limit = max([limit, *(_MARGIN * noise.error for noise in noises if noise)])
                if self._quantizes and not (noises or usual_loss or bound.relative_rms):
                    limit = FAR
            found.append(Departure(position, ours.error, limit, ours.problem, ours.fault))
        return found


_UNMEASURED = Bound(0.0, 0.0, "")


def _departure(trial: Trial, got: Calls, position: int) -> Departure | None:
    found = []
    for ours, plain in zip(got, trial.expected, strict=True):
        value, expected = ours[position], plain[position]
        if not (isinstance(value, np.ndarray) and isinstance(expected, np.ndarray)):
            return None
        if trial.of_logits:
            value, expected = _centred(value), _centred(expected)
        apart = distance(value, expected, as_labels=not is_float(expected))
        error = math.inf if apart.drift is None else apart.drift
        is_negligible = 0 < apart.largest_error <= _NEGLIGIBLE and apart.fault != "nan"
        found.append(Departure(position, 0.0 if is_negligible else error, 0.0, apart.problem, apart.fault))
    return max(found, key=lambda departure: departure.error)


def _centred(logits: Value) -> Value:
    with np.errstate(all="ignore"):
        kept = np.maximum(logits.astype(np.float32) - logits.max(-1, keepdims=True), _LOWEST_LOGIT)
        return kept - kept.mean(-1, keepdims=True)


def _nudged_answers(trial: Trial, size: float) -> list[Calls]:
    """The plain answers to inputs that differ by no more than rounding. Empty where no input holds floats."""
    if not any(map(_can_be_nudged, trial.calls[0])):
        return []
    random, answers = np.random.default_rng(0), []

    def nudged(inputs: Iterable[Value]) -> list[Value]:
        return [
            (value * random.uniform(1 - size, 1 + size, value.shape)).astype(value.dtype)
            if _can_be_nudged(value)
            else value
            for value in inputs
        ]

    for _ in range(_NUDGES):
        with unless_faulty():
            answers.append(trial.plainly(list(map(nudged, trial.calls))))
    return answers


def _can_be_nudged(value: Value) -> bool:
    """A scalar or a short list is more often a setting, such as the scales of a Resize."""
    is_floats = isinstance(value, np.ndarray) and is_float(value)
    return is_floats and (value.ndim > 1 or value.size > 8) and bool(value.any())
