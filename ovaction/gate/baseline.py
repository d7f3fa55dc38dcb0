"""The baseline: what each model did in a run that was accepted."""

from pathlib import Path

import msgspec

from ovaction.errors import ConfigError
from ovaction.files import decode_versioned, read_limited
from ovaction.records.runs import Environment, Run
from ovaction.records.terms import Precision, Reason, Record, Stage, Status

BASELINE_FORMAT = 1
MAX_BASELINE_BYTES = 100 * 2**20
_FIX = "Write it with: ovaction baseline ovaction-report/results.json --to FILE"

Key = tuple[str, str, Precision]


class Entry(Record, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    device: str
    precision: Precision
    status: Status
    stage: Stage
    reason: Reason | None = None
    data: str | None = None  # a digest of the test data, by which a change to it shows

    @property
    def key(self) -> Key:
        return self.id, self.device, self.precision


class Baseline(Record, frozen=True):
    format: int
    openvino: str | None
    cpu: str
    models: tuple[Entry, ...]

    def by_key(self) -> dict[Key, Entry]:
        return {entry.key: entry for entry in self.models}

    def differences_from(self, environment: Environment) -> list[str]:
        notes = []
        if self.openvino != environment.openvino:
            notes.append(f"The baseline is from OpenVINO {self.openvino}; this run used {environment.openvino}.")
        if self.cpu != environment.cpu:
            notes.append(f"The baseline is from another CPU ({self.cpu}); this run used {environment.cpu}.")
        return notes


def baseline_from(run: Run) -> Baseline:
    if not run.complete:
        raise ConfigError("These results are from a cancelled run. Run it to the end, then write the baseline.")
    if run.mode != "run":
        raise ConfigError("These results are from `ovaction validate`. A baseline needs those of `ovaction run`.")
    if run.shard and run.shard.count > 1:
        raise ConfigError("These results are from one shard. Join all of them with `ovaction merge` first.")
    entries = [Entry(m.id, m.device, m.precision, m.status, m.stage, m.reason, m.data_digest) for m in run.models]
    entries.sort(key=lambda entry: entry.key)
    return Baseline(BASELINE_FORMAT, run.environment.openvino, run.environment.cpu, tuple(entries))


def encode_baseline(baseline: Baseline) -> bytes:
    """JSON with one model a line, so that a diff shows just the models that changed."""

    def line(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    head = "".join(f'  "{key}": {line(getattr(baseline, key))},\n' for key in ("format", "openvino", "cpu"))
    models = ",\n".join(f"    {line(entry)}" for entry in baseline.models)
    return f'{{\n{head}  "models": [\n{models}\n  ]\n}}\n'.encode()


def parse_baseline(content: bytes, name: str) -> Baseline:
    baseline = decode_versioned(content, Baseline, BASELINE_FORMAT, f"The baseline {name}", _FIX)
    entries = baseline.by_key()
    for entry in baseline.models:
        if entries[entry.key] != entry:
            raise ConfigError(f'The baseline {name} lists "{entry.id}" twice, with different results. {_FIX}')
    return baseline


def load_baseline(path: Path) -> Baseline:
    return parse_baseline(read_limited(path, MAX_BASELINE_BYTES, _FIX), str(path))
