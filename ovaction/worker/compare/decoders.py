"""Two versions of a decoder, compared in tokens. Both get the same ones, through their caches."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ovaction.records.changes import LostSets, OutputDrift
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Quality
from ovaction.text import first_few, one_line
from ovaction.worker.cases.passages import probes
from ovaction.worker.cases.samples.catalog import texts_of
from ovaction.worker.compare.continuations import CONTINUED, Continuations
from ovaction.worker.context import Context
from ovaction.worker.drivers.decoder import Driver, Passage
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.drivers.logits import Step, centred, divergence
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import distance
from ovaction.worker.metrics.engine import KeptAnswers, evaluate
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.tasks.perplexity import TEXT, Texts, keep_different_text, quality_between, steps_of, with_progress

# One logit may be this many times further off than all are on average, and still be rounding.
_OUTLIER = 8
# The text vouches for the logits unless other tokens move them this many times as far as it does.
_UNSEEN = 10


@dataclass
class Tally:
    """A metric: how the steps of one set differ."""

    steps: int = 0
    same_tops: int = 0
    divergence: float = 0.0
    squared_error: float = 0.0
    squared_spread: float = 0.0
    largest: float = 0.0  # the error of one logit, as a share of its step's spread

    def add(self, new: Step, old: Step) -> None:
        before = centred(old.logits)
        error, spread = centred(new.logits) - before, float(np.mean(before**2))
        self.steps += 1
        self.same_tops += new.top == old.top
        self.divergence += divergence(old, new)
        self.squared_error += float(np.mean(error**2))
        self.squared_spread += spread
        self.largest = max(self.largest, float(np.abs(error).max()) / math.sqrt(spread or 1e-30))

    @property
    def drift(self) -> float:
        return math.sqrt(self.squared_error / (self.squared_spread or 1e-30))


class DecoderStudy:
    """Ask the old version, and then the new one. Neither session is kept, so one can be released before the next."""

    def __init__(self, old: Decoder, new: Decoder, context: Context) -> None:
        """Raises a Fault where there are texts that a version can't read."""
        self._old, self._new, self._context = old, new, context
        self._hidden = old.version.settings.hide_samples or new.version.settings.hide_samples
        former = dict.fromkeys(texts_of(old.version.model))
        texts = list(former | dict.fromkeys(texts_of(new.version.model)))
        self._former_texts = range(len(former))
        self._old_texts, self._new_texts = Texts(old, texts, new), Texts(new, texts, old)
        prompts = [] if self._hidden else texts
        self._continuations = Continuations(self._old_texts.tokenizer, self._new_texts.tokenizer, prompts)
        self._truth = KeptAnswers(context)
        self._passages: list[Passage] = []
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._faults: dict[str, Fault] = {}
        self._other_outputs: list[dict[str, Value]] = []  # of each version
        self._vocabularies: list[int] = []
        self._rounding = 0.0
        self.aimed_tokens: Sequence[int] = ()  # such as those whose rows differ
        self.most_excused = 0.01  # however coarse a model's rounding is, a drift above this is a change

    def ask_old(self, session: Session) -> None:
        """Raises a Fault where it can't be decoded at all."""
        driver = self._driver(self._old, session)
        self._continuations.ask_old(driver)
        self._passages = [*self._old_texts.passages, *self._continuations.passages]
        self._passages += probes(driver, self._new, self.aimed_tokens)

        def answer(passage: Passage) -> list[Step]:
            steps = steps_of(driver, passage)
            self._old_texts.keep(passage, steps)
            return steps

        self._truth.ask(with_progress(self._passages, self._context), answer)
        if not self._truth:
            raise next(iter(self._truth.faults.values()))

    def ask_new(self, session: Session) -> None:
        """Raises a Fault where it can't be decoded at all."""
        driver = self._driver(self._new, session)

        def answer(passage: Passage) -> list[Step]:
            steps = steps_of(driver, passage, like=self._truth(passage))
            self._new_texts.keep(passage, steps)
            if passage.data_set == CONTINUED:
                self._continuations.ask_new(driver, passage, [step.top for step in steps])
            return steps

        # A version with fewer tokens can't be given all of the old one's. Its interface tells of that.
        fitting = [passage for passage in self._passages if max(passage.tokens) < driver.vocabulary]
        self._faults = evaluate(with_progress(fitting, self._context), answer, self._truth, [self])
        # Where its tokenizer cuts a text otherwise, it is scored on its own tokens.
        shared = set(fitting)
        own = [passage for passage in self._new_texts.passages if passage not in shared]
        self._faults |= self._new_texts.score(driver, own, self._context)
        self._passages += own

    def add(self, case: Passage, got: list[Step], expected: list[Step]) -> None:
        for new, old in zip(got, expected, strict=True):
            if new.vocabulary == old.vocabulary:
                self._tallies[case.data_set or case.name].add(new, old)

    @property
    def set_count(self) -> int:
        return len(self._tallies)

    @property
    def decoding(self) -> Decoding:
        """Its `cache_agrees` is left to the model's own test."""
        found = Decoding(continuations=tuple(self._continuations.shown))
        tally = self._on_text
        if tally is None:
            return found
        return replace(found, kl=tally.divergence / tally.steps, same_token=tally.same_tops / tally.steps)

    @property
    def quality(self) -> Quality | None:
        max_drop = min(self._old.version.settings.max_drop, self._new.version.settings.max_drop)
        everything = range(len(self._old_texts.texts))
        quality = quality_between(self._old_texts, self._new_texts, everything, max_drop, self._hidden)
        if quality is None:
            return None
        # Texts that come with a change can't outvote those that were there.
        if quality.passes and self._former_texts != everything:
            former = quality_between(self._old_texts, self._new_texts, self._former_texts, max_drop, self._hidden)
            quality = former if former and former.direction == "worse" else quality
        return replace(quality, outputs=() if self._is_beyond_the_text else ("logits",))

    @property
    def outputs(self) -> tuple[OutputDrift, ...]:
        """The logits, and any other output that both have and that is no part of the cache."""
        old, new = self._other_outputs
        return self._logits, *(self._other_output(name, new[name], old[name]) for name in old if name in new)

    @property
    def lost(self) -> LostSets | None:
        if not self._faults:
            return None
        name, fault = next(iter(self._faults.items()))
        passage = next(passage for passage in self._passages if passage.name == name)
        shape = 2 if passage.padding else 1, passage.padding + len(passage.tokens)
        return LostSets(len(self._faults), name, {"input_ids": shape}, fault.message)

    @property
    def notes(self) -> tuple[str, ...]:
        names = list(self._truth.faults)
        notes = [one_line(f"Left out, since the old model fails on them: {first_few(names, 3)}.", 500)] if names else []
        if keep_different_text(self._old_texts, self._new_texts):
            notes.append("The two tokenizers don't keep the same of the texts, so a lower perplexity shows no gain.")
        return tuple(notes)

    def _driver(self, decoder: Decoder, session: Session) -> Driver:
        driver = Driver(decoder, session)
        self._vocabularies.append(driver.vocabulary)
        self._rounding = max(self._rounding, driver.rounding)
        run = driver.start()
        run.feed([[token % min(self._vocabularies) for token in range(8)]])
        self._other_outputs.append(run.other_outputs)
        return driver

    @property
    def _logits(self) -> OutputDrift:
        old, new = self._vocabularies
        if old != new:
            return OutputDrift("logits", problem=f"scores {new:,} tokens, not {old:,}")
        if not any(tally.squared_spread or tally.squared_error for tally in self._tallies.values()):
            return OutputDrift("logits", problem="is the same for every token, so it can't show a difference")
        drifts = {name: tally.drift for name, tally in self._tallies.items()}
        moved = self._moved
        is_seen = not self._is_beyond_the_text
        shown = TEXT if TEXT in drifts and is_seen else max(moved or drifts, key=drifts.__getitem__)
        only_aimed = not (is_seen or TEXT in moved or CONTINUED in moved)
        return OutputDrift("logits", drifts[shown], shown, same=not moved, by_set=drifts, only_aimed=only_aimed)

    @property
    def _on_text(self) -> Tally | None:
        """The user's, or else what the old version wrote."""
        return self._tallies.get(TEXT) or self._tallies.get(CONTINUED)

    @property
    def _allowed(self) -> float:
        return min(self._rounding, self.most_excused)

    @property
    def _moved(self) -> Sequence[str]:
        tallies = self._tallies.items()
        return [name for name, tally in tallies if max(tally.drift, tally.largest / _OUTLIER) > self._allowed]

    @property
    def _is_beyond_the_text(self) -> bool:
        """Whether something changed that the text doesn't see."""
        seen = self._on_text.drift if self._on_text else 0.0
        return any(self._tallies[name].drift > _UNSEEN * seen for name in self._moved)

    def _other_output(self, name: str, new: Value, old: Value) -> OutputDrift:
        found = distance(new, old)
        same = found.equal or (found.drift is not None and found.drift <= self._allowed)
        return OutputDrift(name, found.drift, "a prompt", same, problem=found.problem)
