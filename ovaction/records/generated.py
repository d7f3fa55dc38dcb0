"""What is known of the inputs that were made for a model."""

from ovaction.records.terms import Record


class GeneratedInputs(Record, frozen=True):
    seed: int
    shapes: dict[str, tuple[int, ...]]
    reference: str  # its name and version
