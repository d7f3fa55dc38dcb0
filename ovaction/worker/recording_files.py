"""The files of a recording, in ONNX's own layout."""

import contextlib
import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from ovaction.config.tolerance_files import Recorded, read_tolerances
from ovaction.models import DataSet
from ovaction.worker.datasets import bad_data
from ovaction.worker.generate.tensors import unpacked

Files = dict[str, bytes]  # by path


def new_set(folder: str, inputs: Sequence[bytes], outputs: Sequence[bytes]) -> Files:
    return _numbered(f"{folder}/input", inputs) | _numbered(f"{folder}/output", outputs)


def renewed_outputs(data_set: DataSet, outputs: Sequence[bytes]) -> Files:
    """Under the names that the set has, so that the user's other tools still find them."""
    if data_set.npz:
        return {data_set.npz: _renewed_npz(data_set.npz, outputs)}
    if len(data_set.outputs) == len(outputs):
        return dict(zip(data_set.outputs, outputs, strict=True))
    stem = re.sub(r"(?i)(input|output)(_?\d+)?\.pb$", "output", data_set.files[0])
    return _numbered(stem, outputs)


def _numbered(stem: str, tensors: Sequence[bytes]) -> Files:
    return {f"{stem}_{index}.pb": tensor for index, tensor in enumerate(tensors)}


def _renewed_npz(path: str, outputs: Sequence[bytes]) -> bytes:
    values = [value.astype(str) if value.dtype == object else value for value in unpacked(outputs)]
    arrays = {onnx.TensorProto.FromString(tensor).name: value for tensor, value in zip(outputs, values, strict=True)}
    with np.load(path, allow_pickle=False) as stored:
        if "outputs" in stored and not all(name in stored for name in arrays):
            arrays = {"outputs": _stacked(values, stored["outputs"], path)}
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            if member.removesuffix(".npy") not in arrays:
                new.writestr(zipfile.ZipInfo(member), old.read(member), zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            with new.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    return content.getvalue()


def _stacked(values: list[Any], old: Any, path: str) -> Any:
    if len(values) == 1 and old.ndim == values[0].ndim:
        return values[0]
    if len({(value.shape, value.dtype) for value in values}) > 1:
        fix = "Save its inputs under their own names, and record again."
        raise bad_data(f"{os.path.basename(path)} can't stack outputs of several shapes or types. {fix}")
    return np.stack(values)


def data_json(path: str, recorded: Recorded) -> tuple[bytes, bool]:
    """The file with this recording and all else that it held, and whether that includes the user's own tolerances."""
    table: dict[str, Any] = {}
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        table = dict(json.loads(Path(path).read_bytes()))
    old = read_tolerances(path)
    summed_up = old.recorded.loosest if old.recorded else (None, None)
    is_chosen = bool(old.tolerances) and (old.tolerances.get("rtol"), old.tolerances.get("atol")) != summed_up
    if not is_chosen:
        table = {key: value for key, value in table.items() if key not in ("rtol", "atol")}
        if recorded.loosest[0] is not None:
            table = dict(zip(("rtol", "atol"), recorded.loosest, strict=True)) | table
    return msgspec.json.format(msgspec.json.encode(table | {"ovaction": recorded})) + b"\n", is_chosen


def replace_files(folder: str, files: Files, obsolete: Sequence[str] = ()) -> None:
    """Nothing changes until all is on the disk, so that a full one loses nothing."""
    is_new = not os.path.exists(folder)
    os.makedirs(folder, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".ovaction-", dir=folder) as hidden:
            staged = {path: Path(hidden, str(number)) for number, path in enumerate(files)}
            for path, content in files.items():
                staged[path].write_bytes(content)
            for path in files:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                staged[path].replace(path)
    finally:
        if is_new:
            _remove_if_empty(folder)
    for path in set(obsolete) - set(files):
        os.unlink(path)
        _remove_if_empty(os.path.dirname(path))


def _remove_if_empty(folder: str) -> None:
    if not os.listdir(folder):
        os.rmdir(folder)
