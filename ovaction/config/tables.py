"""Reads the rows of a .csv, a .jsonl or a .txt, one at a time."""

import csv
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ovaction.text import counted

MAX_LINE = 2**24  # characters
_USUAL_COLUMNS = {"text", "text_pair", "file_name"}
_FORMULA_STARTS = ("=", "+", "-", "@", "'")

Row = tuple[int, dict[str, Any]]  # its line's number, and its values by column


class BadRow(ValueError):
    """Its text completes a sentence that starts with the file's name."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number} {problem}")


def rows_of(path: str) -> Iterator[Row]:
    """A line of a .txt is a row with the one column `text`. Empty rows are left out. Raises OSError or ValueError."""
    read = {".csv": _csv_rows, ".jsonl": _json_rows, ".txt": _text_rows}[os.path.splitext(path)[1].lower()]
    with open(path, encoding="utf-8-sig", newline="") as file:
        names: dict[str, str] | None = None
        for number, row in read(_lines(file)):
            names = _usual_names(row) if names is None else names
            yield number, {names.get(column, column): cell for column, cell in row.items()} if names else row


def _usual_names(row: dict[str, Any]) -> dict[str, str]:
    """For the columns that have a meaning of their own, and are spelt in another case."""
    return {column: column.lower() for column in row if column.lower() in _USUAL_COLUMNS - row.keys()}


def as_text_cell(text: str) -> str:
    """A spreadsheet would take it for a formula, unless it starts with an apostrophe."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not is_number(text) else text


def from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA_STARTS) else cell


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise BadRow(number, f"is over the limit of {MAX_LINE:,} characters. Put one sample on each line.")
        if "\0" in line:
            raise ValueError("it holds zero bytes, as UTF-16 does")
        yield line


def _text_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, {"text": line.rstrip("\r\n")}


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    first: dict[str, Any] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = error.msg if isinstance(error, json.JSONDecodeError) else "too deep or too long"
            raise BadRow(number, f"is not JSON ({problem}). Put one whole object on each line.") from None
        if not isinstance(row, dict):
            raise BadRow(number, 'is not an object. Write each sample as {"column": value}.')
        # Features go by their order, which JSON doesn't promise.
        first = first or row.copy()
        yield number, {column: row[column] for column in first if column in row} | row


def _csv_rows(lines: Iterator[str]) -> Iterator[Row]:
    first = next(lines, "")
    csv.field_size_limit(MAX_LINE)
    # Excel separates with semicolons wherever a comma is the decimal mark.
    delimiter = max(",;\t", key=first.count)
    is_hint = first.strip("\r\n") == f"sep={delimiter}"  # as files that are made for Excel start
    reader = csv.reader(itertools.chain(["" if is_hint else first], lines), delimiter=delimiter, strict=True)
    filled = (cells for cells in reader if any(map(str.strip, cells)))
    try:
        header = _header(next(filled, []), reader.line_num)
        for cells in filled:
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                problem = (
                    f"has {counted(len(cells), 'cell')}, but the first row names {counted(len(header), 'column')}."
                )
                fix = "Start the file with the names of the columns, and quote a cell that holds a separator."
                raise BadRow(reader.line_num, f"{problem} {fix}")
            # pandas writes its index as a column without a name.
            yield reader.line_num, {column: cell for column, cell in zip(header, cells, strict=False) if column}
    except csv.Error as error:
        raise BadRow(reader.line_num, f"is not CSV ({error}). Double each quote within a cell.") from None


def _header(cells: list[str], number: int) -> list[str]:
    header = [cell.strip() for cell in cells]
    while header and not header[-1]:
        header.pop()
    named = [column for column in header if column]
    if named != [str(position) for position in range(len(named))] and all(map(is_number, named)):
        raise BadRow(number, "holds numbers. Start the file with a row that names the columns.")
    for column, count in Counter(named).items():
        if count > 1:
            raise BadRow(number, f'names {count} columns "{column}". Give each its own name.')
    return header


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
