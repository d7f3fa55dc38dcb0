"""One sample before any model has prepared it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Sample:
    name: str  # the same on both sides, such as "val/cat/1.jpg" or "reviews.csv line 7"
    fields: dict[str, Any] = field(default_factory=dict)  # a row's columns or an .npz's arrays, but for the label
    path: str | None = None  # of its image or sound
    label: Any = None
    label_column: str = "label"
    group: str | None = None  # its cell in the column of `group-by`

    def __reduce__(self) -> tuple[Any, ...]:
        """Several times quicker than a dataclass's own, and a table may have a million rows."""
        return Sample, (self.name, self.fields, self.path, self.label, self.label_column, self.group)
