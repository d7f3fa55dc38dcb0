"""Knows a detector or a segmenter by its labels, side files and ports."""

from typing import Any

from ovaction.worker.cases.samples.annotations import MaskFile
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.preparing import is_picture
from ovaction.worker.faults import bad_data
from ovaction.worker.tasks.detect import Detection
from ovaction.worker.tasks.detect_labels import holds_boxes
from ovaction.worker.tasks.segment import Segmentation
from ovaction.worker.tasks.task import Task, TaskSetup


def task_for(setup: TaskSetup) -> Task[Any] | None:
    settings, files = setup.version.settings, setup.side_files
    listed = next((sample for sample in setup.samples if sample.has_label), next(iter(setup.samples), None))
    if settings.task not in (None, "detect", "segment") or listed is None:
        return None
    first = listed.read()
    if not is_picture(first):
        if settings.task:
            message = f'task = "{settings.task}" needs images, but {first.name} is none. Name image files in samples.'
            raise bad_data(message, "the samples are no images")
        return None
    if settings.task:
        return Detection(setup) if settings.task == "detect" else Segmentation(setup)
    if isinstance(first.label, MaskFile):
        return Segmentation(setup)
    if holds_boxes(first.label) or settings.layout:
        return Detection(setup)
    if listed.has_label or "character" in files.entries:
        return None
    if setup.prepare.layouts:
        return Detection(setup)
    said = files.table("config.json").get("architectures"), files.metadata("task"), ModelInfo(files)("model_type")
    is_segmenter = "ForSemanticSegmentation" in str(said[0]) or said[1] == "semantic" or said[2] == "Segmentation"
    return Segmentation(setup) if is_segmenter else None
