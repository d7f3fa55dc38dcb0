"""Two versions of a decoder, compared in tokens. Both get the same ones, through their caches."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ovaction.gate.verdict import Limits, verdict
from ovaction.protocol import Measurements
from ovaction.records.changes import FileUse, LostSets, ModelDifference, OutputDrift
from ovaction.records.decoding import Decoding
from ovaction.records.quality import Agreement, Quality
from ovaction.records.results import Finding
from ovaction.text import first_few, one_line
from ovaction.worker.cases.passages import probes
from ovaction.worker.cases.samples.catalog import texts_of
from ovaction.worker.cases.samples.text import ENCODING_KEYS, TOKENIZER
from ovaction.worker.compare.aimed_tokens import DecoderAim
from ovaction.worker.compare.calls import Method
from ovaction.worker.compare.continuations import CONTINUED, Continuations, WrittenOutputs
from ovaction.worker.compare.engine import Loader, Reply, Series, Side, in_turn, run_both
from ovaction.worker.compare.summary import with_lost
from ovaction.worker.compare.written import WrittenSamples, written_samples
from ovaction.worker.drivers.decoder import Driver, Loaded, Passage
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.drivers.encoder import noise_for
from ovaction.worker.drivers.logits import Step, centred, divergence
from ovaction.worker.faults import Fault
from ovaction.worker.metrics.distance import distance
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version
from ovaction.worker.tasks.agreement import summed_up
from ovaction.worker.tasks.paired import with_strictest_samples
from ovaction.worker.tasks.perplexity import (
    TEXT,
    Perplexity,
    Text,
    Texts,
    keep_different_text,
    quality_between,
    steps_of,
)
from ovaction.worker.tasks.task import Agreed, Tally

# One logit may be this many times further off than all are on average, and still be rounding.
_OUTLIER = 8
# The text covers the logits unless other tokens move them this many times as far as it does.
_UNSEEN = 10
_NO_END = 100  # times less likely


@dataclass
class StepDifferences:
    """How the steps of one set differ."""

    steps: int = 0
    same_tops: int = 0
    divergence: float = 0.0
    squared_error: float = 0.0
    squared_spread: float = 0.0
    largest: float = 0.0  # the error of one logit, as a share of its step's spread

    ending_lost: float = 0.0  # by how many nats the end of the text got less likely

    def add(self, new: Step, old: Step) -> None:
        before = centred(old.logits)
        error, spread = centred(new.logits) - before, float(np.mean(before**2))
        self.steps += 1
        self.ending_lost += old.ending - new.ending
        self.same_tops += new.top == old.top
        self.divergence += divergence(old, new)
        self.squared_error += float(np.mean(error**2))
        self.squared_spread += spread
        self.largest = max(self.largest, float(np.abs(error).max()) / math.sqrt(spread or 1e-30))

    @property
    def drift(self) -> float:
        return math.sqrt(self.squared_error / (self.squared_spread or 1e-30))


def compare_decoders(old: Decoder, new: Decoder, method: Method, load: Loader) -> Measurements | Fault:
    """Gives the old version's fault where it can't be decoded, and raises the new one's."""
    roles = [role for role in new.parts if role in old.parts and method.has_other_graph]
    aims = {role: DecoderAim(old.parts[role], new.parts[role]) for role in roles}
    tokens = list(dict.fromkeys(token for aim in aims.values() for token in aim.tokens))
    samples = written_samples(old, new)
    transcribed = samples if samples and not samples.are_texts else None
    most_excused = method.most_excused if method.outlines else 0.01
    series = PassageSeries(old, new, tokens, most_excused, samples.texts if samples else ())
    all_series: list[Series[Any]] = [series, *filter(None, [transcribed])]
    run_both(all_series, lambda side: Loaded(old if side == "old" else new, load(side)))
    if not series.answered["old"]:
        return series.stopped.get("old") or next(iter(series.faults["old"].values()))
    measured = series.measurements()
    if transcribed:
        measured = _with_transcripts(measured, transcribed, series.covered)
    objections = {each.kind for each in verdict(measured, Limits(new.version.settings.max_drift)).objections}
    if objections - {"lost"}:
        return measured
    any_moved = any(output.drift for output in measured.difference.outputs)
    unreached: tuple[str, ...] = ()
    for role, aim in aims.items():
        unreached += aim.unreached(functools.partial(_answers_otherwise, new, tokens, role), any_moved)
    return replace(measured, difference=replace(measured.difference, unreached_weights=unreached))


def _with_transcripts(measured: Measurements, samples: WrittenSamples, covered: tuple[str, ...]) -> Measurements:
    """Raises a Fault where a sample can't be used."""
    scores, difference = samples.scores(), measured.difference
    difference = replace(difference, notes=(*difference.notes, *(one_line(note, 500) for note in samples.notes)))
    for name, fault in itertools.islice(samples.lost.items(), 1):
        difference = with_lost(difference, LostSets(len(samples.lost), name, {}, fault.message))
    quality = scores.quality and replace(scores.quality, outputs=covered if scores.quality.outputs else ())
    agreement = scores.agreement and replace(scores.agreement, outputs=covered)
    measured = replace(measured, difference=difference, quality=quality, agreement=agreement)
    return replace(measured, used=scores.used, reads_otherwise=scores.reads_otherwise)


def _answers_otherwise(decoder: Decoder, tokens: Sequence[int], role: str, part: Version) -> bool:
    """Whether this variant of one of its parts gives other logits than the decoder itself, even by one bit."""
    variant = decoder.with_part(role, part)
    series = PassageSeries(decoder, variant, tokens)
    run_both([series], lambda side: (decoder if side == "old" else variant).version.compiled())
    return any(output.drift or any(output.by_set.values()) for output in series.measurements().difference.outputs)


def _texts_of_both(old: Decoder, new: Decoder) -> list[Text]:
    """The other side's come first."""
    former = dict.fromkeys(texts_of(old.version.model))
    return [Text(text, text in former) for text in former | dict.fromkeys(texts_of(new.version.model))]


class PassageSeries(Series[Passage]):
    def __init__(
        self,
        old: Decoder,
        new: Decoder,
        aimed: Sequence[int] = (),
        most_excused: float = 0.01,
        sources: Sequence[Text] = (),
    ) -> None:
        """`aimed` are tokens such as those whose rows differ. Raises a Fault where a version can't read the texts."""
        super().__init__(old.version.context)
        self._old, self._new, self._aimed_tokens, self._most_excused = old, new, aimed, most_excused
        self._hidden = old.version.settings.hide_samples or new.version.settings.hide_samples
        texts = sources if new.encoder else _texts_of_both(old, new)
        self._old_texts, self._new_texts = Texts(old, texts, new), Texts(new, texts, old)
        self._former_texts = range(sum(text.in_old for text in self._old_texts.given))
        tokenizers = self._old_texts.tokenizer, self._new_texts.tokenizer
        self._continuations = Continuations(*tokenizers, [] if self._hidden else self._old_texts.texts)
        if new.encoder:
            self._continuations = WrittenOutputs(*tokenizers, sources, self._hidden)
        self._noise = noise_for(old, new)
        self._passages: list[Passage] = []
        self._tallies: dict[str, StepDifferences] = defaultdict(StepDifferences)
        self._other_outputs: list[dict[str, Value]] = []  # of each version
        self._same_tops: dict[Passage, Tally] = {}
        self._vocabularies: list[int] = []
        self._rounding = 0.0

    def replies(self, side: Side, session: Session) -> Iterator[tuple[Passage, Reply | Fault]]:
        driver = self._driver(self._old if side == "old" else self._new, session)
        passages = self._old_passages(driver) if side == "old" else self._new_passages(driver)
        for done, reply in enumerate(in_turn(passages, functools.partial(self._steps, side, driver))):
            self.context.advance(done, len(passages))
            yield reply

    def _old_passages(self, driver: Driver) -> list[Passage]:
        self._continuations.write_old(driver)
        self._passages = [*self._old_texts.passages, *self._continuations.passages]
        self._passages += probes(driver, self._new, self._aimed_tokens)
        return self._passages

    def _new_passages(self, driver: Driver) -> list[Passage]:
        # A version with fewer tokens can't be given all of the old one's. Its interface tells of that.
        fitting = dict.fromkeys(passage for passage in self._passages if max(passage.tokens) < driver.vocabulary)
        # Where its tokenizer cuts a text otherwise, it is scored on its own tokens.
        own = [passage for passage in self._new_texts.passages if passage not in fitting]
        return [*(passage for passage in fitting if passage in self.kept), *own]

    def _steps(self, side: Side, driver: Driver, passage: Passage) -> list[Step]:
        steps = steps_of(driver, passage, like=self.old_reply(passage) if side == "new" else None)
        if side == "new" and passage.data_set == CONTINUED:
            self._continuations.write_new(driver, passage, [step.top for step in steps])
        return steps

    def measure(self, side: Side, case: Passage, reply: Reply) -> None:
        (self._old_texts if side == "old" else self._new_texts).keep(case, reply)

    def compare(self, case: Passage, new: Reply, old: Reply) -> None:
        for now, was in zip(new, old, strict=True):
            if now.vocabulary == was.vocabulary:
                self._tallies[case.data_set or case.name].add(now, was)
        if case.data_set == TEXT or self._continuations.is_unlabelled(case):
            self._same_tops[case] = Tally(
                sum(now.top == was.top for now, was in zip(new, old, strict=True)) / len(old), len(old)
            )

    def measurements(self) -> Measurements:
        """Raises a Fault where a version can't be decoded at all."""
        if self.stopped:
            raise next(iter(self.stopped.values()))
        difference = ModelDifference(self._outputs, set_count=len(self._tallies), notes=self._notes)
        has_other_tokens = self._old_texts.tokens != self._new_texts.tokens
        tokens = tuple(sorted({token for text in self._new_texts.tokens for token in text}))
        return Measurements(
            with_lost(difference, self._lost),
            quality=self._quality,
            decoding=self._decoding,
            findings=self._findings,
            agreement=self._agreement,
            used={TOKENIZER: FileUse(ENCODING_KEYS, tokens)} if has_other_tokens else {},
            reads_otherwise=has_other_tokens,
        )

    @property
    def _findings(self) -> tuple[Finding, ...]:
        """Lines of text hold no end token, so their perplexity doesn't miss it."""
        tally = self._on_text
        if tally is None or not (self._old.end_tokens and self._new.end_tokens):
            return ()
        lost, usual = tally.ending_lost / tally.steps, math.sqrt(tally.squared_error / tally.steps)
        if lost < max(math.log(_NO_END), min(_UNSEEN * usual, 2 * math.log(_NO_END))):
            return ()
        problem = f"is {math.exp(min(lost, 700)):.2g} times less likely, so the text may never end"
        return (Finding("nats lost", "logits", lost, part="the end token", problem=problem, is_fatal=True),)

    @property
    def _agreement(self) -> Agreement | None:
        """Text is its own label, so this is measured only where it gates, or a source has no right output."""
        least, tallies = self._new.version.settings.min_agreement, self._same_tops
        unlabelled = {case: tally for case, tally in tallies.items() if case.data_set != TEXT}
        if not (unlabelled or (tallies and least is not None)):
            return None
        tallies = unlabelled or tallies
        same = round(sum((tally.value or 0.0) * tally.size for tally in tallies.values()))
        in_words = f"the same top token at {same:,} of {round(sum(one.size for one in tallies.values())):,} steps"
        return replace(summed_up(Perplexity(), Agreed(tallies, in_words), least), outputs=self.covered)

    @property
    def covered(self) -> tuple[str, ...]:
        return () if self._is_beyond_the_text else ("logits",)

    @property
    def _decoding(self) -> Decoding:
        """Its `cache_agrees` is left to the model's own test."""
        found = Decoding(continuations=tuple(self._continuations.shown))
        tally = self._on_text
        if tally is None:
            return found
        return replace(found, kl=tally.divergence / tally.steps, same_token=tally.same_tops / tally.steps)

    @property
    def _quality(self) -> Quality | None:
        max_drop = min(self._old.version.settings.max_drop, self._new.version.settings.max_drop)
        everything = range(len(self._old_texts.texts))
        quality = quality_between(self._old_texts, self._new_texts, everything, max_drop, self._hidden)
        if quality is None:
            return None
        # Texts that come with a change can't outvote those that were there.
        if self._former_texts != everything:
            former = quality_between(self._old_texts, self._new_texts, self._former_texts, max_drop, self._hidden)
            quality = with_strictest_samples(quality, former) if former else quality
        return replace(quality, outputs=self.covered)

    @property
    def _outputs(self) -> tuple[OutputDrift, ...]:
        """The logits, and any other output that both have and that is no part of the cache."""
        old, new = self._other_outputs
        return self._logits, *(self._other_output(name, new[name], old[name]) for name in old if name in new)

    @property
    def _lost(self) -> LostSets | None:
        if not self.faults["new"]:
            return None
        passage, fault = next(iter(self.faults["new"].items()))
        shape = 2 if passage.padding else 1, passage.padding + len(passage.tokens)
        return LostSets(len(self.faults["new"]), passage.name, {"input_ids": shape}, fault.message)

    @property
    def _notes(self) -> tuple[str, ...]:
        names = [passage.name for passage in self.faults["old"]]
        notes = [one_line(f"Left out, since the old model fails on them: {first_few(names, 3)}.", 500)] if names else []
        if keep_different_text(self._old_texts, self._new_texts):
            notes.append("The two tokenizers don't keep the same of the texts, so a lower perplexity shows no gain.")
        return tuple(notes)

    def _driver(self, decoder: Decoder, session: Session) -> Driver:
        driver = Driver(decoder, session, self._noise)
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
    def _on_text(self) -> StepDifferences | None:
        """The user's, or else what the old version wrote."""
        return self._tallies.get(TEXT) or self._tallies.get(CONTINUED)

    @property
    def _allowed(self) -> float:
        return min(self._rounding, self._most_excused)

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
