"""The rows of a table of samples or labels, with its columns found as people name them."""

from collections.abc import Collection, Iterator
from typing import Any

from ovaction.config.tables import BadRow, Row, is_number, rows_of
from ovaction.sources.content import head_of, is_lfs_pointer
from ovaction.text import first_few
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import reading


def rows_in(path: str, name: str) -> Iterator[Row]:
    """Raises a Fault."""
    with reading(name, path, "UTF-8 text", 'Save it as UTF-8, which in Excel is "CSV UTF-8".'):
        if is_lfs_pointer(head_of(path)):
            raise ValueError("it is a pointer")
        try:
            yield from rows_of(path)
        except BadRow as error:
            raise bad_data(f"{name} {error}", "a table can't be read") from None


def column_named(name: str, columns: Collection[str]) -> str | None:
    """In whatever case, where none is spelt exactly so."""
    if name in columns:
        return name
    return next((column for column in columns if column.casefold() == name.casefold()), None)


def text_column(row: dict[str, Any], where: str) -> str | None:
    """The column `text`, or else the only one that holds words. None where the row holds no text."""
    if "text" in row:
        return "text"
    if column_named("messages", row):
        fix = "Render each with the tokenizer's apply_chat_template, and put the result under text."
        raise bad_data(f"{where} holds chat messages, which are not read. {fix}", "the samples are chat messages")
    words = [column for column, cell in row.items() if isinstance(cell, str) and _holds_words(cell)]
    if words[1:]:
        columns, fix = first_few(words, 4, '"{}"'.format), "Name the model's text, and a second one text_pair."
        raise bad_data(f"{where} has text under {columns}. {fix}", "a table has several texts")
    return words[0] if words else None


def _holds_words(cell: str) -> bool:
    return bool(cell.strip()) and not is_number(cell) and not cell.lstrip().startswith("[")
