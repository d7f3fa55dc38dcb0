"""Text out of a sound or a picture, judged by its word or character error rate."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ovaction.records.quality import Gap, View
from ovaction.text import counted
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library
from ovaction.worker.model.values import Value
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Tally, Task, TaskSetup

MAX_CHARACTERS = 100_000
_MOST_SHOWN = 400  # words or characters
_GUESSES = 8
# In scripts that are written without spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")

Piece = tuple[Literal["right", "wrong", "missing"], str]


class Transcript(NamedTuple):
    text: str
    confidence: float | None = None
    peaks: Value | None = None  # the highest log-probability of each entry of the alphabet


class Transcription(Task[Transcript]):
    """A subclass only says, in `answer`, how outputs become text."""

    name, item = "transcribe", "character"
    is_private = has_private_labels = True
    why_guessing = "Check the labels, the model's alphabet, and how the samples are prepared."

    def __init__(self, setup: TaskSetup, of_speech: bool) -> None:
        super().__init__(setup)
        self.of_speech = of_speech
        self.metric = "wer" if of_speech else "cer"
        self.unit = "clip" if of_speech else "line"
        self._edits = library("rapidfuzz.distance", "An error rate").Levenshtein

    def tally(self, sample: ListedSample, answer: Transcript | None) -> Tally:
        return self.tally_of(self.label_in_words(sample), answer.text if answer else "")

    def tally_of(self, label: str, text: str) -> Tally:
        right, given = self._units(label), self._units(text)
        size = max(len(right), 1)
        return Tally(self._edits.distance(right, given) / size, size, self._by_character(right, given), right)

    def _units(self, text: str) -> Sequence[str]:
        return spoken_words(text) if self.of_speech else _tidied(text)

    def _by_character(self, right: Sequence[str], given: Sequence[str]) -> dict[str, tuple[float, float]]:
        right, given = (units if isinstance(units, str) else " ".join(units) for units in (right, given))
        lost = Counter(right[edit.src_pos] for edit in self._edits.editops(right, given) if edit.tag != "insert")
        return {one.strip() or "space": (count - lost[one], count) for one, count in Counter(right).items()}

    def guessing(self, tallies: Sequence[Tally]) -> float:
        """The best of saying nothing, and of always saying one of the first few labels."""
        labels = [tally.counts for tally in tallies[:1000]]
        others = labels[_GUESSES:]
        edits = (sum(self._edits.distance(label, guess) for label in others) for guess in labels[:_GUESSES])
        return min(1.0, min(edits) / sum(map(len, others))) if any(others) else 1.0

    def agreement(self, evidence: Evidence[Transcript]) -> Agreed:
        """A line is the same or not. Of speech, the words count."""
        tallies = {}
        for sample, was, now in _texts(evidence):
            tally = self.tally_of(was, now)
            if self.of_speech:
                tallies[sample] = Tally(max(0.0, 1 - (tally.value or 0.0)), tally.size, tally.classes)
            else:
                tallies[sample] = Tally(float(not tally.value), classes=tally.classes)
        same = round(sum((tally.value or 0.0) * tally.size for tally in tallies.values()))
        count = round(sum(tally.size for tally in tallies.values()))
        verb, noun = ("hears", "word") if self.of_speech else ("reads", "line")
        return Agreed(tallies, f"{verb} {same:,} of {counted(count, noun)} the same")

    def gaps(self, evidence: Evidence[Transcript]) -> Iterator[Gap]:
        texts = [(was, now) for _, was, now in _texts(evidence)]
        if not any(was.strip() for was, _ in texts):
            yield Gap(f"the old version gives no text for any {self.unit}")
        if not self.of_speech:
            return
        # The word error rate ignores both, and readers don't.
        for what, is_one in (("capitals", str.isupper), ("punctuation", _is_punctuation)):
            before, after = (sum(map(is_one, "".join(side))) for side in zip(*texts, strict=True))
            if abs(after - before) > max(before, after, len(texts), 8) / 2:
                yield Gap(f"its use of {what} changed, from {counted(before, 'character')} to {after:,}")

    def view(self, sample: ListedSample, answers: Lookup[Transcript], truth: Transcript | None) -> View:
        answer = answers(sample)
        right = self._units(truth.text if truth else self.label_in_words(sample))[:_MOST_SHOWN]
        given = self._units(answer.text if answer else "")[:_MOST_SHOWN]
        pieces: list[Piece] = []
        for edit in self._edits.opcodes(right, given):
            lacking, said = right[edit.src_start : edit.src_end], given[edit.dest_start : edit.dest_end]
            if edit.tag == "equal":
                pieces.append(("right", self._joined(said)))
            else:
                pieces += [("missing", self._joined(lacking)), ("wrong", self._joined(said))]
        return View(pieces=tuple(piece for piece in pieces if piece[1]))

    def _joined(self, units: Sequence[str]) -> str:
        return "".join(f"{unit} " if self.of_speech else unit for unit in units)

    def in_words(self, answer: Transcript) -> str:
        return answer.text.strip() or "no text"

    def label_in_words(self, sample: ListedSample) -> str:
        """As it is written, since "12.0" is no number here."""
        label = sample.read().label
        if isinstance(label, list | dict) or len(str(label)) > MAX_CHARACTERS:
            problem = f"The label of {sample.name} is no text of up to {MAX_CHARACTERS:,} characters."
            raise bad_data(f"{problem} Set labels to the column with the right text.", "a label is no text")
        return "" if label is None else str(label)


def spoken_words(text: str) -> list[str]:
    """Without case and punctuation, which nobody speaks. An apostrophe within a word stays."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    text = "".join(" " if _is_punctuation(character) else character for character in text)
    return [word.strip("'") for word in _WORD.findall(text) if word.strip("'")]


def _is_punctuation(character: str) -> bool:
    return character != "'" and unicodedata.category(character).startswith("P")


def _tidied(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _texts(evidence: Evidence[Transcript]) -> Iterator[tuple[ListedSample, str, str]]:
    for sample in evidence.samples:
        was, now = evidence.old(sample), evidence.new(sample)
        yield sample, was.text if was else "", now.text if now else ""
