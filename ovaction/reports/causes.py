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
