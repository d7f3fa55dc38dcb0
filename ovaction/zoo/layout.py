"""What file names mean: which are models, and which are their test data."""

import os
import re
from collections.abc import Callable, Sequence

from ovaction.models import DataSet, ShippedData

# ONNX's own suffixes. `.pbtxt`, `.prototxt` and `.txtpb` are mostly other frameworks' files, as are `.pb` and `.json`.
MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")
SHARED_TEXT_SUFFIXES = (".textproto", ".txtpb", ".pbtxt", ".prototxt")
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip", ".tar.bz2", ".tar.xz")
OWN_DATA_SUFFIX = ".test_data"
TOLERANCE_FILES = ("config.txt", "data.json")

_SET_FOLDER = re.compile(r"test_data_(set.*|\d+)", re.IGNORECASE)
_NPZ = re.compile(r"test_data.*\.npz", re.IGNORECASE)
_TENSOR = re.compile(r"(?:test_data_(?P<set>\d+)_)?(?P<kind>input|output)(?:_?(?P<index>\d+))?\.pb", re.IGNORECASE)
_STRAY = re.compile(r"test_data.*\.(pb|npy)|(input|output)_\d+\.np[yz]", re.IGNORECASE)
_ONNX_FIELD = re.compile(rb"^[ \t]*(ir_version\s*:|opset_import[\s:]*[{<\[])", re.MULTILINE)

# Gives the names in a folder, without hidden ones. Raises OSError.
ListFolder = Callable[[str], Sequence[str]]


def may_be_model(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES + SHARED_TEXT_SUFFIXES)


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_hidden(name: str) -> bool:
    """Covers what macOS adds to archives: `._*` and `__MACOSX`."""
    return name.startswith(".") or name == "__MACOSX"


def is_model(path: str) -> bool:
    """A text protobuf is a model only if it has ONNX's own fields, which come first or last."""
    if path.lower().endswith(MODEL_SUFFIXES):
        return True
    with open(path, "rb") as file:
        head = file.read(2**16).removeprefix(b"\xef\xbb\xbf")
        file.seek(max(0, os.fstat(file.fileno()).st_size - 2**16))
        return bool(_ONNX_FIELD.search(head) or _ONNX_FIELD.search(file.read()))


def is_data_name(name: str) -> bool:
    """Whether a file or folder of this name, beside a model, is test data for all models there."""
    return any(pattern.fullmatch(name) for pattern in (_SET_FOLDER, _NPZ, _TENSOR, _STRAY))


def own_data_folder(model_name: str) -> str:
    return os.path.splitext(model_name)[0] + OWN_DATA_SUFFIX


class _Unclear(Exception):
    pass


def tolerance_files(folder: str, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in TOLERANCE_FILES if name in names)


def find_data(folder: str, names: Sequence[str], list_folder: ListFolder) -> ShippedData:
    """The test data among the `names` of a folder."""
    try:
        sets = _sets_in(folder, "", names)
        for name in _in_natural_order([name for name in names if _SET_FOLDER.fullmatch(name)]):
            if not _NPZ.fullmatch(name):
                sets += _sets_in_folder(f"{folder}/{name}", name, list_folder)
    except _Unclear as unclear:
        return ShippedData(problem=str(unclear))
    if sets:
        return ShippedData(tuple(sets), tolerance_files(folder, names))
    if strays := [name for name in names if _STRAY.fullmatch(name)]:
        fix = "Save the tensors as test_data_set_0/input_0.pb, output_0.pb and so on, or as test_data_0.npz."
        return ShippedData(problem=f"{strays[0]} looks like test data, but is in no known layout. {fix}")
    return ShippedData()


def _sets_in_folder(folder: str, label: str, list_folder: ListFolder) -> list[DataSet]:
    try:
        names = list_folder(folder)
    except OSError as error:
        raise _Unclear(f"{label} can't be read as a folder of test data: {error.strerror}.") from None
    strays = [name for name in names if name.lower().endswith(".pb") and not _TENSOR.fullmatch(name)]
    sets = _sets_in(folder, label, names)
    if strays or not sets:
        holds = ", ".join(sorted(strays or names)[:3]) or "nothing"
        raise _Unclear(f"{label} holds {holds}. Name its tensors input_0.pb, output_0.pb and so on, or remove it.")
    return sets


def _sets_in(folder: str, label: str, names: Sequence[str]) -> list[DataSet]:
    groups: dict[str | None, dict[str, dict[int, str]]] = {}
    archives = []
    for name in names:
        if tensor := _TENSOR.fullmatch(name):
            files = groups.setdefault(tensor["set"], {"input": {}, "output": {}})[tensor["kind"].lower()]
            if files.setdefault(int(tensor["index"] or 0), name) != name:
                raise _Unclear(f"Two files in {label or 'the folder'} have the number of {name}. Remove one.")
        elif _NPZ.fullmatch(name):
            archives.append(name)
    sets = []
    for number in sorted(groups, key=lambda number: int(number or -1)):
        parts = [label, f"test_data_{number}" if number and (len(groups) > 1 or not label) else ""]
        name = "/".join(filter(None, parts)) or "the data beside the model"
        inputs, outputs = (_in_order(folder, name, groups[number][kind]) for kind in ("input", "output"))
        sets.append(DataSet(name, inputs, outputs))
    return sets + [DataSet(os.path.join(label, name), npz=f"{folder}/{name}") for name in _in_natural_order(archives)]


def _in_order(folder: str, label: str, files: dict[int, str]) -> tuple[str, ...]:
    numbers = sorted(files)
    if numbers and numbers[-1] - numbers[0] >= len(numbers):
        found = ", ".join(files[number] for number in numbers)
        raise _Unclear(f"{label} has a gap in its numbering ({found}). Add the missing file, or renumber them.")
    return tuple(f"{folder}/{files[number]}" for number in numbers)


def _in_natural_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name), name))
