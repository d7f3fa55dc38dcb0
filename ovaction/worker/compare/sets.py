"""Sets of inputs that both versions take as they are, each in one call: shipped, generated, or a user's .npz."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.engine import Reply, Series, Side, attempt, in_turn
from ovaction.worker.context import Stopwatch
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import furthest_rows
from ovaction.worker.metrics.drift import KEPT_OF_MANY, DriftMetric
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

    def add_samples(self, case_at: Callable[[int], SharedSet], new: list[list[Value]], old: list[list[Value]]) -> None:
        """Finds what adding each in turn would. Of rows that can be joined, only those that may be kept go singly."""
        joined = _joined(new), _joined(old)
        together = self.outputs.of(*joined) if all(joined) and self.outputs.are_raw else []
        are_alike = together and all(output.new.shape == output.old.shape for output in together)
        singly = set(range(min(len(new), KEPT_OF_MANY) if are_alike else len(new)))
        for output in together if are_alike else ():
            singly.update(furthest_rows(output.new, output.old, output.is_label, KEPT_OF_MANY))
        for row in sorted(singly):
            self.add(case_at(row), new[row], old[row], is_one_of_many=True)
        rest = np.delete(np.arange(len(new)), list(singly))
        for output in together if rest.size else ():
            rows = replace(output, new=output.new[rest], old=output.old[rest])
            self.drift.count(rows)
            self.parts.add(rows)


def _joined(replies: list[list[Value]]) -> list[Value]:
    """Each output of all replies as one array. Empty unless each holds one row of numbers, always of one shape."""
    if len(replies) <= KEPT_OF_MANY or len(set(map(len, replies))) > 1:
        return []
    outputs = list(zip(*replies, strict=True))
    for values in outputs:
        shapes = {getattr(value, "shape", ()) for value in values}
        if len(shapes) > 1 or shapes.pop()[:1] != (1,) or values[0].dtype.kind not in "biuf" or not values[0].size:
            return []
    return [np.concatenate(values) for values in outputs]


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
        if not case.expected:
            self.sets.measure(each for each in (self.sets.sets if self.sets.new.ir else [case]) if not each.expected)
        return case.expected or session.run(case.old)
