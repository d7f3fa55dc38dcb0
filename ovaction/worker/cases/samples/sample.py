"""One sample before any model has prepared it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Sample:
    name: str  # the same on both sides, such as "val/cat/1.jpg" or "reviews.csv line 7"
    fields: dict[str, Any] = field(default_factory=dict)  # a row's columns or an .npz's arrays, but for the label
    path: str | None = None  # of its image or sound
    label: Any = None
    label_column: str = "label"
    group: str | None = None  # its cell in the column of `group-by`
