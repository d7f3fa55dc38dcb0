"""Makes one version's inputs of any sample."""

import contextlib
import functools
import itertools
import json
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from ovaction.config.schema import InputRule
from ovaction.config.values import Preprocess
from ovaction.models import IMAGE_SUFFIXES
from ovaction.records.results import Port
from ovaction.text import counted, first_few, one_line, shape_in_words
from ovaction.worker.cases.generate.inputs import ruled_array
from ovaction.worker.cases.samples.arrays import fitted, keys_for, shape_for
from ovaction.worker.cases.samples.audio import AudioInputs
from ovaction.worker.cases.samples.detectors import LAYOUTS, Shapes, layout_of, likely_layouts, usual_rule
from ovaction.worker.cases.samples.images import ImageInputs, fixed_size
from ovaction.worker.cases.samples.pictures import Framing, Placement, Size, decoded, framed, placement_of
from ovaction.worker.cases.samples.rows import column_named
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.cases.samples.text import TextInputs, has_text
from ovaction.worker.drivers.calls import Feed
from ovaction.worker.faults import Fault, bad_data, unless_faulty
from ovaction.worker.model.graph import fed_inputs
from ovaction.worker.model.values import Value, converted, fits
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.runtimes.version import Version

Pixels = Callable[[Sample, Framing], Value]


def is_picture(sample: Sample) -> bool:
    return (sample.path or "").lower().endswith(IMAGE_SUFFIXES)


def pixels_of(sample: Sample, framing: Framing) -> Value:
    return framed(decoded(sample), framing, sample)


class Preparer:
    def __init__(self, version: Version, scorer: Scorer | None, other: Version | None = None) -> None:
        """`other` has the side files and the rule that this version lacks."""
        self.side_files = SideFiles(version, other)
        self.scorer, self._group_by = scorer if scorer and scorer.prepares else None, version.settings.group_by
        self._all_ports = version.interface.inputs
        rules, declared = version.settings.inputs, zip(self._all_ports, fed_inputs(version.graph), strict=True)
        ruled = {port.name: _ruled(rules[port.name], port, value) for port, value in declared if port.name in rules}
        # A rule fills what samples don't, such as a threshold. Rules for all inputs are meant for generated sets.
        self.ruled = {name: value for name, value in ruled.items() if value is not None}
        self.ruled = {} if len(self.ruled) == len(self._all_ports) or self.scorer else self.ruled
        self._ports = [port for port in self._all_ports if port.name not in self.ruled or _comes_with_text(port)]
        self._own_rules = [version.settings.preprocess]
        if other and not version.settings.preprocess:
            self._own_rules.append(other.settings.preprocess)
        self._ruled_layouts = version.settings.layout, other.settings.layout if other else None
        self._shapes = {port.name: port.shape or () for port in version.interface.outputs}

    def __call__(self, sample: Sample, pixels: Pixels = pixels_of) -> Feed:
        """Raises a Fault. Any thread may call it."""
        values = dict(zip((port.name for port in self._ports), self._values(sample, pixels), strict=True))
        inputs, copies = [], 1
        for port in self._all_ports:
            if port.name not in values:
                values[port.name] = (
                    _cell(sample, port.name, port) if port.name in sample.fields else self.ruled[port.name]
                )
            array = fitted(values[port.name], port, sample.name)
            if port.shape and not fits(array.shape, port.shape):
                copies = int(port.shape[0])
                array = np.repeat(array, copies, axis=0)
            inputs.append(array)
        return Feed(inputs, copies)

    def rows(self, samples: Sequence[Sample]) -> list[Value] | None:
        """Each input for rows of numbers, made at once. None where anything about them needs a closer look."""
        first, ports = samples[0], self._ports
        is_alike = len({(sample.path, *sample.fields) for sample in samples}) == 1
        if not is_alike or self.scorer or self.ruled or first.path or "text" in first.fields:
            return None
        try:
            model, keys = self(first), keys_for(ports, first.fields)
            columns = [[key] for key in keys] if keys else [self._feature_columns(first)]
            inputs = [_stacked(samples, *pair) for pair in zip(columns, model.inputs, strict=True)]
        except (Fault, TypeError, ValueError, OverflowError):
            return None
        return inputs if model.copies == 1 else None

    def takes_rows_like(self, other: "Preparer") -> bool:
        return (self._ports, self._group_by) == (other._ports, other._group_by) and not (self.ruled or other.ruled)

    @functools.cached_property
    def layouts(self) -> list[str]:
        """Those of a detector that its declared outputs may have."""
        if not any(len(port.shape or ()) == 4 for port in self._ports):
            return []
        return likely_layouts(self._shapes, self.side_files, fixed_size(self._ports))

    def layout_for(self, shapes: Shapes, frame: Size | None) -> str:
        return layout_of(shapes, self.side_files, frame, *self._ruled_layouts)

    @functools.cached_property
    def rules(self) -> list[Preprocess | None]:
        """For images, in the order in which they are tried. The last resort is what a detector's layout implies."""
        ruled, usual = self._ruled_layouts[0], None
        with unless_faulty():
            if ruled or self.layouts:
                layout = ruled if ruled in LAYOUTS else self.layout_for(self._shapes, fixed_size(self._ports))
                usual = usual_rule(str(layout), self._own_rules[-1])
        return [*self._own_rules, *([usual] if usual else [])]

    @functools.cached_property
    def images(self) -> ImageInputs:
        ways = itertools.product(self.rules, self.side_files.in_turn)
        try:
            return _first_that_works([functools.partial(ImageInputs, self._ports, files, rule) for rule, files in ways])
        except Fault as fault:
            if fault.rule and (self._ruled_layouts[0] or self.layouts):
                self.layout_for(self._shapes, fixed_size(self._ports))  # the layout is the shorter rule to ask for
            raise

    def placement_of(self, size: Size) -> Placement:
        return placement_of(size, self.images.inner_framing)

    @functools.cached_property
    def _audio(self) -> AudioInputs:
        return AudioInputs(self._ports, self.side_files)

    @functools.cached_property
    def text(self) -> TextInputs:
        return TextInputs(self._ports, self.side_files)

    def _values(self, sample: Sample, pixels: Pixels) -> list[Value]:
        ports, fields = self._ports, sample.fields
        if self.scorer:
            return self.scorer.prepare(sample, self.side_files, [port.name for port in ports])
        if is_picture(sample):
            return self.images(pixels(sample, self.images.framing))
        if sample.path:
            return self._audio(sample)
        takes_text = len(ports) == 1 and ports[0].dtype == "string"
        if has_text(sample, self.side_files) and not all(port.name in fields for port in ports):
            return [np.array(fields["text"], object)] if takes_text and "text" in fields else self.text(sample)
        keys = keys_for(ports, fields)
        if keys:
            return [_cell(sample, key, port) for key, port in zip(keys, ports, strict=True)]
        return [np.array([_cell(sample, column, ports[0], is_single=True) for column in self._feature_columns(sample)])]

    def _feature_columns(self, sample: Sample) -> list[str]:
        ports, columns = self._ports, [column for column in sample.fields if column not in self.ruled]
        if self._group_by and shape_for((len(columns),), ports[0]) is None:
            columns = [column for column in columns if column != column_named(self._group_by, columns)]
        has = first_few(columns, 8, '"{}"'.format) or "none"
        if len(ports) != 1 or any(isinstance(value, np.ndarray) for value in sample.fields.values()):
            lacking = next((port.name for port in ports if port.name not in columns), "")
            message = f'{sample.name} has nothing for the input "{lacking}". Its columns or keys: {has}.'
            raise bad_data(f"{message} Name one as each input, or text, or file_name.", "a sample lacks an input")
        port = ports[0]
        if shape_for((len(columns),), port) is None:
            problem = f'has {counted(len(columns), "column")} of features ({has}), but the input "{port.name}"'
            fix = "Remove the others, and name the right answers' column in labels. Text goes under text."
            message = f"{sample.name} {problem} takes {shape_in_words(port.shape or ())}. {fix}"
            raise bad_data(message, "a table has the wrong number of features")
        return columns


def _stacked(samples: Sequence[Sample], columns: list[str], like: Value) -> Value:
    """Each sample's values for one input, in the type and shape of `like`. Raises a ValueError or a TypeError."""
    cells = list(map(operator.itemgetter(*columns), map(operator.attrgetter("fields"), samples)))
    cells = list(itertools.chain.from_iterable(cells)) if columns[1:] else cells
    values = np.stack(cells) if isinstance(cells[0], np.ndarray) else _floats(cells)
    # A float would round a large integer.
    is_exact = like.dtype.kind == "f" or values.dtype.kind != "f" or np.abs(values).max() < 2**53
    result = converted(values, like.dtype) if is_exact and like.ndim else None
    if result is None:
        raise ValueError
    return result.reshape(len(samples), *like.shape)


def _floats(cells: list[Any]) -> Value:
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except (TypeError, ValueError):
        return np.array([float(cell) if cell != "" and cell is not None else math.nan for cell in cells])


def _ruled(rule: InputRule, port: Port, declared: onnx.ValueInfoProto) -> Value | None:
    """None where the rule leaves the values open."""
    whole = ruled_array(rule, declared)
    if whole is not None or rule.value is None:
        return whole
    shape = (
        rule.shape if rule.shape is not None else [size if isinstance(size, int) else 1 for size in port.shape or ()]
    )
    return np.full(shape, rule.value)


def _comes_with_text(port: Port) -> bool:
    return port.name in ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def _first_that_works(ways: list[Callable[[], ImageInputs]]) -> ImageInputs:
    for way in ways[:-1]:
        with contextlib.suppress(Fault):
            return way()
    return ways[-1]()


def _cell(sample: Sample, column: str, port: Port, is_single: bool = False) -> Any:
    """A number, or a list of them, which a .csv spells as JSON does."""
    value = sample.fields[column]
    if isinstance(value, np.ndarray):
        return value
    if port.dtype == "string":
        return np.array(value, str).astype(object)
    if "float" in port.dtype and (value is None or (isinstance(value, str) and not value.strip())):
        return np.asarray(math.nan)  # as pandas writes a missing value
    try:
        array = np.asarray(_parsed(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or (is_single and array.ndim):
        problem = f'has "{one_line(str(value), 40)}" under "{column}", which is no number'
        fix = "Write numbers as 1234.5. Text goes under text, and a path under file_name."
        raise bad_data(f"{sample.name} {problem}. {fix}", "a cell is no number")
    return array


def _parsed(text: str) -> Any:
    try:
        # Not as a float first, which would round a large integer.
        return json.loads(text.lower())
    except ValueError:
        return float(text)
