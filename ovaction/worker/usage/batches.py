"""Batches in a comparison of two versions: an axis that the change has freed, and all samples in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ovaction.ports import counterparts
from ovaction.records.results import Finding
from ovaction.text import abridged
from ovaction.worker.drivers.calls import Called, Feed
from ovaction.worker.faults import Fault, detached
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.usage.rows import ROWS, BatchAxes, Row, batch_axes, batch_trial, shares_scales
from ovaction.worker.usage.trials import Yardstick

CaseT = TypeVar("CaseT")

SAMPLES_IN_A_BATCH = 32
_MOST_WAITING = 8 * SAMPLES_IN_A_BATCH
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


def call_in_batches(
    version: Version, session: Session, prepare: Callable[[CaseT], list[Feed]], cases: Sequence[CaseT]
) -> Iterator[tuple[CaseT, Called]]:
    """Cases of one shape share a batch, so their order is lost."""
    axes = batch_axes(version)
    assert axes
    waiting: dict[object, list[tuple[CaseT, Row]]] = {}  # by what the rows of a batch have in common
    for case in cases:
        try:
            feeds = prepare(case)
            if len(feeds) > 1 or len(axes.split(feeds[0].inputs)) != 1:
                yield case, [value for feed in feeds for value in feed.of_one(session.run(feed.inputs))]
                continue
        except Fault as fault:
            yield case, detached(fault)
            continue
        waiting.setdefault(axes.kind_of(feeds[0].inputs), []).append((case, feeds[0].inputs))
        fullest = max(waiting, key=lambda kind: len(waiting[kind]))
        if len(waiting[fullest]) == SAMPLES_IN_A_BATCH or sum(map(len, waiting.values())) > _MOST_WAITING:
            yield from _answers(axes, session, waiting.pop(fullest))
    for batch in waiting.values():
        yield from _answers(axes, session, batch)


def _answers(axes: BatchAxes, session: Session, batch: list[tuple[CaseT, Row]]) -> list[tuple[CaseT, Called]]:
    """One at a time, where the model refuses the batch, or an output isn't by row."""
    cases, rows = zip(*batch, strict=True)
    try:
        first, together = session.run(rows[0]), session.run(axes.stacked(rows))
        found = [axes.output_axis(at, [value] * len(rows), together[at]) for at, value in enumerate(first)]
        pairs = list(zip(together, found, strict=True))
        if all(axis is not None and value.shape[axis] == len(rows) for value, axis in pairs):
            return [(case, [value.take([n], axis) for value, axis in pairs]) for n, case in enumerate(cases)]
        if len(batch) == 1:
            return [(cases[0], first)]
    except Fault as fault:
        if len(batch) == 1:
            return [(cases[0], detached(fault))]
    return [answer for one in batch for answer in _answers(axes, session, [one])]
