"""Records a model's test data in ONNX's own layout: the reference's outputs, on generated inputs and the user's own."""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from ovaction.config.tolerance_files import RECORDED_FORMAT, Recorded, read_tolerances, rules_digest
from ovaction.models import DataSet
from ovaction.protocol import Bounds, Checked, Hooks, MadeData, MadeSet, MakeData, RecordData
from ovaction.records.checks import RecordedSet
from ovaction.records.results import Result
from ovaction.sources.layout import SET_NPZ
from ovaction.worker.cases.client import ask_reference, given_set
from ovaction.worker.cases.sample_sets import sample_sets
from ovaction.worker.check import MEMORY_FACTOR_WITH_REFERENCE
from ovaction.worker.checks.own_sets import as_chosen
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.data_sets import LoadedSet, read_set
from ovaction.worker.model.values import fingerprint, unpacked
from ovaction.worker.runtimes.version import version_of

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


_KEPT_TOLERANCES = "The rtol and atol in data.json were kept, and apply in place of the measured bounds."
_SET_FIX = "Correct or remove that set, and record again."


def record(job: RecordData, context: Context) -> Checked:
    try:
        return Checked(_Recorder(job, context).record())
    except Fault as fault:
        return Checked(Result("failed", context.stage, fault.reason, fault.message))
    except OSError as error:
        return Checked(Result("failed", "execute", None, f"The test data can't be written: {error.strerror}."))


def write_data(folder: Path, inputs: Sequence[bytes], outputs: Sequence[bytes], bounds: Bounds) -> None:
    """A recording of one set, in place of any that is there."""
    set_folder, path = folder / "test_data_set_0", str(folder / "data.json")
    shutil.rmtree(set_folder, ignore_errors=True)
    content, _ = data_json(path, Recorded(RECORDED_FORMAT, as_chosen(bounds)))
    replace_files(str(folder), {path: content} | new_set(str(set_folder), inputs, outputs))


class _Recorder:
    def __init__(self, job: RecordData, context: Context) -> None:
        self._job, self._context = job, context
        self._outdated = [data_set for data_set in job.model.data.sets if self._was_generated(data_set)]
        self._kept = {s.name: s for s in job.model.data.sets if s not in self._outdated}
        self._files: Files = {}
        self._obsolete = [path for data_set in self._outdated if self._stays(data_set) for path in data_set.files]
        self._sets: dict[str, RecordedSet] = {}
        self._free_names = self._unused_names()

    def record(self) -> Result:
        settings, precision = self._job.settings, self._precision()
        made = self._ask_reference(precision)
        if made.reason:
            message = (
                f"{made.why[:1].upper()}{made.why[1:].rstrip('.')}." if self._job.model.data.present else made.message
            )
            return Result("failed", "execute", made.reason, message, rule=made.rule)
        for name, why in made.refused.items():
            raise bad_data(f"The reference can't run {name}: {why}. {_SET_FIX}")
        if not all(all(made_set.outputs) for made_set in made.sets):
            raise bad_data("Only tensors can be recorded.")
        for made_set in sorted(made.sets, key=lambda made_set: made_set.origin != "shipped"):
            self._add(made_set)
        first = next(iter(self._sets))
        sets = self._sets | {first: replace(self._sets[first], outputs=None)}
        bounds, rules = self._sets[first].outputs or {}, rules_digest(settings.inputs) if settings.inputs else None
        recorded = Recorded(RECORDED_FORMAT, bounds, made.generated, precision, sets, rules)
        path = os.path.join(self._job.folder, "data.json")
        content, keeps_tolerances = data_json(path, recorded)
        replace_files(self._job.folder, {path: content} | self._files, self._obsolete)
        warnings = (*made.warnings, _KEPT_TOLERANCES) if keeps_tolerances else made.warnings
        return Result("passed", "execute", message=self._summary(), warnings=warnings, generated=made.generated)

    def _precision(self) -> str:
        if self._job.settings.precision != "native":
            return self._job.settings.precision
        from ovaction.worker.runtimes.on_openvino import device_precision

        return device_precision(self._job.settings)

    def _ask_reference(self, precision: str) -> MadeData:
        job, context = self._job, self._context
        version = version_of(job.model, job.settings, Hooks(), context)
        context.wait_for_memory(version.size * MEMORY_FACTOR_WITH_REFERENCE)
        context.enter("execute")
        given = [given_set(_read_inputs(data_set, version.graph), "shipped") for data_set in self._kept.values()]
        given += [given_set(read(), "sample") for read in sample_sets(version).values()]
        return ask_reference(MakeData(version.path, job.settings, precision, tuple(given)), context)

    def _add(self, made: MadeSet) -> None:
        inputs = fingerprint(unpacked(made.inputs))
        recorded = RecordedSet(made.origin, made.name, inputs, as_chosen(made.bounds))
        if made.origin == "shipped":
            self._add_kept(self._kept[made.name], made, recorded)
            return
        twin = next((name for name, known in self._sets.items() if known.inputs == inputs), None)
        if twin and self._sets[twin].origin == "shipped" and self._job.settings.from_reference:
            # An earlier recording wrote it, though one of format 1 doesn't say so.
            self._sets[twin] = recorded
        compares_nothing = list(made.bounds.values()) == [None] * len(made.outputs)
        if not twin and not compares_nothing:
            self._add_new(made, recorded)

    def _add_kept(self, data_set: DataSet, made: MadeSet, recorded: RecordedSet) -> None:
        if self._stays(data_set):
            self._files |= renewed_outputs(data_set, made.outputs)
            self._obsolete += data_set.outputs
            self._sets[data_set.name] = recorded
        else:
            self._add_new(made, recorded)

    def _add_new(self, made: MadeSet, recorded: RecordedSet) -> None:
        name = next(self._free_names)
        self._files |= new_set(os.path.join(self._job.folder, name), made.inputs, made.outputs)
        self._sets[name] = recorded

    def _unused_names(self) -> Iterator[str]:
        freed = {data_set.name for data_set in self._outdated if self._stays(data_set)}
        for number in itertools.count():
            name = f"test_data_set_{number}"
            if name in freed or not os.path.lexists(os.path.join(self._job.folder, name)):
                yield name

    def _stays(self, data_set: DataSet) -> bool:
        """Whether the set is this model's alone, and is found where it lies. Any other is copied."""
        folder, name = os.path.split(data_set.files[0])
        if data_set.npz and not SET_NPZ.fullmatch(name) and folder == os.path.dirname(self._job.model.path):
            return True
        return Path(folder).resolve().is_relative_to(Path(self._job.folder).resolve())

    def _was_generated(self, data_set: DataSet) -> bool:
        """By its content, since a user may have put real inputs in the place of generated ones."""
        known = self._job.settings.recorded_sets.get(data_set.name)
        if not known or known.origin != "generated" or data_set.npz:
            return False
        try:
            return fingerprint(unpacked(Path(path).read_bytes() for path in data_set.inputs)) == known.inputs
        except (OSError, DecodeError, ValueError, TypeError, onnx.checker.ValidationError):
            return False

    def _summary(self) -> str:
        words = {"generated": "generated", "sample": "from samples", "shipped": "kept"}
        counts = {word: sum(s.origin == origin for s in self._sets.values()) for origin, word in words.items()}
        return ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def _read_inputs(data_set: DataSet, graph: onnx.GraphProto) -> LoadedSet:
    """Its outputs are about to be renewed, so they may be missing or fit an older model."""
    inputs_only = onnx.GraphProto()
    inputs_only.CopyFrom(graph)
    del inputs_only.output[:]
    try:
        return read_set(replace(data_set, outputs=()), inputs_only)
    except Fault as fault:
        if fault.reason != "bad-test-data":
            raise
        raise bad_data(f"{fault.message} {_SET_FIX}") from None
