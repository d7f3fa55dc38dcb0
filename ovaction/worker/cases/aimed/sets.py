"""Sets of inputs that go wider than the usual ones, since between two versions the old one is the oracle."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovaction.text import one_line
from ovaction.worker.cases.aimed.ranges import holds_flags, range_of
from ovaction.worker.cases.aimed.sizes import other_sizes
from ovaction.worker.cases.aimed.targets import Threshold, origin_of, thresholds_of
from ovaction.worker.cases.aimed.weights import WeightPair
from ovaction.worker.cases.aimed.wiring import Wiring
from ovaction.worker.cases.generate.inputs import Generator
from ovaction.worker.cases.generate.recipes import Recipe
from ovaction.worker.faults import Fault
from ovaction.worker.model.dataflow import known_types
from ovaction.worker.model.graph import text_of
from ovaction.worker.model.values import Value

_MOST_THRESHOLDS = 6
_MOST_TABLES = 4
_MOST_SWITCHES = 2
_WORST_ROWS = 4  # fill a set by themselves, so that no sound row dilutes them
# The lowest and the highest value of each set of floats.
_MAGNITUDES = {
    "values up to ±30": (-30, 30),
    "values from 0 to 255": (0, 255),
    "values from -1,000 to 0": (-1000, 0),
    "values up to ±100,000": (-1e5, 1e5),
    "values up to ±0.001": (-1e-3, 1e-3),
    "values up to ±1e-08": (-1e-8, 1e-8),
}

Draw = Callable[[Any], Any]  # gives values for random numbers in [0, 1)


@dataclass
class AimedSet:
    name: str
    inputs: list[Value]  # as the old version takes them
    extreme: tuple[int, ...] = ()  # the inputs whose floats may lie where the model magnifies rounding
    is_sweep: bool = False  # it tries a magnitude, and is aimed at nothing in particular


class Aim:
    """`usual` are valid inputs of the old version, and `output_bytes` is what it gives for the first of them."""

    def __init__(self, old: Wiring, new: Wiring, usual: Sequence[list[Value]], output_bytes: int) -> None:
        self._old, self._new, self._usual, self._output_bytes = old, new, usual, output_bytes
        settings, skeleton = old.version.settings, old.version.file.proto
        self._generator = Generator(skeleton.graph, known_types(skeleton), settings.inputs, settings.seed)
        self._base = max(usual, key=_count)
        self._random = np.random.default_rng(settings.seed)
        sizing = old.inputs_that_set_sizes()
        given = self._generator.described([value.shape for value in self._base])
        ranges = [range_of(each, settings.inputs.get(each.name), each.name in sizing) for each in given]
        self._ranges = {position: found for position, found in enumerate(ranges) if found}
        self._flags = [at for at, each in enumerate(given) if holds_flags(each, settings.inputs.get(each.name))]

    def sets(self, weights: Sequence[WeightPair], widest: float) -> Iterator[AimedSet]:
        """The most pointed come first. With few bits, floats lie only around thresholds, and those below `widest`."""
        makers = [
            self._rows(weights),
            self._thresholds(widest),
            self._missing(),
            self._sizes(),
            self._whole_ranges(widest),
        ]
        sweeps = (dataclasses.replace(aimed, is_sweep=True) for aimed in self._magnitudes() if aimed)
        for maker in [*makers, sweeps] if widest == math.inf else makers:
            for aimed in filter(None, maker):
                yield aimed
                yield from self._switched(aimed)

    def _filled(self, tries: str, draws: Mapping[int, Draw], extreme: bool = False) -> AimedSet | None:
        """An input keeps its usual value wherever the drawn one isn't valid. None where nothing is left to try."""
        inputs, changed = list(self._base), []
        for position, draw in draws.items():
            usual, valid = inputs[position], self._ranges[position]
            with np.errstate(all="ignore"):
                drawn = np.broadcast_to(draw(self._random.random(usual.shape)), usual.shape)
                inputs[position] = np.where(valid.holds(drawn), drawn, usual).astype(usual.dtype)
            if not np.array_equal(inputs[position], usual):
                changed.append(position)
        floats = tuple(position for position in changed if extreme and self._ranges[position].is_real)
        return AimedSet(_name(tries), inputs, floats) if changed else None

    def _rows(self, weights: Sequence[WeightPair]) -> Iterator[AimedSet | None]:
        tables = [pair for pair in weights if pair.old and pair.old.lookups and self._indexers(pair) and pair.differs]
        tables.sort(key=lambda pair: -pair.by_row.max())
        for pair in tables[:_MOST_TABLES]:
            indexers, table = self._indexers(pair), one_line(text_of(pair.new.name), 100)
            rows = pair.worst_rows(max(self._base[position].size for position in indexers))
            # With room for few rows at a time, each of the worst gets a set.
            room = min(_WORST_ROWS, *(self._base[position].size for position in indexers)) or 1
            worst = pair.worst_rows(_WORST_ROWS, only_the_worst=True)
            groups = [worst[start : start + room] for start in range(0, len(worst), room)]
            for group in [*groups, rows] if len(rows) > len(worst) else groups:
                draws = {position: _cycling(convert(group)) for position, convert in indexers.items()}
                yield self._filled(f'{_rows_in_words(group)} of "{table}"', draws)

    def _indexers(self, pair: WeightPair) -> dict[int, Callable[[Any], Any]]:
        """The inputs that choose the table's rows, and for each the value that chooses a row."""
        found: dict[int, Callable[[Any], Any]] = {}
        for lookup in pair.old.lookups if pair.old else ():
            origin = origin_of(lookup.input[1], self._old)
            if origin:
                found[origin.input] = origin.input_for
                continue
            sources = self._old.sources(lookup.input[1:2])
            named = [position for position, name in enumerate(self._old.inputs) if name in sources]
            found |= dict.fromkeys(named, np.asarray)
        return {position: convert for position, convert in found.items() if position in self._ranges}

    def _thresholds(self, widest: float) -> Iterator[AimedSet | None]:
        before, after = thresholds_of(self._old), list(map(self._as_old, thresholds_of(self._new)))
        shared = set(before) & set(after)
        differing = [each for each in (*after, *before) if each not in shared]
        # What lies behind a test that both have may differ too.
        common = [each for each in before if widest == math.inf and each in shared and not each.is_clip]
        worthwhile = [each for each in (*differing, *common) if self._inputs_for(each)]
        worthwhile = [each for each in worthwhile if abs(each.value) < widest or self._is_of_tokens(each)]
        places = dict.fromkeys((each.value, each.input, each.is_equality) for each in worthwhile)
        for value, position, is_equality in list(places)[:_MOST_THRESHOLDS]:
            yield from self._around(Threshold(value, "Equal" if is_equality else "Less", position))

    def _is_of_tokens(self, threshold: Threshold) -> bool:
        return threshold.input is not None and self._ranges[threshold.input].chooses_rows

    def _as_old(self, threshold: Threshold) -> Threshold:
        name = None if threshold.input is None else self._new.inputs[threshold.input]
        position = self._old.inputs.index(name) if name in self._old.inputs else None
        return dataclasses.replace(threshold, input=position)

    def _inputs_for(self, threshold: Threshold) -> list[int]:
        if threshold.input is not None:
            return [threshold.input] if threshold.input in self._ranges else []
        # Deeper in the graph, the usual sets lie on both sides of zero, and a value is hit only by luck.
        is_promising = abs(threshold.value) >= 1 or (threshold.value and threshold.is_equality)
        return [
            position
            for position, valid in self._ranges.items()
            if is_promising and (valid.is_data or valid.chooses_rows)
        ]

    def _around(self, threshold: Threshold) -> Iterator[AimedSet | None]:
        value, positions = threshold.value, self._inputs_for(threshold)
        subject = "values"
        if threshold.input is not None:
            subject = f'"{one_line(text_of(self._old.inputs[threshold.input]), 100)}"'
        # A float that is compared by order may fall on either side of its own value, by rounding.
        exact = [position for position in positions if threshold.is_equality or not self._ranges[position].is_real]
        yield self._filled(f"{subject} at {value:.7g}", {at: _mostly(value) for at in exact})
        for side, sign in () if threshold.is_equality else (("above", 1), ("below", -1)):
            draws = {at: functools.partial(self._ranges[at].beside, value, sign) for at in positions}
            yield self._filled(f"{subject} {side} {value:.7g}", draws, extreme=True)

    def _missing(self) -> Iterator[AimedSet]:
        """NaN is a valid value of an input that the old version tests for it."""
        origins = [origin_of(node.input[0], self._old) for node in self._old.nodes if node.op_type == "IsNaN"]
        tested = {origin.input for origin in origins if origin}
        positions = [at for at, valid in self._ranges.items() if at in tested and valid.is_real and valid.is_data]
        inputs = list(self._base)
        for position in positions:
            inputs[position] = inputs[position].copy()
            inputs[position].flat[::3] = np.nan
        if positions:
            yield AimedSet(_name("missing values (NaN)"), inputs)

    def _whole_ranges(self, widest: float) -> Iterator[AimedSet | None]:
        integers = {position: valid for position, valid in self._ranges.items() if valid.is_data and not valid.is_real}
        integers = {position: valid for position, valid in integers.items() if valid.high <= max(widest, 255)}
        yield self._filled("integers of the whole range", {at: valid.spread for at, valid in integers.items()})
        # In case the whole range overflows.
        wide = {
            at: dataclasses.replace(valid, low=max(valid.low, -(2**15)), high=2**15)
            for at, valid in integers.items()
            if valid.high > 2**16
        }
        yield self._filled("integers up to ±32,768", {at: valid.spread for at, valid in wide.items()})

    def _magnitudes(self) -> Iterator[AimedSet | None]:
        floats = [position for position, valid in self._ranges.items() if valid.is_data and valid.is_real]
        for tries, (low, high) in _MAGNITUDES.items():
            yield self._filled(tries, dict.fromkeys(floats, _between(low, high)), extreme=True)
        plain = [position for position, valid in self._ranges.items() if valid.is_data or valid.chooses_rows]
        yield self._filled("all zeros", dict.fromkeys(plain, np.zeros_like))
        yield from self._uniform_flags()

    def _uniform_flags(self) -> Iterator[AimedSet]:
        """Flags that lead to a softmax may be its mask under another name, and no mask may hide everything."""
        if not self._flags:
            return
        attended = [name for node in self._old.nodes if node.op_type == "Softmax" for name in node.input]
        masks = self._old.sources(attended)
        positions = [at for at in self._flags if self._old.inputs[at] not in masks]
        if not positions:
            return
        for word, flag in ("false", False), ("true", True):
            inputs = [np.full_like(value, flag) if at in positions else value for at, value in enumerate(self._base)]
            yield AimedSet(_name(f"all flags {word}"), inputs)

    def _sizes(self) -> Iterator[AimedSet]:
        if self._recipe:
            first_bytes = self._output_bytes + sum(value.nbytes for value in self._usual[0])
            for tries, inputs in other_sizes(self._old, self._new, self._generator, self._recipe, first_bytes):
                yield AimedSet(_name(tries), inputs)

    def _switched(self, aimed: AimedSet) -> Iterator[AimedSet]:
        """The usual sets try a switch's other branch only once."""
        for switch in self._generator.switches(self._recipe)[:_MOST_SWITCHES] if self._recipe else ():
            position = list(map(text_of, self._old.inputs)).index(switch.input)
            is_known_to_work = any(np.array_equal(usual[position].flat, [switch.value]) for usual in self._usual)
            if is_known_to_work:
                inputs = list(aimed.inputs)
                inputs[position] = np.full_like(inputs[position], switch.value)
                yield dataclasses.replace(aimed, name=f"{aimed.name}, {switch.in_words}", inputs=inputs)

    @functools.cached_property
    def _recipe(self) -> Recipe | None:
        """One that gives inputs like the usual ones. None where those weren't generated."""
        shapes = [value.shape for value in self._usual[0]]
        is_signed = any((self._base[position] < 0).any() for position, valid in self._ranges.items() if valid.is_real)
        with contextlib.suppress(Fault):
            for recipe, values in self._generator.candidates():
                if [value.shape for value in values] == shapes:
                    return dataclasses.replace(recipe, quiet=True, whole_tables=True, signed=int(is_signed))
        return None


def _name(tries: str) -> str:
    return f"aimed inputs, {tries}"


def _rows_in_words(rows: Any) -> str:
    if len(rows) > _WORST_ROWS:
        return f"the {len(rows):,} most changed rows"
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"


def _count(inputs: list[Value]) -> int:
    return sum(np.size(value) for value in inputs)


def _between(low: float, high: float) -> Draw:
    return lambda unit: low + unit * (high - low)


def _cycling(values: Any) -> Draw:
    return lambda unit: np.resize(values, unit.shape)


def _mostly(value: float) -> Draw:
    """A special value often matters only beside others. NaN is valid nowhere, so it leaves the usual value."""
    return lambda unit: np.where(np.arange(unit.size).reshape(unit.shape) % 4 == 3, np.nan, value)
