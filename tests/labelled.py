"""Builds small models with side files and samples, and compares them in this process."""

import json
from types import SimpleNamespace

import numpy as np
from onnx import helper, parser
from PIL import Image
from zoos import tensor, write

from ovaction.config.plan import Settings
from ovaction.gate.verdict import Limits, verdict
from ovaction.models import Model
from ovaction.protocol import Hooks
from ovaction.worker.compare.engine import run_both
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.context import Context
from ovaction.worker.runtimes.version import version_of


def parsed(signature, body="y = Identity(x)", metadata=None, **weights):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> test {signature} {{ {body} }}')
    model.graph.initializer.extend(tensor(np.asarray(values, np.float32), name) for name, values in weights.items())
    helper.set_model_props(model, metadata or {})
    return model


def put(path, content):
    """A dict is an .npz's arrays or JSON, and an array is an image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif isinstance(content, np.ndarray):
        Image.fromarray(content.astype(np.uint8)).save(path)
    else:
        write(path, json.dumps(content) if isinstance(content, dict) else content)
    return path


def version(folder, proto, files=None, context=None, **settings):
    """Files in val/ are its samples, and a table there lists those in val/listed/. The rest are side files."""
    for name, content in (files or {}).items():
        put(folder / name, content)
    scorer = folder / "score.py"
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    model = Model(
        "model.onnx",
        str(write(folder / "model.onnx", proto)),
        samples=tuple(str(path) for path in found if "val" in path.parts and "listed" not in path.parts),
        listed_samples=tuple(str(path) for path in found if "listed" in path.parts),
        side_files={path.name: str(path) for path in found if path.parent == folder and path.suffix != ".onnx"},
        scorer=str(scorer) if scorer.exists() else None,
    )
    return version_of(model, Settings(**settings), Hooks(), context or Context())


def sampled(old, new, metrics=None, sessions=None):
    """Puts the samples through both versions, or through the new one alone."""
    series, versions = SampleSeries(old, new, metrics), {"old": old, "new": new}
    sides = ("old", "new") if old else ("new",)
    run_both([series], lambda side: (sessions or {}).get(side) or versions[side].compiled(), sides)
    measured = series.scores()
    ruling = verdict(measured, Limits(new.settings.max_drift))
    return SimpleNamespace(quality=ruling.quality, notes=series.notes, faults=series.lost, measured=measured)


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"
