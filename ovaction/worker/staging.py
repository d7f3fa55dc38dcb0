"""Gives a runtime a model in the form that it insists on: binary, with its data as plain files beside it."""

import os
import shutil

from ovaction.text import printable
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault
from ovaction.worker.validate import ModelFile, text_format_of


def loadable_path(model: ModelFile, context: Context) -> str:
    """The model's own path where that will do. Its external data must have been checked."""
    folder, name = os.path.split(model.path)
    folder = os.path.realpath(folder)
    named = {external.locations[0]: external for external in model.externals}
    files = {location: external.path for location, external in named.items()}
    direct = os.path.join(folder, name)
    linked = any(real != os.path.normpath(os.path.join(folder, location)) for location, real in files.items())
    plain = name.lower().endswith(".onnx") and printable(direct) == direct
    if plain and not linked and not (files and os.path.islink(direct)):
        return direct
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
        context.repeatable = False
        message = f"The model needs a scratch copy, which failed: {error}. Give --cache-dir a writable folder."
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
