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
class ListedSample:
    """A sample, whose content waits on disk."""

    name: str
    digest: bytes  # of its content, without its label
    label: str | None  # as in `label_text`
    read: Callable[[], Sample]
    in_old: bool = False
    in_new: bool = False
    is_relabelled: bool = False  # the other side has it too, as another sample with another label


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


def listed_samples(old: Iterable[Sample], new: Iterable[Sample], context: Context) -> list[ListedSample]:
    """The other side's come first. A sample is known by its content, wherever it lies."""
    samples: list[ListedSample] = []
    unmatched: dict[bytes, list[ListedSample]] = {}  # of the other side, by content and label
    for sample in old:
        samples.append(_listed(sample, _content_digest(sample), context))
        samples[-1].in_old = True
        unmatched.setdefault(samples[-1].digest + _label_digest(sample), []).append(samples[-1])
        context.advance(0, 0)
    for sample in new:
        digest = _content_digest(sample)
        same = unmatched.get(digest + _label_digest(sample))
        listed = same.pop(0) if same else _listed(sample, digest, context)
        listed.in_new, listed.name = True, sample.name
        if not listed.in_old:
            samples.append(listed)
        context.advance(0, 0)

    gone = {listed.digest for listed in samples if not listed.in_new}
    relabelled = gone & {listed.digest for listed in samples if not listed.in_old}
    names = {listed.name for listed in samples if listed.in_new}
    for listed in samples:
        listed.is_relabelled = listed.digest in relabelled and listed.in_old != listed.in_new
        if not listed.in_new and listed.name in names:
            listed.name += " (the other side's)"
    return samples


def _listed(sample: Sample, digest: bytes, context: Context) -> ListedSample:
    return ListedSample(sample.name, digest, label_text(sample.label), context.put_aside(sample))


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
