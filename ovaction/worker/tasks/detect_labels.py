"""A sample's true boxes, from any format of labels, and the check of their units."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ovaction.text import one_line
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.cases.samples.listing import label_text
from ovaction.worker.cases.samples.pictures import Size
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.tasks.layouts.boxes import MOST_CLASSES, from_centres

MAX_BOXES = 5000  # true ones, in one image
_CLASS_KEYS = ("categories", "category", "category_id", "label", "labels")
_OVERHANG = 1.1  # of the image: a box may end a little outside
_MANY = 0.1  # of the boxes


class TrueBoxes(NamedTuple):
    corners: Value
    labels: list[str]
    names: list[str]  # of each, where the labels are indices into a list that came with them
    is_ignored: Value  # crowds, and those that are marked as difficult
    is_crowd: Value


def holds_boxes(label: Any) -> bool:
    return isinstance(label, dict) and ("bbox" in label or "rows" in label)


def true_boxes(sample: Sample, size: Size, has_keypoints: bool) -> TrueBoxes:
    objects = sample.label
    if not holds_boxes(objects):
        fix = "Set labels to YOLO's, COCO's or VOC's files, or to a column of objects with bbox and categories."
        raise bad_data(f"The model is a detector, but the label of {sample.name} has no boxes. {fix}", "bad labels")
    try:
        labels = [
            label_text(label) or "" for label in next((objects[key] for key in _CLASS_KEYS if key in objects), ())
        ]
        if len(labels) > MAX_BOXES:
            problem = f"{sample.name} has {len(labels):,} boxes, over the limit of {MAX_BOXES:,}"
            raise bad_data(f"{problem}. Cut it into tiles.", "an image has too many boxes")
        if "rows" in objects:
            shares = np.array([_of_row(row, has_keypoints) for row in objects["rows"]]).reshape(len(labels), 4)
            corners = from_centres(shares) * np.tile(size[::-1], 2)
        else:
            corners = np.array(objects["bbox"], np.float64).reshape(len(labels), 4)
            corners[:, 2:] += corners[:, :2]
        is_crowd, is_difficult = (
            np.array(objects.get(key) or [0] * len(labels), bool).reshape(len(labels))
            for key in ("iscrowd", "difficult")
        )
        if not (np.isfinite(corners).all() and (corners[:, 2:] >= corners[:, :2]).all()):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        fix = "Each needs a class, and four numbers of which the last two are its width and height."
        raise bad_data(f"The boxes of {sample.name} can't be read. {fix}", "the labels can't be read") from None
    return TrueBoxes(corners, labels, objects["names"] if "rows" in objects else [], is_crowd | is_difficult, is_crowd)


def _of_row(row: list[float], has_keypoints: bool) -> list[float]:
    """A line of YOLO's has a centre and a size, or the points of a polygon."""
    if has_keypoints or len(row) < 6 or len(row) % 2:
        return row[:4]
    left, top, right, bottom = min(row[::2]), min(row[1::2]), max(row[::2]), max(row[1::2])
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


class BoxLabels:
    """Which of a version's classes the labels mean. A kind is a number for one class, or for two of one name."""

    def __init__(self, truths: Iterable[TrueBoxes], side_files: SideFiles) -> None:
        labels, names = set(), set()
        for truth in truths:
            labels.update(truth.labels)
            names.update(truth.names)
        by_name = classes_for(names, side_files)
        self._goes_by_name = bool(by_name.meant)
        self.classes = classes = by_name if by_name.meant else classes_for(labels, side_files)
        if classes.file:
            side_files.use(classes.file, classes.keys, {index for each in classes.meant.values() for index in each})
        self._kinds = {label: int(np.clip(min(each), -1, MOST_CLASSES)) for label, each in classes.meant.items()}
        self.kind_of_class = np.arange(MOST_CLASSES, dtype=np.int32)
        for label, indices in classes.meant.items():
            self.kind_of_class[[index for index in indices if 0 <= index < MOST_CLASSES]] = self._kinds[label]

    def of(self, truth: TrueBoxes) -> list[str]:
        return truth.names if self._goes_by_name and truth.names else truth.labels

    def kinds_of(self, truth: TrueBoxes) -> Value:
        """A label that this version doesn't know is a kind of its own, which it never finds."""
        return np.array([self._kinds.setdefault(label, -2 - len(self._kinds)) for label in self.of(truth)], np.int32)

    def titles_of(self, truth: TrueBoxes, names: Mapping[int, str]) -> list[str]:
        """What reports call the boxes. `names` are for labels that are bare indices."""
        titles = truth.names or truth.labels
        if not (truth.names or self.classes.file):
            titles = [names.get(self._kinds.get(label, -1), label) for label in titles]
        return [one_line(title, 100) for title in titles]


def check_units(images: Iterable[tuple[str, TrueBoxes, Size]]) -> None:
    """Takes each image's name, boxes and size. Raises a Fault."""
    count, outside, largest, example = 0, 0, 0.0, ""
    for name, truth, size in images:
        beyond = np.count_nonzero((truth.corners[:, 2:] > _OVERHANG * np.array(size[::-1]) + 1).any(axis=1))
        count, outside, largest = count + len(truth.corners), outside + int(beyond), truth.corners.max(initial=largest)
        example = example or (f"{name}, which has {size[1]}x{size[0]} pixels" if beyond else "")
    units = "A bbox is left, top, width and height, in the pixels of the image as it is stored."
    if not count:
        raise bad_data("The labels have no box, so there is no mAP. Add images with objects.", "there are no labels")
    if largest <= 2:
        raise bad_data(f"No box is larger than a pixel, so they look like shares. {units}", "boxes in the wrong units")
    if outside > _MANY * count:
        problem = f"{outside:,} of {count:,} boxes end outside their image, as in {example}"
        raise bad_data(f"{problem}. They may be corners, or of a larger image. {units}", "boxes in the wrong units")
