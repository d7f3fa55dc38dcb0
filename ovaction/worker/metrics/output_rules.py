"""Pairs a model's outputs with the expected ones, after the declared post-processing, and gives each its bound."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.config.schema import PostprocessStep
from ovaction.errors import did_you_mean
from ovaction.records.checks import Bound, OutputCheck
from ovaction.text import one_line
from ovaction.worker.faults import Fault, bad_data, fault_of_foreign_code, native_text
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.model.values import Value, dtype_name, fingerprint, is_float, widened


def steps_by_output(steps: Sequence[PostprocessStep], names: Sequence[str]) -> list[list[PostprocessStep]]:
    found: list[list[PostprocessStep]] = [[] for _ in names]
    for step in steps:
        if step.output not in (range(len(names)) if isinstance(step.output, int) else names):
            nearest = did_you_mean(str(step.output), names)
            raise bad_data(f'A postprocess step names the output "{step.output}", which the model lacks.{nearest}')
        found[step.output if isinstance(step.output, int) else names.index(step.output)].append(step)
    return found


def transformed(array: Value, steps: Sequence[PostprocessStep]) -> Value:
    """Raises ValueError where the array doesn't fit a step."""
    original = array.shape
    for step in steps:
        if step.drop is not None:
            kept = ~np.isnan(widened(array)) if np.isnan(step.drop) else array != step.drop
            array = array[kept]
        elif step.reshape is not None:
            if 0 in step.reshape[len(original) :]:
                raise ValueError(f"reshape has a 0 beyond the output's {len(original)} axes")
            array = array.reshape([size or original[axis] for axis, size in enumerate(step.reshape)])
        elif step.add_axis is not None:
            array = np.expand_dims(array, step.add_axis)
        elif step.sort_rows:
            array = _sorted_rows(array)
    return array


def _sorted_rows(array: Value) -> Value:
    """A row lies along the last axis. Each matrix of a batch is sorted by itself."""
    if array.ndim < 2:
        return np.sort(array.reshape(-1)).reshape(array.shape)
    if array.size == 0:
        return array
    order = np.lexsort(np.moveaxis(array, -1, 0)[::-1], axis=-1)
    return np.take_along_axis(array, order[..., None], axis=-2)


Functions = Sequence[Callable[[list[Value]], Sequence[Value]]]
# Two steps of a type with 8 significant bits; the default rtol is finer than it can hold.
_BFLOAT16_RTOL = 2**-6


@dataclass
class OutputRules:
    """How one model's outputs are compared, on one set of inputs."""

    names: Sequence[str]
    settings: Settings
    functions: Functions = ()

    def checks(self, got: list[Value], sample: LoadedSet, shipped: bool = False) -> list[OutputCheck]:
        """With `shipped`, each check also has the digest of what it expected."""
        if not self.compared_names():
            return []
        expected = sample.expected
        if self.settings.from_reference:
            expected = through_functions(self.functions, expected)
        steps = steps_by_output(self.settings.postprocess, self.names)
        got = through_functions(self.functions, got)
        checks: list[OutputCheck] = []
        for name, ours, theirs, own in zip(self.names, got, expected, steps, strict=True):
            if self._is_compared(name):
                found = self._value_checks(ours, theirs, own, sample.name, name, label_of(name))
                digest = fingerprint(theirs) if shipped else ""
                checks += (replace(check, expected=digest) for check in found)
        return checks

    def refusal(self, read: Callable[[], LoadedSet]) -> str | None:
        """Why the post-processing, which may be written for one shape, can't take a set's expected outputs."""
        if not self.settings.postprocess and not self.functions:
            return None
        try:
            sample = read()
        except Fault:
            return None  # the execution test reports it
        try:
            unfit = [check for check in self.checks(sample.expected, sample) if check.fault == "shape"]
        except Fault as fault:
            if fault.reason != "bad-test-data":
                raise
            return fault.message.rstrip(".")
        return f'the output "{unfit[0].output}" {unfit[0].problem}' if unfit else None

    def under(self, settings: Settings) -> "OutputRules":
        return OutputRules(self.names, settings, self.functions)

    def compared_names(self) -> list[str]:
        return [name for name in self.names if self._is_compared(name)]

    def bound_for(self, name: str, expected: Value) -> Bound | None:
        measured = self.settings.recorded.get(name)
        if measured:
            return measured
        if not is_float(expected):
            return None
        bound = self.settings.bound
        if dtype_name(expected) == "bfloat16" and self.settings.rtol is None:
            return replace(bound, rtol=_BFLOAT16_RTOL, source=f"{bound.source}, with the rtol for bfloat16")
        return bound

    def _is_compared(self, name: str) -> bool:
        ignored = [step.output for step in self.settings.postprocess if step.ignore]
        if ignored and (name in ignored or self.names.index(name) in ignored):
            return False
        return self.settings.recorded.get(name, True) is not None

    def _value_checks(
        self, got: Value, expected: Value, steps: list[PostprocessStep], data_set: str, name: str, label: str
    ) -> Iterator[OutputCheck]:
        if _kind(got) != _kind(expected):
            problem = f"has the type {_kind(got)}, not {_kind(expected)}"
            yield OutputCheck(data_set, label, _kind(expected), (), False, problem=problem, fault="type")
        elif expected is None or (isinstance(expected, list | dict) and not expected):
            yield OutputCheck(data_set, label, _kind(expected), (), True)
        elif isinstance(expected, list | dict):
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                yield from self._value_checks(got[key], expected[key], steps, data_set, name, f"{label}[{key}]")
        else:
            yield self._tensor_check(np.asarray(got), np.asarray(expected), steps, data_set, name, label)

    def _tensor_check(
        self, got: Value, expected: Value, steps: list[PostprocessStep], data_set: str, name: str, label: str
    ) -> OutputCheck:
        steps_for_expected = [step for step in steps if self.settings.from_reference or step.sort_rows]
        try:
            got = transformed(got, steps)
            expected = transformed(expected, steps_for_expected)
        except (ValueError, TypeError) as error:
            problem = f"has a shape that doesn't fit its postprocess steps ({native_text(error)})"
            dtype = dtype_name(expected)
            return OutputCheck(data_set, label, dtype, expected.shape, False, problem=problem, fault="shape")
        return compare(got, expected, self.bound_for(name, expected), data_set, label)


def through_functions(functions: Functions, outputs: list[Value]) -> list[Value]:
    count = len(outputs)
    for function in functions:
        try:
            # A function may change its argument, and the same outputs can be compared more than once.
            outputs = list(function(copy.deepcopy(outputs)))
        except BaseException as error:
            raise fault_of_foreign_code(error, "bad-test-data", "The postprocess function") from None
        if len(outputs) != count:
            raise bad_data(f"The postprocess function gave {len(outputs)} outputs, not {count}.")
    return outputs


def label_of(name: str) -> str:
    """What a check calls this output."""
    return one_line(name, 200)


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if isinstance(value, dict):
        return one_line(f"map with the keys {sorted(map(str, value))}", 200)
    return "empty optional" if value is None else "tensor"
