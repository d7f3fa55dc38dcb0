"""The baseline file, and finding in it what a model was, also where the model has moved."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from ovaction.errors import ConfigError
from ovaction.files import decode_versioned, read_limited
from ovaction.gate.entries import Entry, Key, entry_of_judged
from ovaction.records.runs import Environment, Run
from ovaction.records.terms import Record

BASELINE_FORMAT = 2
MAX_BASELINE_BYTES = 100 * 2**20
_FIX = (
    'To write it, run the models with --no-baseline (in the Action, "no-baseline: true", and download the results), '
    "then: ovaction baseline ovaction-report --to FILE"
)
_FORMAT_1_NOTE = (
    "The baseline has format 1, with one status for each model. Write it again with `ovaction baseline`, and the gate "
    "will also compare each check, the size of known errors, the bounds and the interface, and follow moved models."
)


class Baseline(Record, frozen=True):
    format: int
    openvino: str | None
    cpu: str
    models: tuple[Entry, ...]

    def by_key(self) -> dict[Key, Entry]:
        return {entry.key: entry for entry in self.models}

    def notes_for(self, environment: Environment) -> list[str]:
        notes = []
        if self.openvino != environment.openvino:
            notes.append(f"The baseline is from OpenVINO {self.openvino}; this run used {environment.openvino}.")
        if self.cpu != environment.cpu:
            notes.append(f"The baseline is from another CPU ({self.cpu}); this run used {environment.cpu}.")
        if self.format == 1:
            notes.append(_FORMAT_1_NOTE)
        return notes


def baseline_from(run: Run) -> Baseline:
    _require_whole_run(run)
    entries = sorted(map(entry_of_judged, run.models), key=lambda entry: entry.key)
    # Results of format 1 lack what format 2 adds.
    written_format = 1 if run.format == 1 else BASELINE_FORMAT
    return Baseline(written_format, run.environment.openvino, run.environment.cpu, tuple(entries))


def _require_whole_run(run: Run) -> None:
    if not run.complete:
        raise ConfigError("These results are from a cancelled run. Run it to the end, then write the baseline.")
    if run.mode != "run":
        raise ConfigError("These results are from `ovaction validate`. A baseline needs those of `ovaction run`.")
    if run.shard and run.shard.count > 1:
        raise ConfigError("These results are from one shard. Join all of them with `ovaction merge` first.")
    if run.backend:
        raise ConfigError(f"These results are from the backend {run.backend}. A baseline needs those of OpenVINO.")
    if any(model.unchanged for model in run.models):
        raise ConfigError(
            "These results are from a run with --against, which didn't run the models that are unchanged. "
            'Run without it (--against "" sets the config\'s aside), then write the baseline.'
        )


def encode_baseline(baseline: Baseline) -> bytes:
    """JSON with a line for each model, interface and check, so that a diff shows just what changed."""
    head = "".join(f'  "{key}": {_line(getattr(baseline, key))},\n' for key in ("format", "openvino", "cpu"))
    models = ",\n".join(map(_lines_of, baseline.models))
    return f'{{\n{head}  "models": [\n{models}\n  ]\n}}\n'.encode()


def _lines_of(entry: Entry) -> str:
    outline = _line(replace(entry, interface=None, checks=()))
    parts = [outline.removesuffix("}")]
    if entry.interface:
        parts.append(f'"interface": {_line(entry.interface)}')
    if entry.checks:
        checks = ",\n".join(f"       {_line(check)}" for check in entry.checks)
        parts.append(f'"checks": [\n{checks}\n     ]')
    return "    " + ",\n     ".join(parts) + "}"


def _line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def parse_baseline(content: bytes, name: str) -> Baseline:
    stored = decode_versioned(content, Baseline, BASELINE_FORMAT, f"The baseline {name}", _FIX)
    baseline = replace(stored, models=tuple(map(_with_composed_accents, stored.models)))
    entries = baseline.by_key()
    for entry in baseline.models:
        if entries[entry.key] != entry:
            raise ConfigError(f'The baseline {name} lists "{entry.id}" twice, with different results. {_FIX}')
    return baseline


def _with_composed_accents(entry: Entry) -> Entry:
    return entry if entry.id.isascii() else replace(entry, id=unicodedata.normalize("NFC", entry.id))


def load_baseline(path: Path) -> Baseline:
    return parse_baseline(read_limited(path, MAX_BASELINE_BYTES, _FIX), str(path))


class History:
    def __init__(
        self, entries: Mapping[Key, Entry], place: str, gone: Collection[Entry] = (), one_core: bool = False
    ) -> None:
        """`place` starts a sentence about the entries. `gone` are those whose ids no model has now."""
        self.place = place
        self._entries, self._one_core = entries, one_core
        self._gone: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in gone:
            if entry.is_detailed:
                self._gone[entry.digest, entry.device, entry.precision].append(entry)

    @classmethod
    def of_baseline(cls, baseline: Baseline | None, present_ids: Collection[str], one_core: bool = False) -> Self:
        entries = baseline.by_key() if baseline else {}
        present = set(present_ids)
        gone = [entry for entry in entries.values() if entry.id not in present]
        return cls(entries, "In the baseline", gone, one_core)

    def before(self, after: Entry) -> Entry | None:
        entry = self._entries.get(after.key) or self._moved(after)
        if entry is None or entry.status == "skipped":
            return None
        if self._one_core and not entry.is_detailed and (entry.reason, after.reason) == ("mismatch", "execute-error"):
            # On one core, the release that wrote format 1 got garbage in place of a run-time error.
            return replace(entry, stage=after.stage, reason=after.reason)
        return entry

    def _moved(self, after: Entry) -> Entry | None:
        same_model = self._gone.get((after.digest, after.device, after.precision), [])
        same_data = [entry for entry in same_model if entry.data == after.data]
        return next(iter(same_data or same_model), None)
