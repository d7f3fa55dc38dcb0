"""The kinds of value that settings have."""

import math
import os
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Text = Annotated[str, Meta(min_length=1)]
ReferenceName = Literal["onnxruntime", "onnx", "none"]
Frontend = Literal["convert", "decode", "ir"]
Ratio = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(ge=0, le=1)]
UsageChoice = Literal["cache", "batch", "defaults", "none"]
Properties = dict[str, str | int | float | bool]


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", text.strip(), re.IGNORECASE | re.ASCII)
    if not match:
        raise ValueError(f'"{text}" is not a size; write it like 512M or 2G')
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


def check_properties(properties: Properties) -> None:
    if "INFERENCE_PRECISION_HINT" in properties:
        raise ValueError('use the key "precision" in place of INFERENCE_PRECISION_HINT, so that reports name it')


def check_regex(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a regular expression ({error}); for a glob\'s *, write .*') from None


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab", omit_defaults=True):
    pass


class InputRule(Table, frozen=True):
    """How to generate one input of a model that has no test data."""

    shape: tuple[Annotated[int, Meta(ge=0, lt=2**31)], ...] | None = None
    range: Annotated[tuple[float, float] | None, Meta(description="The lowest and the highest value")] = None
    value: Annotated[bool | int | float | str | list[Any] | None, Meta(description="One for all, or a list")] = None
    file: Annotated[Text | None, Meta(description="A .npy or .pb file, from the config's folder")] = None

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.range, self.value, self.file)) > 1:
            raise ValueError("give only one of range, value and file")
        if self.range and not (all(map(math.isfinite, self.range)) and self.range[0] <= self.range[1]):
            raise ValueError("a range is [lowest, highest], both finite")


def portable_rules(rules: dict[str, InputRule]) -> dict[str, InputRule]:
    """Without the folders of their files, which differ between machines and sides."""
    return {name: replace(rule, file=rule.file and os.path.basename(rule.file)) for name, rule in rules.items()}


Channels = float | tuple[float, ...]  # one for all, or one for each
Pixels = Annotated[int, Meta(ge=1, le=2**14)]
# As tuple[Pixels, Pixels], in a union with Pixels, it makes msgspec 0.23 crash the garbage collector.
HeightAndWidth = Annotated[tuple[Pixels, ...], Meta(min_length=2, max_length=2)]
# A letterbox is centred, or lies in the top left corner. A line takes the height, and is padded on the right.
Fit = Literal["stretch", "letterbox", "corner", "line"]


class Preprocess(Table, frozen=True):
    """How an image becomes an input. A value is (pixel * scale - mean) / std."""

    size: Annotated[Pixels | HeightAndWidth | None, Meta(description="To resize to: [height, width]")] = None
    crop: Annotated[Pixels | HeightAndWidth | None, Meta(description="The centre to keep after that")] = None
    mean: Channels | None = None
    std: Channels | None = None
    scale: Annotated[float | None, Meta(description="1/255 unless a side file says otherwise")] = None
    order: Literal["rgb", "bgr"] | None = None
    fit: Annotated[Fit | None, Meta(description="All but stretch keep the proportions, and pad")] = None
    pad: Annotated[Annotated[int, Meta(ge=0, le=255)] | None, Meta(description="The padding's grey")] = None

    def __post_init__(self) -> None:
        if self.crop and self.fit not in (None, "stretch"):
            raise ValueError(f'fit = "{self.fit}" keeps the whole image, so remove crop')


class PostprocessStep(Table, frozen=True):
    """One change to an output before it is compared."""

    output: Annotated[str | int, Meta(description="The output's name, or its position from 0")]
    drop: Annotated[float | None, Meta(description="Remove this padding value; the result is flat")] = None
    reshape: Annotated[
        tuple[Annotated[int, Meta(ge=-1)], ...] | None,
        Meta(description="-1 is inferred; 0 is the size that this axis had before any step"),
    ] = None
    add_axis: int | None = None
    sort_rows: Annotated[bool, Meta(description="Sort the rows of the expected output too")] = False
    ignore: bool = False

    def __post_init__(self) -> None:
        given = [self.drop is not None, self.reshape is not None, self.add_axis is not None]
        if sum([*given, self.sort_rows, self.ignore]) != 1:
            raise ValueError("a step takes exactly one of drop, reshape, add-axis, sort-rows and ignore")
