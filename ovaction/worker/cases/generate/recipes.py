"""What each generated set tries, and the sizes that it gives to dynamic dimensions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import onnx

from ovaction.config.schema import InputRule
from ovaction.text import one_line
from ovaction.worker.model.graph import declared_shape, text_of

Shape = tuple[int, ...]

# Most models take any of the first. 224 is for vision transformers, and 16000 a second of speech.
LADDER = (32, 64, 256, 512, 224, 1, 16000)

STATE = re.compile(r"state|^[hc](_?(\d|in|prev))?$|^initial_[hc]$")
_BATCH = re.compile(r"batch|^[nb]$|^bs$")
_LENGTH = re.compile(r"seq|len|time|frames|samples|tokens")
# A decoder's mask covers the cached positions and the new ones.
_PAST_AND_NEW = re.compile(r"total|past.*\+")
_UNNAMED = ("?", "-1", "None")

_Kind = Literal["batch", "past and new", "past", "length", "channels", "other"]


@dataclass(frozen=True)
class Sizes:
    size: int
    batch: int = 1
    step: int = 0  # how much smaller each further dimension is than the one before
    # For a decoder with a cache: it is given one position, or it has nothing cached yet.
    decoding: Literal["one token", "no past"] | None = None


def input_shapes(ports: Sequence[onnx.ValueInfoProto], rules: dict[str, InputRule], sizes: Sizes) -> list[Shape]:
    """Dimensions with one name agree, also with what a rule sets for another input."""
    chooser = _Chooser(sizes)
    ruled = {name: rule.shape for name, rule in rules.items() if rule.shape is not None}
    for port in ports:
        pairs = zip(declared_shape(port) or (), ruled.get(port.name, ()), strict=False)
        chooser.named |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    chosen = [chooser.shape_of(port) for port in ports]
    return [ruled.get(port.name, shape) for port, shape in zip(ports, chosen, strict=True)]


def has_cache(ports: Sequence[onnx.ValueInfoProto]) -> bool:
    return any("past" in str(dim).lower() for port in ports for dim in declared_shape(port) or ())


class _Chooser:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.named: dict[str, int] = {}
        self._ranks: dict[str | int, int] = {}  # in the order in which dimensions were met

    def shape_of(self, port: onnx.ValueInfoProto) -> Shape:
        dims = declared_shape(port)
        dims = ("?", "?") if dims is None else dims
        shape = []
        for axis, dim in enumerate(dims):
            if isinstance(dim, str):
                kind = kind_of(dim.lower(), axis, len(dims), text_of(port.name).lower())
                size = self._size(kind, axis if dim in _UNNAMED else dim)
                dim = size if dim in _UNNAMED else self.named.setdefault(dim, size)
            shape.append(dim)
        return tuple(shape)

    def _size(self, kind: _Kind, dim: str | int) -> int:
        sizes = self._sizes
        new = 1 if sizes.decoding == "one token" else sizes.size
        past = 0 if sizes.decoding == "no past" else max(1, sizes.size - 3 * sizes.step)
        fixed = {"batch": sizes.batch, "channels": 3, "past": past, "past and new": past + new}
        if kind in fixed:
            return fixed[kind]
        if kind == "length" and "encoder" not in str(dim) and new == 1:
            return 1
        rank = self._ranks.setdefault(dim, len(self._ranks))
        return max(1, sizes.size - sizes.step * (rank % 3))


def kind_of(dim: str, axis: int, rank: int, input_name: str) -> _Kind:
    if _BATCH.search(dim):
        return "batch"
    if _PAST_AND_NEW.search(dim):
        return "past and new"
    if _LENGTH.search(dim):
        return "past" if "past" in dim else "length"
    leads = axis == 0 and (rank > 1 or "len" in input_name)
    if leads or STATE.search(input_name):
        return "batch"
    if "channel" in dim or (rank == 4 and axis == 1 and dim == "?"):
        return "channels"
    return "other"


# What to do with inputs that neither the graph nor their name explains.
Style = Literal["usual", "ones", "zeros", "counting", "above-one"]
STYLES: tuple[Style, ...] = ("usual", "ones", "zeros", "counting", "above-one")
Corner = Literal["wide integers", "large floats", "ties", "zeros", "NaN", "infinity", "negative indices"]


@dataclass(frozen=True)
class Switch:
    """An input that chooses what the model does, and one of its values."""

    input: str
    value: float  # or a boolean

    @property
    def in_words(self) -> str:
        return f"{one_line(self.input, 100)} = {str(self.value).lower()}"


@dataclass(frozen=True)
class Recipe:
    """All that shapes a set of inputs. With the defaults, it is a candidate for the first set."""

    sizes: Sizes
    style: Style = "usual"
    draw: int = 0
    resizes: bool = False  # Resize's scales come from the graph
    later_shapes: bool = False  # an input that is a shape takes one that is declared further down the graph
    quiet: bool = False  # what multiplies a random operator's result is zero
    whole_tables: bool = False
    varied: bool = False  # no input is constant on account of its name
    signed: float = 0  # floats lie this far on both sides of zero, and integers have both signs
    padded: bool = False
    switch: Switch | None = None
    corner: Corner | None = None
    magnitude: float = 0  # of large floats; for wide integers, the share of their bits that is used


@dataclass(frozen=True)
class Variation:
    """One more set. Its recipes are alternatives, of which the first valid one is taken."""

    tries: str
    recipes: list[Recipe]
    lasts: bool = False  # later sets build on it, since some faults need two things at once


BATCH, PADDED, EMPTY = "batch of 3", "padded rows", "empty outputs"


def set_name(tries: str | None, seed: int) -> str:
    """Baselines know a check by this name. The first set tries nothing in particular."""
    return f"generated inputs (seed {seed})" if tries is None else f"generated inputs, {tries} (seed {seed})"


class Variations:
    """The sets after the first, in order. Each is made from `base`, which the caller moves on to those that last."""

    def __init__(self, first: Recipe, switches: list[Switch], has_cache: bool, corners: bool) -> None:
        self.base = first
        self._switches, self._has_cache, self._corners = switches, has_cache, corners

    def __iter__(self) -> Iterator[Variation]:
        yield Variation("no random noise", [replace(self.base, quiet=True)], lasts=True)
        yield Variation("indices from the whole table", [replace(self.base, whole_tables=True)], lasts=True)
        yield Variation("varied states and settings", [replace(self.base, varied=True)], lasts=True)
        # 3 reaches the bends of activations, and 1 suits functions such as Asin.
        yield Variation("negative values", [replace(self.base, signed=reach) for reach in (3, 1)], lasts=True)
        single = self.base
        yield Variation(BATCH, [_resized(self.base, batch=3)], lasts=True)
        yield Variation("other sizes", _other_sizes(single))
        yield Variation(PADDED, [replace(self.base, padded=True)])
        if self._has_cache:
            yield Variation("one new token", [_resized(self.base, decoding="one token")])
        for switch in self._switches:
            yield Variation(switch.in_words, self._switched(single, switch))
        if self._corners:
            yield from _corners(single)
        yield Variation(EMPTY, [replace(single, corner="zeros"), replace(single, signed=0.01)])

    def _switched(self, base: Recipe, switch: Switch) -> list[Recipe]:
        """The other branch may need other sizes."""
        recipe = replace(base, switch=switch)
        if self._has_cache:
            return [recipe, _resized(recipe, decoding="one token"), _resized(recipe, decoding="no past")]
        return [recipe, _resized(recipe, size=2 * base.sizes.size), _resized(recipe, size=-(-base.sizes.size // 2))]


def _resized(recipe: Recipe, **changes: Any) -> Recipe:
    return replace(recipe, sizes=replace(recipe.sizes, **changes))


def _other_sizes(base: Recipe) -> list[Recipe]:
    """Odd and unlike one another where the model allows it. Small comes first, because it is quick."""
    size = base.sizes.size
    smaller, larger = max(3, size * 5 // 8 | 1), size + 5 | 1
    choices = [(smaller, 2), (larger, 2), (smaller, 0), (larger, 0), (2 * size, 0)]
    return [_resized(base, size=other, step=step) for other, step in choices]


def _corners(base: Recipe) -> Iterator[Variation]:
    magnitudes: dict[Corner, tuple[float, ...]] = {
        "wide integers": (1, 0.5, 0.25),
        "large floats": (1000, 100, 10),
        "ties": (0,),
        "zeros": (0,),
        "NaN": (0,),
        "infinity": (0,),
        "negative indices": (0,),
    }
    for corner, choices in magnitudes.items():
        yield Variation(corner, [replace(base, corner=corner, magnitude=magnitude) for magnitude in choices])
