"""The job that looks for the node at fault."""

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol.messages import Message
from ovaction.records.diagnosis import Diagnosis
from ovaction.records.results import Result
from ovaction.records.terms import Record


class Explain(Record, frozen=True):
    model: Model
    settings: Settings
    result: Result  # the failure to explain
    repro: str | None = None  # the folder for the reproducer


class Explained(Message, frozen=True):
    diagnosis: Diagnosis
