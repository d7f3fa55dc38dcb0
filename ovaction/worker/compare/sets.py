"""Sets of inputs that both versions take as they are, each in one call: shipped, generated, or a user's .npz."""

from collections.abc import Callable, Iterator

from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.engine import Reply, Series, Side, attempt, in_turn
from ovaction.worker.context import Stopwatch
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.drift import DriftMetric
from ovaction.worker.metrics.outputs import OutputPairs
from ovaction.worker.metrics.parts import Parts
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version


class OutputMetrics:
    """The metrics that see each output of each case, as both versions give it."""

    def __init__(self, old: Version, new: Version) -> None:
        self.outputs = OutputPairs(old, new)
        self.drift, self.parts = DriftMetric(old), Parts(old, new)

    def add(self, case: SharedSet, new: list[Value], old: list[Value], is_one_of_many: bool = False) -> None:
        for output in self.outputs.of(new, old):
            self.drift.add(case, output, is_one_of_many)
            self.parts.add(output)


class SetSeries(Series[SharedSet]):
    def __init__(self, sets: SharedSets, metrics: OutputMetrics, choose: Callable[[Session], None]) -> None:
        """`choose` fills `sets` once the old version is loaded, since that may have to say which inputs are valid."""
        super().__init__(sets.context)
        self.sets, self._metrics, self._choose = sets, metrics, choose
        self.quickest: float | None = None  # the seconds of one of the new version's runs

    def replies(self, side: Side, session: Session) -> Iterator[tuple[SharedSet, Reply | Fault]]:
        if side == "new":
            return in_turn(self.answered["old"], lambda case: self._timed(session, case.new))
        self.sets.precision = session.precision
        self._choose(session)
        return in_turn(self.sets.sets, lambda case: self._old_outputs(session, case))

    def compare(self, case: SharedSet, new: Reply, old: Reply) -> None:
        self._metrics.add(case, new, old)

    def _old_outputs(self, session: Session, case: SharedSet) -> list[Value]:
        return session.run(case.old)

    def _timed(self, session: Session, inputs: list[Value]) -> list[Value]:
        stopwatch = Stopwatch(self.sets.new.settings.device)
        outputs = session.run(inputs)
        self.quickest = min(stopwatch.seconds, self.quickest or float("inf"))
        return outputs


class SourceSetSeries(SetSeries):
    """The reference answers for a source where OpenVINO can't. An IR has no other test, so for it that comes first."""

    def _old_outputs(self, session: Session, case: SharedSet) -> list[Value]:
        outputs = None if self.sets.new.ir else attempt(lambda: session.run(case.old))
        if isinstance(outputs, list):
            return outputs
        self.sets.measure(self.sets.sets if self.sets.new.ir else [case])
        return case.expected or session.run(case.old)
