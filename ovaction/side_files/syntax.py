"""Turns the text of a side file into tables, lists and scalars."""

import ast
import json
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec
import yaml

MAX_BYTES = 64 * 2**20
_MAX_BYTES_IN_PYTHON = 2**20  # for the parsers that take seconds for each MiB

_WORDS = {"true": True, "false": False, "null": None, "~": None}
_NUMBER = re.compile(r"[-+]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})([eE][-+]?\d{1,3})?", re.ASCII)
_PBTXT_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|[{}<>\[\]]|[^\s{}<>\[\]:,;#"']+""")


class Syntax(NamedTuple):
    name: str
    parse: Callable[[str], Any]  # raises ValueError or RecursionError
    max_bytes: int = MAX_BYTES


def lines_of(text: str) -> list[str]:
    """Only line feeds and carriage returns end a line, since a token may be any other separator, or a space."""
    lines = re.split(r"\r\n?|\n", text.rstrip("\r\n"))
    return [line.rstrip(" \t") or line for line in lines]


def literal_of(text: str) -> Any:
    """A value of `metadata_props`, which exporters write as JSON, as Python or as plain text."""
    if text.lstrip().startswith(("{", "[", "(")) and len(text) <= _MAX_BYTES_IN_PYTHON:
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(text.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return _scalar(text)


def _scalar(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _WORDS.get(text.lower(), text)


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)  # the quicker by far on a large vocabulary
    except ValueError:
        return json.loads(text)  # Python writes NaN and lone surrogates, which strict JSON lacks


class _YamlLoader(yaml.BaseLoader):
    """It obeys no tag and merges no table, so a file can neither run code nor swell while it is read."""

    def construct_scalar(self, node: Any) -> Any:
        return node.value if node.style else _scalar(node.value or "null")


def _yaml(text: str) -> Any:
    try:
        documents = list(yaml.load_all(text, _YamlLoader))
    except yaml.YAMLError as error:
        raise ValueError from error
    return documents[0] if len(documents) == 1 else documents


def _pbtxt(text: str) -> dict[str, Any]:
    return _pbtxt_message(token for token in _PBTXT_TOKEN.findall(text) if not token.startswith("#"))


def _pbtxt_message(tokens: Iterator[str]) -> dict[str, Any]:
    fields: dict[str, list[Any]] = {}
    for name in tokens:
        if name in ("}", ">"):
            break
        fields.setdefault(name, []).extend(_pbtxt_values(next(tokens, ""), tokens))
    return _singles_unwrapped(fields)


def _pbtxt_values(first: str, tokens: Iterator[str]) -> list[Any]:
    if first in ("{", "<"):
        return [_pbtxt_message(tokens)]
    if first == "[":
        return [value for token in iter(lambda: next(tokens, "]"), "]") for value in _pbtxt_values(token, tokens)]
    return [first[1:-1] if first.startswith(('"', "'")) else _scalar(first)]


def _xml(text: str) -> dict[str, Any]:
    if "<!DOCTYPE" in text:
        raise ValueError  # its entities could swell
    try:
        return _element(ElementTree.fromstring(text))
    except ElementTree.ParseError as error:
        raise ValueError from error


def _element(element: ElementTree.Element) -> dict[str, Any]:
    fields: dict[str, list[Any]] = {key: [_scalar(value)] for key, value in element.attrib.items()}
    if element.tag == "layer":
        fields.pop("name", None)  # an IR's layers are numbered afresh by each conversion
    if element.text and element.text.strip():
        fields["#text"] = [_scalar(element.text.strip())]
    for child in element:
        content = _element(child)
        fields.setdefault(child.tag, []).append(content["value"] if content.keys() == {"value"} else content)
    return _singles_unwrapped(fields)


def _singles_unwrapped(fields: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


TEXT = Syntax("text", lines_of)
BY_SUFFIX = {
    "json": Syntax("JSON", _json),
    "yaml": Syntax("YAML", _yaml, _MAX_BYTES_IN_PYTHON),
    "yml": Syntax("YAML", _yaml, _MAX_BYTES_IN_PYTHON),
    "toml": Syntax("TOML", tomllib.loads, _MAX_BYTES_IN_PYTHON),
    "pbtxt": Syntax("pbtxt", _pbtxt, 4 * _MAX_BYTES_IN_PYTHON),
    "xml": Syntax("XML", _xml, 4 * _MAX_BYTES_IN_PYTHON),
}
