"""Batches in a comparison of two versions: an axis that the change has freed, and all samples in batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ovaction.ports import counterparts
from ovaction.records.results import Finding
from ovaction.text import abridged
from ovaction.worker.drivers.calls import Called, Feed, outputs_of, runs_plainly
from ovaction.worker.faults import Fault, detached, unless_faulty
from ovaction.worker.metrics.distance import distance
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.values import Value, size_of
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.rows import ROWS, BatchAxes, Row, batch_axes, batch_trial, independent_rows, shares_scales
from ovaction.worker.usage.trials import Yardstick

CaseT = TypeVar("CaseT")
Prepared = Iterable[tuple[CaseT, list[Feed] | Fault]]
Prepare = Callable[[Sequence[CaseT]], Prepared[CaseT]]

SAMPLES_IN_A_BATCH = 32
_MOST_WAITING, _TINY_ROWS_AT_ONCE = 8 * SAMPLES_IN_A_BATCH, 1024
_MANY, _TRIED = 1000, 16  # cases
_SMALL, _TINY = 4096, 2**20  # bytes of a case's inputs or outputs, and of a model
_ROUNDING = 1e-4  # a row that a batch moves further sends that batch through singly
_METRIC = "the change has freed the batch"


def _checked_axes(version: Version) -> BatchAxes | None:
    return batch_axes(version) if "batch" in version.settings.usages_for(version.model) else None


def freed_axes(old: Version, new: Version) -> BatchAxes | None:
    """The new version's batch, if the old one took a single row on each of its axes."""
    axes, earlier = _checked_axes(new), counterparts(new.interface.inputs, old.interface.inputs)
    for position, axis in enumerate(axes.axes if axes else ()):
        was = old.interface.inputs[earlier[position]].shape if position in earlier else None
        if axis is not None and (was or ())[axis : axis + 1] != (1,):
            return None
    return axes


def freed_findings(axes: BatchAxes, new: Version, session: Session, sets: Iterable[list[Value]]) -> list[Finding]:
    """The rest of the comparison holds single rows to the old version's, and this holds a batch to those."""
    rows = axes.batch_of(sets)
    if not rows:
        return []
    rows = rows[:1] * ROWS if shares_scales(new) else rows
    names, alone = list(map(label_of, new.output_names)), list(map(session.run, rows))
    try:
        departures = Yardstick(new, session.precision).departures(*batch_trial(axes, rows, session, alone))
        wrong = [each for each in departures if not each.passes]
        problems = {names[each.position]: f"{each.in_words} in a batch of {ROWS}" for each in wrong}
    except Fault as fault:
        problems = {names[0]: f"can't be computed in a batch of {ROWS}: {abridged(detached(fault).message, 300)}"}
    return [Finding(_METRIC, name, problem=problem.rstrip("."), is_fatal=True) for name, problem in problems.items()]


def depends_on_company(version: Version) -> bool:
    """Whether its figure may be lower in batches, though it passes the check of its rows."""
    return bool(_checked_axes(version)) and shares_scales(version)


def small_rows(
    version: Version, session: Session, prepare: Prepare[CaseT], cases: Sequence[CaseT]
) -> Iterator[tuple[CaseT, Called]] | None:
    """The replies to many small cases, for which threads and a cache would cost more than the calls. Else None."""
    if len(cases) < _MANY or not runs_plainly(version) or version.is_stateful:
        return None
    sets = []
    for case in cases[:: len(cases) // _TRIED]:
        sets += [feed.inputs for _, feeds in prepare([case]) if not isinstance(feeds, Fault) for feed in feeds]
        if not sets or size_of(sets[-1]) > _SMALL:
            return None
    with unless_faulty():
        if size_of(session.run(sets[0])) > _SMALL:
            return None
        is_tiny = version.size < _TINY
        chunks = (cases[at : at + _TINY_ROWS_AT_ONCE] for at in range(0, len(cases), _TINY_ROWS_AT_ONCE))
        prepared = itertools.chain.from_iterable(map(prepare, chunks))
        if len({tuple(map(np.shape, inputs)) for inputs in sets}) == 1 and independent_rows(version, session, sets):
            return call_in_batches(version, session, prepared, _TINY_ROWS_AT_ONCE if is_tiny else SAMPLES_IN_A_BATCH)
        return _call_in_turn(session, prepared) if is_tiny else None
    return None


def _call_in_turn(session: Session, prepared: Prepared[CaseT]) -> Iterator[tuple[CaseT, Called]]:
    request = session.new_request()
    for case, feeds in prepared:
        reply = _called(request, feeds)
        if isinstance(reply, Fault):
            request = session.new_request()
        yield case, reply


def _called(request: Callable[[Row], Row], feeds: list[Feed] | Fault) -> Called:
    if isinstance(feeds, Fault):
        return feeds
    try:
        return outputs_of(request, feeds)
    except Fault as fault:
        return detached(fault)


def call_in_batches(
    version: Version, session: Session, prepared: Prepared[CaseT], size: int = SAMPLES_IN_A_BATCH
) -> Iterator[tuple[CaseT, Called]]:
    """Cases of one shape share a batch, so their order is lost."""
    axes = batch_axes(version)
    assert axes
    as_alone = not shares_scales(version)
    waiting: dict[object, list[tuple[CaseT, Row]]] = {}  # by what the rows of a batch have in common
    for case, feeds in prepared:
        kind = None if isinstance(feeds, Fault) or len(feeds) > 1 else axes.kind_of(feeds[0].inputs)
        if isinstance(feeds, Fault) or kind is None or (kind not in waiting and axes.count(feeds[0].inputs) != 1):
            yield case, _called(session.run, feeds)
            continue
        alike = waiting.setdefault(kind, [])
        alike.append((case, feeds[0].inputs))
        if len(alike) == size or sum(map(len, waiting.values())) > max(size, _MOST_WAITING):
            fullest = max(waiting, key=lambda kind: len(waiting[kind]))
            yield from _answers(axes, session, waiting.pop(fullest), as_alone)
    for batch in waiting.values():
        yield from _answers(axes, session, batch, as_alone)


def _answers(
    axes: BatchAxes, session: Session, batch: list[tuple[CaseT, Row]], as_alone: bool
) -> list[tuple[CaseT, Called]]:
    """One at a time, where the model refuses the batch, an output isn't by row, or `as_alone` doesn't hold."""
    cases, rows = zip(*batch, strict=True)
    try:
        if len(rows) == 1:
            return [(cases[0], session.run(rows[0]))]
        stacked = axes.stacked(rows)
        probe = _most_extreme(axes, stacked)
        alone, together = session.run(rows[probe]), session.run(stacked)
        found = [axes.output_axis(at, [value] * len(rows), together[at]) for at, value in enumerate(alone)]
        pairs = [(value, axis) for value, axis in zip(together, found, strict=True) if axis is not None]
        if len(pairs) == len(together) and all(value.shape[axis] == len(rows) for value, axis in pairs):
            by_row = [np.moveaxis(np.expand_dims(value, axis + 1), axis, 0) for value, axis in pairs]
            replies = list(map(list, zip(*by_row, strict=True)))
            drifts = [distance(*pair).drift for pair in zip(replies[probe], alone, strict=True)]
            if not as_alone or all(drift is not None and drift <= _ROUNDING for drift in drifts):
                return list(zip(cases, replies, strict=True))
    except Fault as fault:
        if len(batch) == 1:
            return [(cases[0], detached(fault))]
    return [answer for one in batch for answer in _answers(axes, session, [one], as_alone)]


def _most_extreme(axes: BatchAxes, batch: list[Value]) -> int:
    """The row that holds a NaN, or else the largest number. If rows reach each other only rarely, it shows there."""
    pairs = ((value, axis) for value, axis in zip(batch, axes.axes, strict=True) if axis is not None)
    numbers = [np.moveaxis(value, axis, 0) for value, axis in pairs if value.dtype.kind in "iuf" and value.size]
    sizes = [np.abs(each).reshape(len(each), -1) for each in numbers]
    return int(np.hstack(sizes).max(axis=1).argmax()) if sizes else 0
