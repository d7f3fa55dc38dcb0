"""Which models share a fault, and how many of each a summary shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ovaction.records.runs import Judged
from ovaction.records.terms import Reason, Record, Stage
from ovaction.reports.evidence import REASONS, reason_code

FEW_MODELS = 20
FEW_GROUPS = 5


class Group(Record, frozen=True):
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


def grouped(models: Iterable[Judged]) -> list[Group]:
    """The largest group comes first."""
    members: defaultdict[tuple[Stage, Reason | None, str], list[Judged]] = defaultdict(list)
    for model in models:
        members[model.stage, model.reason, model.cause].append(model)
    groups = [Group(*key, tuple(found)) for key, found in members.items()]
    return sorted(groups, key=lambda group: -len(group.models))


def examples_each(groups: Sequence[Group]) -> int:
    """How many models of each cause a summary shows in full: all of a few, and fewer the more there are."""
    if sum(len(group.models) for group in groups) <= FEW_MODELS:
        return FEW_MODELS
    return 3 if len(groups) <= FEW_GROUPS else 1


def shares(groups: Sequence[Group], most: int) -> list[int]:
    """How many models to list of each of the first groups, `most` in all. Each gets one before any gets two."""
    turns = [(turn, index) for index, group in enumerate(groups) for turn in range(len(group.models))]
    listed = Counter(index for _, index in sorted(turns)[:most])
    return list(listed.values())


def by_stage(groups: Sequence[Group]) -> list[StageCount]:
    """The stage that stops most models comes first, and so does the commonest reason at each."""
    members: defaultdict[Stage, defaultdict[Reason | None, list[Group]]] = defaultdict(lambda: defaultdict(list))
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


def overview(groups: Sequence[Group]) -> str:
    """The whole in a line, where the causes are too many to take in. The commonest alone would mislead."""
    if len(groups) <= FEW_GROUPS:
        return ""
    parts = []
    for entry in by_stage(groups):
        reasons = ", ".join(f"{count.models:,} {count.reason or 'with no error'}" for count in entry.reasons)
        parts.append(f"{entry.models:,} at {entry.stage} ({reasons})")
    return f"Where they stop: {'; '.join(parts)}."
