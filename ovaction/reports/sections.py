"""Sorts a run's models into the lists that the summaries print."""

from collections import Counter, defaultdict
from typing import Self

from ovaction.records.runs import Judged, Run
from ovaction.records.terms import Record
from ovaction.reports.evidence import blamed, unchecked


class Weakened(Record, frozen=True):
    """One way of weakening, and all that it applies to: a looser top-level tolerance reaches every model."""

    kind: str
    detail: str
    subjects: tuple[str, ...]


def weakenings(run: Run) -> list[Weakened]:
    """The rarest kinds come first, so that a flood of one kind can't push another out of a list that is cut."""
    subjects: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in run.weakened:
        subjects[entry.kind, entry.detail].append(entry.subject)
    kinds = Counter(kind for kind, _ in subjects)
    return [Weakened(*key, tuple(subjects[key])) for key in sorted(subjects, key=lambda key: (kinds[key[0]], key))]


class Sections(Record, frozen=True):
    faults: dict[str, list[Judged]]  # by heading, the gravest first
    fixed: list[Judged]
    flaky: list[Judged]
    changed: list[Judged]  # known, but not as the baseline has them
    known: list[Judged]
    unchecked: list[Judged]
    warned: list[Judged]
    skipped: list[Judged]

    @classmethod
    def of(cls, run: Run) -> Self:
        faults = [model for model in run.models if blamed(model)]
        others = [model for model in run.models if not blamed(model)]
        known = [model for model in others if model.verdict == "known"]
        return cls(
            faults={
                "Regressed": [model for model in faults if model.verdict == "regressed"],
                "Changed": [model for model in faults if model.verdict == "changed"],
                "Failing": [model for model in faults if model.verdict == "failing"],
                "Known failures with no xfail": [m for m in faults if m.verdict == "known"],
            },
            fixed=[model for model in others if model.verdict == "fixed"],
            flaky=[model for model in others if model.verdict == "flaky"],
            changed=[model for model in known if model.note],
            known=known,
            # After `validate` that is every model, and the headline says so.
            unchecked=[model for model in others if unchecked(model)] if run.mode == "run" else [],
            warned=[model for model in others if model.warnings],
            skipped=[model for model in others if model.status == "skipped"],
        )
