"""Pairs the outputs of two versions, after their post-processing."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ovaction.config.schema import PostprocessStep
from ovaction.ports import counterparts
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import Distance, distance
from ovaction.worker.metrics.output_rules import label_of, steps_by_output, through_functions, transformed
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.runtimes.version import Version


@dataclass(frozen=True)
class OutputPair:
    """One output of one case, as both versions give it."""

    position: int  # among the old version's outputs
    name: str  # what the new version calls it
    new: Value
    old: Value
    is_label: bool = False

    @property
    def distance(self) -> Distance:
        return distance(self.new, self.old, self.is_label)


class OutputPairs:
    """The old version's settings decide how outputs are post-processed, so that a change can't hide itself."""

    def __init__(self, old: Version, new: Version) -> None:
        self._functions, self._steps = (
            new.hooks.postprocess,
            steps_by_output(old.settings.postprocess, old.output_names),
        )
        self.positions = compared_outputs(old, new)
        self.names = {index: label_of(new.output_names[position]) for index, position in self.positions.items()}
        self.labels = {position for position, meaning in enumerate(old.meanings) if meaning.kind == "labels"}

    @property
    def are_raw(self) -> bool:
        return not (self._functions or any(self._steps))

    def of(self, new: list[Value], old: list[Value]) -> list[OutputPair]:
        # Functions and steps may be written for the shapes of the test data. Where they fail, raw outputs are compared.
        with contextlib.suppress(Fault):
            new, old = through_functions(self._functions, new), through_functions(self._functions, old)
        return [self._pair(index, new[position], old[index]) for index, position in self.positions.items()]

    def _pair(self, index: int, new: Value, old: Value) -> OutputPair:
        with contextlib.suppress(ValueError, TypeError):
            new, old = _after_steps(new, self._steps[index]), _after_steps(old, self._steps[index])
        is_label = index in self.labels and isinstance(old, np.ndarray) and _is_whole(old)
        return OutputPair(index, self.names[index], new, old, is_label)


def compared_outputs(old: Version, new: Version) -> dict[int, int]:
    """The new position of each old output, but for those that both sides ignore."""
    old_ignored, new_ignored = _ignored(old), _ignored(new)
    pairs = counterparts(old.interface.outputs, new.interface.outputs)
    return {index: position for index, position in pairs.items() if not (old_ignored[index] and new_ignored[position])}


def _ignored(version: Version) -> list[bool]:
    ignored = [step.output for step in version.settings.postprocess if step.ignore]
    return [name in ignored or position in ignored for position, name in enumerate(version.output_names)]


def _is_whole(values: Value) -> bool:
    return bool((values % 1 == 0).all()) if is_float(values) else values.dtype.kind in "iu"


def _after_steps(value: Value, steps: Sequence[PostprocessStep]) -> Value:
    return transformed(np.asarray(value), steps) if isinstance(value, np.ndarray | np.generic | int | float) else value
