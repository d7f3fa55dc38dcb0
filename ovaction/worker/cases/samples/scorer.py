"""The user's own Python, which scores a sample and may prepare it."""

import copy
import sys
import threading
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ovaction.text import first_few, one_line
from ovaction.worker.cases.samples.rows import column_named
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data, fault_of_foreign_code
from ovaction.worker.model.reading import name_of
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

_MODULE = "ovaction_scorer"


class Watched(Mapping[str, Any]):
    """Notes what a scorer looks at, since its score covers nothing else."""

    def __init__(self, values: Mapping[str, Any], seen: set[str]) -> None:
        self._values, self._seen = values, seen

    def __getitem__(self, key: str | int) -> Any:
        """By name, or by position as runtimes give outputs."""
        name = list(self._values)[key] if isinstance(key, int) else column_named(key, self._values)
        if name is None:
            raise KeyError(f"{key!r} is none of: {first_few(list(self._values), 12)}")
        self._seen.add(name)
        return self._values[name]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Scorer:
    """Its functions are never called at the same time. Each call raises a Fault."""

    def __init__(self, path: str) -> None:
        self._path, self._turn = path, threading.Lock()
        # Not imported, which would write bytecode into the user's folder. A dataclass looks for its module by name.
        self._module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
        self._module.__file__ = path
        self._call("", lambda: exec(compile(Path(path).read_bytes(), path, "exec"), self._module.__dict__))
        if not callable(getattr(self._module, "score", None)):
            raise bad_data(f"The scorer {name_of(path)} has no function score(outputs, sample). Define it.")
        self.prepares = hasattr(self._module, "prepare")

    def prepare(self, sample: Sample, side_files: SideFiles, names: list[str]) -> list[Value]:
        """In the order of the inputs' names."""

        def inputs() -> list[Value]:
            made = self._module.prepare(_as_mapping(sample, side_files))
            if isinstance(made, np.ndarray):
                made = [made]
            if isinstance(made, Mapping):
                made = [made[name] for name in names if name in made]
            if not isinstance(made, list | tuple) or len(made) != len(names):
                raise TypeError(f"prepare must return a dict with an array for each of: {', '.join(names)}")
            return [np.asarray(value) for value in made]

        prepared: list[Value] = self._call(f", preparing {sample.name},", inputs)
        return prepared

    def score(self, outputs: Watched, sample: Sample, side_files: SideFiles) -> float:

        def number() -> float:
            value = self._module.score(outputs, _as_mapping(sample, side_files))
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
                raise TypeError(f"score must return one number, not {one_line(repr(value), 60)}")
            return float(np.asarray(value).item())

        score: float = self._call(f", scoring {sample.name},", number)
        return score

    def _call(self, doing: str, function: Any) -> Any:
        try:
            with self._turn:
                return function()
        except BaseException as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._path
            ]
            place = f" line {lines[-1]}" if lines else ""
            subject = f"The scorer {name_of(self._path)}{place}{doing}"
            fault = fault_of_foreign_code(error, "bad-test-data", subject)
            raise (bad_data(fault.message, "the scorer fails") if fault.reason == "bad-test-data" else fault) from None


def _as_mapping(sample: Sample, side_files: SideFiles) -> Watched:
    sample = copy.deepcopy(sample)  # a scorer may change it in place
    own = {"name": sample.name, "path": sample.path, "side_files": Watched(side_files.paths, side_files.read_whole)}
    label = {} if sample.label is None else {"label": sample.label, sample.label_column: sample.label}
    return Watched(own | sample.fields | ({"path": sample.path} if sample.path else {}) | label, set())
