"""Detectors and segmenters whose answers are known, and their comparison in this process."""

import numpy as np
from labelled import parsed, put, sampled
from onnx import helper
from zoos import write

from ovaction.config.options import Disk
from ovaction.config.plan import Settings
from ovaction.config.samples import samples_by_rule, with_label_files
from ovaction.models import Model
from ovaction.protocol import Hooks
from ovaction.worker.context import Context
from ovaction.worker.runtimes.version import version_of

SIDE = 32
NAMES = ["cat", "dog", "owl"]
ULTRALYTICS = {"task": "detect", "stride": "32", "imgsz": f"[{SIDE}, {SIDE}]", "names": str(dict(enumerate(NAMES)))}


def picture(number, height=16, width=64):
    """Its grey is its number, which a model reads from its darkest pixel."""
    return np.full((height, width, 3), number, np.uint8)


def reciting(outputs, metadata=None, scale=255, more=""):
    """A model that gives `outputs[name][number]` for the picture of that number. Padding must not be darker."""
    ports = ", ".join(f"float[{','.join(map(str, (1, *np.shape(rows)[1:])))}] {name}" for name, rows in outputs.items())
    body = "least = ReduceMin<keepdims=0>(x) grey = Mul(least, scale) near = Round(grey) n = Cast<to=7>(near) "
    body += "first = Constant<value_ints=[0]>() at = Unsqueeze(n, first) "
    body += " ".join(f"{name} = Gather(all_{name}, at)" for name in outputs)
    tables = {f"all_{name}": rows for name, rows in outputs.items()}
    model = parsed(f"(float[1,3,{SIDE},{SIDE}] x{more}) => ({ports})", body, scale=scale, **tables)
    helper.set_model_props(model, metadata or {})
    return model


def planned(root, side, proto, samples, side_files=None, **settings):
    """Finds the samples and labels in `root` as a rule does."""
    paths = {name: str(put(root / side / name, content)) for name, content in (side_files or {}).items()}
    model = Model("model.onnx", str(write(root / side / "model.onnx", proto)), side_files=paths, roots=(str(root),))
    model, _, problem = samples_by_rule(model, f"../{samples}", True, Disk())
    assert not problem, problem
    model = with_label_files(model, settings.get("labels"), False, Disk())
    settings |= {"labels": settings.get("labels") or samples} if model.label_files else {}
    return version_of(model, Settings(**settings), Hooks(), Context())


def compared(root, old, new, files, samples, **settings):
    for name, content in files.items():
        put(root / name, content)
    sides = {"old": old, "new": new}
    return sampled(*(proto and planned(root, side, proto, samples, **settings) for side, proto in sides.items()))
