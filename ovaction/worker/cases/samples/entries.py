"""The samples of both sides as one list, so that a change can't drop or relabel those that it fails."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.context import Context
from ovaction.worker.model.values import fingerprint

_WHOLE = re.compile(r"(-?[0-9]+)\.0*")


@dataclass(slots=True, eq=False)
class Entry:
    """A sample, whose content waits on disk."""

    name: str
    digest: bytes  # of its content, without its label
    label: str | None  # as in `label_text`
    read: Callable[[], Sample]
    in_old: bool = False
    in_new: bool = False
    is_relabelled: bool = False  # the other side has it too, as another entry with another label


def label_text(label: Any) -> str | None:
    """One spelling for a class or a number, such as "3" for 3.0 and for a one-hot row. None for anything else."""
    if isinstance(label, np.ndarray):
        label = label.squeeze().tolist() if label.squeeze().ndim < 2 else None
    if isinstance(label, list):
        if len(label) == 1:
            return label_text(label[0])
        is_one_hot = label.count(1) == 1 and label.count(0) == len(label) - 1
        return str(label.index(1)) if is_one_hot else None
    if label is None or isinstance(label, dict):
        return None
    text = str(label).strip()
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def entries_of(old: Iterable[Sample], new: Iterable[Sample], context: Context) -> list[Entry]:
    """The other side's come first. A sample is known by its content, wherever it lies."""
    entries: list[Entry] = []
    unmatched: dict[bytes, list[Entry]] = {}  # of the other side, by content and label
    for sample in old:
        entries.append(_entry(sample, _content_digest(sample), context))
        entries[-1].in_old = True
        unmatched.setdefault(entries[-1].digest + _label_digest(sample), []).append(entries[-1])
        context.advance(0, 0)
    for sample in new:
        digest = _content_digest(sample)
        same = unmatched.get(digest + _label_digest(sample))
        entry = same.pop(0) if same else _entry(sample, digest, context)
        entry.in_new, entry.name = True, sample.name
        if not entry.in_old:
            entries.append(entry)
        context.advance(0, 0)

    gone = {entry.digest for entry in entries if not entry.in_new}
    relabelled = gone & {entry.digest for entry in entries if not entry.in_old}
    names = {entry.name for entry in entries if entry.in_new}
    for entry in entries:
        entry.is_relabelled = entry.digest in relabelled and entry.in_old != entry.in_new
        if not entry.in_new and entry.name in names:
            entry.name += " (the other side's)"
    return entries


def _entry(sample: Sample, digest: bytes, context: Context) -> Entry:
    return Entry(sample.name, digest, label_text(sample.label), context.put_aside(sample))


def _content_digest(sample: Sample) -> bytes:
    """Where a table lists a file, its other columns count as part of the label."""
    if sample.path is None:
        return _digest_of(sample.fields.items())
    if not (os.path.isfile(sample.path) and os.access(sample.path, os.R_OK)):
        return _digest_of([("missing", sample.name)])
    with open(sample.path, "rb") as file:
        return hashlib.file_digest(file, "blake2b").digest()[:16]


def _label_digest(sample: Sample) -> bytes:
    notes = [pair for pair in sample.fields.items() if pair[0] != "file_name"] if sample.path else []
    return _digest_of([("label", label_text(sample.label) or sample.label), *notes])


def _digest_of(pairs: Iterable[tuple[str, Any]]) -> bytes:
    spelled = [(key, fingerprint(value) if isinstance(value, np.ndarray) else value) for key, value in pairs]
    return hashlib.blake2b(ascii(spelled).encode(), digest_size=16).digest()
