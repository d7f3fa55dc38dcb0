"""Tolerances that lie beside a model: ONNX's `data.json` and ONNX Runtime's `config.txt`.

Other programs use both names, so a file that mentions no tolerance is none of ours, whatever else it holds.
"""

import hashlib
import json
import os
import re
import stat
from typing import Any

import msgspec

from ovaction.config.values import InputRule, Tolerance, portable_rules
from ovaction.records.checks import Bound, GeneratedInputs, RecordedSet
from ovaction.text import one_line

RECORDED_FORMAT = 2
MAX_TOLERANCE_FILE_BYTES = 4 * 2**20

# Keys in lower case, with only their letters.
_SPELLINGS = {
    **dict.fromkeys(("rtol", "reltol", "relativetolerance", "relativepersampletolerance"), "rtol"),
    **dict.fromkeys(("atol", "abstol", "absolutetolerance", "persampletolerance"), "atol"),
}
_LOOKS_LIKE_TOLERANCE = re.compile(r"tolerance|(?<![a-z])(?:[ra]|rel|abs)?[_ -]?tol(?![a-z])", re.IGNORECASE)
_KEY_AND_VALUE = re.compile(r"[\s\"'-]*([a-z][\w -]*?)[\"']?(?:\s*[:=]\s*|\s+(?=[-+.\d])|$)(.*)", re.IGNORECASE)
_JSON_KEY = re.compile(r"""(?:^|[{,])[ \t]{0,40}["']?(\w[\w -]{0,40})["']? ?[:=]""", re.MULTILINE)


class Recorded(msgspec.Struct, frozen=True):
    """What `ovaction record` adds to `data.json`."""

    format: int
    outputs: dict[str, Bound | None]  # an output that is missing here is exact; None is not comparable
    generated: GeneratedInputs | None = None
    precision: str | None = None  # what the bounds were measured for
    sets: dict[str, RecordedSet] = {}  # by name; one that is missing here is held to `outputs`
    rules: str | None = None  # the `rules_digest` of the input rules that it followed

    @property
    def loosest(self) -> tuple[float | None, float | None]:
        """One rtol and one atol for all outputs, as ONNX's own tools read them."""
        by_set = [self.outputs, *(recorded.outputs or {} for recorded in self.sets.values())]
        bounds = [bound for outputs in by_set for bound in outputs.values() if bound]
        return max((bound.rtol for bound in bounds), default=None), max((bound.atol for bound in bounds), default=None)


class ToleranceFile(msgspec.Struct):
    tolerances: dict[str, float] = {}  # rtol and atol, where it sets them
    recorded: Recorded | None = None
    warnings: list[str] = []
    problem: str | None = None


def rules_digest(rules: dict[str, InputRule]) -> str:
    return hashlib.sha256(msgspec.json.encode(portable_rules(rules), order="sorted")).hexdigest()[:16]


def read_tolerances(path: str) -> ToleranceFile:
    name = os.path.basename(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is not a regular file")
        if status.st_size > MAX_TOLERANCE_FILE_BYTES:
            limit = f"{MAX_TOLERANCE_FILE_BYTES // 2**20} MiB"
            return ToleranceFile(warnings=[f"{name} is over {limit}, so it was not searched for tolerances."])
        with open(path, "rb") as file:
            return parse_tolerances(name, file.read())
    except OSError as error:
        return ToleranceFile(problem=_not_understood(name, error.strerror))


def parse_tolerances(name: str, content: bytes) -> ToleranceFile:
    # PowerShell writes UTF-16. The keys and numbers are ASCII, so no other byte matters.
    text = content.decode(json.detect_encoding(content), errors="replace")
    if text.startswith("version https://git-lfs"):
        return ToleranceFile(
            warnings=[f"{name} is a Git LFS pointer, so its tolerances are unknown. Run git lfs pull."]
        )
    if not text.strip():
        return ToleranceFile(warnings=[f"{name} is empty, as a failed write leaves a file. Restore or remove it."])
    found = ToleranceFile()
    try:
        entries = _json_entries(name, text, found) if name.lower().endswith(".json") else _line_entries(text)
        for key, value in entries:
            _add(found, name, key, value)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        return ToleranceFile(problem=_not_understood(name, error))
    return found


def _json_entries(name: str, text: str, found: ToleranceFile) -> list[tuple[str, Any]]:
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        keys = [_letters(key) for key in _JSON_KEY.findall(text)]
        if any(key in _SPELLINGS or key == "ovaction" for key in keys):
            raise ValueError(f"it is not JSON ({error})") from None
        return []
    table = table if isinstance(table, dict) else {"": table}
    if table.get("ovaction") is not None:
        found.recorded = _recorded(table.pop("ovaction"))
    nested = json.dumps([value for value in table.values() if isinstance(value, dict | list)])
    if any(_letters(key) in _SPELLINGS for key in _JSON_KEY.findall(nested)):
        found.warnings.append(f"A tolerance inside a table or list of {name} was not read. Move it to the top level.")
    return list(table.items())


def _recorded(table: object) -> Recorded:
    format_number = table.get("format") if isinstance(table, dict) else None
    if isinstance(format_number, int) and format_number > RECORDED_FORMAT:
        raise ValueError(f"it has format {format_number}, which needs a newer ovaction")
    return msgspec.convert(table, Recorded, strict=False)


def _line_entries(text: str) -> list[tuple[str, Any]]:
    entries = []
    for line in filter(_LOOKS_LIKE_TOLERANCE.search, text.splitlines()):
        without_comment = re.split(r"#|//|;", line.strip()[:200], maxsplit=1)[0].strip()
        pair = _KEY_AND_VALUE.fullmatch(without_comment)
        key, value = pair.groups() if pair else (without_comment, "")
        entries.append((key, value.strip("\"', \t")))
    return entries


def _add(found: ToleranceFile, name: str, key: str, value: Any) -> None:
    meaning = _SPELLINGS.get(_letters(key))
    if meaning is None:
        if _LOOKS_LIKE_TOLERANCE.search(key) and not found.warnings:
            found.warnings.append(f'"{one_line(key, 60)}" in {name} was not read as a tolerance. Write rtol or atol.')
        return
    if value is None:
        return
    number = _number(key, value)
    if found.tolerances.get(meaning, number) != number and not found.warnings:
        found.warnings.append(f"{name} sets {meaning} more than once, and the last counts. Remove the others.")
    found.tolerances[meaning] = number


def _number(key: str, value: Any) -> float:
    try:
        return msgspec.convert(float(value) if isinstance(value, str) else value, Tolerance)
    except (ValueError, msgspec.ValidationError):
        raise ValueError(f'its {key} is "{one_line(str(value), 60)}", not a number like 0.001 or 1e-3') from None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _not_understood(name: str, problem: object) -> str:
    return f"{name} can't be understood: {problem}. Correct or remove it."
