"""Semantic segmenters: the mean IoU over classes, against PNG masks."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ovaction.records.quality import Gap, QualityMetric, View
from ovaction.text import first_few, one_line
from ovaction.worker.cases.samples.annotations import MaskFile
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.pictures import opened_picture, upright_size
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import name_of, reading
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.layouts.masks import NO_CLASS, Mask, mask_of, planes_in
from ovaction.worker.tasks.task import Agreed, Evidence, Figure, Lookup, Outputs, Tally, Task, TaskSetup
from ovaction.worker.tasks.vision_drawing import resized_mask, with_mask
from ovaction.worker.tasks.vision_guards import Gains, UnsampledClasses, of_classes

_IGNORED = 255
_TELLING = 50  # masks


class Segmentation(Task[Mask]):
    name, unit, item, is_bulky = "segment", "image", "pixel", True
    metric: QualityMetric = "miou"
    why_guessing = "Check preprocess, and that a mask's values are the model's classes."

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        self._names = self._titles = classes_for((), setup.side_files).names
        self._count = 0  # of its classes, as far as its outputs show
        self._gives_map, self._gives_shares = False, True
        self._tallies: dict[ListedSample, Tally] = {}

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Mask:
        size = upright_size(sample.read())
        placement = self.setup.prepare.placement_of(size)
        name, planes = planes_in(outputs, placement.frame, len(self._names))
        threshold = self.setup.version.settings.threshold
        mask = mask_of(planes, size, placement, 0.5 if threshold is None else threshold)
        self.outputs, self._gives_map = {name}, len(planes) == 1 and planes.dtype.kind != "f"
        self._gives_shares &= bool(planes.min() >= 0 and planes.max() <= 1)
        self._count = max(self._count, mask.count)
        if len(self._names) == len(planes) - 1 > 0:
            # model_api's names leave out the background.
            self._names = self._titles = {0: "background"} | {index + 1: each for index, each in self._names.items()}
        return mask

    @functools.cached_property
    def _is_black_and_white(self) -> bool:
        """For two classes, masks are often saved with 255 for the second."""
        return self._count <= 2 and not any((mask == 1).any() for mask in self._first_masks())

    @functools.cached_property
    def _block(self) -> int:
        """The side of the squares that the masks are drawn in, as where tiles were labelled. Most often one pixel."""
        return math.gcd(*map(_block_of, self._first_masks())) or 1

    def _first_masks(self) -> Iterator[Value]:
        masks = (_values_in(sample.read()) for sample in self.setup.samples if sample.has_label)
        return itertools.islice(filter(np.any, masks), _TELLING)

    def _truth(self, sample: ListedSample) -> Value:
        """NO_CLASS is ignored."""
        values, config = _values_in(sample.read()), self.setup.side_files.preprocessor("image_processor")[1]
        if self._is_black_and_white and values.max() > _IGNORED // 2:
            return (values > _IGNORED // 2).astype(np.int32)
        first = int(bool(config.get("do_reduce_labels") or config.get("reduce_labels")))  # as ADE20K's start at 1
        return np.where((values == _IGNORED) & (self._count <= _IGNORED), NO_CLASS, values - first)

    def _pixels(self, sample: ListedSample, answer: Mask | None, truth: Value) -> Value:
        if answer is None:
            return np.full(truth.shape, NO_CLASS)
        (height, width), (rows, columns) = answer.size, truth.shape
        if abs(height * columns - width * rows) > max(height, width, rows, columns) + 0.02 * height * columns:
            problem = f"{sample.name} has {width}x{height} pixels, but its mask has {columns}x{rows}"
            raise bad_data(f"{problem}. Give both the same proportions.", "a mask doesn't fit its image")
        return resized_mask(answer.pixels, truth.shape)

    def _as_labelled(self, sample: ListedSample, answer: Mask | None, truth: Value) -> Value:
        """A label of a whole square says nothing of the outline within it, so the answer counts at its centre."""
        pixels = self._pixels(sample, answer, truth)
        block = math.gcd(self._block, _block_of(truth), *truth.shape) if self._block > 1 else 1
        return resized_mask(resized_mask(pixels, tuple(side // block for side in truth.shape)), truth.shape)

    def tally(self, sample: ListedSample, answer: Mask | None) -> Tally:
        if sample not in self._tallies:
            truth = self._truth(sample)
            self._tallies[sample] = self._tally(overlap_counts(self._as_labelled(sample, answer, truth), truth))
        return self._tallies[sample]

    def _tally(self, counts: Value) -> Tally:
        classes: dict[str, tuple[float, float]] = {}
        for index, shared, true, _ in counts[counts[:, 2] > 0].tolist():
            before = classes.get(self._title_of(index), (0, 0))
            classes[self._title_of(index)] = before[0] + shared, before[1] + true
        ious = (counts[:, 1] / counts[:, 3])[counts[:, 2] > 0]
        return Tally(float(ious.mean()) if ious.size else 1.0, classes=classes, counts=counts)

    def _title_of(self, index: int) -> str:
        return one_line(self._titles.get(index, str(index)), 100)

    def figure(self, tallies: Sequence[Tally]) -> Figure:
        shared, _, either = _by_class(tallies)
        return lambda weights: ((weights @ shared) / (weights @ either)).sum(axis=1) / max(shared.shape[1], 1)

    def guessing(self, tallies: Sequence[Tally]) -> float:
        """Always answering the largest class."""
        true = _by_class(tallies)[1].sum(axis=0)
        return float(true.max() / true.sum() / len(true)) if true.size else 1.0

    def gains_by_class(self, old: Tally, new: Tally) -> Iterable[tuple[str, float, float]]:
        """A class that gives up pixels and fits better for it has lost nothing."""
        by_iou = {name: gain for name, gain, _ in self._gains_in_iou(old, new)}
        return [
            (name, max(gain, by_iou.get(name, gain)), size) for name, gain, size in super().gains_by_class(old, new)
        ]

    def _gains_in_iou(self, old: Tally, new: Tally) -> Iterator[tuple[str, float, float]]:
        before = {index: shared / either for index, shared, _, either in old.counts.tolist()}
        for index, shared, true, either in new.counts[new.counts[:, 2] > 0].tolist():
            yield self._title_of(index), (shared / either - before.get(index, 0)) * true, true

    def as_fitted(self, judge: Task[Any], samples: Sequence[ListedSample], answers: Lookup[Any]) -> Task[Mask]:
        """Masks hold indices, and both versions must call each the same."""
        self._titles = self._names | judge._names if isinstance(judge, Segmentation) else self._names
        return self

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
        count = len(self._names) or _IGNORED if self._gives_map else self._count
        self.as_fitted(sides[0][0], samples, sides[0][1])
        for sample in samples:
            counts = self.tally(sample, sides[-1][1](sample)).counts
            largest = counts[counts[:, 2] > 0, 0].max(initial=0)
            if largest >= count:
                problem = f"The mask of {sample.name} has the class {largest}, but the model's are 0 to {count - 1}"
                raise bad_data(
                    f"{problem}. A pixel is its class's index, or 255 to be ignored.", "a label matches no class"
                )

    def agreement(self, evidence: Evidence[Mask]) -> Agreed:
        """Most of an image is often one class, on which any two models agree."""
        tallies = {}
        for sample in evidence.samples:
            was = evidence.old(sample)
            assert was is not None
            counts = overlap_counts(self._pixels(sample, evidence.new(sample), was.pixels), was.pixels)
            easy = counts[counts[:, 2].argmax(), 1] if counts.size else 0
            same, size = (counts[:, 1:3].sum(axis=0) - easy).tolist()
            tallies[sample] = Tally(same / size if size else 1.0, size, self._tally(counts).classes)
        size = sum(tally.size for tally in tallies.values())
        share = sum((tally.value or 0) * tally.size for tally in tallies.values()) / size if size else 1.0
        words = f"the same class on {np.floor(1000 * share) / 10:g}% of the pixels, without each image's largest class"
        return Agreed(tallies, words if size else "finds a single class in each image, as before")

    def gaps(self, evidence: Evidence[Mask]) -> Iterator[Gap]:
        unsampled = UnsampledClasses()
        gains = Gains()
        for sample in evidence.samples:
            was, now = evidence.old(sample), evidence.new(sample)
            if not (was and now):
                continue
            if sample.has_label:
                old, new = evidence.old_task.tally(sample, was), self.tally(sample, now)
            else:
                old, new = (self._tally(overlap_counts(mask.pixels, was.pixels)) for mask in (was, now))
            unsampled.add_image(old.counts[old.counts[:, 2] > 0, 0])
            gains.update(self._gains_in_iou(old, new))
            unsampled.add_peaks(was.peaks, now.peaks)
        yield from of_classes("the masks of {} fit much worse", gains, evidence.allowed)
        yield from unsampled.gaps(self._names)

    def classes_along(self, output: str, size: int) -> Mapping[int, str]:
        return self._names if output in self.outputs and size == len(self._names) else {}

    def covered_outputs(self, old: Task[Mask]) -> set[str]:
        """The masks don't show a softmax come or go, but a caller sees it."""
        return self.outputs if isinstance(old, Segmentation) and old._gives_shares == self._gives_shares else set()

    def in_words(self, answer: Mask) -> str:
        return self._shares_in_words(answer.pixels)

    def label_in_words(self, sample: ListedSample) -> str:
        return self._shares_in_words(self._truth(sample))

    def _shares_in_words(self, pixels: Value) -> str:
        counts = np.bincount(pixels[pixels >= 0])
        order = np.argsort(-counts)[: np.count_nonzero(counts)].tolist()
        return first_few([f"{counts[index] / pixels.size:.0%} {self._title_of(index)}" for index in order], 4)

    def view(self, sample: ListedSample, answers: Lookup[Mask], truth: Mask | None) -> View | None:
        right = truth.pixels if truth else self._truth(sample)
        pixels = (self._pixels if truth else self._as_labelled)(sample, answers(sample), right)
        return with_mask(sample.read(), pixels, (pixels != right) & (right != NO_CLASS), self._title_of)


def overlap_counts(pixels: Value, truth: Value) -> Value:
    """A row for each class in either: its index, and its pixels in both, in the truth, and in either."""
    counted = truth != NO_CLASS
    given, truth = pixels[counted], truth[counted]
    length = int(max(given.max(initial=0), truth.max(initial=0))) + 1
    parts = truth[given == truth], truth, given[given != NO_CLASS]
    shared, true, answered = (np.bincount(part, minlength=length) for part in parts)
    rows = np.column_stack([np.arange(length), shared, true, true + answered - shared])
    return rows[rows[:, 3] > 0]


def _block_of(mask: Value) -> int:
    """What all places at which its class changes are multiples of. 0 where there is none."""
    edges = [np.flatnonzero(np.diff(mask, axis=axis).any(axis=1 - axis)) + 1 for axis in (0, 1)]
    return math.gcd(*np.concatenate(edges).tolist())


def _by_class(tallies: Sequence[Tally]) -> Value:
    """The three counts, each with a row for each image and a column for each class that the masks have."""
    rows = np.concatenate([tally.counts for tally in tallies])
    images = np.repeat(np.arange(len(tallies)), [len(tally.counts) for tally in tallies])
    classes = np.unique(rows[rows[:, 2] > 0, 0])
    counted, counts = np.isin(rows[:, 0], classes), np.zeros((3, len(tallies), len(classes)))
    counts[:, images[counted], classes.searchsorted(rows[counted, 0])] = rows[counted, 1:].T
    return counts


def _values_in(sample: Sample) -> Value:
    if not isinstance(sample.label, MaskFile):
        message = (
            f"The model is a segmenter, but the label of {sample.name} is no mask. Set labels to a folder of PNGs."
        )
        raise bad_data(message, "bad labels")
    name, fix = f"The mask {name_of(sample.label.path)}", "Save each pixel's class as a grey or a palette's index."
    with opened_picture(Sample(name, path=sample.label.path)) as image, reading(name, sample.label.path, "a mask", fix):
        values = np.atleast_3d(np.asarray(image))[..., : 3 if image.mode.startswith("RGB") else 1]
        if (values != values[..., :1]).any():
            raise ValueError("it has colours")
    return values[..., 0].astype(np.int32)
