"""The execution test: runs each data set, and compares every output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.config.schema import PostprocessStep
from ovaction.records.checks import Bound, OutputCheck
from ovaction.records.results import Result
from ovaction.text import counted, one_line
from ovaction.worker.compare import cause_of, compare, describe, is_float
from ovaction.worker.context import Context
from ovaction.worker.datasets import Sample, Value, bad_data, dtype_name
from ovaction.worker.faults import Fault, native_text
from ovaction.worker.postprocess import steps_by_output, transformed

# Two steps of a type with 8 significant bits; the default rtol is finer than it can hold.
_BFLOAT16_RTOL = 2**-6


@dataclass
class Comparison:
    """How one model's outputs are compared."""

    names: Sequence[str]
    settings: Settings
    functions: Sequence[Callable[[list[Value]], Sequence[Value]]] = ()

    def checks(self, got: list[Value], sample: Sample) -> list[OutputCheck]:
        expected = self._through_functions(sample.expected) if self.settings.from_reference else sample.expected
        steps = steps_by_output(self.settings.postprocess, self.names)
        checks: list[OutputCheck] = []
        for name, ours, theirs, own in zip(self.names, self._through_functions(got), expected, steps, strict=True):
            if not any(step.ignore for step in own) and self.settings.recorded.get(name, True):
                checks += self._value_checks(ours, theirs, own, sample.name, name, one_line(name, 200))
        return checks

    def bound_for(self, name: str, expected: Value) -> Bound | None:
        if measured := self.settings.recorded.get(name):
            return measured
        if not is_float(expected):
            return None
        bound = self.settings.bound
        if expected.dtype.name == "bfloat16" and self.settings.rtol is None:
            return replace(bound, rtol=_BFLOAT16_RTOL, source=f"{bound.source}, with the rtol for bfloat16")
        return bound

    def _through_functions(self, outputs: list[Value]) -> list[Value]:
        for function in self.functions:
            try:
                outputs = list(function(outputs))
            except Exception as error:
                raise bad_data(f"The postprocess function raised {type(error).__name__}: {error}") from None
            if len(outputs) != len(self.names):
                raise bad_data(f"The postprocess function gave {len(outputs)} outputs, not {len(self.names)}.")
        return outputs

    def _value_checks(
        self, got: Value, expected: Value, steps: list[PostprocessStep], data_set: str, name: str, label: str
    ) -> Iterator[OutputCheck]:
        if _kind(got) != _kind(expected):
            problem = f"has the type {_kind(got)}, not {_kind(expected)}"
            yield OutputCheck(data_set, label, _kind(expected), (), False, problem=problem)
        elif expected is None or (isinstance(expected, list | dict) and not expected):
            yield OutputCheck(data_set, label, _kind(expected), (), True)
        elif isinstance(expected, list | dict):
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                yield from self._value_checks(got[key], expected[key], steps, data_set, name, f"{label}[{key}]")
        else:
            got, expected = np.asarray(got), np.asarray(expected)
            try:
                got = transformed(got, steps)
                expected = transformed(expected, [s for s in steps if self.settings.from_reference or s.sort_rows])
            except (ValueError, TypeError) as error:
                problem = f"has a shape that doesn't fit its postprocess steps ({native_text(error)})"
                yield OutputCheck(data_set, label, dtype_name(expected), expected.shape, False, problem=problem)
            else:
                yield compare(got, expected, self.bound_for(name, expected), data_set, label)


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if isinstance(value, dict):
        return one_line(f"map with the keys {sorted(map(str, value))}", 200)
    return "empty optional" if value is None else "tensor"


def execute(
    run: Callable[[list[Value]], list[Value]],
    samples: Iterable[Callable[[], Sample]],
    comparison: Comparison,
    context: Context,
) -> Result:
    checks: list[OutputCheck] = []
    warnings: list[str] = []
    for read in samples:
        context.enter("execute")
        sample = read()
        warnings += sample.warnings
        try:
            got = run(sample.inputs)
        except Fault as fault:
            raise Fault(fault.reason, f"{sample.name}: {fault.message}", fault.cause) from None
        context.enter("compare")
        try:
            checks += comparison.checks(got, sample)
        except Fault:
            context.enter("execute")  # the stage of bad-test-data
            raise
    if not checks:
        context.enter("execute")
        raise bad_data("No output is left to compare. Don't ignore them all; to leave the model out, use skip.")
    warnings += _vacuous(checks)
    result = Result("passed", "compare", checks=tuple(checks), warnings=tuple(one_line(w, 500) for w in warnings[:20]))
    if failed := [check for check in checks if not check.passed]:
        more = f" {counted(len(failed) - 1, 'other comparison')} failed too." if failed[1:] else ""
        message = one_line(describe(failed[0]) + more, 2000)
        return replace(result, status="failed", reason="mismatch", message=message, cause=cause_of(failed[0]))
    return result


def _vacuous(checks: list[OutputCheck]) -> list[str]:
    telling = {check.output for check in checks if not check.vacuous}
    names = ", ".join(f'"{name}"' for name in dict.fromkeys(c.output for c in checks if c.output not in telling))
    return [f"Vacuous test: all zeros would pass as {names}. Use other inputs, or a tighter atol."] if names else []
