"""What `ovaction record` knows of each set that it wrote."""

from ovaction.records.checks import Bound, Origin
from ovaction.records.terms import Record


class RecordedSet(Record, frozen=True, omit_defaults=True):
    origin: Origin  # "shipped" where the inputs are the user's own, and only the outputs were recorded
    made_from: str  # the name of the generated set or the sample
    inputs: str  # their digest, by which a later recording knows whether the user has replaced them
    outputs: dict[str, Bound | None] | None = None  # None: the bounds of the recording as a whole
    since: int = 1  # as in OutputCheck
