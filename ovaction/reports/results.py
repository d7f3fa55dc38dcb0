"""`results.json`: strict JSON with one model a line, so that it can be read with diff and grep."""

import re
import sys
from typing import Any

import msgspec

from ovaction.records.runs import Judged, Run

_FIRST = dict.fromkeys(("id", "device", "precision", "verdict"))
# msgspec writes an infinite float as null, which would not read back as a float.
_OVERFLOWED = re.compile(rb'("(?:largest_error|magnitude|rtol|atol)":)null')
_LARGEST = rb"\g<1>" + repr(sys.float_info.max).encode()


def render_results(run: Run) -> bytes:
    parts = [b"{"]
    for key, value in msgspec.structs.asdict(run).items():
        parts.append(b'\n  "%s": ' % key.encode())
        if key == "models":
            parts += _one_a_line([_id_first(model) for model in value], b"  ")
        elif key == "coverage":
            parts.append(b"{")
            for name, entries in msgspec.structs.asdict(value).items():
                parts += [b'\n    "%s": ' % name.encode(), *_one_a_line(list(map(to_json, entries)), b"    "), b","]
            parts[-1] = b"\n  }"
        elif key in ("parts", "unfinished_ids", "notes", "warnings", "alerts", "weakened", "removed"):
            parts += _one_a_line(list(map(to_json, value)), b"  ")
        else:
            parts.append(msgspec.json.format(to_json(value), indent=0))
        parts.append(b",")
    parts[-1] = b"\n}\n"
    return b"".join(parts)


def _id_first(model: Judged) -> bytes:
    return _OVERFLOWED.sub(_LARGEST, to_json(_FIRST | msgspec.structs.asdict(model)))


def _one_a_line(entries: list[bytes], indent: bytes) -> list[bytes]:
    if not entries:
        return [b"[]"]
    separator = b",\n  " + indent
    parts = [part for entry in entries for part in (separator, entry)]
    parts[0] = b"[\n  " + indent
    return [*parts, b"\n" + indent + b"]"]


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # A file name or an argument that isn't UTF-8 holds lone surrogates.
        return msgspec.json.encode(_spelt_out(msgspec.to_builtins(value)))


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spelt_out(key): _spelt_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt_out(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
