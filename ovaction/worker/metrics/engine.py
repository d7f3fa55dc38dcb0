"""Holds one model's answers to those that are known to be right."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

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
