"""Finds each sample's label: in its folder's name, in a column, or in files of labels."""

import os
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ovaction.config.tables import from_text_cell
from ovaction.models import TABLE_SUFFIXES, Model
from ovaction.text import first_few, one_line
from ovaction.worker.cases.samples.annotations import Annotations, annotations_in
from ovaction.worker.cases.samples.rows import column_named, rows_in
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import name_of

FOLDER = "folder"


class Labeller:
    def __init__(self, model: Model, labels: str | None) -> None:
        self._labels, self._files = labels, model.label_files
        self._from_files: Callable[[Sample], Any] | None = None
        self.found = 0

    def __call__(self, sample: Sample, lies_in: str) -> Sample:
        """`lies_in` is the file that holds the sample. One whose label is empty or isn't listed has none."""
        if self._labels is None:
            return sample
        column = column_named(self._labels, sample.fields)
        if self._labels == FOLDER:
            label, column = name_of(os.path.dirname(lies_in)), None
        elif column is None and self._files:
            self._from_files = self._from_files or _reader_of(self._files)
            label = self._from_files(sample)
        else:
            label = _plain(sample.fields.pop(column or self.column_in(sample.name, sample.fields, "column")))
        self.found += label is not None
        sample.label, sample.label_column = label, self._labels if column else "label"
        return sample

    def column_in(self, name: str, columns: Collection[str], kind: str) -> str:
        column = column_named(self._labels or "", columns)
        if column is not None:
            return column
        if not columns:
            fix = f'For its folder\'s name, write labels = "{FOLDER}"; else give a path, or list the files in a table.'
            problem = f'labels = "{self._labels}" is no file or folder, and {name} is in no table'
            raise bad_data(f"{problem}. {fix}", "there are no labels")
        has = first_few(list(columns), 12, '"{}"'.format)
        message = f'{name} has no {kind} "{self._labels}", only {has}. Set labels to the one with the right answers.'
        raise bad_data(message, "there are no labels")

    def key_in(self, name: str, keys: Collection[str]) -> str | None:
        """The array of an .npz that holds the labels, if one does."""
        if self._labels in (None, FOLDER) or (self._files and column_named(self._labels or "", keys) is None):
            return None
        return self.column_in(name, keys, "array")

    def refuse_if_none(self, example: str) -> None:
        if isinstance(self._from_files, Annotations) and not self._from_files.taken:
            has = f'It has labels for "{self._from_files.example}"' if self._from_files.example else "It has no files"
            fix = f"{has}, and an image is {example}. Give both the same name and subfolders."
            raise bad_data(f'labels = "{self._labels}" fits no image. {fix}', "the labels fit no image")
        if self._labels and not self.found:
            fix = f'Fill them in; a table of labels names each sample under file_name, such as "{example}".'
            raise bad_data(f'labels = "{self._labels}" gives no sample a label. {fix}', "there are no labels")


def _plain(label: Any) -> Any:
    if isinstance(label, np.ndarray) and label.size == 1:
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    return None if isinstance(label, str) and not label.strip() else label


def _reader_of(files: tuple[str, ...]) -> Callable[[Sample], Any]:
    if len(files) == 1 and files[0].lower().endswith(TABLE_SUFFIXES):
        return _LabelTable(files[0])
    annotations = annotations_in(files)
    if annotations is None:
        problem = f"The labels in {one_line(name_of(files[0]))} are in no known format"
        fix = "Give a table of file_name and label, one JSON file of COCO's, or a folder of YOLO's, VOC's or PNG masks."
        raise bad_data(f"{problem}. {fix}", "the labels can't be read")
    return annotations


class _LabelTable:
    """Knows a sample by its name in the reports, by its path from the table, or by its file's name."""

    def __init__(self, path: str) -> None:
        self._folder, name = os.path.dirname(path), name_of(path)
        self._labels: dict[str, Any] = {}
        for number, row in rows_in(path, name):
            column = column_named("label", row)
            if "file_name" not in row or column is None:
                raise bad_data(f"{name} needs the columns file_name and label.", "the labels can't be read")
            key, label = from_text_cell(str(row["file_name"]).strip()).replace("\\", "/"), _plain(row[column])
            label = from_text_cell(label) if isinstance(label, str) else label
            if label is not None and self._labels.setdefault(key, label) != label:
                raise bad_data(
                    f'{name} line {number} gives "{key}" a second label. Keep one.', "a sample has two labels"
                )

    def __call__(self, sample: Sample) -> Any:
        by_path = (os.path.relpath(sample.path, self._folder), name_of(sample.path)) if sample.path else ()
        return next((self._labels[key] for key in (sample.name, *by_path) if key in self._labels), None)
