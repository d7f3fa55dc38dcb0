"""Two models on the same cases: an old and a new version, or a source and its copy. The old one is the oracle."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

from ovaction.records.quality import Quality
from ovaction.records.results import Finding
from ovaction.worker.cases.sample_sets import has_samples_to_prepare
from ovaction.worker.cases.shared_sets import SharedSet, SharedSets
from ovaction.worker.compare.labels import LabelAgreement
from ovaction.worker.compare.movements import Movement, Movements, OutputPair, OutputPairs
from ovaction.worker.compare.parts import Parts
from ovaction.worker.compare.samples import SampleStudy
from ovaction.worker.context import Context, Stopwatch
from ovaction.worker.faults import Fault, detached
from ovaction.worker.metrics.engine import KeptAnswers, evaluate
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version


class OutputMetric(Protocol):
    """Is shown each output of each case, as both models give it. Its findings reach every report."""

    def add(self, case: SharedSet, output: OutputPair) -> None: ...

    @property
    def findings(self) -> list[Finding]: ...


_SHARP = 0.002  # the limit on a whole output in which the reference shows next to no noise

# Each is made from the old and the new model.
METRICS: tuple[Callable[[Version, Version], OutputMetric], ...] = (LabelAgreement, Parts)


class Pair:
    """Choose the `sets`, ask the old model, and then the new one. They needn't be loaded at the same time."""

    def __init__(self, old: Version, new: Version, context: Context) -> None:
        self.old, self.new = old, new
        self.sets = SharedSets(old, new, context)
        self.truth = KeptAnswers(context)
        self.outputs = OutputPairs(old, new)
        self.movements = Movements(old, self.sets, context)
        self._metrics = [make(old, new) for make in METRICS]
        self.faults: dict[str, Fault] = {}  # of the new model, by the name of a set that the old one runs
        self.quickest: float | None = None  # the seconds of one of the new model's runs
        self.case_count = 0  # that both models answered
        self.samples: SampleStudy | None = None  # those that each model prepares for itself; they are not in `sets`
        self.samples_fault: Fault | None = None  # why they can't be used

    def add_samples(self) -> None:
        owners = (*self.new.data_owners, *self.old.data_owners)
        if not any(map(has_samples_to_prepare, owners)):
            self.sets.add_samples()
            return
        with self._on_samples():
            self.samples = SampleStudy(self.old, self.new, [self], self.old.context)

    @contextlib.contextmanager
    def _on_samples(self) -> Iterator[None]:
        """The other sets are compared all the same."""
        try:
            yield
        except Fault as fault:
            self.samples, self.samples_fault = None, detached(fault)

    @property
    def quality(self) -> Quality | None:
        return self.samples.quality if self.samples else None

    @property
    def unanswered(self) -> list[SharedSet]:
        return [shared for shared in self.sets.sets if shared not in self.truth]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """An output that only rounding or chance moves has none."""
        moved = {movement.output for movement in self.movements.all if movement.moved or self._may_hide_parts(movement)}
        return tuple(finding for metric in self._metrics for finding in metric.findings if finding.output in moved)

    def _may_hide_parts(self, movement: Movement) -> bool:
        """A bound's floor follows the output's typical value, which a whole part may lie below."""
        bound = movement.bound
        return bound is not None and not bound.outliers and (bound.relative_rms or 1.0) < _SHARP

    def ask_old(self, session: Session) -> None:
        self.truth.ask(self.unanswered, lambda shared: session.run(shared.old))
        if self.samples:
            self.samples.ask_old(session)

    def ask_reference(self) -> None:
        """In the old model's place, for the sets that have no answer yet."""
        self.sets.measure(self.unanswered)
        for shared in self.unanswered:
            if shared.expected:
                self.truth.keep(shared, shared.expected)

    def ask_new(self, session: Session) -> None:
        def answer(shared: SharedSet) -> list[Value]:
            inputs, stopwatch = shared.new, Stopwatch()
            outputs = session.run(inputs)
            self.quickest = min(stopwatch.seconds, self.quickest or float("inf"))
            return outputs

        self.faults = evaluate(self.sets.sets, answer, self.truth, [self])
        if self.samples:
            with self._on_samples():
                self.samples.ask_new(session)
        self.movements.pool_labels(self.new.settings.max_drift)

    def add(self, case: SharedSet, got: list[Value], expected: list[Value]) -> None:
        self.case_count += 1
        is_one_of_many = self.samples is not None and case.origin == "sample"
        for output in self.outputs.of(got, expected):
            self.movements.add(case, output, is_one_of_many)
            for metric in self._metrics:
                metric.add(case, output)
