"""Finds the sets that are valid for a model."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx

from ovaction.worker.cases.generate.inputs import Generator, digest_of
from ovaction.worker.cases.generate.recipes import (
    BATCH,
    EMPTY,
    PADDED,
    Recipe,
    Variation,
    Variations,
    has_cache,
    set_name,
)
from ovaction.worker.faults import Fault
from ovaction.worker.model.graph import declared_shape
from ovaction.worker.model.values import Value, fits, is_float

# Gives the outputs of valid inputs, and raises a Fault for others. The first set comes with no recipe.
Judge = Callable[[list[Value], Recipe | None], list[Value]]

MAX_BYTES = 2**29  # of the inputs and outputs of all sets, beyond which no further set is made
_NOTHING = "the outputs are empty"
_MISFIT = "an output lacks its declared shape"
_INFINITE = "the reference gives infinity"


class RunFailedError(Fault):
    """The runtime refused the inputs outright."""

    @classmethod
    def of(cls, fault: Fault) -> Self:
        return cls(fault.reason, fault.message)


@dataclass
class ValidSet:
    name: str
    recipe: Recipe
    inputs: list[Value]
    outputs: list[Value]


class InputSearch:
    def __init__(self, generator: Generator, outputs: Sequence[onnx.ValueInfoProto], judge: Judge) -> None:
        self._generator, self._ports, self._judge = generator, outputs, judge
        self.dropped: dict[str, str] = {}  # by name, why
        self.batch_refusal: str | None = None
        self.ran_out_of_memory = False

    def first(self, draw: int = 0) -> ValidSet:
        """Raises a Fault with the first objection if no candidate will do."""
        objections = []
        second_best: dict[bool, ValidSet] = {}
        for recipe, inputs in self._generator.candidates(draw):
            if recipe.later_shapes and any(not found.recipe.later_shapes for found in second_best.values()):
                break  # a last resort, since baselines hold the second best
            try:
                found = ValidSet(set_name(None, self._generator.seed), recipe, inputs, self._judge(inputs, None))
            except Fault as fault:
                objections.append(fault)
                self.ran_out_of_memory |= fault.reason == "out-of-memory"
                continue
            is_empty = any(map(_is_empty, found.outputs))
            if not is_empty and _MISFIT not in self._flaws(found.outputs):
                return found
            # Exporters often declare wrong output shapes, and a detector may find nothing, so these may have to do.
            second_best.setdefault(is_empty, found)
        if second_best:
            return second_best[min(second_best)]
        raise objections[0]

    def others(self, first: ValidSet, corners: bool) -> Iterator[ValidSet]:
        generator = self._generator
        variations = Variations(first.recipe, generator.switches(first.recipe), has_cache(generator.ports), corners)
        forgiven, size = self._flaws(first.outputs), _size_of(first)
        forgiven |= {_NOTHING} if _finds_nothing(first.outputs) else set()
        seen = {digest_of(generator.values(first.recipe, ""))}
        # Only a dynamic size can be 0, and one set that finds nothing is enough.
        seeks_empty = any(str in map(type, declared_shape(port) or ("?",)) for port in self._ports)
        seeks_empty &= not any(map(_is_empty, first.outputs))
        for variation in variations:
            if variation.tries == EMPTY:
                yield from self._with_empty_outputs(variation) if seeks_empty and size < MAX_BYTES else ()
                continue
            if variation.tries == PADDED and not generator.has_plain_rows:
                continue
            name = set_name(variation.tries, generator.seed)
            try:
                found = self._vary(name, variation, seen, forgiven, has_room=size < MAX_BYTES)
            except Fault as fault:
                self.drop(name, fault)
                is_refused = isinstance(fault, RunFailedError) and fault.reason == "no-inputs"
                if variation.tries == BATCH and is_refused and generator.has_plain_rows:
                    self.batch_refusal = fault.message
                continue
            if found:
                # Later sets would find nothing either.
                is_empty = _finds_nothing(found.outputs) and _NOTHING not in forgiven
                variations.base = found.recipe if variation.lasts and not is_empty else variations.base
                seeks_empty &= not any(map(_is_empty, found.outputs))
                size += _size_of(found)
                yield found

    def _with_empty_outputs(self, variation: Variation) -> Iterator[ValidSet]:
        """It runs after the others, and shows an output that keeps an earlier call's values."""
        for recipe in variation.recipes:
            with contextlib.suppress(Fault):
                inputs = self._generator.values(recipe, variation.tries)
                outputs = self._judge(inputs, recipe)
                if any(map(_is_empty, outputs)) and not self._flaws(outputs):
                    yield ValidSet(set_name(EMPTY, self._generator.seed), recipe, inputs, outputs)
                    return

    def drop(self, name: str, fault: Fault) -> None:
        self.dropped[name] = fault.message
        self.ran_out_of_memory |= fault.reason == "out-of-memory"

    def _vary(
        self, name: str, variation: Variation, seen: set[bytes], forgiven: set[str], has_room: bool
    ) -> ValidSet | None:
        """None where the model has nothing of the kind to vary."""
        objections, empty = [], None
        for recipe in variation.recipes:
            try:
                # On the same random numbers, only the recipe can make a difference.
                digest = digest_of(self._generator.values(recipe, ""))
                if digest in seen:
                    continue
                seen.add(digest)
                if not has_room:
                    raise Fault("no-inputs", f"the sets before it hold over {MAX_BYTES // 2**20} MiB, the limit")
                inputs = self._generator.values(recipe, variation.tries)
                outputs = self._judge(inputs, recipe)
            except Fault as fault:
                objections.append(fault)
                continue
            wanted = {_INFINITE} if recipe.corner in ("NaN", "infinity") else set()
            flaws = self._flaws(outputs) - forgiven - wanted
            if flaws:
                objections.append(Fault("no-inputs", min(flaws)))
            elif _finds_nothing(outputs) and _NOTHING not in forgiven:
                empty = empty or ValidSet(name, recipe, inputs, outputs)
            else:
                return ValidSet(name, recipe, inputs, outputs)
        if objections and not empty:
            raise objections[0]
        return empty

    def _flaws(self, outputs: list[Value]) -> set[str]:
        flaws = set()
        for value, port in zip(outputs, self._ports, strict=False):
            if not isinstance(value, np.ndarray):
                continue
            shape = declared_shape(port)
            if shape is not None and not fits(value.shape, shape):
                flaws.add(_MISFIT)
            if is_float(value) and np.isinf(value).any():
                flaws.add(_INFINITE)
        return flaws


def _is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _finds_nothing(outputs: list[Value]) -> bool:
    """All of them, since one branch of a decoder fills some outputs with empty placeholders."""
    return bool(outputs) and all(map(_is_empty, outputs))


def _size_of(found: ValidSet) -> int:
    return sum(value.nbytes for value in (*found.inputs, *found.outputs) if isinstance(value, np.ndarray))
