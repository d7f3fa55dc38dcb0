"""Lists a model's samples with their labels, whatever files they come in."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ovaction.config.plan import Settings
from ovaction.config.tables import BadRow, Row, rows_of
from ovaction.models import AUDIO_SUFFIXES, IMAGE_SUFFIXES, Model
from ovaction.records.results import Port
from ovaction.sources.content import head_of, is_lfs_pointer
from ovaction.text import counted, first_few, one_line
from ovaction.worker.cases.samples.arrays import count_rows, opened_arrays
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.reading import name_of, reading
from ovaction.worker.model.values import fits

FOLDER = "folder"
MAX_SAMPLES = 1_000_000


def has_raw_samples(model: Model, settings: Settings, inputs: Sequence[Port] = ()) -> bool:
    """Whether there is any but an .npz without labels that is one set of inputs."""
    paths = _sample_files(model)
    if paths and (settings.labels or model.scorer):
        return True
    return any(not _is_npz(path) or _has_rows(path, inputs) for path in paths)


def texts_of(model: Model) -> list[str]:
    """The lines of its .txt files, and the column `text` of its tables."""
    tables = [path for path in _sample_files(model) if not (_is_npz(path) or _is_medium(path))]
    rows = (row for path in tables for _, row in _rows(path, model.name_of_sample(path)))
    return [row["text"] for row in rows if isinstance(row.get("text"), str) and row["text"].strip()]


def samples_of(model: Model, labels: str | None, inputs: Sequence[Port]) -> Iterator[Sample]:
    """Streamed. Raises a Fault at a file whose rows or labels can't be made out."""
    listed, count = set(model.listed_samples), 0
    for path in _sample_files(model):
        name = one_line(model.name_of_sample(path))
        if _is_medium(path):
            samples = iter([_labelled(name, {}, path, labels, path)])
        elif _is_npz(path):
            samples = _array_samples(path, name, labels, inputs)
        else:
            samples = _table_samples(path, name, labels, listed)
        for sample in samples:
            count += 1
            if count > MAX_SAMPLES:
                raise bad_data(f"{sample.name} is past the limit of {MAX_SAMPLES:,} samples. Use fewer.")
            yield sample
    if model.samples and not count:
        names = first_few([model.name_of_sample(path) for path in model.samples], 3)
        raise bad_data(f"There is no sample in {names}. Add some, or correct the glob.", "there is no sample")


def _sample_files(model: Model) -> list[str]:
    """A wide glob matches test data too."""
    shipped = set(model.data.files)
    return [path for path in model.samples if path not in shipped]


def _is_npz(path: str) -> bool:
    return path.lower().endswith(".npz")


def _is_medium(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES + AUDIO_SUFFIXES)


def _has_rows(path: str, inputs: Sequence[Port]) -> bool:
    """Of an .npz that doesn't fit the model as one set."""
    try:
        with opened_arrays(path, path) as arrays:
            shapes = {port.name: arrays[port.name].shape for port in inputs if port.name in arrays}
    except Fault:
        return False
    if len(shapes) < len(inputs) or all(port.shape is None or fits(shapes[port.name], port.shape) for port in inputs):
        return False
    return (count_rows(shapes, inputs) or 0) > 1


def _rows(path: str, name: str) -> Iterator[Row]:
    with reading(name, path, "UTF-8 text", 'Save it as UTF-8, which in Excel is "CSV UTF-8".'):
        if is_lfs_pointer(head_of(path)):
            raise ValueError("it is a pointer")
        try:
            yield from rows_of(path)
        except BadRow as error:
            raise bad_data(f"{name} {error}", "a table can't be read") from None


def _table_samples(path: str, name: str, labels: str | None, listed: set[str]) -> Iterator[Sample]:
    for number, row in _rows(path, name):
        where, file = f"{name} line {number}", None
        if "file_name" in row:
            file = os.path.normpath(
                os.path.join(os.path.dirname(path), str(row["file_name"]).strip().replace("\\", "/"))
            )
            if file not in listed or not _is_medium(file):
                problem = f'names "{row["file_name"]}", which is no image or sound inside the source'
                raise bad_data(f"{where} {problem}. Give its path from the table.", "a table names a bad file")
            where += f" ({one_line(row['file_name'])})"
        yield _labelled(where, row, file, labels, file or path)


def _array_samples(path: str, name: str, labels: str | None, inputs: Sequence[Port]) -> Iterator[Sample]:
    with opened_arrays(path, name) as arrays:
        key = _label_key(name, arrays, labels, "array") if labels and labels != FOLDER else None
        # Such an array needs pickle, which matters only if it is to be used.
        plain = {each: array for each, array in arrays.items() if not array.dtype.hasobject}
        for needed in (key, *(port.name for port in inputs)):
            if needed in arrays.keys() - plain.keys():
                raise ValueError(f'"{needed}" holds Python objects')
        count = count_rows({each: array.shape for each, array in plain.items() if each != key}, inputs)
        if count is None or count == 1:
            yield _labelled(name, {each: array.whole() for each, array in plain.items()}, None, labels, path)
            return
        if key and plain[key].shape[:1] != (count,):
            problem = f'has {counted(count, "row")} of inputs, but "{key}" has the shape {plain[key].shape}'
            raise bad_data(f"{name} {problem}. Give each row one label.", "the labels don't match the rows")
        columns = {each: array.rows() for each, array in plain.items() if array.shape[:1] == (count,)}
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            yield _labelled(f"{name} row {index}", dict(zip(columns, values, strict=True)), None, labels, path)


def _labelled(name: str, fields: dict[str, Any], path: str | None, labels: str | None, lies_in: str) -> Sample:
    if labels is None:
        return Sample(name, fields, path)
    if labels == FOLDER:
        return Sample(name, fields, path, name_of(os.path.dirname(lies_in)))
    if not fields:
        fix = f'For the name of its folder, write labels = "{FOLDER}"; else list the files in a table, under file_name.'
        raise bad_data(f'labels = "{labels}" names a column, but {name} is in no table. {fix}', "there are no labels")
    label = fields.pop(_label_key(name, fields, labels, "column"))
    if label is None or (isinstance(label, str) and not label.strip()):
        raise bad_data(f'{name} has nothing under "{labels}". Label it, or remove it.', "a sample has no label")
    if isinstance(label, np.ndarray) and label.size == 1:
        label = label.item()
    return Sample(name, fields, path, label.decode(errors="replace") if isinstance(label, bytes) else label, labels)


def _label_key(name: str, keys: Collection[str], labels: str, kind: str) -> str:
    if labels not in keys:
        has = first_few(list(keys), 12, '"{}"'.format)
        message = f'{name} has no {kind} "{labels}", only {has}. Set labels to the one with the right answers.'
        raise bad_data(message, "there are no labels")
    return labels
