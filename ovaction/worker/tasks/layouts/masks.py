"""Turns a segmenter's logits, class map or probabilities into a class for each pixel of the picture."""

import zlib
from dataclasses import dataclass

import numpy as np

from ovaction.text import shape_in_words
from ovaction.worker.cases.samples.pictures import BILINEAR, Placement, Size
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.layouts.boxes import MOST_CLASSES
from ovaction.worker.tasks.task import Outputs
from ovaction.worker.tasks.vision_drawing import resized_mask

NO_CLASS = -1  # of a pixel that the model didn't see, or for which it gave NaN


@dataclass(frozen=True)
class Mask:
    packed: bytes
    size: Size
    count: int  # of the model's classes, as far as this shows
    peaks: Value  # each class's best logit

    @property
    def pixels(self) -> Value:
        return np.frombuffer(zlib.decompress(self.packed), np.int16).reshape(self.size)


def planes_in(outputs: Outputs, frame: Size, count: int) -> tuple[str, Value]:
    """The first output that is a map, with its classes first. `count` is how many have names."""
    for name, value in outputs.items():
        if not (isinstance(value, np.ndarray) and value.ndim in (3, 4) and value.size and value.dtype.kind in "fiub"):
            continue
        planes = value[0] if value.ndim == 4 else value
        first, last = (
            abs(np.log(rows * frame[1] / (columns * frame[0])))
            for rows, columns in (planes.shape[1:], planes.shape[:2])
        )
        is_last = count == planes.shape[2] != planes.shape[0] if first == last else last < first
        planes = planes.transpose(2, 0, 1) if is_last else planes
        if min(planes.shape[1:]) > 1 and len(planes) < MOST_CLASSES:
            is_map = len(planes) == 1 and planes.min() >= 0 and not (planes.dtype.kind == "f" and (planes % 1).any())
            return name, planes.astype(np.int32 if is_map else np.float32, copy=False)
    shapes = ", ".join(f'"{name}" {shape_in_words(np.shape(value))}' for name, value in outputs.items())
    raise bad_data(
        f"No output ({shapes}) has a value for each pixel. Correct task or labels.", "the labels fit no output"
    )


def mask_of(planes: Value, size: Size, placement: Placement, threshold: float) -> Mask:
    """Scores are enlarged before the best is taken."""
    frame, start, placed = (np.array(each) for each in placement)
    # The part of the picture that the model saw: in the input, in the planes, and in the picture itself.
    seen = np.array([np.maximum(start, 0), np.minimum(start + placed, frame)])
    window, (first, last) = seen * planes.shape[1:] / frame, np.rint((seen - start) * size / placed).astype(int)
    shape = tuple(np.maximum(last - first, 1).tolist())
    count, peaks = max(len(planes), 2), np.zeros(0)
    if planes.dtype.kind != "f":
        (top, left), (bottom, right) = np.floor(window[0]).astype(int), np.ceil(window[1]).astype(int)
        best = resized_mask(np.minimum(planes[0, top:bottom, left:right], MOST_CLASSES), shape)
        count = max(count, int(best.max()) + 1)
    else:
        are_shares = planes.min() >= 0 and planes.max() <= 1
        if len(planes) == 1:
            share = np.clip(threshold, 1e-9, 1 - 1e-9)
            planes = np.concatenate(
                [np.full_like(planes, share if are_shares else np.log(share / (1 - share))), planes]
            )
        else:
            peaks = np.log(np.maximum(planes.max(axis=(1, 2)), 1e-6)) if are_shares else planes.max(axis=(1, 2))
        best = _best_of(planes, window, shape)
    pixels = np.full(size, NO_CLASS, np.int16)
    target = pixels[first[0] : first[0] + shape[0], first[1] : first[1] + shape[1]]
    target[:] = best[: target.shape[0], : target.shape[1]]
    return Mask(zlib.compress(pixels.tobytes(), 1), size, count, peaks)


def _best_of(planes: Value, window: Value, shape: tuple[int, ...]) -> Value:
    """Between four cells, only a class whose highest score reaches another's lowest can win, and most never do."""
    lows, highs = planes, planes
    for ahead, behind in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:, :, 1:], np.s_[:, :, :-1])):
        lows, highs = np.minimum(lows[ahead], lows[behind]), np.maximum(highs[ahead], highs[behind])
    best, scores = np.full(shape, NO_CLASS, np.int16), np.full(shape, -np.inf, np.float32)
    for index in np.flatnonzero((highs >= lows.max(axis=0)).any(axis=(1, 2))):
        plane = library("PIL.Image", "An image").fromarray(np.ascontiguousarray(planes[index]))
        enlarged = np.asarray(plane.resize(shape[::-1], BILINEAR, tuple(window[:, ::-1].ravel().tolist())))
        best[enlarged > scores] = index
        np.maximum(scores, enlarged, out=scores)
    return best
