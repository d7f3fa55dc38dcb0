"""What a worker says while it is at any job."""

from typing import Literal

import msgspec

from ovaction.records.results import Operator, Result
from ovaction.records.terms import Stage


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Entering(Message, frozen=True):
    """Sent before a stage, since a worker that dies in it can't say so afterwards."""

    stage: Stage
    operators: tuple[Operator, ...] = ()
    so_far: Result | None = None  # what a death from here on would leave; None keeps what was sent before
    named: tuple[tuple[int, bytes], ...] = ()  # as in Checked


class Clock(Message, frozen=True):
    """The reference runtime's time doesn't count against the model."""

    action: Literal["stop", "start"]


class Needs(Message, frozen=True):
    """The worker waits until this much memory is free for it."""

    memory: int


class Idle(Message, frozen=True):
    """The job's model is released, and the worker survived that."""

    spent: bool  # it has grown, or its state is in doubt
    shortage: int | None = None  # the errno of the machine's trouble, which ended the job with no answer
