"""The one loop of every comparison: the old version answers all cases, is released, and the new one answers them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar

from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, detached
from ovaction.worker.runtimes.sessions import Session

Side = Literal["old", "new"]
CaseT = TypeVar("CaseT")
Reply = Any  # what a driver makes of a case: for one call the list of outputs, and for a decoder its steps
Loader = Callable[[Side], Session]


class Series(ABC, Generic[CaseT]):
    """Cases of one kind, the driver that puts them through a version, and the metrics that see the replies.

    Any step may raise a Fault. In `measure` that counts against the case, and elsewhere it stops the series.
    """

    needs_old = True  # a case that the old version can't answer is left out

    def __init__(self, context: Context) -> None:
        self.context = context
        # What `run_both` finds:
        self.answered: dict[Side, list[CaseT]] = {"old": [], "new": []}
        self.faults: dict[Side, dict[CaseT, Fault]] = {"old": {}, "new": {}}
        self.stopped: dict[Side, Fault] = {}
        self.compared = 0  # how many cases' replies were held to each other
        self.kept: dict[CaseT, Callable[[], Reply]] = {}  # the old version's replies, which wait on disk

    @abstractmethod
    def replies(self, side: Side, session: Session) -> Iterable[tuple[CaseT, Reply | Fault]]:
        """Puts the cases through one version."""

    @abstractmethod
    def compare(self, case: CaseT, new: Reply, old: Reply) -> None:
        """Shows the metrics both versions' replies to one case."""

    def measure(self, side: Side, case: CaseT, reply: Reply) -> None:
        """Shows the metrics one version's reply, as soon as it is given."""

    def keep(self, case: CaseT, reply: Reply) -> None:
        """Holds a reply of the old version for the comparison. A case whose reply isn't kept is not compared."""
        self.kept[case] = self.context.put_aside(reply)

    def finish(self) -> None:
        """Called when a version has given its last reply."""

    def old_reply(self, case: CaseT) -> Reply | None:
        return self.kept[case]() if case in self.kept else None


def run_both(all_series: Sequence[Series[Any]], load: Loader, sides: Sequence[Side] = ("old", "new")) -> None:
    """Only one version is loaded at a time. The new one isn't loaded where it would have nothing to answer."""
    for side in sides:
        pending = [series for series in all_series if side == "old" or series.answered["old"] or not series.needs_old]
        if pending:
            _run_side(pending, side, load(side))


def _run_side(all_series: Sequence[Series[Any]], side: Side, session: Session) -> None:
    for series in all_series:
        try:
            for case, reply in series.replies(side, session):
                _take(series, side, case, reply)
        except Fault as fault:
            series.stopped[side] = detached(fault)
        series.finish()


def _take(series: Series[CaseT], side: Side, case: CaseT, reply: Reply | Fault) -> None:
    if not isinstance(reply, Fault):
        reply = attempt(lambda: series.measure(side, case, reply)) or reply
    if isinstance(reply, Fault):
        series.faults[side][case] = reply
        return
    series.answered[side].append(case)
    if side == "old":
        series.keep(case, reply)
    elif case in series.kept:
        series.compared += 1
        series.compare(case, reply, series.old_reply(case))


def attempt(step: Callable[[], Reply]) -> Reply | Fault:
    try:
        return step()
    except Fault as fault:
        return detached(fault)


def in_turn(cases: Iterable[CaseT], reply: Callable[[CaseT], Reply]) -> Iterator[tuple[CaseT, Reply | Fault]]:
    """The plainest driver: one case after the other, where one that fails stops no other."""
    for case in cases:
        yield case, attempt(lambda: reply(case))  # noqa: B023
