"""`--frontend ir`: the route that `ovc` takes, from the converted model through an IR with fp16 weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino as ov

from ovaction.records.results import Result
from ovaction.text import one_line
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.checks.copy_checks import CallChecks, Original
from ovaction.worker.checks.failures import failed
from ovaction.worker.compare.calls import CallComparison, Method
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.metrics.distance import distance
from ovaction.worker.metrics.drift import CaseDrift
from ovaction.worker.metrics.outputs import OutputPairs
from ovaction.worker.runtimes.on_openvino import OpenVino, converted_by_ovc, saved_with_fp16
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import MEMORY_FACTOR, Version

_ONNX = Original(
    suffix=", as an IR",
    opening="saved as an IR with fp16 weights, the output",
    name="the ONNX model",
    remedy="",
    cause="drifts as an IR with fp16 weights",
    kind="onnx",
)
_KEEP_F32 = "ovc keeps float32 with --compress_to_fp16=False."
_FP16_MAX = float(np.finfo(np.float16).max)
_LEAST_SHARE = 0.5  # of the drift, that one constant must cause to be named


def with_ir_checks(result: Result, version: Version, session: Session) -> Result:
    """`session` has the ONNX model compiled."""
    version.context.enter("execute", so_far=result)
    try:
        return _with_ir_checks(result, version, session)
    except Fault as fault:
        return failed(result, fault)


def _with_ir_checks(result: Result, version: Version, session: Session) -> Result:
    assert isinstance(session, OpenVino)
    version.context.wait_for_memory(2 * version.size * MEMORY_FACTOR)
    try:
        converted = converted_by_ovc(version.path)
        saved = saved_with_fp16(converted, version.context.scratch())
        compressed = version.session_with(saved, version.graph)
        compressed.compile()
    except Exception as error:
        fault = fault_from(error, "execute-error")
        reason = fault.reason if fault.reason == "out-of-memory" else "execute-error"
        raise Fault(reason, f"It can't be saved as an IR and loaded again: {fault.message}", fault.cause) from None
    comparison = CallComparison(version, version, Method(_add_sets), {"old": session, "new": compressed}.__getitem__)
    compressed.release()
    if comparison.samples_fault:
        raise comparison.samples_fault
    checks = CallChecks(comparison, _ONNX)
    if checks.worst is None or result.failed:
        return checks.added_to(result)
    search = _ConstantSearch(version, converted, checks.worst, session.run(checks.worst.case.old))
    return checks.added_to(result, search.finding(session.model, saved))


def _add_sets(sets: SharedSets, session: Session) -> None:
    sets.add_test_data()
    if not sets.old.model.data.sets:
        sets.add_generated(session)


class _ConstantSearch:
    """Rounds some of the constants and leaves the others, to find the one that does the damage."""

    def __init__(self, version: Version, model: Any, worst: CaseDrift, truth: list[Any]) -> None:
        self._version, self._model, self._worst = version, model, worst
        self._truth = truth

    def finding(self, imported: Any, saved: Any) -> str:
        try:
            if self._does_damage([]):
                return "It does so with float32 weights too, so the fault is in the conversion."
            suspects = self._suspects(saved)
            # The likeliest by itself, and failing that, halves.
            suspects = suspects[:1] if self._does_damage(suspects[:1]) else suspects
            while len(suspects) > 1:
                halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
                suspects = next(filter(self._does_damage, halves), [])
        except (Fault, RuntimeError):
            return _KEEP_F32
        if not suspects:
            return f"No single constant does the damage. {_KEEP_F32}"
        constant = _constants(self._model)[suspects[0]]
        largest = np.abs(constant.get_data()).max()
        facts = f"its values reach {largest:.6g}, and fp16 moves them by up to {_rounding_error(constant):.3g}"
        return f"{_in_words(constant, imported)} does the damage: {facts}. {_KEEP_F32}"

    def _suspects(self, saved: Any) -> list[int]:
        """The constants that were compressed, the one that it moves most first."""
        names = {node.get_friendly_name() for node in saved.get_ops() if node.get_type_name() == "Constant"}
        constants = _constants(self._model)
        errors = {
            index: _rounding_error(constant)
            for index, constant in enumerate(constants)
            if f"{constant.get_friendly_name()}_compressed" in names
        }
        return sorted((index for index in errors if errors[index]), key=errors.__getitem__, reverse=True)

    def _does_damage(self, rounded: Sequence[int]) -> bool:
        model = self._model.clone()
        constants = _constants(model)
        for index in rounded:
            stand_in = ov.opset13.constant(_rounded(constants[index].get_data()))
            constants[index].output(0).replace(stand_in.output(0))
        session = self._version.session_with(model, self._version.graph)
        session.compile()
        shared, whole = self._worst.case, self._worst.distance.drift
        outputs = OutputPairs(self._version, self._version).of(session.run(shared.new), self._truth)
        drift = next(distance(one.new, one.old).drift for one in outputs if one.position == self._worst.position)
        return drift is None or (whole is not None and drift > _LEAST_SHARE * whole)


def _in_words(constant: Any, imported: Any) -> str:
    """Conversion reshapes and renames constants, so the ONNX model's is found by its values."""
    values = np.sort(constant.get_data(), axis=None)
    for original in _constants(imported):
        known = original.get_data()
        names = original.output(0).get_names()
        if names and known.size == values.size and np.array_equal(np.sort(known, axis=None), values):
            return f'The constant "{one_line(min(names), 200)}"'
    reader = min(port.get_node().get_friendly_name() for port in constant.output(0).get_target_inputs())
    return f'A constant of the node "{one_line(reader, 200)}"'


def _constants(model: Any) -> list[Any]:
    constants = (node for node in model.get_ordered_ops() if node.get_type_name() == "Constant")
    return [node for node in constants if node.get_element_type() in (ov.Type.f32, ov.Type.f64)]


def _rounded(values: Any) -> Any:
    clamped = np.where(np.isfinite(values), np.clip(values, -_FP16_MAX, _FP16_MAX), values)
    return clamped.astype(np.float16).astype(values.dtype)


def _rounding_error(constant: Any) -> float:
    values = np.nan_to_num(constant.get_data(), posinf=0, neginf=0)
    return float(np.abs(values - _rounded(values)).max(initial=0))
