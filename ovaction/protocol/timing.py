"""The jobs that time a model. One worker takes `LoadModel`, then any number of `TakeTurn`."""

from ovaction.config.plan import Plan, Settings
from ovaction.models import Model
from ovaction.protocol.messages import Message
from ovaction.records.terms import Record


class ChooseInputs(Record, frozen=True):
    """Writes the inputs that both sides get. It is a job apart, so that making them isn't weighed."""

    old: Plan
    new: Plan
    old_file: str
    new_file: str


class LoadModel(Record, frozen=True):
    """Compiles the model, runs it once, and keeps it."""

    model: Model
    settings: Settings
    inputs: str  # a file of ChooseInputs


class TakeTurn(Record, frozen=True):
    inferences: int


class Timed(Message, frozen=True):
    """The answer to each of these jobs: what the compiling took, or the quickest inference of the turn."""

    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    memory: int = 0  # the peak so far, above that of OpenVINO with no model
    problem: str | None = None


TimingJob = ChooseInputs | LoadModel | TakeTurn
