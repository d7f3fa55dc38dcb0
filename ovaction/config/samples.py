"""Finds the real inputs that a rule's `samples` names."""

import glob
import os

from ovaction.containment import stays_within
from ovaction.models import Model


def find_samples(model: Model, pattern: str) -> tuple[tuple[str, ...], list[str]]:
    """The `.npz` files in order, and a warning for whatever can't be used."""
    folder = os.path.dirname(model.path)
    roots = [os.path.realpath(folder), *model.roots]
    names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))
    paths = [os.path.normpath(os.path.join(folder, name)) for name in names if name.lower().endswith(".npz")]
    if not paths:
        return (), [f'samples = "{pattern}" matches no .npz file. The glob starts from the model\'s folder.']
    inside = tuple(path for path in paths if stays_within(path, roots))
    if len(inside) < len(paths):
        return inside, [f'samples = "{pattern}" names files outside every source, which were not used. Move them in.']
    return inside, []
