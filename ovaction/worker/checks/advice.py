"""What can be added to a result: that a failure is only noise or unset memory, or that its data says little."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.records.checks import OutputCheck, leading_failure
from ovaction.records.results import Operator, Result
from ovaction.text import one_line
from ovaction.worker.cases.generate.remarks import wide_bound_warnings
from ovaction.worker.checks.execution import Execution
from ovaction.worker.checks.own_sets import InputSet, SetFinder
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.output_rules import OutputRules, label_of
from ovaction.worker.model.dataflow import random_tensors
from ovaction.worker.model.graph import text_of
from ovaction.worker.runtimes.sessions import LocalSession

# An error beyond this share of the output's largest value is not worth asking the reference about.
_NEAR_MISS = 0.1
_EIGHT_BIT = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"}
_VNNI = {"avx512_vnni", "avx_vnni"}


def with_advice(
    result: Result, sets: Sequence[InputSet], session: LocalSession, finder: SetFinder, operators: Sequence[Operator]
) -> Result:
    sentences = [result.message, _recorded_from(result, finder.comparison.settings)]
    if result.reason == "mismatch":
        sentences.append(_after_another_try(result, sets, session, finder, operators))
    return replace(result, message=" ".join(filter(None, sentences)))


def _recorded_from(result: Result, settings: Settings) -> str:
    """The number of a recorded set doesn't say what it tries."""
    leading = leading_failure(result.checks)
    recorded = settings.recorded_sets.get(leading.data_set) if leading else None
    if not leading or not recorded or recorded.origin == "shipped" or recorded.inputs != leading.inputs:
        return ""
    return f"{leading.data_set} is a recording of: {one_line(recorded.made_from, 200)}."


def _after_another_try(
    result: Result, sets: Sequence[InputSet], session: LocalSession, finder: SetFinder, operators: Sequence[Operator]
) -> str:
    failed = [check for check in result.checks if not check.passed]
    if any(check.only_reused for check in failed):
        return ""
    names = {check.data_set for check in failed}
    failing = [given for given in sets if given.name in names]
    if _is_noise(failed, failing, session, finder):
        return 'That is within the reference\'s own noise on these inputs: tolerance = "measured" would pass.'
    if not _may_saturate(finder.comparison.settings.device, operators):
        return ""
    mended = _mended_in_floats(failed, failing, session)
    # Floats round otherwise, so a check near its bound can stay on the wrong side of it.
    if mended <= len(failed) / 2:
        return ""
    which = "it passes" if mended == len(failed) else f"{mended} of these {len(failed)} pass"
    return (
        f"Without OpenVINO's 8-bit kernels, {which}. This CPU ({_cpu_fact('model name')}) has no VNNI, so their u8 by "
        "s8 products can saturate. Quantize with reduce_range (7-bit weights), or run on a CPU with VNNI."
    )


def _is_noise(failed: list[OutputCheck], failing: list[InputSet], session: LocalSession, finder: SetFinder) -> bool:
    if finder.comparison.settings.tolerance == "measured" or not finder.takes_measured_bounds:
        return False
    if not all(map(_is_near_miss, failed)):
        return False
    return not Execution(session).run(finder.measured(failing)).failed


def _is_near_miss(check: OutputCheck) -> bool:
    is_of_floats = check.origin == "shipped" and check.fault == "values" and check.passing_atol is not None
    return is_of_floats and check.largest_error <= _NEAR_MISS * check.magnitude


def _may_saturate(device: str, operators: Sequence[Operator]) -> bool:
    if device != "CPU" or _EIGHT_BIT.isdisjoint(operator.op_type for operator in operators):
        return False
    flags = set(_cpu_fact("flags").split())  # only x86 has this line
    return bool(flags) and not flags & _VNNI


def _mended_in_floats(failed: list[OutputCheck], failing: list[InputSet], session: LocalSession) -> int:
    try:
        in_floats = session.without_8_bit_kernels()
        checks = Execution(in_floats).run(failing).checks if in_floats else ()
    except Fault:
        return 0
    passing = {(check.data_set, check.output) for check in checks if check.passed}
    return sum((check.data_set, check.output) in passing for check in failed)


@functools.cache
def _cpu_fact(key: str) -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for name, _, value in lines if name.strip() == key), "")


_M_PERTURB = -6  # of glibc's mallopt: fills what malloc gives with the complement of a byte
_FILLINGS = (0x11, 0x5B)  # as floats, a huge value and a tiny one
_UNSET = " Its wrong values change from run to run, as where part of the output is memory that was never set."


def with_random_marked(result: Result, outputs: Sequence[str]) -> Result:
    labels = set(map(label_of, outputs))
    return replace(result, checks=tuple(replace(check, unstable=check.output in labels) for check in result.checks))


def with_unset_memory_marked(result: Result, sets: Sequence[InputSet], session: LocalSession) -> Result:
    """Runs each grossly wrong set twice more, each time on fresh memory with another filling."""
    gross = {check.data_set for check in result.checks if _is_gross(check)}
    if not gross or not session.has_requests:
        return result
    runs = []
    for byte in _FILLINGS:
        with new_memory_filled(byte):
            checks = Execution(session).run([given for given in sets if given.name in gross]).checks
        runs.append({(check.data_set, check.output): check for check in checks})
    one, other = runs
    unstable = {key for key in one.keys() & other.keys() if _differ(one[key], other[key])}
    marked = tuple(replace(check, unstable=(check.data_set, check.output) in unstable) for check in result.checks)
    leading = leading_failure(marked)
    return replace(result, checks=marked, message=result.message + (_UNSET if leading and leading.unstable else ""))


def _is_gross(check: OutputCheck) -> bool:
    return check.fault == "nan" or (check.fault == "values" and check.largest_error >= check.magnitude / 2)


def _differ(one: OutputCheck, other: OutputCheck) -> bool:
    """By more than a device that sums in any order would."""
    return one.fault != other.fault or not math.isclose(one.largest_error, other.largest_error, rel_tol=0.01)


@contextlib.contextmanager
def new_memory_filled(byte: int = _FILLINGS[0]) -> Iterator[None]:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, byte)
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)


_FINEST_FIRST = ("f32", "f16", "bf16")


def left_to_chance(model: onnx.ModelProto, comparison: OutputRules) -> list[str]:
    """The outputs that depend on a random operator, and would be compared with shipped data all the same."""
    if comparison.settings.from_reference:
        return []  # a recording compares only what the reference repeats
    random = set(map(text_of, random_tensors(model)))
    return [name for name in comparison.compared_names() if name in random]


def chance_warning(outputs: list[str]) -> str:
    names = ", ".join(f'"{one_line(name, 100)}"' for name in outputs[:5])
    return (
        f"A random operator shapes {names}, so each run can end differently, and the result is not cached. "
        "To leave such an output out, give it a postprocess step with ignore = true."
    )


def recording_warnings(settings: Settings, sets: Sequence[InputSet], computed_in: str | None) -> list[str]:
    if not settings.from_reference:
        return []
    warnings = wide_bound_warnings([given.comparison.settings.recorded for given in sets if given.origin == "shipped"])
    recorded = settings.recorded_precision
    if recorded in _FINEST_FIRST and computed_in in _FINEST_FIRST and recorded != computed_in:
        is_coarser = _FINEST_FIRST.index(computed_in) > _FINEST_FIRST.index(recorded)
        effect = "too tight" if is_coarser else "wide enough to hide damage"
        warnings.append(
            f"The test data was recorded for {recorded}, and this run computes in {computed_in}, so its bounds may be "
            f"{effect}. To renew them, run: ovaction record --overwrite --precision {computed_in}"
        )
    return warnings
