"""The accepted results, and finding in them what a model was, also where the model has moved."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Self

from ovaction.errors import ConfigError
from ovaction.gate.entries import Entry, Key, entry_of_judged
from ovaction.records.runs import Run
from ovaction.records.terms import Record


class Baseline(Record, frozen=True):
    format: int
    openvino: str | None
    cpu: str
    models: tuple[Entry, ...]

    def by_key(self) -> dict[Key, Entry]:
        return {entry.key: entry for entry in self.models}


def baseline_from(run: Run) -> Baseline:
    _require_whole_run(run)
    entries = sorted(map(entry_of_judged, run.models), key=lambda entry: entry.key)
    return Baseline(run.format, run.environment.openvino, run.environment.cpu, tuple(entries))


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


class History:
    def __init__(self, entries: Mapping[Key, Entry], place: str, gone: Collection[Entry] = ()) -> None:
        """`place` starts a sentence about the entries. `gone` are those whose ids no model has now."""
        self.place, self._entries = place, entries
        self.predecessors: Mapping[str, str] = {}  # the id of each new model's earlier version, where that is known
        self._ids = {entry.id for entry in entries.values()}
        self._gone: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in gone:
            if entry.digest:
                self._gone[entry.digest, entry.device, entry.precision].append(entry)

    @classmethod
    def of_baseline(cls, entries: Collection[Entry], present_ids: Collection[str]) -> Self:
        present = set(present_ids)
        gone = [entry for entry in entries if entry.id not in present]
        return cls({entry.key: entry for entry in entries}, "In the baseline", gone)

    def before(self, after: Entry) -> Entry | None:
        earlier_id = self.predecessors.get(after.id, after.id)
        entry = self._entries.get((earlier_id, after.device, after.precision)) or self._moved(after)
        return None if entry is None or entry.status == "skipped" else entry

    def lacks(self, model_id: str) -> bool:
        """Whether it knows models, and this one on no device."""
        return bool(self._ids) and model_id not in self._ids

    def _moved(self, after: Entry) -> Entry | None:
        same_model = self._gone.get((after.digest, after.device, after.precision), [])
        same_data = [entry for entry in same_model if entry.data == after.data]
        return next(iter(same_data or same_model), None)
