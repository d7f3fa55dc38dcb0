"""Outputs that are equal in two models only because the inputs draw nothing from them, as noise from a detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ovaction.text import first_few, one_line
from ovaction.worker.metrics.drift import CaseDrift, by_position
from ovaction.worker.model.dataflow import upstream, varying
from ovaction.worker.model.graph import text_of
from ovaction.worker.model.outline import Outline, weights_only_in
from ovaction.worker.model.values import is_float
from ovaction.worker.runtimes.version import Version

SILENT = (
    "is empty or holds one value on every set of inputs, so a change may not show there. "
    "Give the model samples on which it finds something"
)


@dataclass(frozen=True)
class Silence:
    """The outputs that are empty, or hold one and the same label, on every set."""

    outputs: dict[int, str]  # their names, by position in the old model
    is_total: bool  # no other output depends on the inputs

    @property
    def sentence(self) -> str:
        names = first_few([f'"{name}"' for name in self.outputs.values()], 3)
        subject = "The output" if len(self.outputs) == 1 else "Each of the outputs"
        return one_line(f"{subject} {names} {SILENT}.", 500)

    def hides_a_weight(self, old: Outline, new: Outline, pairs: dict[int, int]) -> bool:
        """Whether a weight that differs reaches only these outputs."""
        old_positions = {index: index in self.outputs for index in pairs}
        new_positions = {position: index in self.outputs for index, position in pairs.items()}
        return _hides(old, new, old_positions) or _hides(new, old, new_positions)


def silence_in(model: Version, drifts: Sequence[CaseDrift]) -> Silence | None:
    """`model` is the older of the two."""
    outputs = by_position(drifts)
    flat = {position: of_one[0].output for position, of_one in outputs.items() if _is_flat(of_one)}
    if not flat:
        return None
    tensors = varying(model.file.proto)
    responsive = {position for position in outputs if model.graph.output[position].name in tensors}
    silent = {position: name for position, name in flat.items() if position in responsive}
    return Silence(silent, is_total=silent.keys() == responsive) if silent else None


def _is_flat(drifts: Sequence[CaseDrift]) -> bool:
    if not all(drift.distance.equal and isinstance(drift.old, np.ndarray) for drift in drifts):
        return False
    values = [drift.old for drift in drifts if drift.old.size]
    if not values:
        return True
    first = values[0].flat[0]
    # A fraction is no label or padding: it would move with the weights.
    if is_float(values[0]) and math.modf(abs(first))[0] > 0:
        return False
    return all(np.all(value == first) for value in values)


def _hides(model: Outline, other: Outline, is_silent: dict[int, bool]) -> bool:
    graph = model.proto.graph
    silent = [graph.output[position].name for position in is_silent if is_silent[position]]
    telling = [graph.output[position].name for position in is_silent if not is_silent[position]]
    hidden = upstream(graph, silent) - upstream(graph, telling)
    return not set(map(text_of, hidden)).isdisjoint(weights_only_in(model, other))
