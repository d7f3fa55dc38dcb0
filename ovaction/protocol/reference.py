"""The job of the reference runtime."""

from typing import Literal

from ovaction.config.plan import Settings
from ovaction.protocol.messages import Message
from ovaction.records.checks import Bound, Origin
from ovaction.records.generated import GeneratedInputs
from ovaction.records.terms import Record

# By output. One that is left out is exact, and None can't be compared by value.
Bounds = dict[str, Bound | None]
NoData = Literal["no-inputs", "no-reference", "nondeterministic", "bad-test-data"]


class GivenSet(Record, frozen=True):
    """Inputs that the caller has already."""

    name: str
    origin: Origin
    inputs: tuple[bytes, ...]  # TensorProtos, in the model's order; empty for a value that is no tensor


class MakeData(Record, frozen=True):
    """For the reference runtime: give the outputs and their bounds, for given inputs and generated ones."""

    path: str
    settings: Settings
    precision: str  # what the device computes in
    given: tuple[GivenSet, ...] = ()
    generate: bool = True
    first_only: bool = False  # generate no set but the first


class MadeSet(Record, frozen=True):
    name: str
    origin: Origin
    since: int  # as in OutputCheck
    inputs: tuple[bytes, ...]  # as in GivenSet
    outputs: tuple[bytes, ...]
    bounds: Bounds
    format_1_bounds: Bounds = {}  # where `since` is 1: what the release of that baseline format held the set to


class MadeData(Message, frozen=True):
    generated: GeneratedInputs | None = None  # None where no set was generated
    sets: tuple[MadeSet, ...] = ()  # the generated ones, then the given ones
    refused: dict[str, str] = {}  # the given sets that the reference can't run, and why
    # Why nothing can be compared. Only "nondeterministic" comes with sets.
    reason: NoData | None = None
    why: str = ""  # a clause, such as "the reference is turned off"
    message: str = ""  # for a model that has no test data
    rule: tuple[str, ...] = ()  # as in Result
    warnings: tuple[str, ...] = ()
    repeatable: bool = True
