"""The job that gives two versions of a model the same inputs."""

from ovaction.config.plan import Plan
from ovaction.protocol.messages import Message
from ovaction.records.drift import ModelDifference
from ovaction.records.terms import Record


class CompareModels(Record, frozen=True):
    old: Plan
    new: Plan
    hooks: bytes | None = None  # as in Check


class ComparedModels(Message, frozen=True):
    difference: ModelDifference
    repeatable: bool = True
