"""The samples of both sides as one list, so that a change can't drop or relabel those that it fails."""

import hashlib
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np

from ovaction.worker.cases.samples.annotations import MaskFile
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.shelf import Shelf
from ovaction.worker.context import Context
from ovaction.worker.model.values import fingerprint

_WHOLE = re.compile(r"(-?[0-9]+)\.0*")


class ListedSample(msgspec.Struct, eq=False, gc=False):
    """A sample, whose content waits on disk."""

    name: str
    digest: bytes  # of its content, without its label
    label: str | None  # as in `label_text`
    read: Callable[[], Sample]
    has_label: bool = False
    group: str | None = None
    in_old: bool = False
    in_new: bool = False
    is_relabelled: bool = False  # the other side has it too, as another sample with another label


def label_text(label: Any) -> str | None:
    """One spelling for a class or a number, such as "3" for 3.0 and for a one-hot row. None for anything else."""
    if isinstance(label, str) and label.isascii() and label.isalnum():
        return sys.intern(label)
    if isinstance(label, np.ndarray):
        label = label.squeeze().tolist() if label.squeeze().ndim < 2 else None
    if isinstance(label, list):
        if len(label) == 1:
            return label_text(label[0])
        is_one_hot = label.count(1) == 1 and label.count(0) == len(label) - 1
        return str(label.index(1)) if is_one_hot else None
    if label is None or isinstance(label, dict | MaskFile):
        return None
    text = unicodedata.normalize("NFC", str(label).strip())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def listed_samples(
    old: Iterable[Sample] | None, new: Iterable[Sample], context: Context, is_scored: bool = False
) -> list[ListedSample]:
    """The other side's come first. A sample is known by its content, so its copies count once, wherever they lie.

    `old` is None where it is the same as `new`. `is_scored`: a scorer judges them, and needs no label.
    """
    known: dict[tuple[bytes, object], ListedSample] = {}  # by content and label
    shelf = Shelf(context)
    for is_new, side in enumerate((old or (), new)):
        for sample in side:
            digest, label = _content_digest(sample), label_text(sample.label)
            key = digest, label if label and not sample.path else _label_digest(sample)
            listed = known.get(key)
            if listed is None:
                read, has_label = shelf.put(sample), sample.label is not None or is_scored
                listed = known[key] = ListedSample(sample.name, digest, label, read, has_label, sample.group)
            if is_new and not listed.in_new:
                listed.in_new, listed.name, listed.group = True, sample.name, listed.group or sample.group
            listed.in_old |= old is None or not is_new
            context.advance(0, 0)
    samples = _without_unlabelled_twins(list(known.values()))
    gone = {listed.digest for listed in samples if not listed.in_new}
    relabelled = gone & {listed.digest for listed in samples if not listed.in_old}
    names = {listed.name for listed in samples if listed.in_new}
    for listed in samples if gone else ():
        listed.is_relabelled = listed.digest in relabelled and listed.in_old != listed.in_new
        if not listed.in_new and listed.name in names:
            listed.name += " (the other side's)"
    return samples


def _without_unlabelled_twins(samples: list[ListedSample]) -> list[ListedSample]:
    """A label that one side has holds for both."""
    labelled = {listed.digest: listed for listed in samples if listed.has_label}
    for listed in samples:
        if not listed.has_label and (twin := labelled.get(listed.digest)):
            twin.in_old, twin.in_new = twin.in_old or listed.in_old, twin.in_new or listed.in_new
    return [listed for listed in samples if listed.has_label or listed.digest not in labelled]


def _content_digest(sample: Sample) -> bytes:
    """Where a table lists a file, its other columns count as part of the label."""
    if sample.path is None:
        return _digest_of(sample.fields)
    if not (os.path.isfile(sample.path) and os.access(sample.path, os.R_OK)):
        return _digest_of({"missing": sample.name})
    with open(sample.path, "rb") as file:
        return hashlib.file_digest(file, "blake2b").digest()[:16]


def _label_digest(sample: Sample) -> bytes:
    notes = {column: cell for column, cell in sample.fields.items() if column != "file_name"} if sample.path else {}
    return _digest_of({"": label_text(sample.label) or sample.label} | notes)


def _digest_of(cells: dict[str, Any]) -> bytes:
    if np.ndarray in map(type, cells.values()):
        cells = {key: fingerprint(cell) if isinstance(cell, np.ndarray) else cell for key, cell in cells.items()}
    return hashlib.blake2b(ascii(cells).encode(), digest_size=16).digest()
