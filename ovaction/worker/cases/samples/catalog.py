"""Lists a model's samples with their labels, whatever files they come in."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.config.plan import Settings
from ovaction.models import AUDIO_SUFFIXES, IMAGE_SUFFIXES, Model
from ovaction.records.results import Port
from ovaction.text import counted, first_few, one_line
from ovaction.worker.cases.samples.arrays import count_rows, opened_arrays
from ovaction.worker.cases.samples.labels import Labeller
from ovaction.worker.cases.samples.rows import column_named, rows_in, text_column
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.values import fits

MAX_SAMPLES = 1_000_000


def has_raw_samples(model: Model, settings: Settings, inputs: Sequence[Port] = ()) -> bool:
    """Whether there is any but an .npz without labels that is one set of inputs."""
    paths = _sample_files(model)
    if paths and (settings.labels or model.scorer):
        return True
    return any(not _is_npz(path) or _has_rows(path, inputs) for path in paths)


def texts_of(model: Model) -> list[str]:
    """The lines of its .txt files, and the text of its tables. Raises a Fault."""
    texts = []
    for path in (path for path in _sample_files(model) if not (_is_npz(path) or _is_medium(path))):
        name, column = model.name_of_sample(path), None
        for number, row in rows_in(path, name):
            column = column or text_column(row, f"{name} line {number}")
            texts.append(row.get(column or "text"))
        if column is None:
            raise bad_data(f"{name} holds no text. Put each text on a line, or under text.", "there is no sample")
    return [text for text in texts if isinstance(text, str) and text.strip()]


def samples_of(
    model: Model, labels: str | None, inputs: Sequence[Port], group_by: str | None = None
) -> Iterator[Sample]:
    """Streamed. Raises a Fault at a file whose rows or labels can't be made out."""
    listed, count, labeller = set(model.listed_samples), 0, Labeller(model, labels)
    for path in _sample_files(model):
        name = one_line(model.name_of_sample(path))
        if _is_medium(path):
            samples = iter([labeller(Sample(name, {}, path), path)])
        elif _is_npz(path):
            samples = _array_samples(path, name, labeller, inputs)
        else:
            samples = _table_samples(path, name, labeller, listed, inputs)
        for sample in samples:
            count += 1
            if count > MAX_SAMPLES:
                raise bad_data(f"{sample.name} is past the limit of {MAX_SAMPLES:,} samples. Use fewer.")
            yield _with_group(sample, group_by) if group_by else sample
    if model.samples and not count:
        names = first_few([model.name_of_sample(path) for path in model.samples], 3)
        raise bad_data(f"There is no sample in {names}. Add some, or correct the glob.", "there is no sample")
    if count:
        labeller.refuse_if_none(sample.name)


def _with_group(sample: Sample, group_by: str) -> Sample:
    column = column_named(group_by, sample.fields)
    if column is None:
        has = first_few(list(sample.fields), 12, '"{}"'.format) or "none"
        raise bad_data(
            f'{sample.name} has no column "{group_by}" for group-by. Its columns: {has}.', "there are no groups"
        )
    group = one_line(str(sample.fields[column]).strip(), 100)
    return replace(sample, group=group if any(map(str.isalpha, group)) else f"{column} = {group}")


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


def _table_samples(
    path: str, name: str, labeller: Labeller, listed: set[str], inputs: Sequence[Port]
) -> Iterator[Sample]:
    names: dict[str, str] | None = None
    for number, row in rows_in(path, name):
        where, file = f"{name} line {number}", None
        if "file_name" in row:
            file = os.path.normpath(
                os.path.join(os.path.dirname(path), str(row["file_name"]).strip().replace("\\", "/"))
            )
            if file not in listed or not _is_medium(file):
                problem = f'names "{row["file_name"]}", which is no image or sound inside the source'
                raise bad_data(f"{where} {problem}. Give its path from the table.", "a table names a bad file")
            where += f" ({one_line(row['file_name'])})"
        sample = labeller(Sample(where, row, file), file or path)
        names = _new_names(sample, inputs) if names is None else names
        yield replace(sample, fields={names.get(key, key): cell for key, cell in row.items()}) if names else sample


def _new_names(first: Sample, inputs: Sequence[Port]) -> dict[str, str]:
    """For a table's columns that fill an input whose name they have in another case, or that hold its only text."""
    columns = {port.name: column_named(port.name, first.fields) for port in inputs}
    takes_text = any("ids" in port.name or "token" in port.name or port.dtype == "string" for port in inputs)
    if takes_text and not (first.path or any(columns.values())):
        columns = {"text": text_column(first.fields, first.name)}
    return {column: name for name, column in columns.items() if column and column != name}


def _array_samples(path: str, name: str, labeller: Labeller, inputs: Sequence[Port]) -> Iterator[Sample]:
    with opened_arrays(path, name) as arrays:
        key = labeller.key_in(name, arrays)
        # Such an array needs pickle, which matters only if it is to be used.
        plain = {each: array for each, array in arrays.items() if not array.dtype.hasobject}
        for needed in (key, *(port.name for port in inputs)):
            if needed in arrays.keys() - plain.keys():
                raise ValueError(f'"{needed}" holds Python objects')
        count = count_rows({each: array.shape for each, array in plain.items() if each != key}, inputs)
        if count is None or count == 1:
            yield labeller(Sample(name, {each: array.whole() for each, array in plain.items()}), path)
            return
        if key and plain[key].shape[:1] != (count,):
            problem = f'has {counted(count, "row")} of inputs, but "{key}" has the shape {plain[key].shape}'
            raise bad_data(f"{name} {problem}. Give each row one label.", "the labels don't match the rows")
        columns = {each: array.rows() for each, array in plain.items() if array.shape[:1] == (count,)}
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            yield labeller(Sample(f"{name} row {index}", dict(zip(columns, values, strict=True))), path)
