"""Finds a model's test data, and says what looks like test data but is not used."""

import os
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from ovaction.models import DataSet, ShippedData
from ovaction.sources import layout
from ovaction.sources.discover.keyed_npz import KeyedNpz
from ovaction.text import one_line
from ovaction.trouble import stop_for_trouble

# Gives the names in a folder, without hidden ones. Raises OSError.
ListFolder = Callable[[str], Sequence[str]]

_TENSOR_FIX = "Name its tensors input_0.pb, output_0.pb and so on"
_MOST_WARNINGS = 10


class _Unclear(Exception):
    pass


class DataSearch:
    """Finds the test data of one model. A folder or an .npz that only may be test data is never a problem."""

    def __init__(self, model: str, list_folder: ListFolder, keyed: KeyedNpz, is_sample: Callable[[str], bool]) -> None:
        self._model, self._list_folder, self._keyed = model, list_folder, keyed
        self._is_sample = is_sample
        self._is_own = False
        self._unused: list[str] = []
        self.visited: set[str] = set()  # the folders that were taken for this model's data

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(one_line(warning, 500) for warning in self._unused[:_MOST_WARNINGS])

    def find(self, folder: str, names: Sequence[str], own: str | None) -> ShippedData:
        """`names` are those beside the model that may be data. `own` is its own folder, which takes their place."""
        try:
            return self._in_own_folder(folder, names, own) if own else self._in_top(folder, names)
        except _Unclear as unclear:
            self._unused.clear()
            return ShippedData(problem=str(unclear))

    def _in_own_folder(self, folder: str, names: Sequence[str], own: str) -> ShippedData:
        beside = self._keyed_sets(folder, "", names)
        self._is_own = True
        data = self._in_top(f"{folder}/{own}", self._names_in(f"{folder}/{own}", own))
        if not data.sets:
            raise _Unclear(f"{own} holds no test data. Add test_data_set_0 to it, or remove it.")
        taken = {data_set.name for data_set in data.sets}
        beside = [replace(each, name=f"../{each.name}") if each.name in taken else each for each in beside]
        return ShippedData((*data.sets, *beside), data.tolerance_files or _tolerance_files(folder, names))

    def _in_top(self, folder: str, names: Sequence[str]) -> ShippedData:
        sets = self._sets_below(folder, "", names)
        for name in _in_natural_order(filter(layout.LOOSE_FOLDER.fullmatch, names)):
            if not layout.SET_FOLDER.fullmatch(name):
                sets += self._in_loose_folder(f"{folder}/{name}", name)
        strays = [name for name in names if layout.STRAY.fullmatch(name) and not layout.TENSOR.fullmatch(name)]
        if strays and not sets:
            fix = "Save the tensors as test_data_set_0/input_0.pb, output_0.pb and so on, or as test_data_0.npz."
            raise _Unclear(f"{strays[0]} looks like test data, but is in no known layout. {fix}")
        self._note_strays("", [name for name in names if layout.LOOKS_LIKE_TENSOR.fullmatch(name)])
        return ShippedData(tuple(sets), _tolerance_files(folder, names))

    def _sets_below(self, folder: str, label: str, names: Sequence[str]) -> list[DataSet]:
        sets = self._sets_in(folder, label, names)
        for name in _in_natural_order(filter(layout.SET_FOLDER.fullmatch, names)):
            if not layout.SET_NPZ.fullmatch(name):
                sets += self._in_set_folder(f"{folder}/{name}", os.path.join(label, name))
        return sets

    def _in_set_folder(self, folder: str, label: str) -> list[DataSet]:
        names = self._names_in(folder, label)
        sets = self._sets_in(folder, label, names)
        strays = [name for name in names if name.lower().endswith(".pb") and not layout.TENSOR.fullmatch(name)]
        is_whole = all(data_set.npz or (data_set.inputs and data_set.outputs) for data_set in sets)
        if not sets or (strays and not is_whole):
            holds = ", ".join(sorted(strays or names)[:3]) or "nothing"
            raise _Unclear(f"{label} holds {holds}. {_TENSOR_FIX}, or remove it.")
        self._note_leftovers(label, names)
        return sets

    def _in_loose_folder(self, folder: str, label: str) -> list[DataSet]:
        try:
            names = self._names_in(folder, label)
            if any(map(layout.is_surely_onnx, names)):
                self.visited.discard(folder)  # the data is those models'
                return []
            sets = self._sets_below(folder, label, names)
            if not sets and any(self._is_sample(f"{folder}/{name}") for name in filter(layout.is_npz, names)):
                return []
            if not sets or not all(data_set.npz or data_set.outputs for data_set in sets):
                raise _Unclear(f"It holds no inputs with their expected outputs. {_TENSOR_FIX}.")
        except _Unclear as unclear:
            self._unused.append(f"{label} is not used as test data. {unclear}")
            return []
        self._note_leftovers(label, names)
        return sets

    def _sets_in(self, folder: str, label: str, names: Sequence[str]) -> list[DataSet]:
        if not any(map(layout.is_npz, names)):
            return _tensor_sets(folder, label, names)
        archives = _in_natural_order(filter(layout.SET_NPZ.fullmatch, names))
        stacked = [DataSet(os.path.join(label, name), npz=f"{folder}/{name}") for name in archives]
        return _tensor_sets(folder, label, names) + stacked + self._keyed_sets(folder, label, names)

    def _keyed_sets(self, folder: str, label: str, names: Sequence[str]) -> list[DataSet]:
        sets = []
        for name in _in_natural_order(filter(layout.is_npz, names)):
            if not layout.SET_NPZ.fullmatch(name) and not self._is_sample(f"{folder}/{name}"):
                shown = layout.as_id(os.path.join(label, name))
                claim = self._keyed.claim(f"{folder}/{name}", self._model, self._is_own)
                if claim.is_data:
                    sets.append(DataSet(one_line(shown), npz=f"{folder}/{name}"))
                elif claim.warning:
                    self._unused.append(f"{shown} is not used as test data: {claim.warning}")
        return sets

    def _names_in(self, folder: str, label: str) -> Sequence[str]:
        self.visited.add(folder)
        try:
            return self._list_folder(folder)
        except OSError as error:
            stop_for_trouble(error, f"reading {folder}")
            raise _Unclear(f"{label} can't be read as a folder of test data: {error.strerror}.") from None

    def _note_leftovers(self, label: str, names: Sequence[str]) -> None:
        self._note_strays(label, [name for name in names if name.lower().endswith((".pb", ".npy"))])
        for name in filter(layout.is_tolerance_file, names):
            self._unused.append(f"{label}/{name} sets no tolerance where it lies. Move it beside {label}.")

    def _note_strays(self, label: str, names: Sequence[str]) -> None:
        for name in names:
            if not layout.TENSOR.fullmatch(name):
                fix = "Tensors are named input_0.pb, output_0.pb and so on. Rename or remove it."
                self._unused.append(f"{os.path.join(label, name)} is not used as test data. {fix}")


def _tolerance_files(folder: str, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in sorted(filter(layout.is_tolerance_file, names), key=str.lower))


def _tensor_sets(folder: str, label: str, names: Sequence[str]) -> list[DataSet]:
    groups: dict[str | None, dict[str, dict[int, str]]] = {}
    for name in names:
        if tensor := layout.TENSOR.fullmatch(name):
            group = groups.setdefault(tensor["set"], {"input": {}, "output": {}})
            files = group[tensor["kind"].lower()]
            if files.setdefault(int(tensor["index"] or 0), name) != name:
                raise _Unclear(f"Two files in {label or 'the folder'} have the number of {name}. Remove one.")
    sets = []
    for number in sorted(groups, key=lambda number: int(number or -1)):
        needs_number = number and (len(groups) > 1 or not label)
        name = os.path.join(label, f"test_data_{number}") if needs_number else label or "the data beside the model"
        inputs = _in_order(folder, name, groups[number]["input"])
        outputs = _in_order(folder, name, groups[number]["output"])
        sets.append(DataSet(name, inputs, outputs))
    return sets


def _in_order(folder: str, label: str, files: dict[int, str]) -> tuple[str, ...]:
    numbers = sorted(files)
    if numbers and numbers[-1] - numbers[0] >= len(numbers):
        found = ", ".join(files[number] for number in numbers)
        raise _Unclear(f"{label} has a gap in its numbering ({found}). Add the missing file, or renumber them.")
    return tuple(f"{folder}/{files[number]}" for number in numbers)


def _in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(sorted(names), key=len)
