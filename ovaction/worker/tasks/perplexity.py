"""Generation: text is its own label, and the figure is how well a decoder predicts it."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ovaction.records.quality import BrokenSample, Quality
from ovaction.text import one_line
from ovaction.worker.cases.samples.text import TOKENIZER, Tokenizer
from ovaction.worker.context import Context
from ovaction.worker.drivers.decoder import Driver, Passage
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.drivers.encoder import Source
from ovaction.worker.drivers.logits import Step, step_of
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.tasks.paired import paired_quality, quality_alone
from ovaction.worker.tasks.task import Scoring, Tally

TEXT = "the text"
_WINDOW = 512
_LISTED_TEXTS = 24


class Text(NamedTuple):
    """What a decoder should predict. An encoder-decoder's sample has a source, and may lack its right output."""

    target: str | None
    in_old: bool = True
    source: Source | None = None
    name: str = ""
    prompt: str = ""  # the source, where that is text


def _tokenizer_of(decoder: Decoder, other: Decoder | None, needed: bool) -> Tokenizer | None:
    """Its own, or else that of the version that it is compared with."""
    path = SideFiles(decoder.version, other.version if other else None).paths.get(TOKENIZER)
    try:
        if path is None:
            raise bad_data(f"Its samples are text, but it has no {TOKENIZER}. Put the one that it uses beside it.")
        return Tokenizer(path)
    except Fault:
        if needed:
            raise
        return None


def steps_of(driver: Driver, passage: Passage, like: Sequence[Step] | None = None) -> list[Step]:
    following = (*passage.tokens[1:], None)
    rows = enumerate(driver.logits(passage))
    ends = driver.decoder.end_tokens
    return [step_of(row, index, following[index], like[index] if like else None, ends) for index, row in rows]


class Perplexity(Scoring):
    """A text's tally is its mean loss in nats, and its size the number of tokens or bytes that were predicted."""

    name, metric, unit = "generate", "perplexity", "text"

    def reported(self, figure: float) -> float:
        return math.exp(min(figure, 700))


class Texts:
    """Some texts as one version's tokenizer cuts them, and that version's loss on each."""

    def __init__(self, decoder: Decoder, given: Sequence[Text], other: Decoder | None = None) -> None:
        self.given = [text for text in given if text.target is not None]
        self.texts = texts = [text.target or "" for text in self.given]
        self.tokenizer = _tokenizer_of(decoder, other, needed=bool(texts))
        self.tokens = [(*decoder.start_tokens, *self.tokenizer.encode(one)) for one in texts] if self.tokenizer else []
        window = max(2, min(_WINDOW, *(each.longest or _WINDOW for each in (decoder, other or decoder))))
        self._windows = [list(self._cut(index, window)) for index in range(len(self.tokens))]
        self.passages = [passage for windows in self._windows for passage in windows]
        if texts and not self.passages:
            raise bad_data("None of its texts is longer than one token, so there is nothing to predict.")
        self._losses: dict[Passage, float] = {}

    def name_of(self, index: int) -> str:
        return self.given[index].name or f"text {index + 1}"

    def _cut(self, index: int, window: int) -> Iterator[Passage]:
        """Each starts with the last token of the one before, so that every token but the first is predicted."""
        tokens = self.tokens[index]
        for start in range(0, len(tokens) - 1, window - 1):
            name = self.name_of(index) + (f", from token {start + 1}" if start else "")
            yield Passage(name, tokens[start : start + window], TEXT, source=self.given[index].source)

    def keep(self, passage: Passage, steps: Iterable[Step]) -> None:
        if passage.data_set == TEXT:
            self._losses[passage] = math.fsum(step.loss for step in steps)

    def loss(self, index: int) -> float | None:
        """The mean for each token but the first. None where the text is too short, or didn't run."""
        windows = self._windows[index]
        if not windows or any(window not in self._losses for window in windows):
            return None
        return math.fsum(self._losses[window] for window in windows) / self.size(index, per_byte=False)

    @functools.cached_property
    def retold(self) -> list[str]:
        """What the tokens keep of each text, spaces aside."""
        decoded = (self.tokenizer.decode(tokens, special=False) for tokens in self.tokens if self.tokenizer)
        return ["".join(text.split()) for text in decoded]

    def size(self, index: int, per_byte: bool) -> int:
        """Of what is predicted."""
        tokens = self.tokens[index]
        if not (per_byte and self.tokenizer):
            return len(tokens) - 1
        given = self.tokenizer.decode(tokens[:1], special=False)
        return max(len(self.texts[index].encode()) - len(given.encode()), 1)


def perplexity_of(driver: Driver, texts: Texts, context: Context) -> Quality:
    """Of one version, with nothing to compare it with."""
    for done, passage in enumerate(texts.passages):
        context.advance(done, len(texts.passages))
        try:
            texts.keep(passage, steps_of(driver, passage))
        except Fault as fault:
            raise Fault(fault.reason, f"{passage.name}: {fault.message}", fault.cause) from None
    tallies = [Tally(texts.loss(index), texts.size(index, per_byte=False)) for index in range(len(texts.texts))]
    return quality_alone(Perplexity(), [tally for tally in tallies if tally.value is not None])


def keep_different_text(old: Texts, new: Texts) -> bool:
    """A tokenizer that loses words or their case leaves less to predict, which would look like a gain."""
    return old.tokens != new.tokens and old.retold != new.retold


def quality_between(old: Texts, new: Texts, among: Iterable[int], max_drop: float, hidden: bool) -> Quality | None:
    """On those of these texts that both versions scored. Per byte, where their tokens aren't the same."""
    scored = [index for index in among if old.loss(index) is not None and new.loss(index) is not None]
    if not scored:
        return None
    per_byte = old.tokens != new.tokens

    def losses(texts: Texts) -> list[float]:
        return [(texts.loss(at) or 0.0) * texts.size(at, False) / texts.size(at, per_byte) for at in scored]

    before, after, sizes = losses(old), losses(new), [old.size(at, per_byte) for at in scored]
    quality = paired_quality(Perplexity(), list(map(Tally, before, sizes)), list(map(Tally, after, sizes)), max_drop)
    if quality.within_drop and keep_different_text(old, new):
        quality = replace(quality, gain_shown=False, loss_shown=False, within_drop=False)
    worst = np.argsort(np.subtract(before, after), kind="stable")[: min(quality.broke or 0, _LISTED_TEXTS)]
    broken = tuple(
        BrokenSample(
            one_line(old.name_of(scored[at]), 200),
            label=one_line(old.texts[scored[at]], 100) if old.given[scored[at]].source and not hidden else "",
            old=_in_words(before[at]),
            new=_in_words(after[at]),
            text=None if hidden else one_line(old.given[scored[at]].prompt or old.texts[scored[at]], 300),
        )
        for at in worst
    )
    return replace(quality, broken=broken, side_files=(TOKENIZER,) if per_byte else ())


def _in_words(loss: float) -> str:
    return f"perplexity {Perplexity().reported(loss):.4g}"
