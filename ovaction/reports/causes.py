"""Which models share a fault, and where they stop."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ovaction.records.runs import Judged
from ovaction.records.terms import Reason, Record, Stage
from ovaction.reports.evidence import reason_code
from ovaction.reports.headlines import REASONS, cause_of

FEW_MODELS = 20  # of more, those with one cause are shown together
FEW_GROUPS = 5


class CauseGroup(Record, frozen=True):
    """Models that stop at one stage, for one reason and cause."""

    stage: Stage
    reason: Reason | None
    cause: str
    models: tuple[Judged, ...]

    @property
    def title(self) -> str:
        return REASONS[self.reason] if self.reason else "Stops early"

    @property
    def code(self) -> str:
        return reason_code(self.models[0])


class ReasonCount(Record, frozen=True):
    reason: Reason | None
    title: str
    models: int
    causes: int


class StageCount(Record, frozen=True):
    stage: Stage
    models: int
    reasons: tuple[ReasonCount, ...]


def grouped(models: Iterable[Judged]) -> list[CauseGroup]:
    """The largest group comes first."""
    members: defaultdict[tuple[Stage, Reason | None, str], list[Judged]] = defaultdict(list)
    for model in models:
        members[model.stage, model.reason, cause_of(model)].append(model)
    groups = [CauseGroup(*key, tuple(found)) for key, found in members.items()]
    return sorted(groups, key=lambda group: -len(group.models))


def by_stage(groups: Sequence[CauseGroup]) -> list[StageCount]:
    """The stage that stops most models comes first, and so does the commonest reason at each."""
    members: defaultdict[Stage, defaultdict[Reason | None, list[CauseGroup]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        members[group.stage][group.reason].append(group)
    stages = []
    for stage, by_reason in members.items():
        reasons = [
            ReasonCount(reason, found[0].title, sum(len(group.models) for group in found), len(found))
            for reason, found in by_reason.items()
        ]
        reasons.sort(key=lambda entry: -entry.models)
        stages.append(StageCount(stage, sum(entry.models for entry in reasons), tuple(reasons)))
    return sorted(stages, key=lambda entry: -entry.models)


def overview(groups: Sequence[CauseGroup]) -> str:
    """The whole in a line, where the causes are too many to take in. The commonest alone would mislead."""
    if len(groups) <= FEW_GROUPS:
        return ""
    parts = []
    for entry in by_stage(groups):
        reasons = ", ".join(f"{count.models:,} {count.reason or 'with no error'}" for count in entry.reasons)
        parts.append(f"{entry.models:,} at {entry.stage} ({reasons})")
    return f"Where they stop: {'; '.join(parts)}."
