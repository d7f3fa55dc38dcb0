"""The jobs that test a model, or record its test data."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol.messages import Message
from ovaction.records.results import Result
from ovaction.records.terms import Record, Stage


class Check(Record, frozen=True):
    model: Model
    settings: Settings
    until: Stage = "compare"
    hooks: bytes | None = None  # a pickled Hooks


class Hooks(msgspec.Struct, frozen=True):
    """The Python objects of a `Runner`."""

    backend: object = None
    postprocess: tuple[Callable[[list[Any]], Sequence[Any]], ...] = ()


class RecordData(Record, frozen=True):
    model: Model
    settings: Settings
    folder: str


class Checked(Message, frozen=True):
    result: Result
    # Each external data location, after the position of the file that names it: the model, then its test data.
    named: tuple[tuple[int, bytes], ...] = ()
    repeatable: bool = True  # False where the machine's state may have shaped the result
