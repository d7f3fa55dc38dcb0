"""Readers and speech recognisers that score their alphabet for each frame, as RapidOCR's and wav2vec2 do."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ovaction.records.quality import Gap
from ovaction.side_files.summary import METADATA
from ovaction.side_files.syntax import lines_of
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.preparing import is_picture
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import is_float
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.tasks.score_guards import probabilities_of
from ovaction.worker.tasks.task import Evidence, Outputs, TaskSetup
from ovaction.worker.tasks.thresholds import are_probabilities, score_gaps, spread_samples, unsampled_gaps
from ovaction.worker.tasks.transcribe import Transcript, Transcription

CHARACTER_LIST = re.compile(r"(.*[-_.])?(dict|keys|charset)([-_.].*)?\.txt")
_SPECIAL = re.compile(r"<\S+>|\[[A-Z]+\]")
_LEAST_PROBABILITY = 1e-30
_MOST_ADDED = 8  # special tokens that a model has beyond its vocab.json


class Alphabet(NamedTuple):
    texts: dict[int, str]  # by the index of the score. A blank has none.
    widths: range  # how many scores a frame may have
    file: str
    keys: tuple[str, ...] | None = None
    first: int = 0  # the index of the file's first entry


class CtcReading(Transcription):
    def __init__(self, setup: TaskSetup) -> None:
        super().__init__(setup, of_speech=not is_picture(setup.samples[0].read()))
        self._alphabet = _alphabet_of(setup.side_files)
        self._spread = spread_samples(setup)
        self._given: set[int] = set()

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Transcript:
        alphabet, scores = self._alphabet, outputs[self._output_among(outputs)]
        frames = scores.reshape(-1, scores.shape[-1]).astype(np.float32)
        shares = frames if are_probabilities(frames) else probabilities_of(frames)
        tops = frames.argmax(axis=1)
        starts = [at for at in np.flatnonzero(np.diff(tops, prepend=-1)) if alphabet.texts.get(tops[at])]
        given = tops[starts].tolist()
        self._given.update(tops.tolist())
        self.setup.side_files.use(alphabet.file, alphabet.keys, (index - alphabet.first for index in given))
        peaks = np.log(np.maximum(shares.max(axis=0)[None], _LEAST_PROBABILITY)) if sample in self._spread else None
        confidence = float((shares if self.of_speech else frames)[starts, given].mean()) if given else None
        return Transcript(" ".join("".join(alphabet.texts[index] for index in given).split()), confidence, peaks)

    def _output_among(self, outputs: Outputs) -> str:
        widths = {name: value.shape[-1] for name, value in outputs.items() if is_float(value) and value.ndim > 1}
        name = next((name for name, width in widths.items() if width in self._alphabet.widths), None)
        if name is None:
            given = " or ".join(f"{width:,}" for width in widths.values()) or "no"
            problem = f"The alphabet in {self._alphabet.file} needs {self._alphabet.widths[0]:,} scores for each frame"
            raise bad_data(f"{problem}, but the model gives {given}. Use its own.", "the alphabet doesn't fit")
        self.outputs = {name}
        return name

    def gaps(self, evidence: Evidence[Transcript]) -> Iterator[Gap]:
        """RapidOCR drops a line whose confidence is under 0.5."""
        yield from super().gaps(evidence)
        both = ((evidence.old(sample), evidence.new(sample)) for sample in evidence.samples)
        pairs = [(was, now) for was, now in both if was and now]
        sure = [(was.confidence, now.confidence) for was, now in pairs if was.confidence and now.confidence]
        before, after = np.reshape(sure, (-1, 2)).T
        yield from score_gaps(before, after, self.setup.version.settings.threshold)
        assert isinstance(evidence.old_task, CtcReading)
        peaks = ((was.peaks, now.peaks) for was, now in pairs if was.peaks is not None and now.peaks is not None)
        yield from unsampled_gaps(peaks, evidence.old_task._given, self._alphabet.texts)


def _alphabet_of(side_files: SideFiles) -> Alphabet:
    if "character" in side_files.entries:
        return _listed(lines_of(side_files.entries["character"]), METADATA, ("character",))
    for name in filter(CHARACTER_LIST.fullmatch, sorted(side_files.paths)):
        return _listed(side_files.content(name), name)
    vocabulary, config = side_files.table("vocab.json"), side_files.table("tokenizer_config.json")
    vocabulary = vocabulary.get(str(config.get("target_lang")), vocabulary)
    if not (vocabulary and isinstance(vocabulary, dict) and all(type(index) is int for index in vocabulary.values())):
        fix = "Put its vocab.json beside it, or a dict.txt with a character on each line and no blank."
        raise bad_data(f"The model's alphabet is unknown. {fix}", "the alphabet is unknown")
    blank, space = config.get("pad_token"), config.get("word_delimiter_token") or "|"
    blank, space = (token.get("content") if isinstance(token, dict) else token for token in (blank, space))
    side_files.use("tokenizer_config.json", ("pad_token", "word_delimiter_token"))
    said = {index: token for token, index in vocabulary.items() if token != blank and not _SPECIAL.fullmatch(token)}
    texts = {index: " " if token == space else token.replace("\u2581", " ") for index, token in said.items()}
    return Alphabet(texts, range(len(vocabulary), len(vocabulary) + _MOST_ADDED), "vocab.json")


def _listed(characters: list[str], file: str, keys: tuple[str, ...] | None = None) -> Alphabet:
    """As PaddleOCR has it: the blank comes first, and a space may follow the last character."""
    texts = dict(enumerate([*characters, " "], 1))
    return Alphabet(texts, range(len(texts), len(texts) + 2), file, keys, first=1)
