"""All of a model's samples through its old and its new version, and the few that its own test takes."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence

from ovaction.records.quality import Quality
from ovaction.text import counted
from ovaction.worker.cases.samples.catalog import samples_of
from ovaction.worker.cases.samples.entries import Entry, entries_of
from ovaction.worker.cases.samples.pictures import Framing, decoded, framed
from ovaction.worker.cases.samples.preparing import Pixels, Preparer, pixels_of
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.cases.shared_sets import SharedSet
from ovaction.worker.compare.answering import CachedAnswers, answers
from ovaction.worker.context import Context
from ovaction.worker.faults import Fault, detached
from ovaction.worker.metrics.engine import KeptAnswers, Metric
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.marks import ByClass
from ovaction.worker.tasks.quality import Sheet, quality_of

_GIVE_UP_AFTER = 16  # failures before any answer
_MOST_KEPT = 2 * 2**30  # on disk: of the old version's outputs, and again of the pixels for the new one


class _Side:
    def __init__(self, version: Version, prepare: Preparer, sheet: Sheet | None) -> None:
        self.version, self.prepare, self.sheet = version, prepare, sheet
        self.answered: set[Entry] = set()
        self.faults: dict[Entry, Fault] = {}

    def ask(
        self, entries: Sequence[Entry], session: Session, pixels: Pixels, recall: bool
    ) -> Iterator[tuple[Entry, list[Value]]]:
        """Gives what it answers, and notes the rest. Raises a Fault where it answers nothing."""
        ask = functools.partial(answers, version=self.version, session=session, prepare=self.prepare, pixels=pixels)
        for entry, answer in CachedAnswers(self.version, self.prepare).through(entries, ask, recall):
            if isinstance(answer, Fault):
                self.faults[entry] = answer
            else:
                self.answered.add(entry)
                yield entry, answer
            if not self.answered and len(self.faults) == min(_GIVE_UP_AFTER, len(entries)):
                raise detached(next(iter(self.faults.values())))


class SampleStudy:
    """Ask the old version and then the new one, which needn't be loaded at the same time. Each step raises a Fault."""

    def __init__(
        self, old: Version | None, new: Version, metrics: Sequence[Metric[SharedSet]], context: Context
    ) -> None:
        self._metrics, self._context = metrics, context
        self._versions = [old, new] if old else [new]
        self.quality: Quality | None = None
        self.faults: dict[str, Fault] = {}  # of the new version, by the name of a sample that the old one answers
        self.notes: list[str] = []  # what was left out

        labels = [version.settings.labels for version in self._versions if version.settings.labels]
        scorer = _judging_scorer(old, new)
        if new.model.scorer and not scorer:
            self.notes.append("The new scorer counts once this is merged. The other side's labels judged the change.")
        theirs = self._samples_of_other_side(old, labels[0] if labels else None) if old else iter(())
        ours = samples_of(new.model, labels[-1] if labels else None, new.interface.inputs)
        self._entries = entries_of(theirs, ours, context)

        def side(version: Version, lender: Version | None = None) -> _Side:
            prepare = Preparer(version, scorer, lender)
            sheet = Sheet(version.output_names, self._entries, prepare.side_files, scorer)
            return _Side(version, prepare, sheet if labels or scorer else None)

        # A change may bring the side files that samples need, but can't do without those that it drops.
        self._old, self._new = side(old, lender=new) if old else None, side(new)
        self._truth = KeptAnswers(context)
        self._pixels: dict[str | None, Callable[[], Value]] = {}
        room = min(_MOST_KEPT, shutil.disk_usage(context.setup.scratch or tempfile.gettempdir()).free // 8)
        self._room_for_outputs = self._room_for_pixels = room
        self._done = 0

    def ask_old(self, session: Session) -> None:
        assert self._old
        old, unmarked = self._old, []
        try:
            for entry, outputs in old.ask(self._entries, session, self._pixels_for_both, recall=True):
                self._advance()
                if self._metrics and self._room_for_outputs > 0:
                    self._room_for_outputs -= sum(getattr(value, "nbytes", 0) for value in outputs)
                    self._truth.keep(entry, outputs)
                try:
                    if old.sheet:
                        old.sheet.add(entry, outputs)
                except Fault as fault:
                    unmarked.append(detached(fault))
        except Fault as fault:
            self.notes.append(f"The old version answers no sample. {detached(fault).message}")
        if unmarked:
            count = counted(len(unmarked), "sample")
            self.notes.append(f"The old version's answers to {count} can't be marked. {unmarked[0].message}")
        if self._metrics and len(self._truth) < len(old.answered):
            self.notes.append(f"The outputs are large, so drift is that of the first {len(self._truth):,} samples.")

    def ask_new(self, session: Session) -> None:
        old, new = self._old, self._new
        self._done = len(self._entries) if old else 0
        for entry, outputs in new.ask(self._entries, session, self._kept_pixels, recall=False):
            self._advance()
            self._mark_new(entry, outputs)
            expected = self._truth(entry)
            for metric in self._metrics if expected is not None else ():
                metric.add(self._case(entry), outputs, expected)

        lost = {entry: fault for entry, fault in new.faults.items() if old and entry in old.answered}
        self.faults = {f"sample {entry.name}": fault for entry, fault in lost.items()}
        unused = [(entry, fault) for entry, fault in new.faults.items() if entry not in lost and entry.in_new]
        if unused and not old:
            raise _about(*unused[0])
        if unused:
            self.notes.append(f"Neither version answers {counted(len(unused), 'sample')}. {_about(*unused[0])}")
        if new.sheet and new.sheet.readings:
            settings = [version.settings for version in self._versions]
            max_drop, hidden = min(each.max_drop for each in settings), any(each.hide_samples for each in settings)
            self.quality = quality_of(old.sheet if old else None, new.sheet, self._entries, max_drop, hidden)
            if self.quality.direction and not self.quality.outputs:
                why = "both versions do no better than guessing, or only one gives probabilities"
                self.notes.append(f"The labels vouch for no output: {why}.")

    def _samples_of_other_side(self, old: Version, labels: str | None) -> Iterator[Sample]:
        try:
            yield from samples_of(old.model, labels, old.interface.inputs)
        except Fault as fault:
            self.notes.append(f"Not all of the other side's samples count. {detached(fault).message}")

    def _mark_new(self, entry: Entry, outputs: list[Value]) -> None:
        sheet, old = self._new.sheet, self._old
        if sheet is None:
            return
        is_first = sheet.marker is None
        try:
            sheet.add(entry, outputs)
        except Fault as fault:
            # What the old version's answer can be marked on is the new answer's fault, and else the labels' own.
            if not (old and old.sheet and entry in old.sheet.readings and sheet.marker):
                if entry.in_new:
                    raise
                return
            self._new.faults[entry] = detached(fault)
        if is_first and isinstance(sheet.marker, ByClass):
            sheet.marker.refuse_unknown(dict.fromkeys(each.label or "" for each in self._entries if each.in_new))

    def _advance(self) -> None:
        self._done += 1
        self._context.advance(self._done, len(self._entries) * len(self._versions))

    def _pixels_for_both(self, sample: Sample, framing: Framing) -> Value:
        """So that an image is decoded once."""
        image = decoded(sample)
        pixels = framed(image, framing, sample)
        with contextlib.suppress(Fault):
            later = self._new.prepare.images.framing
            if self._room_for_pixels > 0:
                kept = pixels if later == framing else framed(image, later, sample)
                self._room_for_pixels -= kept.nbytes
                self._pixels[sample.path] = self._context.put_aside(kept)
        return pixels

    def _kept_pixels(self, sample: Sample, framing: Framing) -> Value:
        read = self._pixels.pop(sample.path, None)
        return read() if read else pixels_of(sample, framing)

    def _case(self, entry: Entry) -> SharedSet:
        return SharedSet(f"sample {entry.name}", "sample", entry.digest.hex(), functools.partial(self._inputs, entry))

    def _inputs(self, entry: Entry) -> tuple[list[Value], list[Value]]:
        assert self._old
        sample = entry.read()
        return self._old.prepare(sample).inputs, self._new.prepare(sample).inputs


def _judging_scorer(old: Version | None, new: Version) -> Scorer | None:
    """Where the other side is judged by labels alone, a scorer that the change brings has no say."""
    judges_itself = old and (old.model.scorer or (old.settings.labels and old.model.samples))
    path = old.model.scorer if old and judges_itself else new.model.scorer
    return Scorer(path) if path else None


def _about(entry: Entry, fault: Fault) -> Fault:
    message = fault.message if entry.name in fault.message else f"{entry.name}: {fault.message}"
    return Fault(fault.reason, message, fault.cause, fault.rule)
