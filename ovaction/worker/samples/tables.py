"""Reads the rows of a .csv, a .jsonl or a .txt, one at a time."""

import csv
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ovaction.sources.content import head_of, is_lfs_pointer
from ovaction.text import counted
from ovaction.worker.cases.datasets import bad_data
from ovaction.worker.faults import Fault
from ovaction.worker.samples.sample import reading

MAX_LINE = 2**24  # characters

Row = tuple[int, dict[str, Any]]  # its line's number, and its values by column


def rows_of(path: str, name: str) -> Iterator[Row]:
    """A line of a .txt is a row with the one column `text`. Empty rows are left out."""
    read = {".csv": _csv_rows, ".jsonl": _json_rows, ".txt": _text_rows}[os.path.splitext(path)[1].lower()]
    with reading(name, path, "UTF-8 text", 'Save it as UTF-8, which in Excel is "CSV UTF-8".'):
        if is_lfs_pointer(head_of(path)):
            raise ValueError("it is a pointer")
        with open(path, encoding="utf-8-sig", newline="") as file:
            yield from read(_lines(file, name), name)


def _lines(file: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise _bad_row(name, number, f"is over the limit of {MAX_LINE:,} characters. Put one sample on each line.")
        if "\0" in line:
            raise ValueError("it holds zero bytes, as UTF-16 does")
        yield line


def _text_rows(lines: Iterable[str], name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, {"text": line.rstrip("\r\n")}


def _json_rows(lines: Iterable[str], name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = error.msg if isinstance(error, json.JSONDecodeError) else "too deep or too long"
            raise _bad_row(name, number, f"is not JSON ({problem}). Put one whole object on each line.") from None
        if not isinstance(row, dict):
            raise _bad_row(name, number, 'is not an object. Write each sample as {"column": value}.')
        yield number, row


def _csv_rows(lines: Iterator[str], name: str) -> Iterator[Row]:
    first = next(lines, "")
    csv.field_size_limit(MAX_LINE)
    # Excel separates with semicolons wherever a comma is the decimal mark.
    reader = csv.reader(itertools.chain([first], lines), delimiter=max(",;\t", key=first.count), strict=True)
    filled = (cells for cells in reader if any(map(str.strip, cells)))
    try:
        header = _header(next(filled, []), name, reader.line_num)
        for cells in filled:
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                problem = (
                    f"has {counted(len(cells), 'cell')}, but the first row names {counted(len(header), 'column')}."
                )
                fix = "Start the file with the names of the columns, and quote a cell that holds a separator."
                raise _bad_row(name, reader.line_num, f"{problem} {fix}")
            # pandas writes its index as a column without a name.
            yield reader.line_num, {column: cell for column, cell in zip(header, cells, strict=False) if column}
    except csv.Error as error:
        raise _bad_row(name, reader.line_num, f"is not CSV ({error}). Double each quote within a cell.") from None


def _header(cells: list[str], name: str, number: int) -> list[str]:
    header = [cell.strip() for cell in cells]
    while header and not header[-1]:
        header.pop()
    named = [column for column in header if column]
    if named != [str(position) for position in range(len(named))] and all(map(is_number, named)):
        raise _bad_row(name, number, "holds numbers. Start the file with a row that names the columns.")
    for column, count in Counter(named).items():
        if count > 1:
            raise _bad_row(name, number, f'names {count} columns "{column}". Give each its own name.')
    return header


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _bad_row(name: str, number: int, problem: str) -> Fault:
    return bad_data(f"{name} line {number} {problem}", "a table can't be read")
