"""The one evaluation: a subject answers some cases, and its answers are held to an oracle's."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, detached

Answer = Any  # what a driver makes of a case; for one call, the list of outputs


class Named(Protocol):
    """All that the engine knows of a case."""

    @property
    def name(self) -> str: ...


CaseT = TypeVar("CaseT", bound=Named)
CaseT_contra = TypeVar("CaseT_contra", bound=Named, contravariant=True)


class Metric(Protocol[CaseT_contra]):
    """Sees each case once, and keeps only what its findings need."""

    def add(self, case: CaseT_contra, got: Answer, expected: Answer) -> None: ...


def evaluate(
    cases: Iterable[CaseT],
    subject: Callable[[CaseT], Answer],
    oracle: Callable[[CaseT], Answer | None],
    metrics: Sequence[Metric[CaseT]],
) -> dict[str, Fault]:
    """Gives the fault of each case that failed, which stops no other. One that the oracle can't answer is left out."""
    faults = {}
    for case in cases:
        try:
            expected = oracle(case)
            if expected is None:
                continue
            got = subject(case)
            for metric in metrics:
                metric.add(case, got, expected)
        except Fault as fault:
            faults[case.name] = detached(fault)
    return faults


class KeptAnswers:
    """An oracle of the answers that a model gave before it was released. They wait on disk."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._answers: dict[str, Callable[[], Answer]] = {}
        self.faults: dict[str, Fault] = {}

    def ask(self, cases: Iterable[CaseT], model: Callable[[CaseT], Answer]) -> None:
        for case in cases:
            try:
                self.keep(case, model(case))
            except Fault as fault:
                self.faults[case.name] = detached(fault)

    def keep(self, case: Named, answer: Answer) -> None:
        self._answers[case.name] = self._context.put_aside(answer)

    def __call__(self, case: Named) -> Answer | None:
        return self._answers[case.name]() if case in self else None

    def __contains__(self, case: Named) -> bool:
        return case.name in self._answers

    def __len__(self) -> int:
        return len(self._answers)
