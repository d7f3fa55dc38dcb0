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
    model_changed: bool = False  # the model differs from its earlier self, and its test data doesn't
    # For a regression of OpenVINO: what to put first on the path for a release without it. The reproducer keeps
    # the difference between the two, and is the whole model where no node is at fault.
    good_openvino: tuple[str, ...] | None = None


class Explained(Message, frozen=True):
    diagnosis: Diagnosis
