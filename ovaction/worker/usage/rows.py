"""A model's batch: which axes it lies on, and whether a row in it gives what it gives alone."""

import functools
import itertools
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ovaction.records.results import Port
from ovaction.worker.cases.generate.recipes import kind_of
from ovaction.worker.faults import unless_faulty
from ovaction.worker.model.values import Value, fingerprint
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.trials import DYNAMIC_QUANTIZERS, Calls, Trial, Yardstick, operators_in

ROWS = 3
_SHAPE = operator.attrgetter("shape")
_SURELY_A_BATCH = re.compile(r"batch|^bs?$", re.IGNORECASE)
Row = list[Value]  # a model's inputs or outputs, at a batch of 1


@dataclass(frozen=True)
class BatchAxes:
    """For each input, the axis that may be a batch, or None for an input that all rows share."""

    axes: tuple[int | None, ...]
    outputs: tuple[Port, ...]
    name: str = ""  # where they all have one name, which says that it is a batch

    def count(self, inputs: list[Value]) -> int:
        """0 where these inputs don't agree on the number of rows."""
        pairs = zip(inputs, self.axes, strict=True)
        sizes = {getattr(value, "shape", ())[axis : axis + 1] for value, axis in pairs if axis is not None}
        return sum(sizes.pop()) if len(sizes) == 1 else 0

    def split(self, inputs: list[Value]) -> list[Row]:
        pairs, count = list(zip(inputs, self.axes, strict=True)), self.count(inputs)
        return [[value if axis is None else value.take([n], axis) for value, axis in pairs] for n in range(count)]

    def kind_of(self, row: Row) -> object:
        """Rows can share a batch where this is equal."""
        if None not in self.axes:
            return tuple(map(_SHAPE, row))
        pairs = zip(row, self.axes, strict=True)
        return tuple(fingerprint(value) if axis is None else value.shape for value, axis in pairs)

    def stacked(self, rows: Sequence[Row]) -> list[Value]:
        pairs = zip(zip(*rows, strict=True), self.axes, strict=True)
        return [values[0] if axis is None else np.concatenate(values, axis) for values, axis in pairs]

    def batch_of(self, sets: Iterable[list[Value]]) -> list[Row]:
        """The rows of one batch, as different as these sets allow. Empty where they have none."""
        kinds: dict[object, dict[str, Row]] = {}
        for row in itertools.chain.from_iterable(self.split(inputs)[:ROWS] for inputs in sets):
            alike = kinds.setdefault(self.kind_of(row), {})
            alike[fingerprint(row)] = row
            if len(alike) == ROWS:
                break
        most: dict[str, Row] = max(kinds.values(), key=len, default={})
        return list(itertools.islice(itertools.cycle(most.values()), ROWS))

    def output_axis(self, position: int, alone: Sequence[Value], together: Value) -> int | None:
        """The axis along which an output holds the rows' answers. None for another kind, such as a list of boxes."""
        if not all(isinstance(value, np.ndarray) and value.shape == alone[0].shape for value in alone):
            return None
        one, all_rows, declared = alone[0].shape, np.shape(together), self.outputs[position].shape or ()
        named = [axis for axis, dim in enumerate(declared) if dim == self.name and one[axis : axis + 1] == (1,)]
        grown = [axis for axis in range(len(one)) if all_rows == (*one[:axis], len(alone), *one[axis + 1 :])]
        grown = [axis for axis in grown if one[axis] == 1]
        # An output that is declared with a batch, and doesn't grow with it, has lost rows.
        return next(iter(grown or (named if all_rows == one else ())), None)

    def joined(self, alone: Sequence[Row], together: list[Value]) -> list[Value]:
        """The rows' outputs, laid out as those of their batch. None for an output that isn't by row."""
        outputs = list(zip(*alone, strict=True))
        axes = [self.output_axis(position, values, together[position]) for position, values in enumerate(outputs)]
        return [
            None if axis is None else np.concatenate(values, axis) for values, axis in zip(outputs, axes, strict=True)
        ]


def batch_axes(version: Version) -> BatchAxes | None:
    """Those that generated inputs take for a batch. None where it has none, or keeps a state for its rows."""
    ports = version.interface.inputs
    axes = tuple(map(_likely_axis, ports))
    names = {str(port.shape[axis]) for port, axis in zip(ports, axes, strict=True) if port.shape and axis is not None}
    if not names or version.is_stateful:
        return None
    is_sure = len(names) == 1 and _SURELY_A_BATCH.search(min(names))
    return BatchAxes(axes, version.interface.outputs, min(names) if is_sure else "")


def _likely_axis(port: Port) -> int | None:
    shape = port.shape or ()
    dynamic = {axis: dim.lower() for axis, dim in enumerate(shape) if isinstance(dim, str)}
    likely = [axis for axis, dim in dynamic.items() if kind_of(dim, axis, len(shape), port.name.lower()) == "batch"]
    return min(likely, key=lambda axis: not _SURELY_A_BATCH.search(dynamic[axis]), default=None)


def shares_scales(version: Version) -> bool:
    """Whether it quantizes by the range of the whole batch, so that only copies of one row leave each other alone."""
    return not DYNAMIC_QUANTIZERS.isdisjoint(operators_in(version))


def batch_trial(axes: BatchAxes, rows: Sequence[Row], session: Session, alone: Sequence[Row]) -> tuple[Trial, Calls]:
    """Runs the rows, whose outputs are `alone`, as one batch, and gives its outputs too. Raises a Fault."""
    batch = axes.stacked(rows)
    together = session.run(batch)
    plainly = functools.partial(_row_by_row, axes, session, together)
    return Trial([batch], [axes.joined(alone, together)], plainly), [together]


def _row_by_row(axes: BatchAxes, session: Session, together: list[Value], calls: Calls) -> Calls:
    return [axes.joined(list(map(session.run, axes.split(batch))), together) for batch in calls]


def independent_rows(version: Version, session: Session, sets: Iterable[list[Value]]) -> BatchAxes | None:
    """The axes of a batch in which each of the model's outputs is what the rows give alone, or else None.

    It takes three different rows of one shape among `sets` to show that.
    """
    axes = batch_axes(version)
    rows = axes.batch_of(sets) if axes and not shares_scales(version) else []
    if not axes or len(set(map(fingerprint, rows))) < ROWS:
        return None
    with unless_faulty():
        tried = batch_trial(axes, rows, session, list(map(session.run, rows)))
        departures = Yardstick(version, session.precision).departures(*tried)
        return axes if sum(departure.passes for departure in departures) == len(axes.outputs) else None
    return None
