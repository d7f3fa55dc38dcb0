"""What can be added to a failure's message: that it is only noise, or that the CPU's products saturate."""

import functools
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.records.checks import OutputCheck, leading_failure
from ovaction.records.results import Operator, Result
from ovaction.text import one_line
from ovaction.worker.engines import Engine
from ovaction.worker.execution import Execution
from ovaction.worker.faults import Fault
from ovaction.worker.input_sets import InputSet, SetFinder

# An error beyond this share of the output's largest value is not worth asking the reference about.
_NEAR_MISS = 0.1
_EIGHT_BIT = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"}
_VNNI = {"avx512_vnni", "avx_vnni"}


def with_advice(
    result: Result, sets: Sequence[InputSet], engine: Engine, finder: SetFinder, operators: Sequence[Operator]
) -> Result:
    sentences = [result.message, _recorded_from(result, finder.comparison.settings)]
    if result.reason == "mismatch":
        sentences.append(_after_another_try(result, sets, engine, finder, operators))
    return replace(result, message=" ".join(filter(None, sentences)))


def _recorded_from(result: Result, settings: Settings) -> str:
    """The number of a recorded set doesn't say what it tries."""
    leading = leading_failure(result.checks)
    recorded = settings.recorded_sets.get(leading.data_set) if leading else None
    if not leading or not recorded or recorded.origin == "shipped" or recorded.inputs != leading.inputs:
        return ""
    return f"{leading.data_set} is a recording of: {one_line(recorded.made_from, 200)}."


def _after_another_try(
    result: Result, sets: Sequence[InputSet], engine: Engine, finder: SetFinder, operators: Sequence[Operator]
) -> str:
    failed = [check for check in result.checks if not check.passed]
    if any(check.only_reused for check in failed):
        return ""
    names = {check.data_set for check in failed}
    failing = [given for given in sets if given.name in names]
    if _is_noise(failed, failing, engine, finder):
        return 'That is within the reference\'s own noise on these inputs: tolerance = "measured" would pass.'
    if not _may_saturate(finder.comparison.settings.device, operators):
        return ""
    mended = _mended_in_floats(failed, failing, engine)
    # Floats round otherwise, so a check near its bound can stay on the wrong side of it.
    if mended <= len(failed) / 2:
        return ""
    which = "it passes" if mended == len(failed) else f"{mended} of these {len(failed)} pass"
    return (
        f"Without OpenVINO's 8-bit kernels, {which}. This CPU ({_cpu_fact('model name')}) has no VNNI, so their u8 by "
        "s8 products can saturate. Quantize with reduce_range (7-bit weights), or run on a CPU with VNNI."
    )


def _is_noise(failed: list[OutputCheck], failing: list[InputSet], engine: Engine, finder: SetFinder) -> bool:
    if finder.comparison.settings.tolerance == "measured" or not finder.takes_measured_bounds:
        return False
    if not all(map(_is_near_miss, failed)):
        return False
    return not Execution(engine).run(finder.measured(failing)).failed


def _is_near_miss(check: OutputCheck) -> bool:
    is_of_floats = check.origin == "shipped" and check.fault == "values" and check.passing_atol is not None
    return is_of_floats and check.largest_error <= _NEAR_MISS * check.magnitude


def _may_saturate(device: str, operators: Sequence[Operator]) -> bool:
    if device != "CPU" or _EIGHT_BIT.isdisjoint(operator.op_type for operator in operators):
        return False
    flags = set(_cpu_fact("flags").split())  # only x86 has this line
    return bool(flags) and not flags & _VNNI


def _mended_in_floats(failed: list[OutputCheck], failing: list[InputSet], engine: Engine) -> int:
    try:
        in_floats = engine.without_8_bit_kernels()
        checks = Execution(in_floats).run(failing).checks if in_floats else ()
    except Fault:
        return 0
    passing = {(check.data_set, check.output) for check in checks if check.passed}
    return sum((check.data_set, check.output) in passing for check in failed)


@functools.cache
def _cpu_fact(key: str) -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return next((value.strip() for name, _, value in lines if name.strip() == key), "")
