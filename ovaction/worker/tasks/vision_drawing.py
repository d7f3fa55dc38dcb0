"""Draws a version's boxes or masks on a small copy of the picture."""

import colorsys
import zlib
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from ovaction.records.quality import View
from ovaction.text import one_line
from ovaction.worker.cases.samples.pictures import as_jpeg, decoded
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.model.reading import library
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.layouts.boxes import overlaps

Mark = Literal["right", "wrong", "missing"]

_SIDE = 320
_COLOURS = {"right": (0, 158, 115), "wrong": (213, 40, 0), "missing": (240, 200, 0)}  # they differ in lightness too
_PREFIXES = {"right": "", "wrong": "extra: ", "missing": "missed: "}
_MOST_CAPTIONS = 12
_LINE = 12  # pixels


def with_boxes(sample: Sample, boxes: Iterable[tuple[Value, Mark, str]]) -> View:
    """Takes each box's corners, whether it is right, and its caption."""
    image, scale = _small(sample)
    pen = library("PIL.ImageDraw", "An image").Draw(image)
    captions = []
    for corners, mark, caption in sorted(boxes, key=lambda box: box[1] == "right"):
        left, top, right, bottom = np.clip(corners * scale, 0, _SIDE).tolist()
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=_COLOURS[mark], width=2)
        captions.append((left, top, mark, one_line(_PREFIXES[mark] + caption, 32).encode("ascii", "replace").decode()))
    taken = np.zeros((0, 4))
    for left, top, mark, text in captions[:_MOST_CAPTIONS]:
        left = max(0, min(left, image.width - pen.textlength(text)))
        places = [(left, max(0, top - lines * _LINE)) for lines in (1, 2, 3)]
        frames = np.array([pen.textbbox(place, text) for place in places])
        for free in np.flatnonzero(~overlaps(frames, taken).any(axis=1))[:1]:
            taken = np.vstack([taken, frames[free]])
            pen.rectangle(frames[free].tolist(), fill=_COLOURS[mark])
            pen.text(places[free], text, fill="black" if mark == "missing" else "white")
    return View(as_jpeg(image))


def with_mask(sample: Sample, mask: Value, is_wrong: Value, name_of: Callable[[int], str]) -> View:
    """Each class but the first has a tint, and wrong pixels are striped in red."""
    image, _ = _small(sample)
    pixels = np.asarray(image, np.float32)
    mask, is_wrong = (resized_mask(each, pixels.shape[:2]) for each in (mask, is_wrong))
    for index in np.unique(mask[mask > 0]).tolist():
        hue = 0.1 + 0.75 * zlib.crc32(name_of(index).encode(errors="replace")) / 2**32  # none is red
        pixels[mask == index] = pixels[mask == index] / 2 + 127 * np.array(colorsys.hsv_to_rgb(hue, 0.9, 1))
    pixels[is_wrong & (np.indices(mask.shape).sum(axis=0) % 6 < 3)] = _COLOURS["wrong"]
    return View(as_jpeg(library("PIL.Image", "An image").fromarray(pixels.astype(np.uint8))))


def resized_mask(mask: Value, size: tuple[int, ...]) -> Value:
    """By the nearest pixel."""
    for axis, (own, wanted) in enumerate(zip(mask.shape, size, strict=True)):
        mask = mask if own == wanted else mask.take(((np.arange(wanted) + 0.5) * own / wanted).astype(int), axis)
    return mask


def _small(sample: Sample) -> tuple[Any, float]:
    image = decoded(sample)
    scale = _SIDE / max(image.size)
    return image.resize([max(1, round(side * scale)) for side in image.size]), scale
