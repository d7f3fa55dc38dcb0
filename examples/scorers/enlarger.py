"""Scores a super-resolution model by its PSNR in decibels. Each picture is its own label.

    [[model]]
    match = "enlarger"
    samples = "photos/*.png"
    scorer = "enlarger.py"

The model takes RGB from 0 to 1 as [1, 3, height, width], and gives the same at SCALE times the size.
"""

import numpy as np
from PIL import Image, ImageOps

SCALE = 2
ROUNDING = 1 / (12 * 255**2)  # the squared error of storing 8 bits, which keeps a perfect answer finite


def prepare(sample):
    return planes(original(sample).reduce(SCALE))


def score(outputs, sample):
    right, given = planes(original(sample)), outputs[0]
    if given.shape != right.shape:
        raise ValueError(f"the model gives {given.shape} for {right.shape}; correct SCALE")
    # A NaN stays one, and so counts as worse than any score.
    return -10 * np.log10(np.mean((given - right) ** 2) + ROUNDING)


def original(sample):
    with Image.open(sample["path"]) as file:
        picture = ImageOps.exif_transpose(file).convert("RGB")
    return picture.crop((0, 0, picture.width // SCALE * SCALE, picture.height // SCALE * SCALE))


def planes(picture):
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255
