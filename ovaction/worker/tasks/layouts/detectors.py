"""Turns the outputs of a detector in any layout into boxes on the picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ovaction.worker.cases.samples.detectors import STRIDES, cells_of, rows_output
from ovaction.worker.cases.samples.pictures import Placement, Size
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.layouts.boxes import MOST_BOXES, MOST_CLASSES, Boxes, best_first, from_centres, unsuppressed
from ovaction.worker.tasks.score_guards import probabilities_of
from ovaction.worker.tasks.task import Outputs

# Where a row's scores for the classes start.
FIRST_SCORE = {"yolov5": 5, "yolov8": 4, "yolo-detr": 4, "yolox": 5, "detr": 0, "rt-detr": 0, "rf-detr": 0}
_LEAST_SCORE = 0.001
_UNLISTED = 0.05  # the most that a class is taken to score where a list of boxes lacks it


@dataclass(frozen=True)
class Head:
    """What the side files say of a detector's outputs."""

    count: int  # of its classes; 0 where they have no names
    first: int  # the index among those names of its class 0
    task: str  # as Ultralytics calls it
    per_keypoint: int  # 3 where each has a visibility
    most_overlap: float  # for NMS
    least_score: float  # of a box whose extras are kept


@dataclass(frozen=True)
class Proposals:
    outputs: tuple[str, ...]  # that were read
    corners: Value  # in the input's pixels
    scores: Value  # for each box and class; or for each box, with `classes`
    classes: Value | None = None
    extras: Value | None = None
    needs_nms: bool = False

    def width(self, layout: str) -> int:
        """Of the rows in which the model gives its scores. 0 where it gives one class for each box."""
        if self.classes is not None:
            return 0
        extras = 0 if self.extras is None else self.extras.shape[1]
        return int(FIRST_SCORE.get(layout, 0) + self.scores.shape[1] + extras + (layout == "detr"))


def boxes_of(found: Proposals, head: Head, size: Size, placement: Placement) -> Boxes:
    least = min(_LEAST_SCORE, head.least_score)
    if found.classes is None:
        peaks = np.fmax.reduce(found.scores, axis=0, initial=0)
        present = np.flatnonzero(peaks > least)
        columns, rows = np.nonzero(found.scores.T[present] > least)
        classes = present[columns]
        scores = found.scores[rows, classes]
    else:
        rows = np.flatnonzero((found.scores > least) & (found.classes >= 0) & (found.classes < MOST_CLASSES))
        classes, scores = found.classes[rows].astype(int), found.scores[rows]
        peaks = np.full(head.count, scores.min(initial=_UNLISTED))
        np.maximum.at(peaks, classes[classes < head.count], scores[classes < head.count])
    order = best_first(scores)
    order = order[np.isfinite(found.corners[rows[order]]).all(axis=1)]
    corners, extras = found.corners[rows[order]], np.zeros((len(order), 0), np.float32)
    if found.extras is not None and found.extras.size:
        corners, extras = _with_extras(corners, found.extras[rows[order]], head)
    kept = unsuppressed(corners, classes[order], head.most_overlap) if found.needs_nms else slice(MOST_BOXES)
    start, scale = np.tile(placement.start[::-1], 2), np.tile(np.divide(size, placement.size)[::-1], 2)
    corners = np.clip((corners[kept] - start) * scale, 0, np.tile(size[::-1], 2)).astype(np.float32)
    scores, peaks = scores[order[kept]], np.clip(peaks, 1e-6, 1 - 1e-6)
    extras = extras[kept][scores >= head.least_score]
    return Boxes(corners, scores, classes[order[kept]].astype(np.int16), size, np.log(peaks / (1 - peaks)), extras)


def _with_extras(corners: Value, extras: Value, head: Head) -> tuple[Value, Value]:
    """A turned box becomes the upright one around it, and keypoints become shares of their box."""
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    if head.task == "obb":
        upright = sizes * np.abs(np.cos(extras[:, -1:])) + sizes[:, ::-1] * np.abs(np.sin(extras[:, -1:]))
        return from_centres(np.hstack([centres, upright])), extras
    for axis in (0, 1) if head.task == "pose" else ():
        points = extras[:, axis :: head.per_keypoint]
        points[:] = (points - corners[:, axis, None]) / np.maximum(sizes[:, axis, None], 1)
    return corners, extras


def _rows(outputs: Outputs, columns: int | None = None) -> tuple[str, Value]:
    name = rows_output({name: value.shape for name, value in outputs.items()}, columns)
    assert name is not None
    return name, _table(outputs[name])


def _table(value: Value) -> Value:
    return value.reshape(-1, value.shape[-1]).astype(np.float32, copy=False)


def _from_shares(boxes: Value, frame: Size) -> Value:
    return from_centres(boxes) * np.tile(frame[::-1], 2)


def _scores_and_extras(columns: Value, outputs: Outputs, head: Head) -> tuple[Value, Value]:
    """A second output of masks has a plane for each coefficient."""
    planes = next((value.shape[1] for value in outputs.values() if value.ndim == 4), columns.shape[1])
    count = columns.shape[1] - planes if planes < columns.shape[1] else columns.shape[1]
    count = head.count if head.task in ("pose", "obb") and head.count else count
    return columns[:, :count], columns[:, count:]


def _yolov8(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name, columns = _rows(outputs)
    scores, extras = _scores_and_extras(columns[4:].T, outputs, head)
    return Proposals((name,), from_centres(columns.T), scores, extras=extras, needs_nms=True)


def _yolov5(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name, rows = _rows(outputs)
    scores, extras = _scores_and_extras(rows[:, 5:], outputs, head)
    return Proposals((name,), from_centres(rows), scores * rows[:, 4:5], extras=extras, needs_nms=True)


def _yolox(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name, rows = _rows(outputs)
    strides = next((STRIDES[:levels] for levels in (3, 4) if cells_of(frame, STRIDES[:levels]) == len(rows)), None)
    if strides is None:
        raise bad_data(
            f'"{name}" has {len(rows):,} rows, which is not one for each cell of YOLOX\'s grids. Correct layout.'
        )
    grids = [np.indices((frame[0] // stride, frame[1] // stride))[::-1].reshape(2, -1).T for stride in strides]
    steps = np.repeat(strides, list(map(len, grids)))[:, None]
    boxes = np.hstack([rows[:, :2] + np.vstack(grids), np.exp(rows[:, 2:4])]) * steps
    return Proposals((name,), from_centres(boxes), rows[:, 5:] * rows[:, 4:5], needs_nms=True)


def _yolo26(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name, rows = _rows(outputs)
    corners = from_centres(rows) if head.task == "obb" else rows[:, :4]
    return Proposals((name,), corners, rows[:, 4], rows[:, 5], rows[:, 6:])


def _yolo_detr(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    """Older exports have a score for each class, so with two classes only the values tell them from newer ones."""
    name, rows = _rows(outputs)
    if rows.shape[1] == 6 and not (rows[:, 5] % 1).any():
        return Proposals((name,), _from_shares(rows, frame), rows[:, 4], rows[:, 5])
    return Proposals((name,), _from_shares(rows, frame), rows[:, 4:])


def _detr(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    scores = probabilities_of(_table(outputs["logits"]))[:, :-1]
    # Each query gives one box. The other classes keep a trace of their scores, for the guard of unsampled ones.
    scores = np.where(scores == scores.max(axis=1, keepdims=True), scores, np.minimum(scores, _LEAST_SCORE / 2))
    return Proposals(("logits", "pred_boxes"), _from_shares(_table(outputs["pred_boxes"]), frame), scores)


def _with_sigmoid(logits: str, boxes: str) -> Callable[[Outputs, Size, Head], Proposals]:
    def read(outputs: Outputs, frame: Size, head: Head) -> Proposals:
        scores = 1 / (1 + np.exp(-_table(outputs[logits])))
        return Proposals((logits, boxes), _from_shares(_table(outputs[boxes]), frame), scores)

    return read


def _d_fine(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    names = "boxes", "scores", "labels"
    return Proposals(names, _table(outputs["boxes"]), outputs["scores"].ravel(), outputs["labels"].ravel())


def _ssd(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name = next(name for name, value in outputs.items() if value.ndim == 4 and value.shape[3] == 7)
    rows = _table(outputs[name])
    rows = rows[np.logical_and.accumulate(rows[:, 0] == 0)]  # the image -1 ends the list
    return Proposals((name,), rows[:, 3:] * np.tile(frame[::-1], 2), rows[:, 2], rows[:, 1])


def _otx(outputs: Outputs, frame: Size, head: Head) -> Proposals:
    name, rows = _rows(outputs, 5)
    return Proposals((name, "labels"), rows[:, :4], rows[:, 4], outputs["labels"].ravel() + head.first)


READERS: dict[str, Callable[[Outputs, Size, Head], Proposals]] = {
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "yolo26": _yolo26,
    "yolo-detr": _yolo_detr,
    "yolox": _yolox,
    "detr": _detr,
    "rt-detr": _with_sigmoid("logits", "pred_boxes"),
    "d-fine": _d_fine,
    "rf-detr": _with_sigmoid("labels", "dets"),
    "ssd": _ssd,
    "otx": _otx,
}
