"""What differs between a model as it was and as it is."""

from typing import Literal

from ovaction.records.drift import ModelDifference
from ovaction.records.terms import Record
from ovaction.records.timing import Timing

Concern = Literal["interface", "outputs", "time", "memory"]


class Change(Record, frozen=True, kw_only=True):
    """A figure is None where it wasn't measured."""

    token: str  # what an `accept` rule needs for exactly this change
    accepted: bool = False
    interface: tuple[str, ...] = ()  # a line for each difference, the harmless ones too
    drift: float | None = None
    time_ratio: float | None = None
    memory_ratio: float | None = None
    size_ratio: float | None = None
    concerns: tuple[Concern, ...] = ()  # what makes the model `changed`, unless it is accepted
    reason: str | None = None  # that of the rule which accepts it
    max_drift: float | None = None  # what was allowed
    difference: ModelDifference | None = None
    timing: Timing | None = None
