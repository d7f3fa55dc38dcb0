"""Finds the checks whose error differs from run to run, and so says nothing by its size."""

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.records.checks import OutputCheck, leading_failure
from ovaction.records.results import Result
from ovaction.worker.comparison import label_of
from ovaction.worker.engines import Engine
from ovaction.worker.execution import Execution
from ovaction.worker.input_sets import InputSet

_M_PERTURB = -6  # of glibc's mallopt: fills what malloc gives with the complement of a byte
_FILLINGS = (0x11, 0x5B)  # as floats, a huge value and a tiny one
_UNSET = " Its wrong values change from run to run, as where part of the output is memory that was never set."


def with_random_marked(result: Result, outputs: Sequence[str]) -> Result:
    labels = set(map(label_of, outputs))
    return replace(result, checks=tuple(replace(check, unstable=check.output in labels) for check in result.checks))


def with_unset_memory_marked(result: Result, sets: Sequence[InputSet], engine: Engine) -> Result:
    """Runs each grossly wrong set twice more, each time on fresh memory with another filling."""
    gross = {check.data_set for check in result.checks if _is_gross(check)}
    if not gross or not engine.has_requests:
        return result
    runs = []
    for byte in _FILLINGS:
        with _new_memory_filled(byte):
            checks = Execution(engine).run([given for given in sets if given.name in gross]).checks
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
def _new_memory_filled(byte: int) -> Iterator[None]:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, byte)
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)
