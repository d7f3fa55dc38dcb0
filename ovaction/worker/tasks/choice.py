"""Chooses a version's task: by its side files and ports, or else by its first outputs and the labels."""

from typing import Any

import numpy as np

from ovaction.text import shape_in_words
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.meanings import OutputMeaning
from ovaction.worker.model.values import Value, is_float
from ovaction.worker.tasks import generated, language, vision
from ovaction.worker.tasks.auroc import AnomalyScore, names_the_normal
from ovaction.worker.tasks.class_outputs import is_label
from ovaction.worker.tasks.classify import Classification
from ovaction.worker.tasks.regress import Regression, numbers_in
from ovaction.worker.tasks.task import Outputs, Task, TaskSetup

_TRUTHS = {"0", "1", "true", "false"}


def task_by_files(setup: TaskSetup) -> Task[Any] | None:
    return generated.task_for(setup) or vision.task_for(setup) or language.task_for(setup)


def task_by_outputs(setup: TaskSetup, outputs: Outputs) -> Task[Any]:
    """Finds the output that the labels are about, and whether it holds a class or numbers."""
    meanings, samples = setup.meanings, setup.samples
    arrays = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
    arrays = {name: value for name, value in arrays.items() if meanings[name].kind != "features"} or arrays
    floats = {name: value.size for name, value in arrays.items() if is_float(value)}
    labels = dict.fromkeys(sample.label for sample in samples if sample.label is not None)
    if not any(sample.has_label for sample in samples):
        return _without_labels(setup, outputs, arrays)
    with_a_list = next((sample for sample in samples if sample.has_label and sample.label is None), None)
    if with_a_list:
        right = numbers_in(with_a_list.read().label)
        # Zeros and ones say which of several labels apply, and an error would misjudge scores for them.
        if right is not None and not np.isin(right, (0, 1)).all() and right.size in floats.values():
            return Regression(setup, next(name for name, size in floats.items() if size == right.size))
        raise _fits_none(outputs)
    numbers = numbers_in(list(labels))
    are_fractions = numbers is not None and bool((numbers % 1).any())
    candidates = [name for name, value in arrays.items() if _can_answer(value, are_fractions)]
    if not candidates:
        raise _fits_none(outputs)
    wanted = setup.version.settings.task
    scores = [name for name in candidates if floats.get(name) == 1]
    if scores and numbers is None and names_the_normal(labels) and not classes_for(labels, setup.side_files).meant:
        return AnomalyScore(setup, max(scores, key=lambda name: meanings[name].kind == "scores"))
    if scores and wanted == "regress":
        return Regression(setup, scores[0])
    name = max(candidates, key=lambda name: _likelihood(meanings[name], arrays[name]))
    if floats.get(name) == 1 and wanted != "classify" and not {label.lower() for label in labels} <= _TRUTHS:
        named = classes_for(labels, setup.side_files)
        if len(labels) > 2 or (numbers is not None and not (named.file and len(named.meant) == len(labels))):
            return Regression(setup, name)
    return Classification(setup, name, outputs, labels)


def _without_labels(setup: TaskSetup, outputs: Outputs, arrays: Outputs) -> Task[Any]:
    """Only labels tell a classifier's last layer from a regressor's or an embedder's, so it takes more than that."""
    meanings, names = setup.meanings, classes_for((), setup.side_files).names
    count = len(names) or setup.side_files.table("config.json").get("num_classes")

    def holds_classes(name: str) -> bool:
        meaning, value = meanings[name], arrays[name]
        if is_label(value):
            return meaning.kind == "labels"
        is_scores = meaning.made_by == "softmax" or (meaning.kind == "scores" and value.size > 1)
        is_named = setup.version.settings.task == "classify" or value.size == count
        return _can_answer(value, are_fractions=False) and (is_scores or is_named)

    candidates = list(filter(holds_classes, arrays))
    if not candidates:
        message = f"What the outputs mean ({_shapes(outputs)}) is unknown, so no answers were compared."
        raise bad_data(f'{message} Set task, such as task = "classify", or use max-drift.', "its task is unknown")
    return Classification(
        setup, max(candidates, key=lambda name: _likelihood(meanings[name], arrays[name])), outputs, ()
    )


def _can_answer(value: Value, are_fractions: bool) -> bool:
    if are_fractions:
        return is_float(value) and value.size == 1
    is_scores = is_float(value) or value.dtype.name in ("int8", "uint8")
    return is_label(value) or (is_scores and value.size > 0 and value.squeeze().ndim <= 1)


def _likelihood(meaning: OutputMeaning, value: Value) -> int:
    """A label comes before its scores, since it needn't be their index."""
    if is_label(value):
        return 3 if meaning.kind == "labels" else 0
    return 2 if meaning.kind == "scores" else 1


def _fits_none(outputs: Outputs) -> Fault:
    message = f"The labels fit none of the outputs ({_shapes(outputs)}) as a class or as numbers."
    return bad_data(f"{message} Set task, or give the rule a scorer.", "the labels fit no output")


def _shapes(outputs: Outputs) -> str:
    return ", ".join(f'"{name}" {shape_in_words(getattr(value, "shape", ("?",)))}' for name, value in outputs.items())
