"""Finds the real inputs that a rule's `samples` names."""

import glob
import os
import re

from ovaction.containment import stays_within
from ovaction.models import Model


def find_samples(model: Model, pattern: str) -> tuple[tuple[str, ...], list[str]]:
    """The `.npz` files in order, and a warning for whatever can't be used."""
    folder = os.path.dirname(model.path)
    roots = [os.path.realpath(folder), *model.roots]
    outside = f'samples = "{pattern}" leads outside every source, where nothing is used. Move the files in.'
    # Asked first, so that a pattern like /** never walks the disk.
    start = os.path.dirname(re.split(r"[*?\[]", pattern)[0])
    if "\0" in pattern or not stays_within(os.path.join(folder, start), roots):
        return (), [outside]
    names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))
    paths = [os.path.normpath(os.path.join(folder, name)) for name in names if name.lower().endswith(".npz")]
    if not paths:
        return (), [f'samples = "{pattern}" matches no .npz file. The glob starts from the model\'s folder.']
    inside = tuple(path for path in paths if stays_within(path, roots))
    return inside, [outside] if len(inside) < len(paths) else []
