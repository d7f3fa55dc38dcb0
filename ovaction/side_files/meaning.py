"""A side file's meaning: its content in one spelling, without what each export writes anew.

Accept tokens and baselines hold meanings, so a change of the spelling here makes their models `changed`.
"""

import gc
import hashlib
import json
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from operator import eq, itemgetter
from pathlib import Path
from typing import Any

from ovaction.side_files.revised import REVISED, as_jinja_reads, is_template, is_tokenizer_graph, revised
from ovaction.side_files.summary import METADATA, Meaning, digest_of, is_numbered, noun_for, opaque, summary_of
from ovaction.side_files.syntax import BY_SUFFIX, MAX_BYTES, TEXT, literal_of
from ovaction.trouble import stop_for_trouble

MAX_DEPTH = 40

# At any depth: who exported it, from where, and in which precision the source was kept.
_EXPORTERS_KEY = re.compile(
    r".*_version|_?name_or_path|_commit_hash|_from_model_config|_attn_implementation.*|torch_dtype"
    r"|(tokenizer|special_tokens_map|vocab|merges)_file|onnx\.(infer|quant\..*)|pkg\..*",
    re.IGNORECASE,
)
# At the top, and only with a digit in the value, since each is an ordinary word too.
_STAMP_KEY = re.compile(r"(.*[-_ .])?(version|date|datetime|timestamp)|(created|exported)([-_ ]?(at|on))?", re.I)
# Of a model's own metadata, and of the metadata.yaml that repeats it.
_CREDIT_KEY = re.compile(
    r"(model_)?(author|license|description|url)|docs|comment|maintainer|producer.*|converted_from|args",
    re.IGNORECASE,
)
# What later releases of the tokenizers library write out, and earlier ones leave unsaid.
_DEFAULTS = {
    "byte_fallback": False,
    "fuse_unk": False,
    "ignore_merges": False,
    "use_regex": True,
    "continuing_subword_prefix": "",
    "end_of_word_suffix": "",
}
_PLAIN = (str, bool)  # these have one spelling
_TOKEN_FLAGS = ("lstrip", "rstrip", "single_word")


def summaries_of(paths: Mapping[str, str], metadata: Mapping[str, str]) -> dict[str, Meaning]:
    """Of a model's side files and its own metadata, by name."""
    meanings = {name: meaning_of_file(name, path) for name, path in sorted(paths.items())}
    own = meaning_of_metadata(metadata)
    if own:
        meanings[METADATA] = own
    summaries = {name: summary_of(meaning) for name, meaning in meanings.items()}
    digests = {name: digest_of(revised(name, meanings[name])) for name in filter(is_tokenizer_graph, paths)}
    for name in filter(is_template, paths):
        if isinstance(meanings[name], list):
            content = Path(paths[name]).read_bytes()
            digests[name] = digest_of(as_jinja_reads(content.decode(json.detect_encoding(content))))
    return summaries | {REVISED: dict(sorted(digests.items()))} if digests else summaries


def meaning_of_file(name: str, path: str) -> Meaning:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return opaque("no regular file", "")
        with open(path, "rb") as file:
            if status.st_size > MAX_BYTES:
                return opaque("too large to read", hashlib.file_digest(file, "sha256").hexdigest())
            with _collector_paused():
                return meaning_of(name, file.read())
    except OSError as error:
        stop_for_trouble(error, f"reading {path}")
        return opaque("unreadable", "")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A tokenizer has a million lists and no cycle, and searching them again and again would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def meaning_of(name: str, content: bytes) -> Meaning:
    """What can't be parsed means its bytes."""
    file_name = name.rpartition("/")[2].lower()
    stem, _, suffix = file_name.rpartition(".")
    syntax = BY_SUFFIX.get(suffix, TEXT)

    def its_bytes(kind: str) -> Meaning:
        return opaque(kind, hashlib.sha256(content).hexdigest())

    if len(content) > syntax.max_bytes:
        return its_bytes("too large to read")
    try:
        text = content.decode(json.detect_encoding(content))
        if "\0" in text:
            return its_bytes("binary")
        if text.startswith("version https://git-lfs"):
            return its_bytes("a Git LFS pointer")
        parsed = syntax.parse(text)
        if stem == "merges" and syntax is TEXT and parsed[0].startswith("#version"):
            del parsed[0]
        return _Speller(len(content)).of_file(parsed, stem)
    except (ValueError, RecursionError):
        return its_bytes("binary" if syntax is TEXT else f"unreadable as {syntax.name}")


def meaning_of_metadata(metadata: Mapping[str, str]) -> Meaning:
    speller = _Speller(sum(map(len, metadata.values())) + len(metadata))
    try:
        return speller.of_file({key: literal_of(text) for key, text in metadata.items()}, "metadata")
    except ValueError:
        return opaque("too deep to read", hashlib.sha256(ascii(sorted(metadata.items())).encode()).hexdigest())


class _Speller:
    """Raises ValueError for a file that is too deep, or that YAML's aliases make far larger than its text."""

    def __init__(self, size: int) -> None:
        self._values_left = 10 * size + 100

    def of_file(self, parsed: Any, stem: str) -> Meaning:
        if isinstance(parsed, dict) and not _is_vocabulary(parsed, stem):
            parsed = {key: value for key, value in parsed.items() if not _is_incidental(str(key), value, stem)}
        return self._spelt(parsed, stem, 0)

    def _spelt(self, value: Any, key: str, depth: int) -> Meaning:
        if not isinstance(value, dict | list | tuple):
            return _scalar(value)
        self._values_left -= len(value)
        if depth > MAX_DEPTH or self._values_left < 0:
            raise ValueError
        respelt = _respelt(value, key)
        if isinstance(respelt, str):
            return respelt
        if not isinstance(respelt, dict):
            if _types_in(respelt) <= {str}:
                return list(respelt)
            if _are_pairs(respelt, str, float):  # a Unigram tokenizer's tokens, with their scores
                return [[token, _scalar(score)] for token, score in respelt]
            return [item if isinstance(item, str) else self._spelt(item, "", depth + 1) for item in respelt]
        table = {str(name): item for name, item in respelt.items()}
        if not is_numbered(table):
            table = {name: item for name, item in table.items() if _matters(name, item)}
        table = {
            name: item if type(item) in _PLAIN else self._spelt(item, name, depth + 1) for name, item in table.items()
        }
        counts_up = table and all(str(position) in table for position in range(len(table)))
        return [table[str(position)] for position in range(len(table))] if counts_up else table


def _respelt(value: Any, key: str) -> Any:
    """What tokenizers and class names have several spellings for."""
    if not isinstance(value, dict):
        if key == "merges" and _are_pairs(value, str, str):
            return list(map(" ".join, value))
        if key == "merges":
            return [" ".join(map(str, pair)) if _is_pair_of_texts(pair) else pair for pair in value]
        if key == "added_tokens" and all(isinstance(token, dict) and "id" in token for token in value):
            return {_scalar(token["id"]): token | {"id": None} for token in value}
        return value
    if noun_for(key) and _types_in(value.values()) == {int} and all(map(eq, value.values(), count())):
        return list(value)  # a vocabulary in the order of its numbers, as most are saved
    if _is_vocabulary(value, key):
        return {number: name for name, number in value.items()}
    is_plain_token = isinstance(value.get("content"), str) and not any(map(value.get, _TOKEN_FLAGS))
    return value["content"] if key.endswith("_token") and is_plain_token else value


def _types_in(values: Iterable[Any]) -> set[type]:
    return set(map(type, values))


def _are_pairs(values: Any, first: type, second: type) -> bool:
    """It runs no Python code for each value, as there may be a million."""
    if _types_in(values) != {list} or set(map(len, values)) != {2}:
        return False
    return _types_in(map(itemgetter(0), values)) == {first} and _types_in(map(itemgetter(1), values)) == {second}


def _is_pair_of_texts(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and all(isinstance(part, str) for part in pair)


def _is_vocabulary(table: dict[Any, Any], key: str) -> bool:
    """Names, each with a number of its own."""
    numbers = table.values()
    if not noun_for(key) or not _types_in(numbers) <= {int}:
        return False
    return len(set(numbers)) == len(table)


def _matters(key: str, value: Any) -> bool:
    is_default = key in _DEFAULTS and ascii(value) == ascii(_DEFAULTS[key])
    is_exporters = type(value) is not int and _EXPORTERS_KEY.fullmatch(key)
    return not (value is None or is_default or is_exporters)


def _is_incidental(key: str, value: Any, stem: str) -> bool:
    if _STAMP_KEY.fullmatch(key) and not isinstance(value, dict | list):
        return any(map(str.isdigit, str(value)))
    if stem == "metadata":
        return bool(_CREDIT_KEY.fullmatch(key))
    return (stem, key) == ("config", "dtype")  # the later name of torch_dtype


def _scalar(value: Any) -> Meaning:
    if type(value) is float and abs(value) < 2**63 and not value.is_integer():
        return float(f"{value:.7g}")
    if value is None or isinstance(value, str | bool):
        return value
    if not isinstance(value, int | float):
        return ascii(sorted(map(ascii, value))) if isinstance(value, set) else str(value)
    if abs(value) < 2**63 and value == int(value):
        return int(value)
    if not abs(value) < math.inf or abs(value) > 1e300:
        return str(value)
    # A float32 has seven digits, and some exporters pass their numbers through one.
    return float(f"{value:.7g}")
