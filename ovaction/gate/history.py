"""Finds the entry that says what a model was, also where the model has moved."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Self

from msgspec.structs import replace

from ovaction.gate.baseline import Baseline
from ovaction.gate.entries import Entry, Key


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
