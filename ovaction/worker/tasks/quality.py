"""The metric of labelled samples: how good each version's answers are, and which way they went."""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from ovaction.records.quality import BrokenSample, Quality, QualityMetric
from ovaction.text import one_line
from ovaction.worker.cases.samples.classes import plain
from ovaction.worker.cases.samples.entries import Entry
from ovaction.worker.cases.samples.pictures import thumbnail
from ovaction.worker.cases.samples.preparing import is_picture
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.metrics.statistics import quality_of_hits, quality_of_scores
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.tasks.marks import ByClass, ByScorer, Mark, Marker, is_one_to_one, marker_for

_MOST_BROKEN = 48
_MOST_CHARACTERS = 300
_TELLING = 8  # samples of one label
_FAILED = Mark(None, "fails")


class Sheet:
    """One version's answers, each as little as its mark needs."""

    def __init__(self, names: list[str], entries: Sequence[Entry], side_files: SideFiles, scorer: Scorer | None):
        self._names, self._entries, self.side_files = names, entries, side_files
        self.marker: Marker | None = ByScorer(scorer, side_files) if scorer else None
        self.readings: dict[Entry, Any] = {}

    def add(self, entry: Entry, outputs: list[Value]) -> None:
        named = dict(zip(self._names, outputs, strict=True))
        self.marker = self.marker or marker_for(named, self._entries, self.side_files)
        self.readings[entry] = self.marker.read(entry, named)

    def mark(self, entry: Entry) -> Mark:
        return self.marker.mark(entry, self.readings[entry]) if self.marker and entry in self.readings else _FAILED

    def knows(self, entry: Entry) -> bool:
        return not isinstance(self.marker, ByClass) or self.marker.knows(entry.label or "")

    def class_of(self, entry: Entry) -> str:
        label = entry.label or ""
        return one_line(self.marker.name_of(label) if isinstance(self.marker, ByClass) else label, 100)


def quality_of(old: Sheet | None, new: Sheet, entries: Sequence[Entry], max_drop: float, hidden: bool) -> Quality:
    """`new` has at least one reading. Where the old version can't be marked alike, this is the new figure alone."""
    assert new.marker
    metric = new.marker.metric
    if isinstance(new.marker, ByClass) and new.marker.count is None:
        _refuse_misspelt(old if old and old.readings else new, new)
    counted = []
    if old and old.marker and old.marker.metric == metric and any(map(old.knows, entries)):
        # A label that neither version knows is a mistake of the other side, which this one has corrected.
        counted = [entry for entry in entries if entry in old.readings and (old.knows(entry) or new.knows(entry))]
    if not (old and counted):
        return _quality(metric, None, new, [entry for entry in new.readings if entry.in_new], max_drop)

    theirs, ours = [entry for entry in counted if entry.in_old], [entry for entry in counted if entry.in_new]
    their_contents = {entry.digest for entry in theirs}
    both = theirs + [
        entry for entry in ours if not entry.in_old and not (entry.is_relabelled and entry.digest in their_contents)
    ]
    quality, chosen = _quality(metric, old, new, both, max_drop), both
    # Added samples may settle a doubt, but not outvote a loss that either side's own samples and labels show.
    for own in (theirs, ours if any(entry.is_relabelled for entry in ours) else []):
        if own and own != both and quality.direction != "worse":
            alone = _quality(metric, old, new, own, max_drop)
            quality, chosen = (alone, own) if alone.direction == "worse" else (quality, chosen)

    sees = not quality.passes or _beats_chance(quality, new.marker)
    return replace(
        quality,
        broken=_broken(metric, old, new, chosen, quality, hidden),
        outputs=tuple(sorted(map(label_of, _vouched_for(old.marker, new.marker)))) if sees else (),
        side_files=tuple(sorted(new.side_files.used)) if sees else (),
    )


def _refuse_misspelt(old: Sheet, new: Sheet) -> None:
    """A label output doesn't list its classes. A label is none of them if the answer to it is always another word."""
    marks: dict[tuple[Sheet, str], list[Mark]] = defaultdict(list)
    for sheet, entry in itertools.product(dict.fromkeys((old, new)), new.readings):
        if entry.in_new and entry in sheet.readings:
            marks[sheet, entry.label or ""].append(sheet.mark(entry))
    given = {plain(mark.answer) for each in marks.values() for mark in each}
    labels = {plain(label) for _, label in marks}
    known = {label for (_, label), each in marks.items() if any(mark.value for mark in each)}
    right = {mark.answer for each in marks.values() for mark in each if mark.value}
    for (_, label), each in marks.items():
        [(usual, count)] = Counter(mark.answer for mark in each).most_common(1)
        is_stray = not (label in known or plain(label) in given or usual in right or plain(usual) in labels)
        if is_stray and count >= max(_TELLING, 0.75 * len(each)):
            problem = f'The label "{one_line(label, 100)}" matches no class of the model'
            fix = f'which answers "{one_line(usual, 100)}" for it. Correct the label, or remove its samples.'
            raise bad_data(f"{problem}, {fix}", "a label matches no class")


def _vouched_for(old: Marker | None, new: Marker) -> set[str]:
    """Accuracy doesn't see a softmax come or go, or the scores beside a label change places, but a caller does."""
    if not (isinstance(old, ByClass) and isinstance(new, ByClass)):
        return new.outputs
    reordered = {name for name, tops in new.tops.items() if not is_one_to_one(tops | old.tops[name])}
    return new.outputs - ((old.shares ^ new.shares) & old.outputs) - reordered


def _quality(
    metric: QualityMetric, old: Sheet | None, new: Sheet, entries: Sequence[Entry], max_drop: float
) -> Quality:
    now = [new.mark(entry).value for entry in entries]
    was = [old.mark(entry).value for entry in entries] if old else []
    if metric == "accuracy":
        classes = [(old or new).class_of(entry) for entry in entries]
        return quality_of_hits(list(map(bool, was)) or None, list(map(bool, now)), classes, max_drop)
    worst = _worse_than_any([value for value in (*was, *now) if value is not None], metric)
    before, after = ([worst if value is None else value for value in values] for values in (was, now))
    return quality_of_scores(metric, before or None, after, max_drop)


def _worse_than_any(values: Collection[float], metric: QualityMetric) -> float:
    """What a sample without an answer counts as."""
    if not values:
        raise bad_data(f"No sample has a finite {metric}. Look for NaN in the inputs.", "no sample has a figure")
    typical = sum(map(abs, values)) / len(values) or 1.0
    return max(values) + typical if metric == "error" else min(min(values), max(values) - typical)


def _beats_chance(quality: Quality, marker: Marker) -> bool:
    """Where both versions only guess, as with wrong preprocessing, no damage would show."""
    if not isinstance(marker, ByClass):
        return quality.metric == "error" or bool(quality.new or quality.old)
    chance = 1 / (marker.count or max(len(quality.classes), 2))
    return quality.new > chance + 2 * math.sqrt(chance * (1 - chance) / quality.samples)


def _broken(
    metric: QualityMetric, old: Sheet, new: Sheet, entries: Sequence[Entry], quality: Quality, hidden: bool
) -> tuple[BrokenSample, ...]:
    def loss(entry: Entry) -> float:
        was, now = old.mark(entry).value, new.mark(entry).value
        if was is None or now is None:
            return math.inf if now is None and was is not None and (was or metric != "accuracy") else 0
        return now - was if metric == "error" else was - now

    worst = sorted(entries, key=loss, reverse=True)[: quality.broke]
    worst.sort(key=lambda entry: old.class_of(entry) not in quality.worse_classes)
    return tuple(_shown(entry, old, new, hidden) for entry in worst[:_MOST_BROKEN])


def _shown(entry: Entry, old: Sheet, new: Sheet, hidden: bool) -> BrokenSample:
    answers = (one_line(sheet.mark(entry).answer, 100) for sheet in (old, new))
    # A scorer's label, such as what a recording says, may be as private as the sample.
    label = "" if hidden and isinstance(new.marker, ByScorer) else old.class_of(entry)
    broken = BrokenSample(one_line(entry.name, 200), label, *answers)
    if hidden:
        return broken
    sample = entry.read()
    if is_picture(sample):
        with contextlib.suppress(Fault):
            return replace(broken, picture=thumbnail(sample))
    cells = [f"{column}={value}" for column, value in sample.fields.items() if isinstance(value, str | int | float)]
    text = sample.fields.get("text", "" if sample.path else ", ".join(cells))
    return replace(broken, text=one_line(str(text), _MOST_CHARACTERS) or None)
