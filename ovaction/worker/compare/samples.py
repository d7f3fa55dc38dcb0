"""All samples of both sides, which each version prepares for itself and reads through its own task."""

import contextlib
import filecmp
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ovaction.models import Model
from ovaction.protocol import Measurements
from ovaction.records.changes import ModelDifference
from ovaction.text import counted
from ovaction.worker.cases.samples.catalog import samples_of
from ovaction.worker.cases.samples.listing import ListedSample, listed_samples
from ovaction.worker.cases.samples.pictures import Framing, decoded, framed
from ovaction.worker.cases.samples.preparing import Preparer, pixels_of
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.compare.answer_cache import CachedAnswers
from ovaction.worker.compare.engine import Reply, Series, Side, in_turn
from ovaction.worker.compare.sets import OutputMetrics
from ovaction.worker.drivers.calls import Feed, call_each
from ovaction.worker.faults import Fault, detached, unless_faulty
from ovaction.worker.model.values import Value, size_of
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.agreement import agreement_of
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.language import with_own_labels
from ovaction.worker.tasks.scoring import quality_of
from ovaction.worker.tasks.task import TaskSetup
from ovaction.worker.usage.batches import small_rows

_GIVE_UP_AFTER = 16  # failures before any answer
_MOST_KEPT = 2 * 2**30  # on disk: of the old version's outputs, and again of the pixels for the new one
_NOT_WORTH_DISK = 128  # bytes; to know where they lie would take as much memory
_COMPARED_AT_ONCE = 2**18  # bytes


class SampleSeries(Series[ListedSample]):
    needs_old = False

    def __init__(self, old: Version | None, new: Version, metrics: OutputMetrics | None = None) -> None:
        """Raises a Fault where this side's samples can't be listed."""
        super().__init__(new.context)
        self._metrics = metrics
        self._versions: dict[Side, Version] = {"old": old, "new": new} if old else {"new": new}
        self._notes: list[str] = []
        scorer = _judging_scorer(old, new)
        if new.model.scorer and not scorer:
            self._notes.append("The new scorer counts once this is merged. The other side's labels judged the change.")
        theirs: Iterable[Sample] | None = self._samples_of_other_side(old, new) if old else ()
        if old and _have_the_same_samples(old, new):
            theirs = None
        self.samples = listed_samples(theirs, _samples_of(new, old or new), self.context, is_scored=scorer is not None)
        # A change may bring the side files that samples need, but can't do without those that it drops.
        self.prepare = {side: Preparer(one, scorer, new if side == "old" else None) for side, one in self._sides}
        setups = {side: TaskSetup(one, self.prepare[side], self.samples) for side, one in self._sides}
        self._is_labelled = any(sample.has_label for sample in self.samples)
        # Unless something depends on the answers, a model whose outputs can't be read as answers is judged by drift.
        self._needs_answers = bool(self._is_labelled or new.settings.min_agreement is not None or new.settings.task)
        self.answers: dict[Side, Answers] = {}
        with self._reading_answers():
            self.answers = {side: Answers(setup, scorer) for side, setup in setups.items() if old or self._is_labelled}
        self._unread: dict[ListedSample, Fault] = {}  # the old version's outputs of which its task makes nothing
        self._pairs: list[tuple[ListedSample, Reply, Reply]] = []  # both replies, which wait to be compared
        self._size_of_pairs = 0
        self._pixels: dict[str | None, Callable[[], Value]] = {}
        self._inputs_of_rows: dict[tuple[ListedSample, int], Callable[[], list[Value]]] = {}  # by the first, and count
        room = min(_MOST_KEPT, shutil.disk_usage(self.context.setup.scratch or tempfile.gettempdir()).free // 8)
        self._room_for_outputs = self._room_for_pixels = room

    @contextlib.contextmanager
    def _reading_answers(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if not self._does_without_answers(fault):
                raise

    def _does_without_answers(self, fault: Fault) -> bool:
        if self._needs_answers or fault.reason == "out-of-memory":
            return False
        self.answers = {}
        return True

    @property
    def _sides(self) -> list[tuple[Side, Version]]:
        return list(self._versions.items())

    def _samples_of_other_side(self, old: Version, new: Version) -> Iterator[Sample]:
        try:
            yield from _samples_of(old, new)
        except Fault as fault:
            self._notes.append(f"Not all of the other side's samples count. {detached(fault).message}")

    def replies(self, side: Side, session: Session) -> Iterator[tuple[ListedSample, Reply | Fault]]:
        version, total = self._versions[side], len(self.samples) * len(self._versions)
        replies = small_rows(version, session, functools.partial(self._rows, side), self.samples)
        if replies is None:
            ask = functools.partial(call_each, version, session, functools.partial(self._feeds, side))
            replies = CachedAnswers(version, self.prepare[side]).through(self.samples, ask, recall=side == "old")
        for done, reply in enumerate(replies, total - len(self.samples) if side == "new" else 0):
            self.context.advance(done + 1, total)
            yield reply
            if not self.answered[side] and len(self.faults[side]) == min(_GIVE_UP_AFTER, len(self.samples)):
                raise next(iter(self.faults[side].values()))

    def _feeds(self, side: Side, listed: ListedSample) -> list[Feed]:
        sample, pixels = listed.read(), self._pixels_for_both if side == "old" else self._kept_pixels
        return [self.prepare[side](call, pixels) for call in self._calls(side, sample)]

    def _rows(self, side: Side, rows: Sequence[ListedSample]) -> Iterable[tuple[ListedSample, list[Feed] | Fault]]:
        key = rows[0], len(rows)
        inputs = self._inputs_of_rows.pop(key)() if key in self._inputs_of_rows else self._stacked(side, rows)
        if inputs is None:
            return in_turn(rows, functools.partial(self._feeds, side))
        if side == "old" and self.prepare["old"].takes_rows_like(self.prepare["new"]):
            self._inputs_of_rows[key] = self.context.put_aside(inputs)
        return zip(rows, ([Feed(list(row), 1)] for row in zip(*inputs, strict=True)), strict=True)

    def _stacked(self, side: Side, rows: Sequence[ListedSample]) -> list[Value] | None:
        with unless_faulty():
            calls = [self._calls(side, listed.read()) for listed in rows]
            return self.prepare[side].rows([one for (one,) in calls]) if set(map(len, calls)) == {1} else None
        return None

    def _calls(self, side: Side, sample: Sample) -> list[Sample]:
        answers = self.answers.get(side)
        return [sample] if answers is None else answers.calls(sample)

    def measure(self, side: Side, case: ListedSample, reply: Reply) -> None:
        if side not in self.answers:
            return
        try:
            self.answers[side].add(case, reply)
        except Fault as fault:
            if self._does_without_answers(fault):
                return
            if side == "new":
                raise
            self._unread[case] = detached(fault)  # its outputs can still be compared

    def keep(self, case: ListedSample, reply: Reply) -> None:
        if self._metrics is None or self._room_for_outputs <= 0:
            return
        size = size_of(reply)
        self._room_for_outputs -= size
        self.kept[case] = reply.copy if size <= _NOT_WORTH_DISK else self.context.put_aside(reply)

    def compare(self, case: ListedSample, new: Reply, old: Reply) -> None:
        self._pairs.append((case, new, old))
        self._size_of_pairs += size_of(new) + size_of(old)
        if self._size_of_pairs > _COMPARED_AT_ONCE:
            self.finish()

    def finish(self) -> None:
        if self._metrics is not None and self._pairs:
            cases, new, old = map(list, zip(*self._pairs, strict=True))
            self._metrics.add_samples(lambda row: self._as_set(cases[row]), new, old)
        self._pairs, self._size_of_pairs = [], 0

    def classes_along(self, output: str, size: int) -> Mapping[int, str]:
        task = self.answers["new"].task if "new" in self.answers else None
        return task.classes_along(output, size) if task else {}

    def _as_set(self, case: ListedSample) -> SharedSet:
        return SharedSet(f"sample {case.name}", "sample", case.digest.hex(), functools.partial(self._inputs, case))

    def _inputs(self, listed: ListedSample) -> tuple[list[Value], list[Value]]:
        old, new = (self.prepare[side](self._calls(side, listed.read())[0]).inputs for side in self._versions)
        return old, new

    @functools.cached_property
    def lost(self) -> dict[str, Fault]:
        """The new version's faults, by the name of a sample that the old one answers."""
        answered = set(self.answered["old"]) - self._unread.keys()
        return {f"sample {sample.name}": fault for sample, fault in self.faults["new"].items() if sample in answered}

    def scores(self) -> Measurements:
        """Raises a Fault where any of this side's samples or their labels can't be used."""
        if "new" in self.stopped:
            raise self.stopped["new"]
        for sample, fault in self.faults["new"].items():
            if sample.in_new and f"sample {sample.name}" not in self.lost:
                raise _about(sample, fault)
        old, new = self.answers.get("old"), self.answers.get("new")
        if not new:
            return Measurements(ModelDifference())
        max_drop = min(version.settings.max_drop for version in self._versions.values())
        quality = quality_of(old, new, max_drop) if self._is_labelled else None
        if not old:
            return Measurements(ModelDifference(), quality=quality)
        # Labels, even on a few samples, settle what agreement only estimates.
        least = None if quality and quality.unlabelled else self._versions["new"].settings.min_agreement
        unlabelled = [sample for sample in self.samples if not sample.has_label and sample in old]
        agreement = None
        with self._reading_answers():
            agreement = agreement_of(old, new, unlabelled, least)
        if unlabelled and least is not None and agreement is None:
            self._notes.append("min-agreement was not used: the answers of this task are judged by their drift.")
        side_files = new.setup.side_files
        return Measurements(
            ModelDifference(),
            quality=quality,
            agreement=agreement,
            used=side_files.used,
            reads_otherwise=not side_files.is_alike(old.setup.side_files),
        )

    @property
    def notes(self) -> list[str]:
        """Sentences on what was left out."""
        notes = list(self._notes)
        if "old" in self.stopped:
            notes.append(f"The old version answers no sample. {self.stopped['old'].message}")
        if self._unread:
            count, fault = counted(len(self._unread), "sample"), next(iter(self._unread.values()))
            notes.append(f"The old version's answers to {count} can't be scored. {fault.message}")
        if self._metrics is not None and len(self.kept) < len(self.answered["old"]):
            notes.append(f"The outputs are large, so drift is that of the first {len(self.kept):,} samples.")
        if self.faults["old"] and "old" not in self.stopped:
            first = _about(*next(iter(self.faults["old"].items())))
            notes.append(
                f"Left out, since the old version fails on them: {counted(len(self.faults['old']), 'sample')}. {first}"
            )
        return notes

    def _pixels_for_both(self, sample: Sample, framing: Framing) -> Value:
        """Gives the old version's pixels, and keeps the new one's, so that an image is decoded once."""
        image = decoded(sample)
        pixels = framed(image, framing, sample)
        with contextlib.suppress(Fault):
            later = self.prepare["new"].images.framing
            if self._room_for_pixels > 0:
                kept = pixels if later == framing else framed(image, later, sample)
                self._room_for_pixels -= kept.nbytes
                self._pixels[sample.path] = self.context.put_aside(kept)
        return pixels

    def _kept_pixels(self, sample: Sample, framing: Framing) -> Value:
        read = self._pixels.pop(sample.path, None)
        return read() if read else pixels_of(sample, framing)


def _samples_of(version: Version, other: Version) -> Iterator[Sample]:
    """A side that names no labels or groups takes the other's."""
    owner = version if version.settings.labels else other
    model = replace(version.model, label_files=owner.model.label_files)
    group_by = version.settings.group_by or other.settings.group_by
    return with_own_labels(samples_of(model, owner.settings.labels, version.interface.inputs, group_by), version, other)


def _have_the_same_samples(old: Version, new: Version) -> bool:
    def files(model: Model) -> list[str]:
        return [*model.samples, *model.listed_samples, *model.label_files]

    def how_read(version: Version) -> object:
        model, settings = version.model, version.settings
        names = [model.name_of_sample(path) for path in files(model)]
        return names, len(model.samples), settings.labels, settings.group_by, version.interface.inputs

    try:
        return how_read(old) == how_read(new) and all(map(_is_same_file, files(old.model), files(new.model)))
    except OSError:
        return False


def _is_same_file(path: str, other: str) -> bool:
    return os.path.samefile(path, other) or filecmp.cmp(path, other, shallow=False)


def _judging_scorer(old: Version | None, new: Version) -> Scorer | None:
    """Where the other side is judged by labels alone, a scorer that the change brings has no say."""
    judges_itself = old and (old.model.scorer or (old.settings.labels and old.model.samples))
    path = old.model.scorer if old and judges_itself else new.model.scorer
    return Scorer(path) if path else None


def _about(sample: ListedSample, fault: Fault) -> Fault:
    message = fault.message if sample.name in fault.message else f"{sample.name}: {fault.message}"
    return Fault(fault.reason, message, fault.cause, fault.rule)
