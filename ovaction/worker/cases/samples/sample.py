"""One sample before any model has prepared it."""

from typing import Any

import msgspec


class Sample(msgspec.Struct, gc=False):
    """A Struct is several times quicker to make and to pickle than a dataclass, and there may be a million."""

    name: str  # the same on both sides, such as "val/cat/1.jpg" or "reviews.csv line 7"
    fields: dict[str, Any] = {}  # a row's columns or an .npz's arrays, but for the label
    path: str | None = None  # of its image or sound
    label: Any = None
    label_column: str = "label"
    group: str | None = None  # its cell in the column of `group-by`
