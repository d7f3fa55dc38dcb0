"""The declared steps that change an output before it is compared."""

from collections.abc import Sequence

import numpy as np

from ovaction.config.schema import PostprocessStep
from ovaction.errors import did_you_mean
from ovaction.worker.compare import widened
from ovaction.worker.datasets import Value, bad_data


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
