"""The baseline and `results.json` as files. What an older format lacks is made up for here, and nowhere else."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ovaction.config.rules import rule_text
from ovaction.errors import ConfigError
from ovaction.files import decode_versioned, read_limited
from ovaction.gate.baseline import Baseline
from ovaction.gate.entries import Entry
from ovaction.records.runs import FORMAT, Environment, Judged, Run

MAX_BASELINE_BYTES = 100 * 2**20
_BASELINE_FIX = (
    'To write it, run the models with --no-baseline (in the Action, "no-baseline: true", and download the results), '
    "then: ovaction baseline ovaction-report --to FILE"
)
_FORMAT_1_NOTE = (
    "The baseline has format 1, which lists no checks, so every failure of a model that passed then counts. To write "
    "it again, run with --no-baseline, then: ovaction baseline ovaction-report --to FILE"
)
_FORMAT_2_NOTE = (
    "The baseline has format 2, so side files such as tokenizers and class names were not compared. "
    "Write it again with `ovaction baseline`."
)


def parse_results(content: bytes, name: str, fix: str) -> Run:
    run = decode_versioned(content, Run, FORMAT, name, fix)
    return _with_messages(run, str.removesuffix)


def results_as_stored(run: Run) -> Run:
    """In the file, a message ends with the rule that it leads up to."""
    return _with_messages(run, str.__add__)


def _with_messages(run: Run, edit: Callable[[str, str], str]) -> Run:
    def edited(model: Judged) -> Judged:
        return replace(model, message=edit(model.message, "\n" + rule_text(model.id, model.rule)))

    return replace(run, models=tuple(edited(model) if model.rule else model for model in run.models))


def load_baseline(path: Path) -> Baseline:
    return parse_baseline(read_limited(path, MAX_BASELINE_BYTES, _BASELINE_FIX), str(path))


def parse_baseline(content: bytes, name: str) -> Baseline:
    stored = decode_versioned(_without_since(content), Baseline, FORMAT, f"The baseline {name}", _BASELINE_FIX)
    baseline = replace(stored, models=tuple(_migrated(entry, stored.format) for entry in stored.models))
    entries = baseline.by_key()
    for entry in baseline.models:
        if entries[entry.key] != entry:
            raise ConfigError(f'The baseline {name} lists "{entry.id}" twice, with different results. {_BASELINE_FIX}')
    return baseline


def _without_since(content: bytes) -> bytes:
    """Formats 2 and 3 date some checks. Within a string, a quote has a backslash before it, so only the key matches."""
    return re.sub(rb',\s*"since"\s*:\s*\d+|(?<=\{)\s*"since"\s*:\s*\d+\s*,', b"", content)


def _migrated(entry: Entry, file_format: int) -> Entry:
    knows_side_files = file_format >= 3 and entry.digest
    return replace(
        entry, id=unicodedata.normalize("NFC", entry.id), side_files=entry.side_files if knows_side_files else None
    )


def notes_on(baseline: Baseline, environment: Environment, models: Iterable[Judged]) -> list[str]:
    notes = []
    if baseline.openvino != environment.openvino:
        notes.append(f"The baseline is from OpenVINO {baseline.openvino}; this run used {environment.openvino}.")
    if baseline.cpu != environment.cpu:
        notes.append(f"The baseline is from another CPU ({baseline.cpu}); this run used {environment.cpu}.")
    if baseline.format == 1:
        notes.append(_FORMAT_1_NOTE)
    elif baseline.format == 2 and any(model.side_files for model in models):
        notes.append(_FORMAT_2_NOTE)
    return notes


def encode_baseline(baseline: Baseline) -> bytes:
    """JSON with a line for each model, interface, side file and check, so that a diff shows just what changed."""
    head = "".join(f'  "{key}": {_line(getattr(baseline, key))},\n' for key in ("format", "openvino", "cpu"))
    models = ",\n".join(map(_lines_of, baseline.models))
    return f'{{\n{head}  "models": [\n{models}\n  ]\n}}\n'.encode()


def _lines_of(entry: Entry) -> str:
    outline = _line(replace(entry, interface=None, checks=(), side_files={}))
    parts = [outline.removesuffix("}")]
    if entry.interface:
        parts.append(f'"interface": {_line(entry.interface)}')
    if entry.side_files:
        files = ",\n".join(f"       {_line(name)}: {_line(summary)}" for name, summary in entry.side_files.items())
        parts.append(f'"side_files": {{\n{files}\n     }}')
    if entry.checks:
        checks = ",\n".join(f"       {_line(check)}" for check in entry.checks)
        parts.append(f'"checks": [\n{checks}\n     ]')
    return "    " + ",\n     ".join(parts) + "}"


def _line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
