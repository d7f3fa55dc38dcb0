"""Writes test data in ONNX's own layout."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ovaction.config.tolerance_files import RECORDED_FORMAT, FolderTolerances, Recorded
from ovaction.files import write_atomically
from ovaction.protocol.checking import Checked, RecordData
from ovaction.protocol.reference import MakeData
from ovaction.records.checks import Bound
from ovaction.records.generated import GeneratedInputs
from ovaction.records.results import Result
from ovaction.worker.check import MEMORY_FACTOR_WITH_REFERENCE
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault
from ovaction.worker.generate.client import ask_reference
from ovaction.worker.staging import loadable_path
from ovaction.worker.validate import validated

SET_NAME = "test_data_set_0"


def record(job: RecordData, context: Context) -> Checked:
    try:
        file = validated(job.model)
        context.wait_for_memory(file.size * MEMORY_FACTOR_WITH_REFERENCE)
        path = loadable_path(file, context)
    except Fault as fault:
        return Checked(Result("failed", "validate", fault.reason, fault.message))
    precision = "bf16" if job.settings.precision == "native" else job.settings.precision
    made = ask_reference(MakeData(path, job.settings, precision), context)
    if made.reason or not all(made.outputs):
        return Checked(Result("failed", "execute", made.reason, made.message or "Only tensors can be recorded."))
    try:
        write_data(Path(job.folder), made.inputs, made.outputs, made.bounds, made.generated)
        # Only now, so that a failure loses nothing.
        for old in job.replaces:
            if not old.startswith(os.path.join(job.folder, SET_NAME, "")):
                os.unlink(old)
                if os.path.dirname(old) != job.folder and not os.listdir(os.path.dirname(old)):
                    os.rmdir(os.path.dirname(old))
    except OSError as error:
        return Checked(Result("failed", "execute", None, f"The test data can't be written: {error.strerror}."))
    return Checked(Result("passed", "execute", warnings=made.warnings, generated=made.generated))


def write_data(
    folder: Path,
    inputs: Sequence[bytes],
    outputs: Sequence[bytes],
    bounds: dict[str, Bound | None],
    generated: GeneratedInputs | None = None,
) -> None:
    """The set appears whole, and after its tolerances."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".ovaction-", dir=folder) as hidden:
        new, target = Path(hidden, "new"), folder / SET_NAME
        new.mkdir()
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for index, tensor in enumerate(tensors):
                (new / f"{kind}_{index}.pb").write_bytes(tensor)
        recorded = Recorded(RECORDED_FORMAT, bounds, generated)
        content = msgspec.json.encode(FolderTolerances(*recorded.loosest, recorded))
        write_atomically(folder / "data.json", msgspec.json.format(content) + b"\n")
        if os.path.lexists(target):
            shutil.move(target, Path(hidden, "old"))
        new.rename(target)
