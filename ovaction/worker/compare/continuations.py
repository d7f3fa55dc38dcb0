"""What two versions write after the same prompts."""

import dataclasses
from collections.abc import Sequence

from ovaction.records.decoding import Continuation
from ovaction.text import one_line, printable, shorten
from ovaction.worker.cases.samples.text import Tokenizer
from ovaction.worker.drivers.decoder import Driver, Passage
from ovaction.worker.drivers.encoder import takes_text
from ovaction.worker.faults import Fault, unless_faulty
from ovaction.worker.tasks.perplexity import Text

CONTINUED = "the old version's continuations"
_PROMPTS = (
    "The old bridge over the river was",
    "Question: Why is the sky blue?\nAnswer:",
    "def largest(numbers):\n    ",
    "In 1969, after three days of",
)
_PROMPT_TOKENS = 8
_CONTINUED_TOKENS = 20
_SHOWN_TOKENS = 10  # from the first that differs
_LONGEST_PIECE = 60
_WRITTEN_TOKENS = 64
_MOST_SHOWN = 12


def _pieces(tokenizer: Tokenizer | None, tokens: Sequence[int]) -> list[str]:
    """What each token adds to the text. Alone, it may lose its space, or be half a character."""
    if tokenizer is None:
        return [f" #{token}" for token in tokens]
    whole = tokenizer.decode(tokens)
    ends = [_alike(tokenizer.decode(tokens[:count]), whole) for count in range(len(tokens) + 1)]
    return [shorten(printable(whole[ends[at] : ends[at + 1]]), _LONGEST_PIECE) for at in range(len(tokens))]


class Continuations:
    def __init__(self, old: Tokenizer | None, new: Tokenizer | None, texts: Sequence[str]) -> None:
        """The prompts are the starts of these texts, and then built-in ones."""
        self._old, self._new = old, new
        self._texts = [*texts[: len(_PROMPTS)], *_PROMPTS][: len(_PROMPTS)]
        self.passages: list[Passage] = []
        self.shown: list[Continuation] = []

    def is_unlabelled(self, passage: Passage) -> bool:
        """Whether it is the old version's answer to a sample without a label."""
        return False

    def write_old(self, driver: Driver) -> None:
        for index, text in enumerate(self._texts):
            tokens = tuple(self._old.encode(text)[:_PROMPT_TOKENS]) if self._old else ()
            # A tokenizer of another language may know none of the words.
            if len(set(tokens)) < 3 or max(tokens) >= driver.vocabulary:
                tokens = driver.seeded(_PROMPT_TOKENS, seed=10 + index)
            try:
                made = driver.greedy(tokens, min(_CONTINUED_TOKENS, (driver.decoder.longest or 2**31) - len(tokens)))
            except Fault as fault:
                if fault.reason == "out-of-memory":
                    raise
                continue
            self.passages.append(Passage(f"prompt {index + 1}", tokens + made, CONTINUED, prompt=len(tokens)))

    def write_new(self, driver: Driver, passage: Passage, tops: Sequence[int]) -> None:
        """`tops` are its choices after each token of the passage, which spare decoding what it agrees with."""
        start, old = passage.prompt or 0, _pieces(self._old, passage.tokens)
        prompt = "".join(old[:start])
        if not (self._old and self._new) or _pieces(self._new, passage.tokens) == old:
            count = start + _alike(tops[start - 1 :], passage.tokens[start:])
            if count == len(old):
                self.shown.append(Continuation(prompt, "".join(old[start:]), (), ()))
                return
            agreed = (*passage.tokens[:count], tops[count - 1])
            made = driver.greedy(agreed, min(_SHOWN_TOKENS, len(old) - count) - 1)
            new = _pieces(self._old, agreed + made)[count:]
        else:
            own = tuple(self._new.encode(prompt)) or (0,)
            new = _pieces(self._new, own + driver.greedy(own, len(old) - start))[len(own) :]
            alike = _alike(new, old[start:])
            count, new = start + alike, new[alike:]
        later = old[count : count + _SHOWN_TOKENS]
        self.shown.append(Continuation(prompt, "".join(old[start:count]), tuple(later), tuple(new[:_SHOWN_TOKENS])))


class WrittenOutputs(Continuations):
    """What two versions of an encoder-decoder write for the same sources."""

    def __init__(self, old: Tokenizer | None, new: Tokenizer | None, texts: Sequence[Text], hidden: bool) -> None:
        """It takes each text that has no label, and a few of any other samples."""
        super().__init__(old, new, ())
        self._hidden = hidden
        self._sources = [text for at, text in enumerate(texts) if at < len(_PROMPTS) or _is_unlabelled(text)]
        self._by_passage: dict[Passage, Text] = {}
        self._last: dict[Passage, int] = {}

    def is_unlabelled(self, passage: Passage) -> bool:
        return passage in self._by_passage and _is_unlabelled(self._by_passage[passage])

    def write_old(self, driver: Driver) -> None:
        for done, text in enumerate(self._sources or self._built_in(driver)):
            driver.decoder.version.context.advance(done, len(self._sources))
            with unless_faulty():
                # Its last token is what the passage's last step predicts.
                tokens = (*driver.decoder.start_tokens, *_written(driver, text))
                passage = Passage(text.name, tokens[:-1], CONTINUED, prompt=1, source=text.source)
                self._by_passage[passage] = text
                self.passages.append(passage)
                self._last[passage] = tokens[-1]

    def _built_in(self, driver: Driver) -> list[Text]:
        if not (self._old and takes_text(driver.decoder)):
            return [Text("", source=driver.noise, name="noise")]
        sources = [dataclasses.replace(driver.noise, tokens=tuple(self._old.encode(text))) for text in _PROMPTS]
        pairs = enumerate(zip(sources, _PROMPTS, strict=True), 1)
        return [Text("", True, source, f"prompt {number}", text) for number, (source, text) in pairs]

    def write_new(self, driver: Driver, passage: Passage, tops: Sequence[int]) -> None:
        text, theirs = self._by_passage[passage], (*passage.tokens[1:], self._last[passage])
        if not text.prompt or (self._hidden and self._sources) or len(self.shown) >= _MOST_SHOWN:
            return
        if tuple(tops) == theirs and len(self.shown) >= len(_PROMPTS):
            return
        old, new = _pieces(self._old, theirs), _pieces(self._new, _written(driver, text))
        count = _alike(old, new)
        later = (tuple(pieces[count : count + _CONTINUED_TOKENS]) for pieces in (old, new))
        self.shown.append(Continuation(one_line(text.prompt, 300), "".join(old[:count]), *later))


def _is_unlabelled(text: Text) -> bool:
    return text.target is None and bool(text.prompt)


def _written(driver: Driver, text: Text) -> tuple[int, ...]:
    most = min(_WRITTEN_TOKENS if text.target != "" else _CONTINUED_TOKENS, (driver.decoder.longest or 2**31) - 1)
    return driver.greedy(driver.decoder.start_tokens, most, driver.start(source=text.source))


def _alike(ours: Sequence[object], theirs: Sequence[object]) -> int:
    """For how long two sequences start alike."""
    pairs = list(zip(ours, theirs, strict=False))
    return next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))
