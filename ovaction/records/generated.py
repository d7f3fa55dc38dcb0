"""What is known of the inputs that were made for a model."""

from ovaction.records.terms import Record


class GeneratedInputs(Record, frozen=True):
    seed: int
    shapes: dict[str, tuple[int, ...]]  # of the first set
    reference: str  # its name and version
    sets: tuple[str, ...] = ()  # the names of those that are valid for the model
    dropped: dict[str, str] = {}  # the names of the others, and why
