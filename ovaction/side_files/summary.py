"""The short form of a meaning that results and baselines keep. Its large parts give way to a count and a digest."""

import hashlib
import json
import re
from typing import Any

from ovaction.text import printable

# Tables with text for keys, lists, and scalars that JSON can hold.
Meaning = Any

METADATA = "metadata_props"  # the name under which a model's own metadata counts as a side file
IR_METADATA = "rt_info"  # what reports call that of an IR

MAX_SUMMARY_CHARACTERS = 6000
_LEAST_ROOM = 300  # for a table to be kept key by key
_MOST_KEYS = 200

DIGEST, ENTRIES, KIND = "#digest", "#entries", "#kind"

_NOUNS = {
    "merge": re.compile(r"merges"),
    "token": re.compile(r"vocab(ulary)?|(.*_)?tokens(_decoder)?|(.*_)?dict"),
    "class": re.compile(r"id2label|label2id|names|.*(labels|label_map|classes|class_names|synset).*"),
}


def noun_for(key: str) -> str | None:
    """What the entries are, under a key or in a file of this name."""
    return next((noun for noun, pattern in _NOUNS.items() if pattern.fullmatch(key)), None)


def is_numbered(table: dict[str, Meaning]) -> bool:
    return bool(table) and all(key.isdecimal() and len(key) < 19 for key in table)


def digest_of(meaning: Meaning) -> str:
    if is_abridged(meaning):
        return str(meaning[DIGEST])
    return hashlib.sha256(_as_text(meaning).encode()).hexdigest()[:16]


def opaque(kind: str, digest: str) -> Meaning:
    """For a file of which only the bytes are known. `kind` completes "The file is …"."""
    return {KIND: kind, DIGEST: digest[:16]}


def is_abridged(meaning: Meaning) -> bool:
    return isinstance(meaning, dict) and meaning.keys() in ({DIGEST, ENTRIES}, {DIGEST, KIND})


def summary_of(meaning: Meaning, room: int = MAX_SUMMARY_CHARACTERS) -> Meaning:
    if _count_within(meaning, room) <= room and len(_as_text(meaning)) <= room:
        return _printable(meaning)
    if isinstance(meaning, str):
        return opaque("a long text", digest_of(meaning))
    if isinstance(meaning, dict) and len(meaning) <= _MOST_KEYS and room >= _LEAST_ROOM and not is_numbered(meaning):
        parts = {printable(key): summary_of(meaning[key], room // 3) for key in sorted(meaning)}
        if len(_as_text(parts)) <= room:
            return parts
    return {ENTRIES: len(meaning), DIGEST: digest_of(meaning)}


def _count_within(meaning: Meaning, most: int) -> int:
    """How many values it holds, or any number over `most`. Each takes a character, and counting spares the writing."""
    count, pending = 0, [meaning]
    while pending and count <= most:
        part = pending.pop()
        if isinstance(part, dict | list):
            count += len(part)
            pending += part.values() if isinstance(part, dict) else part
    return count


def _printable(meaning: Meaning) -> Meaning:
    if isinstance(meaning, dict):
        return {printable(key): _printable(meaning[key]) for key in sorted(meaning)}
    if isinstance(meaning, list):
        return [_printable(part) for part in meaning]
    return printable(meaning) if isinstance(meaning, str) else meaning


def _as_text(meaning: Meaning) -> str:
    return json.dumps(meaning, sort_keys=True, separators=(",", ":"), check_circular=False)
