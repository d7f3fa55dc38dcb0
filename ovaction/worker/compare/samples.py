"""All samples of both sides, which each version prepares for itself and reads through its own task."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator

from msgspec.structs import replace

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
from ovaction.worker.compare.engine import Reply, Series, Side
from ovaction.worker.compare.sets import OutputMetrics
from ovaction.worker.drivers.calls import Feed, call_each
from ovaction.worker.faults import Fault, detached
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.agreement import agreement_of
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.language import with_own_labels
from ovaction.worker.tasks.scoring import quality_of
from ovaction.worker.tasks.task import TaskSetup

_GIVE_UP_AFTER = 16  # failures before any answer
_MOST_KEPT = 2 * 2**30  # on disk: of the old version's outputs, and again of the pixels for the new one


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
        theirs = self._samples_of_other_side(old, new) if old else iter(())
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
        self._pixels: dict[str | None, Callable[[], Value]] = {}
        room = min(_MOST_KEPT, shutil.disk_usage(self.context.setup.scratch or tempfile.gettempdir()).free // 8)
        self._room_for_outputs = self._room_for_pixels = room

    @contextlib.contextmanager
    def _reading_answers(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if self._needs_answers or fault.reason == "out-of-memory":
                raise
            self.answers = {}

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

    def _calls(self, side: Side, sample: Sample) -> list[Sample]:
        answers = self.answers.get(side)
        return [sample] if answers is None else answers.calls(sample)

    def measure(self, side: Side, case: ListedSample, reply: Reply) -> None:
        if side not in self.answers:
            return
        try:
            with self._reading_answers():
                self.answers[side].add(case, reply)
        except Fault as fault:
            if side == "new":
                raise
            self._unread[case] = detached(fault)  # its outputs can still be compared

    def keeps(self, reply: Reply) -> bool:
        has_room = self._metrics is not None and self._room_for_outputs > 0
        self._room_for_outputs -= sum(getattr(value, "nbytes", 0) for value in reply)
        return has_room

    def compare(self, case: ListedSample, new: Reply, old: Reply) -> None:
        assert self._metrics is not None
        as_set = SharedSet(f"sample {case.name}", "sample", case.digest.hex(), functools.partial(self._inputs, case))
        self._metrics.add(as_set, new, old, is_one_of_many=True)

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


def _judging_scorer(old: Version | None, new: Version) -> Scorer | None:
    """Where the other side is judged by labels alone, a scorer that the change brings has no say."""
    judges_itself = old and (old.model.scorer or (old.settings.labels and old.model.samples))
    path = old.model.scorer if old and judges_itself else new.model.scorer
    return Scorer(path) if path else None


def _about(sample: ListedSample, fault: Fault) -> Fault:
    message = fault.message if sample.name in fault.message else f"{sample.name}: {fault.message}"
    return Fault(fault.reason, message, fault.cause, fault.rule)
