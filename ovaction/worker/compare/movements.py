"""The metric of drift: how far each output moves between two models, and whether rounding explains that."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ovaction.config.schema import PostprocessStep
from ovaction.ports import counterparts
from ovaction.records.checks import Bound
from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.class_scores import top1_matches
from ovaction.worker.compare.labels import label_outputs
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import Distance, distance
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.metrics.output_rules import label_of, steps_by_output, through_functions, transformed
from ovaction.worker.model.dataflow import random_tensors
from ovaction.worker.model.values import Value, converted, is_float
from ovaction.worker.noise.noise import grade_of
from ovaction.worker.runtimes.version import Version

_KEPT_OF_MANY = 3
_MOST_TIES = 0.6  # of an output's labels; even a toss of a coin leaves half of them as they were


@dataclass(frozen=True)
class OutputPair:
    """One output of one case, as both models give it."""

    position: int  # among the old model's outputs
    name: str  # what the new model calls it
    new: Value
    old: Value
    is_label: bool = False

    @property
    def distance(self) -> Distance:
        return distance(self.new, self.old, self.is_label)


class OutputPairs:
    """The old model's settings decide how outputs are post-processed, so that a change can't hide itself."""

    def __init__(self, old: Version, new: Version) -> None:
        self._new, self._steps = new, steps_by_output(old.settings.postprocess, old.output_names)
        self.positions, self.labels = compared_outputs(old, new), label_outputs(old)

    def of(self, new: list[Value], old: list[Value]) -> list[OutputPair]:
        functions = self._new.hooks.postprocess
        # Functions and steps may be written for the shapes of the test data. Where they fail, raw outputs are compared.
        with contextlib.suppress(Fault):
            new, old = through_functions(functions, new), through_functions(functions, old)
        return [self._pair(index, new[position], old[index]) for index, position in self.positions.items()]

    def _pair(self, index: int, new: Value, old: Value) -> OutputPair:
        with contextlib.suppress(ValueError, TypeError):
            new, old = _after_steps(new, self._steps[index]), _after_steps(old, self._steps[index])
        is_label = index in self.labels and isinstance(old, np.ndarray) and _is_whole(old)
        return OutputPair(index, label_of(self._new.output_names[self.positions[index]]), new, old, is_label)


@dataclass
class Movement:
    """One output on one set."""

    shared: SharedSet
    position: int  # among the old model's outputs
    output: str  # what the new model calls it
    read_values: Callable[[], OutputPair]
    distance: Distance
    top1: tuple[int, int] = (0, 0)  # rows that agree, and all rows
    same: bool = False
    bound: Bound | None = None
    unstable: str | None = None  # why a difference means nothing here
    labels: int = 0  # how many the output holds, where it holds labels

    @property
    def new(self) -> Value:
        return self.read_values().new

    @property
    def old(self) -> Value:
        return self.read_values().old

    @property
    def moved(self) -> bool:
        return not (self.same or self.unstable)

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """Ranks highest what moved and has no drift, since no max-drift allows that."""
        drift = self.distance.drift
        return self.moved, self.moved and drift is None, drift or 0.0


class Movements:
    def __init__(self, old: Version, sets: SharedSets, context: Context) -> None:
        self._old, self._sets, self._context = old, sets, context
        self.all: list[Movement] = []
        self._of_many: dict[int, list[Movement]] = {}  # by position, like the next two
        self._dropped_labels, self._dropped_flips = Counter[int](), Counter[int]()
        self.unmeasured = False  # some bound had to do without the reference

    def add(self, case: SharedSet, output: OutputPair, is_one_of_many: bool = False) -> None:
        found, is_sample = output.distance, case.origin == "sample"
        top1 = top1_matches(self._old.graph, output.position, output.new, output.old) if is_sample else (0, 0)
        labels = output.old.size if output.is_label and found.drift is not None else 0
        movement = Movement(case, output.position, output.name, lambda: output, found, top1, found.equal, labels=labels)
        if not is_one_of_many or self._make_room_for(movement):
            movement.read_values = self._context.put_aside(output)
            self.all.append(movement)

    def _make_room_for(self, movement: Movement) -> bool:
        """Of many samples, the first few and those that move most are kept. The others are only counted."""
        kept = self._of_many.setdefault(movement.position, [])
        kept.append(movement)
        if len(kept) <= 2 * _KEPT_OF_MANY:
            return True
        least = min(reversed(kept[_KEPT_OF_MANY:]), key=lambda each: (each.severity, each.distance.magnitude))
        for listed in (kept, self.all):
            listed[:] = [each for each in listed if each is not least]
        kept[0].top1 = (kept[0].top1[0] + least.top1[0], kept[0].top1[1] + least.top1[1])
        self._dropped_labels[least.position] += least.labels
        self._dropped_flips[least.position] += round((least.distance.drift or 0.0) * least.labels)
        return least is not movement

    def _share_of_labels(self, movements: Sequence[Movement]) -> float:
        """Of one output."""
        position = movements[0].position
        flips = sum((movement.distance.drift or 0.0) * movement.labels for movement in movements if movement.moved)
        labels = sum(movement.labels for movement in movements)
        return (flips + self._dropped_flips[position]) / (labels + self._dropped_labels[position])

    def pool_labels(self, max_drift: float | None) -> None:
        """A set may hold a single label, so an output's drift is the share of all its labels that differ."""
        for movements in by_position([movement for movement in self.all if movement.labels]).values():
            if max_drift and self._share_of_labels(movements) > max_drift:
                self.excuse_near_ties(movements)
            share = self._share_of_labels(movements)
            for movement in movements:
                movement.distance = dataclasses.replace(movement.distance, drift=0.0 if movement.same else share)

    def excuse_near_ties(self, movements: Sequence[Movement]) -> None:
        """Of one output's labels. Where drift is allowed, so are as many flips as float16 causes in the reference."""
        if self._share_of_labels(movements) > _MOST_TIES:
            return
        flipped = {movement.shared.name: movement for movement in movements if movement.moved}
        for made in self._sets.measured([movement.shared for movement in flipped.values()], "f16"):
            movement = flipped[made.name]
            name = self._old.output_names[movement.position]
            if name in made.bounds:
                bound = made.bounds[name]
                ties = movement.labels if bound is None else bound.outliers / 2
                movement.same = round((movement.distance.drift or 0.0) * movement.labels) <= ties

    def hold_to_bounds(self, movements: Sequence[Movement]) -> None:
        """Sets `same` or `unstable` where they apply. Asks the reference for the bounds that are missing."""
        if not movements:
            return
        self._sets.measure([movement.shared for movement in movements])
        random = random_tensors(self._old.file.proto)
        for movement in movements:
            bounds, name = movement.shared.bounds, self._old.output_names[movement.position]
            is_random = self._old.graph.output[movement.position].name in random
            is_unstable = is_random if bounds is None else name in bounds and bounds[name] is None
            if is_unstable:
                why = "depends on a random operator" if is_random else "changes with the least rounding"
                movement.unstable = why
            elif movement.distance.fault in ("norm", "values"):
                self.unmeasured |= bounds is None
                movement.bound = self._least_bound(movement) if bounds is None else bounds.get(name)
                movement.same = _within(movement)

    def _least_bound(self, movement: Movement) -> Bound | None:
        """What a measured bound comes to where the reference shows no noise."""
        if not is_float(movement.old):
            return None
        grade = grade_of(self._sets.precision, self._old.computed_types)
        return Bound(grade.rtol, grade.share * movement.distance.magnitude, grade.name, relative_rms=grade.share)


def _is_whole(values: Value) -> bool:
    return not is_float(values) or bool((values % 1 == 0).all())


def _after_steps(value: Value, steps: Sequence[PostprocessStep]) -> Value:
    return transformed(np.asarray(value), steps) if isinstance(value, np.ndarray | np.generic | int | float) else value


def compared_outputs(old: Version, new: Version) -> dict[int, int]:
    """The new position of each old output, but for those that both sides ignore."""
    old_ignored, new_ignored = _ignored(old), _ignored(new)
    pairs = counterparts(old.interface.outputs, new.interface.outputs)
    return {index: position for index, position in pairs.items() if not (old_ignored[index] and new_ignored[position])}


def _ignored(version: Version) -> list[bool]:
    ignored = [step.output for step in version.settings.postprocess if step.ignore]
    return [name in ignored or position in ignored for position, name in enumerate(version.output_names)]


def _within(movement: Movement) -> bool:
    if movement.bound is None:
        return False
    new = converted(movement.new, movement.old.dtype)
    return new is not None and compare(new, movement.old, movement.bound, "", "").passed


def by_position(movements: Sequence[Movement]) -> dict[int, list[Movement]]:
    """Those of each output, by its position in the old model."""
    grouped: dict[int, list[Movement]] = {}
    for movement in movements:
        grouped.setdefault(movement.position, []).append(movement)
    return grouped


def top1_agreement(movements: Sequence[Movement]) -> float | None:
    rows = sum(movement.top1[1] for movement in movements)
    return sum(movement.top1[0] for movement in movements) / rows if rows else None
