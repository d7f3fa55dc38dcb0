"""Larger batches and longer sequences than the usual sets have, as far as memory and time allow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from ovaction.worker.cases.aimed.targets import length_constants, longest_sequence
from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.cases.generate.inputs import MAX_VALUES, Generator
from ovaction.worker.cases.generate.recipes import Recipe, has_cache
from ovaction.worker.model.values import Value

_MOST_CONSTANTS = 3
_BATCH, _LEAST_BATCH = 9, 5
_LENGTH = 300  # where nothing suggests one
_LONGEST = 2**16
_LONGEST_WITH_ATTENTION = 4608  # its memory grows with the square
_MOST_BYTES = 2**26  # of one set's inputs and outputs
_MOST_WORK = 2**34  # the model's bytes, times the factor by which a set is larger than the first


def other_sizes(
    old: Wiring, new: Wiring, generator: Generator, recipe: Recipe, first_bytes: int
) -> Iterator[tuple[str, list[Value]]]:
    """What each set tries, and its inputs. `first_bytes` is the size of the recipe's own inputs and outputs."""
    growth = min(_MOST_BYTES / max(first_bytes, 1), _MOST_WORK / max(old.version.size, 1))
    most_values = min(growth * generator.count(recipe.sizes), MAX_VALUES)

    def resized(
        base: Recipe, which: Literal["batch", "size"], size: int, least: int
    ) -> Iterator[tuple[str, list[Value]]]:
        while size >= least:
            change: dict[str, Any] = {which: size}
            sizes = replace(base.sizes, **change)
            if generator.count(sizes) == generator.count(base.sizes):
                return
            if generator.count(sizes) <= most_values:
                tries = f"batch of {size}" if which == "batch" else f"length of {size:,}"
                yield tries, generator.values(replace(base, sizes=sizes), tries)
                return
            size = size * 4 // 5

    constants = sorted({number for _, number in length_constants(old) ^ length_constants(new)}, reverse=True)
    batches = {_BATCH, *(2 * number for number in constants[-_MOST_CONSTANTS:] if 4 <= number <= 256)}
    for batch in sorted(batches):
        yield from resized(recipe, "batch", batch, _LEAST_BATCH)
    if has_cache(generator.ports):
        recipe = replace(recipe, sizes=replace(recipe.sizes, decoding="no past"))
    for length in _lengths(old, new, recipe.sizes.size, constants):
        yield from resized(recipe, "size", length, min(length, recipe.sizes.size + 1))


def _lengths(old: Wiring, new: Wiring, usual: int, constants: list[int]) -> list[int]:
    """`constants` are those that only one version has, the largest first."""
    limit = longest_sequence(old, usual)
    attends = any(node.op_type == "Softmax" or "Attention" in str(node.op_type) for node in old.nodes)
    most = min(limit or _LONGEST, _LONGEST_WITH_ATTENTION if attends else _LONGEST)
    known = [number for _, number in length_constants(old) if number < 2**12]
    longest = limit or max(_LENGTH, 2 * max(known, default=0), 2 * (longest_sequence(new, usual) or 0))
    lengths = {longest} if longest > usual else set()
    for number in [each for each in constants if each <= most][:_MOST_CONSTANTS]:
        # At twice the number, what lies beyond it is half of the output.
        lengths |= {number, 2 * number} if number > usual // 2 else {number, number - 1}
    return sorted({min(length, most) for length in lengths} - {usual})
