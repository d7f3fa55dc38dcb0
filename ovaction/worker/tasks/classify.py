"""Classification: the output is a label, a score for each class, or a single score for the second of two."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ovaction.gate.verdict import direction_of
from ovaction.records.quality import Gap, QualityMetric
from ovaction.side_files.summary import METADATA
from ovaction.text import counted, one_line
from ovaction.worker.cases.samples.classes import classes_for, plain
from ovaction.worker.cases.samples.listing import ListedSample, label_text
from ovaction.worker.cases.samples.model_info import ModelInfo
from ovaction.worker.faults import bad_data
from ovaction.worker.model.values import Value, as_text
from ovaction.worker.tasks.auroc import Auroc, ranked_tallies
from ovaction.worker.tasks.class_outputs import are_shares, as_scores, is_label, is_one_to_one, says_the_same
from ovaction.worker.tasks.paired import paired_quality, whole_figure
from ovaction.worker.tasks.score_guards import ScoreGuards
from ovaction.worker.tasks.task import Agreed, Evidence, Lookup, Outputs, Scoring, Tally, Task, TaskSetup

_AT_A_TIME = 1024  # samples
_FITS = 0.25  # of the way from guessing to a perfect accuracy, that a threshold which fits the scores gets
_TELLING = 8  # samples of one label


class ClassAnswer(msgspec.Struct, gc=False):
    top: int | str | None  # None where one score decides, or a score is NaN
    scores: Value | None = None

    def is_sized_like(self, other: "ClassAnswer") -> bool:
        return self.scores is not None and other.scores is not None and self.scores.size == other.scores.size


class Classification(Task[ClassAnswer]):
    name, takes_partial_labels = "classify", True
    metric: QualityMetric = "accuracy"

    def __init__(self, setup: TaskSetup, output: str, outputs: Outputs, labels: Collection[str]) -> None:
        super().__init__(setup)
        value, meanings = outputs[output], setup.meanings
        self._output, self.outputs = output, set(outputs)
        self._is_text = value.dtype.kind in "OUS"
        self.count = None if is_label(value) else max(value.size, 2)
        self._is_one_score = value.size == 1
        self._threshold = _threshold_of(setup) if self._is_one_score else setup.version.settings.threshold
        self.is_bulky = sum(np.size(each) for each in outputs.values()) > 32
        self.classes = classes_for(() if self._is_text else labels, setup.side_files)
        self._gives_logit = meanings[output].is_logit
        self._scores = {name for name, meaning in meanings.items() if meaning.kind == "scores"}
        beside = (name for name in outputs if name in self._scores and as_scores(outputs[name]) is not None)
        self._scores_output = output if self.count else next(beside, None)
        # Of scores beside a label that isn't their index: each top column, with the label that came with it.
        self._tops: dict[str, set[tuple[int, object]]] = defaultdict(set)
        self._counts: dict[tuple[str | None, bool], dict[str, tuple[float, float]]] = {}  # which the tallies share
        self._shares = set(outputs)  # the outputs whose values all lay between 0 and 1
        if self.classes.file and not self._is_text:
            sampled = {index for indices in self.classes.meant.values() for index in indices}
            setup.side_files.use(self.classes.file, self.classes.keys, sampled)

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> ClassAnswer:
        value = outputs[self._output]
        if len(self.outputs) > 1:
            self.outputs = {name for name in self.outputs if name == self._output or self._follows(name, outputs)}
        if self._shares:
            self._shares = {name for name in self._shares & self.outputs if are_shares(as_scores(outputs[name]))}
        if is_label(value):
            beside = as_scores(outputs[self._scores_output]) if self._scores_output else None
            return ClassAnswer(as_text(value.item()) if self._is_text else int(value.item()), beside)
        scores = value.astype(np.float32).ravel()
        top = int(scores.argmax())  # or the first NaN
        if math.isnan(scores[top]):
            return ClassAnswer(None)
        if scores.size > 1:
            return ClassAnswer(top, scores)
        self._gives_logit |= not 0 <= scores[0] <= 1
        return ClassAnswer(None, scores)

    def _follows(self, name: str, outputs: Outputs) -> bool:
        """Whether this output only says again what the one that is judged says."""
        scores, judged = as_scores(outputs[name]), outputs[self._output]
        if scores is None or not (scores.size > 1 and name in self._scores and is_label(judged)):
            return says_the_same(outputs[name], judged)
        self._tops[name].add((int(scores.argmax()), judged.item()))
        return is_one_to_one(self._tops[name])

    def class_of(self, answer: ClassAnswer | None) -> int | str | None:
        """It takes all answers to tell a single logit from a probability, so this comes after them."""
        if answer is None or answer.top is not None or answer.scores is None:
            return answer.top if answer else None
        usual = 0 if self._gives_logit else 0.5
        return int(answer.scores[0] > (usual if self._threshold is None else self._threshold))

    def tally(self, sample: ListedSample, answer: ClassAnswer | None) -> Tally:
        is_right = self._is_right(sample, self.class_of(answer))
        if (sample.label, is_right) not in self._counts:
            self._counts[sample.label, is_right] = {self.label_in_words(sample): (is_right, 1)}
        return Tally(float(is_right), classes=self._counts[sample.label, is_right])

    def _is_right(self, sample: ListedSample, top: int | str | None) -> bool:
        if isinstance(top, str):
            return plain(label_text(top) or "") == plain(sample.label or "")
        return top in self.classes.meant.get(sample.label or "", ())

    def in_words(self, answer: ClassAnswer) -> str:
        top = self.class_of(answer)
        if top is None:
            return "NaN"
        return top if isinstance(top, str) else self.classes.names.get(top, str(top))

    def label_in_words(self, sample: ListedSample) -> str:
        classes, label = self.classes, sample.label or ""
        by_index = not classes.file and label in classes.meant and len(classes.names) == self.count
        return one_line(classes.names.get(min(classes.meant[label]), label) if by_index else label, 100)

    def knows(self, sample: ListedSample) -> bool:
        return self._is_text or self.classes.knows(sample.label or "", self.count)

    def guessing(self, tallies: Sequence[Tally]) -> float:
        """Always answering the largest class."""
        return max(Counter(name for tally in tallies for name in tally.classes).values()) / len(tallies)

    def agreement(self, evidence: Evidence[ClassAnswer]) -> Agreed:
        tallies = {}
        for sample in evidence.samples:
            was, now = evidence.old(sample), evidence.new(sample)
            name = evidence.old_task.in_words(was) if was else "NaN"
            is_same = now is not None and name == self.in_words(now)
            tallies[sample] = Tally(float(is_same), classes={name: (is_same, 1)})
        same = sum(bool(tally.value) for tally in tallies.values())
        return Agreed(tallies, f"the same top class on {same:,} of {counted(len(tallies), 'sample')}")

    def gaps(self, evidence: Evidence[ClassAnswer]) -> Iterator[Gap]:
        old, output = evidence.old_task, self._scores_output
        assert isinstance(old, Classification)
        if output is None or output not in self.covered_outputs(old):
            return
        guards = self._guards(old, evidence, are_probabilities=output in self._shares)
        if guards is None:
            return
        clauses = itertools.chain(
            guards.of_scores(evidence.allowed, evidence.has_gained, self._threshold), self._rank(evidence)
        )
        yield from (Gap(clause) for clause in itertools.islice(clauses, 1))
        yield from guards.of_unsampled(self.classes.names)

    def _guards(
        self, old: "Classification", evidence: Evidence[ClassAnswer], are_probabilities: bool
    ) -> ScoreGuards | None:
        """None where the versions have no scores of one size."""
        order = self._places_in(old)
        answers = (evidence.old(sample) for sample in evidence.samples if not (sample.has_label and self.count))
        sampled = {int(each.scores[order].argmax()) for each in answers if each and each.scores is not None}
        sampled |= {index for indices in self.classes.meant.values() for index in indices} if self.count else set()
        guards, count = ScoreGuards({0, 1} if self.count == 2 else sampled), 0
        for start in range(0, len(evidence.samples), _AT_A_TIME):
            rows = []
            for sample in evidence.samples[start : start + _AT_A_TIME]:
                was, now = evidence.old(sample), evidence.new(sample)
                if was and now and now.is_sized_like(was):
                    tops = old.class_of(was), self.class_of(now)
                    by_label = old._is_right(sample, tops[0]), self._is_right(sample, tops[1])
                    rows.append((was.scores, now.scores, by_label if sample.has_label else (True, True)))
            if rows:
                count += len(rows)
                before, after, right = map(np.array, zip(*rows, strict=True))
                guards.add(before[:, order], after, right, are_probabilities)
        return guards if count else None

    def _places_in(self, old: "Classification") -> list[int] | slice:
        """Where the old version has the score of each of this one's classes, which may be the same in another order."""
        was, now = (sorted((name, index) for index, name in task.classes.names.items()) for task in (old, self))
        is_whole = all(sorted(index for _, index in side) == list(range(old.count or 0)) for side in (was, now))
        if not (was and is_whole and [name for name, _ in was] == [name for name, _ in now]) or old._is_one_score:
            return slice(None)
        places = {ours: theirs for (_, theirs), (_, ours) in zip(was, now, strict=True)}
        return [places[index] for index in range(len(places))]

    def _rank(self, evidence: Evidence[ClassAnswer]) -> Iterator[str]:
        """Of two classes, users also sort by the score."""
        labelled = [sample for sample in evidence.samples if sample.has_label]
        if self.count != 2 or self.metric == "auroc" or len({sample.label for sample in labelled}) != 2:
            return
        assert isinstance(evidence.old_task, Classification)
        tallies = evidence.old_task._ranked(labelled, evidence.old), self._ranked(labelled, evidence.new)
        ranking = paired_quality(Auroc(), *tallies, evidence.allowed)
        if direction_of(ranking) == "worse":
            yield f"its scores rank the samples worse (AUROC fell from {ranking.old:.3f} to {ranking.new:.3f})"

    def _ranked(self, samples: Sequence[ListedSample], answers: Lookup[ClassAnswer]) -> list[Tally]:
        def score(answer: ClassAnswer | None) -> float:
            if answer is None or answer.scores is None:
                return math.nan
            return float(answer.scores[1] - answer.scores[0] if answer.scores.size == 2 else answer.scores[0])

        return ranked_tallies([score(answers(one)) for one in samples], [self._is_right(one, 1) for one in samples])

    def as_fitted(self, judge: Task[Any], samples: Sequence[ListedSample], answers: Lookup[Any]) -> Task[ClassAnswer]:
        """Where no threshold is set and the usual one only finds the larger class, the order of the scores counts."""
        is_one_score = isinstance(judge, Classification) and judge.count == self.count == 2
        if not is_one_score or self._threshold is not None:
            return self
        tallies = list(judge.tallies(samples, answers).values())
        guessing = self.guessing(tallies)
        if whole_figure(judge, tallies) >= guessing + _FITS * (1 - guessing) or guessing == 1:
            return self
        return _RankedClassification(self)

    def classes_along(self, output: str, size: int) -> Mapping[int, str]:
        return self.classes.names if output == self._output and size == self.count else {}

    def covered_outputs(self, old: Task[ClassAnswer]) -> set[str]:
        """Accuracy doesn't see a softmax come or go, or the scores beside a label change places, but a caller does."""
        assert isinstance(old, Classification)
        reordered = {name for name, tops in self._tops.items() if not is_one_to_one(tops | old._tops[name])}
        return self.outputs - ((old._shares ^ self._shares) & old.outputs) - reordered

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
        if not self._is_text:
            self.classes.refuse_unknown(dict.fromkeys(sample.label or "" for sample in samples), self.count)
        if self.count is None:
            _refuse_misspelt(samples, sides)


class _RankedClassification(Auroc, Classification):
    takes_partial_labels = False

    def __init__(self, task: Classification) -> None:
        self.__dict__.update(task.__dict__)

    def tallies(self, samples: Sequence[ListedSample], answers: Lookup[ClassAnswer]) -> dict[ListedSample, Tally]:
        return dict(zip(samples, self._ranked(samples, answers), strict=True))

    def gaps(self, evidence: Evidence[ClassAnswer]) -> Iterator[Gap]:
        """The order of the scores doesn't show that they have moved across the usual threshold."""
        sides = (evidence.old_task, evidence.old), (self, evidence.new)
        tallies = [[task.tally(sample, answers(sample)) for sample in evidence.samples] for task, answers in sides]
        accuracy = paired_quality(Scoring(), tallies[0], tallies[1], evidence.allowed)
        if direction_of(accuracy) == "worse":
            yield Gap(f"at the usual threshold, its accuracy fell from {accuracy.old:.1%} to {accuracy.new:.1%}")
        yield from super().gaps(evidence)

    def in_words(self, answer: ClassAnswer) -> str:
        return "NaN" if answer.scores is None else f"scores {answer.scores[-1]:.4g}"


def _threshold_of(setup: TaskSetup) -> float | None:
    """For a single score: the rule's, or else the one that an anomaly detector is deployed with."""
    if setup.version.settings.threshold is not None:
        return setup.version.settings.threshold
    info = ModelInfo(setup.side_files)
    own = info("image_threshold")
    if not isinstance(own, int | float):
        return None
    setup.side_files.use(METADATA, info.read)
    return own


def _refuse_misspelt(samples: Sequence[ListedSample], sides: Sequence[tuple[Task[Any], Lookup[Any]]]) -> None:
    """A label output doesn't list its classes. A label is none of them if its answer is always another word."""
    given: dict[tuple[int, str], list[str]] = defaultdict(list)
    known, right = set(), set()
    for side, (task, answers) in enumerate(sides):
        for sample in samples:
            answer = answers(sample)
            if answer is not None:
                given[side, sample.label or ""].append(task.in_words(answer))
            if answer is not None and task.tally(sample, answer).value:
                known.add(sample.label)
                right.add(task.in_words(answer))
    words = {plain(word) for each in given.values() for word in each}
    labels = {plain(label) for _, label in given}
    for (_, label), each in given.items():
        [(usual, count)] = Counter(each).most_common(1)
        is_stray = not (label in known or plain(label) in words or usual in right or plain(usual) in labels)
        if is_stray and count >= max(_TELLING, 0.75 * len(each)):
            problem = f'The label "{one_line(label, 100)}" matches no class of the model'
            fix = f'which answers "{one_line(usual, 100)}" for it. Correct the label, or remove its samples.'
            raise bad_data(f"{problem}, {fix}", "a label matches no class")
