"""Knows a model that reads, embeds, ranks or tags, or gives several labels by its side files and ports."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ovaction.records.terms import TaskName
from ovaction.worker.cases.samples.catalog import samples_of
from ovaction.worker.cases.samples.listing import label_text
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.cases.samples.rows import column_named
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import Fault
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.ctc import CHARACTER_LIST, CtcReading
from ovaction.worker.tasks.embed import TOKENS, VECTORS, Embedding
from ovaction.worker.tasks.multilabel import SeveralLabels, are_marks, listed_labels
from ovaction.worker.tasks.rank import Reranking
from ovaction.worker.tasks.regress import numbers_in
from ovaction.worker.tasks.tag import Tagging
from ovaction.worker.tasks.task import Task, TaskSetup

_TASKS: dict[TaskName | None, type[Task[Any]]] = {
    "transcribe": CtcReading,
    "embed": Embedding,
    "rank": Reranking,
    "tag": Tagging,
}
_LOOKED_AT = 100  # labels
_LABEL_COLUMNS = {"transcribe": ("transcription", "text", "sentence"), "tag": ("ner_tags",)}


def task_for(setup: TaskSetup) -> Task[Any] | None:
    if not setup.samples:
        return None
    name = _task_named(setup.version, setup.side_files)
    if name in _TASKS:
        return _TASKS[name](setup)
    if name is None and _reranks(setup):
        return Reranking(setup)
    return SeveralLabels(setup) if name in (None, "classify") and _has_several_labels(setup) else None


def with_own_labels(samples: Iterator[Sample], version: Version, other: Version) -> Iterator[Sample]:
    """Where no rule says how to judge, a transcription, tags, or a query's passage need no `labels`."""
    is_ruled = any(one.settings.labels or one.model.scorer or one.settings.min_agreement for one in (version, other))
    name = None
    with contextlib.suppress(Fault):  # whatever needs that side file reports it
        name = None if is_ruled else _task_named(version, SideFiles(version, other))
    for sample in samples:
        columns = (column_named(column, sample.fields) for column in _LABEL_COLUMNS.get(name or "", ()))
        column = next(filter(None, columns), None) if sample.path or name == "tag" else None
        if sample.label is None and column and sample.fields[column] not in (None, ""):
            fields = {key: cell for key, cell in sample.fields.items() if key != column}
            yield replace(sample, fields=fields, label=sample.fields[column], label_column=column)
        elif sample.label is None and name == "embed" and "text_pair" in sample.fields:
            stated = numbers_in(sample.fields.get(column_named("label", sample.fields) or "", 1))
            yield sample if stated is None else replace(sample, label=stated)
        else:
            yield sample


def has_own_labels(version: Version) -> bool:
    """By its first sample."""
    with contextlib.suppress(Fault):  # its own test reports that
        samples = with_own_labels(samples_of(version.model, None, version.interface.inputs), version, version)
        return any(sample.label is not None for sample in itertools.islice(samples, 1))
    return False


def _task_named(version: Version, side_files: SideFiles) -> TaskName | None:
    if version.settings.task:
        return version.settings.task
    outputs, head = version.interface.outputs, str(side_files.table("config.json").get("architectures"))
    has_steps = any(port.shape is None or len(port.shape) == 3 for port in outputs)
    has_alphabet = "character" in side_files.entries or any(map(CHARACTER_LIST.fullmatch, side_files.paths))
    takes_text = any("ids" in port.name for port in version.interface.inputs)
    if all(VECTORS.fullmatch(port.name) or port.name in (*TOKENS, "pooler_output") for port in outputs):
        return None if version.model.parts or all(len(port.shape or ()) > 3 for port in outputs) else "embed"
    if has_steps and not takes_text and (has_alphabet or "ForCTC" in head):
        return "transcribe"
    return "tag" if has_steps and "ForTokenClassification" in head else None


def _reranks(setup: TaskSetup) -> bool:
    """One score for a pair may also be a similarity or a class. A reranker's rows mostly share their queries."""
    sizes = [(port.shape or ("?",))[1:] for port in setup.version.interface.outputs]
    names = setup.side_files.table("config.json").get("id2label")
    has_one_score = (1,) in sizes or () in sizes or (isinstance(names, dict) and len(names) == 1)
    if not (has_one_score and "text_pair" in setup.samples[0].read().fields):
        return False
    rows = Counter(hash(str(sample.read().fields.get("text"))) for sample in setup.samples)
    return sum(count for count in rows.values() if count > 1) > rows.total() / 2


def _has_several_labels(setup: TaskSetup) -> bool:
    if setup.side_files.table("config.json").get("problem_type") == "multi_label_classification":
        return True
    if ModelInfo(setup.side_files).is_set("multilabel"):
        return True
    # A list with one label, or with a single 1, is that class.
    lists = (one for one in setup.samples if one.has_label and (one.label is None or one.label.startswith("[")))
    labels = (sample.read().label for sample in itertools.islice(lists, _LOOKED_AT))
    rows = [row for row in map(listed_labels, labels) if row and label_text(row) is None]
    are_names = all(isinstance(label, str) for row in rows for label in row)
    return bool(rows) and (are_names or all(map(are_marks, rows)) or setup.version.settings.task == "classify")
