"""Gives a runtime a model in the form that it insists on: binary, with its data as plain files beside it."""

import os
import shutil

from ovaction.containment import home_of, is_plain
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, raise_machine_trouble
from ovaction.worker.model.onnx_file import ModelFile, text_format_of


def loadable_path(model: ModelFile, context: Context) -> str:
    """The model's own path where that will do. Its external data must have been checked."""
    named = {external.locations[0]: external for external in model.externals}
    files = {location: external.path for location, external in named.items()}
    folder, name = os.path.split(model.path)
    plain = is_plain(model.path, files)
    path = os.path.join(os.path.realpath(folder), name) if plain else _staged(model, files, context)
    context.watch([model.path, *(os.path.join(home_of(model.path, location), location) for location in files)])
    return path


def _staged(model: ModelFile, files: dict[str, str], context: Context) -> str:
    try:
        stage = context.scratch()
        for location, real in files.items():
            place(real, os.path.join(stage, location))
        staged = stage / f"{stage.name}.onnx"
        if text_format_of(model.path):
            staged.write_bytes(model.proto.SerializeToString())
        else:
            place(os.path.realpath(model.path), str(staged))
    except OSError as error:
        raise_machine_trouble(error)
        context.repeatable = False
        message = f"The model needs a scratch copy, which failed: {error.strerror}. Check the names of its files."
        raise Fault("import-error", message) from None
    return str(staged)


def place(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.exists(target):
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
