"""Detectors: COCO's mAP, guarded by class and at the threshold that is deployed."""

import functools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ovaction.records.quality import Gap, View
from ovaction.side_files.summary import METADATA
from ovaction.text import first_few, one_line
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.pictures import Size, upright_size
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.detect_changes import BoxChanges, Shown, changes_between, changes_in_words
from ovaction.worker.tasks.detect_guards import BoxGuards
from ovaction.worker.tasks.detect_labels import BoxLabels, TrueBoxes, check_units, true_boxes
from ovaction.worker.tasks.detect_matching import matched
from ovaction.worker.tasks.detect_scoring import BoxScoring, box_tally, false_kinds, hair_of, margins_of
from ovaction.worker.tasks.layouts.boxes import MOST_CLASSES, Boxes, overlaps
from ovaction.worker.tasks.layouts.detectors import FIRST_SCORE, READERS, Head, boxes_of
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Outputs, Tally, Task, TaskSetup
from ovaction.worker.tasks.vision_drawing import Mark, with_boxes

_THRESHOLD, _MOST_OVERLAP = 0.25, 0.7
_EXTRAS = {"pose": "keypoints", "obb": "angles"}
_NO_BOXES = Boxes(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (1, 1), np.zeros(0), np.zeros((0, 0)))


class Detection(BoxScoring, Task[Boxes]):
    is_bulky = True

    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup)
        files, ruled = setup.side_files, setup.version.settings.threshold
        info = ModelInfo(files)
        self.threshold = ruled if ruled is not None else _share(info("confidence_threshold"), _THRESHOLD)
        self.classes = classes_for((), files)
        self._titles = self.classes.names  # for labels that are indices, and which both versions must call the same
        per_keypoint = 2 if str(files.metadata("kpt_shape")).endswith("2]") else 3
        files.use(METADATA, info.read)
        overlap, task = _share(info("iou_threshold"), _MOST_OVERLAP), str(files.metadata("task"))
        count, least = max(self.classes.names, default=-1) + 1, self.threshold - hair_of(self.threshold)
        first = int(str(info("model_type")).lower() == "maskrcnn")  # its list of names starts with the background
        self._head = Head(min(count, MOST_CLASSES), first, task, per_keypoint, overlap, least)
        self._layout, self._count = "", self._head.count or None
        self._width = 0  # of the rows that hold a score for each class
        self._tallies: dict[ListedSample, Tally] = {}

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Boxes:
        size = upright_size(sample.read())
        placement = self.setup.prepare.placement_of(size)
        if not self._layout:
            shapes = {name: np.shape(value) for name, value in outputs.items()}
            self._layout = self.setup.prepare.layout_for(shapes, placement.frame)
            self.why_guessing = f'Check the labels, preprocess, and layout, which is taken to be "{self._layout}".'
        with np.errstate(all="ignore"):
            try:
                found = READERS[self._layout](outputs, placement.frame, self._head)
                boxes = boxes_of(found, self._head, size, placement)
            except (ValueError, IndexError):
                message = f'The sizes of the outputs don\'t fit the layout "{self._layout}". Set layout, or a scorer.'
                raise bad_data(message, "a detector's layout is unknown") from None
        self.outputs, self._count = set(found.outputs), len(boxes.peaks) or None
        self._width = found.width(self._layout)
        return boxes

    def _truth(self, sample: ListedSample, size: Size = (1, 1)) -> TrueBoxes:
        return true_boxes(sample.read(), size, has_keypoints=self._head.task == "pose")

    @functools.cached_property
    def _labels(self) -> BoxLabels:
        return BoxLabels((self._truth(one) for one in self.setup.samples if one.has_label), self.setup.side_files)

    def _names_of(self, truth: TrueBoxes) -> list[str]:
        return self._labels.titles_of(truth, self._titles)

    def _name_of(self, index: int) -> str:
        return one_line(self.classes.names.get(int(index), str(index)), 100)

    def tally(self, sample: ListedSample, answer: Boxes | None) -> Tally:
        if sample not in self._tallies:
            self._tallies[sample] = self._tally(self._truth(sample, (answer or _NO_BOXES).size), answer or _NO_BOXES)
        return self._tallies[sample]

    def _tally(self, truth: TrueBoxes, boxes: Boxes) -> Tally:
        ious = overlaps(boxes.corners.astype(np.float64), truth.corners, truth.is_crowd)
        kinds = self._labels.kind_of_class[boxes.classes], self._labels.kinds_of(truth)
        matches = matched(boxes.scores, *kinds, ious, truth.is_ignored, truth.is_crowd)
        names = [name for name, ignored in zip(self._names_of(truth), truth.is_ignored, strict=True) if not ignored]
        tally = box_tally(matches, list(map(sys.intern, names)), self.threshold)
        tally.counts = tally.counts._replace(matches=self.setup.version.context.put_aside(matches))
        return tally

    def as_fitted(self, judge: Task[Any], samples: Sequence[ListedSample], answers: Lookup[Any]) -> Task[Boxes]:
        self._titles = self._titles | judge.classes.names if isinstance(judge, Detection) else self._titles
        return self

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
        labels: dict[str, None] = {}

        def images() -> Iterator[tuple[str, TrueBoxes, Size]]:
            for sample in samples:
                if boxes := sides[-1][1](sample):
                    truth = self._truth(sample, boxes.size)
                    labels.update(dict.fromkeys(self._labels.of(truth)))
                    yield sample.name, truth, boxes.size

        check_units(images())
        classes = self._labels.classes
        classes.refuse_unknown(labels, None if classes.file else self._count)

    def _shown(self, boxes: Boxes | None) -> Shown:
        boxes = boxes or _NO_BOXES
        count = np.count_nonzero(boxes.scores >= self._head.least_score)
        names = np.array([self._name_of(index) for index in boxes.classes[:count]], object)
        return Shown(boxes.corners[:count], names, margins_of(boxes.scores[:count], self.threshold))

    def _changes(self, old: Task[Boxes], was: Boxes | None, now: Boxes | None) -> BoxChanges:
        assert isinstance(old, Detection)
        return changes_between(old._shown(was), self._shown(now))

    def agreement(self, evidence: Evidence[Boxes]) -> Agreed:
        images = {
            one: self._changes(evidence.old_task, evidence.old(one), evidence.new(one)) for one in evidence.samples
        }
        tallies = {}
        for sample, (had, lost, moved, found, *_) in images.items():
            size, classes = len(had) + len(found), Counter(had)
            share = (len(had) - len(lost) - len(moved)) / size if size else 1.0
            tallies[sample] = Tally(share, size, {name: (n - lost.count(name), n) for name, n in classes.items()})
        return Agreed(tallies, changes_in_words(images.values()))

    def gaps(self, evidence: Evidence[Boxes]) -> Iterator[Gap]:
        old, guards = evidence.old_task, BoxGuards()
        assert isinstance(old, Detection)
        for sample in evidence.samples:
            was, now = evidence.old(sample), evidence.new(sample)
            if not (was and now):
                continue
            changes = self._changes(old, was, now) if was.extras.size or not sample.has_label else None
            guards.add_answers(was, now, changes.pairs if changes else [])
            if sample.has_label:
                tallies = old.tally(sample, was), self.tally(sample, now)
                gained = sum(gain for _, gain, _ in self.gains_by_class(*tallies))
                guards.add_labelled(tallies[0].counts, tallies[1].counts, gained)
                guards.add_false(old._false(tallies[0]), self._false(tallies[1]), tallies[1].counts.names)
            elif changes:
                guards.add_unlabelled(changes, was.classes[was.scores >= old.threshold])
        yield from guards.of_boxes(evidence.allowed, self.threshold, self.classes.names)
        yield from guards.of_extras(_EXTRAS.get(self._head.task, "masks"), self.outputs)

    def _false(self, tally: Tally) -> list[str]:
        return list(map(self._name_of, false_kinds(tally.counts.matches(), self.threshold).tolist()))

    def classes_along(self, output: str, size: int) -> Mapping[int, str]:
        first = FIRST_SCORE.get(self._layout)
        if first is None or output not in self.outputs or size != self._width:
            return {}
        return {first + index: name for index, name in self.classes.names.items()}

    def in_words(self, answer: Boxes) -> str:
        shown = self._shown(answer)
        return _counts_in_words(shown.names[shown.reaches])

    def label_in_words(self, sample: ListedSample) -> str:
        return _counts_in_words(self._names_of(self._truth(sample)))

    def view(self, sample: ListedSample, answers: Lookup[Boxes], truth: Boxes | None) -> View | None:
        boxes = answers(sample)
        if boxes is None:
            return None
        own = self._shown(boxes)
        if truth:
            right = self._shown(truth)
        else:
            true = self._truth(sample, boxes.size)
            kinds = self._labels.kinds_of(true)
            names = [
                self._name_of(kind) if kind >= 0 else name
                for kind, name in zip(kinds, self._names_of(true), strict=True)
            ]
            right = Shown(true.corners, np.array(names, object), np.where(true.is_ignored, -0.5, 0.5))
            own = Shown(own.corners[own.reaches], own.names[own.reaches], own.margins[own.reaches])
        pairs = dict(changes_between(right, own).pairs)
        drawn: list[tuple[Value, Mark, str]] = [
            (right.corners[row], "missing", right.names[row])
            for row in np.flatnonzero(right.reaches)
            if row not in pairs
        ]
        for row in (row for row in range(len(own.names)) if own.reaches[row] or row in pairs.values()):
            caption = f"{own.names[row]} {boxes.scores[row]:.2f}"
            drawn.append((own.corners[row], "right" if row in pairs.values() else "wrong", caption))
        return with_boxes(sample.read(), drawn)


def _counts_in_words(names: Iterable[str]) -> str:
    return first_few([f"{count} {name}" for name, count in Counter(names).most_common()], 4) or "no box"


def _share(value: object, default: float) -> float:
    return float(value) if isinstance(value, int | float) and 0 <= value <= 1 else default
