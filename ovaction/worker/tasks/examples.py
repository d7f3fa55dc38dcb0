"""Chooses the samples that a report shows, and puts each into words and pictures."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ovaction.records.quality import BrokenSample
from ovaction.text import one_line
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.pictures import thumbnail
from ovaction.worker.cases.samples.preparing import is_picture
from ovaction.worker.faults import Fault
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.paired import gains_of
from ovaction.worker.tasks.task import Scoring, Tally

_MOST_SHOWN = 48
_MOST_DRAWN = 12  # each has two larger pictures
_MOST_CHARACTERS = 300

Tallies = Mapping[ListedSample, Tally]


class ExampleMaker:
    def __init__(self, old: Answers, new: Answers, against_labels: bool = True) -> None:
        assert old.task and new.task
        self._sides, self._against_labels = ((old.task, old), (new.task, new)), against_labels
        self._hidden = any(side.setup.version.settings.hide_samples for side in (old, new))
        self._is_private = self._hidden and new.task.is_private

    def worst(self, scoring: Scoring, old: Tallies, new: Tallies, worse: Sequence[str]) -> tuple[BrokenSample, ...]:
        """One from the worst class first, and then one from each class in turn."""
        losses = dict(zip(new, -gains_of(scoring, old.values(), new.values()), strict=True))
        by_class: dict[str, list[ListedSample]] = defaultdict(list, {name: [] for name in worse})
        for sample in sorted((one for one in new if losses[one] > 0), key=losses.__getitem__, reverse=True):
            lost = [name for name, gain, _ in scoring.gains_by_class(old[sample], new[sample]) if gain < 0]
            blamed = (name for name in worse if name in lost or name == sample.group)
            by_class[next(blamed, lost[0] if lost else "")].append(sample)
        in_turn = (sample for turn in itertools.zip_longest(*by_class.values()) for sample in turn if sample)
        examples: list[BrokenSample] = []
        for sample in itertools.islice(in_turn, _MOST_SHOWN):
            examples.append(self._shown(sample))
            if len(examples) == _MOST_DRAWN and examples[0].views and examples[0].views[0].picture:
                break
        return tuple(examples)

    def answers_to(self, sample: ListedSample) -> tuple[str, str]:
        if self._is_private:
            return "hidden", "hidden"
        answers = [(task, answers(sample)) for task, answers in self._sides]
        old, new = ("fails" if answer is None else one_line(task.in_words(answer), 100) for task, answer in answers)
        return old, new

    def text_of(self, listed: ListedSample) -> str:
        if self._hidden:
            return ""
        sample = listed.read()
        cells = [f"{column}={cell}" for column, cell in sample.fields.items() if isinstance(cell, str | int | float)]
        return one_line(str(sample.fields.get("text", "" if sample.path else ", ".join(cells))), _MOST_CHARACTERS)

    def _shown(self, sample: ListedSample) -> BrokenSample:
        (old_task, old), _ = self._sides
        has_label = self._against_labels and sample.has_label and not (self._hidden and old_task.has_private_labels)
        label = one_line(old_task.label_in_words(sample), 100) if has_label else ""
        example = BrokenSample(one_line(sample.name, 200), label, *self.answers_to(sample))
        if self._hidden:
            return example
        with contextlib.suppress(Fault):
            truth = None if self._against_labels else old(sample)
            before, after = (task.view(sample, answers, truth) for task, answers in self._sides)
            example = replace(example, views=(before, after) if before and after else None)
            if is_picture(sample.read()):
                return example if before and before.picture else replace(example, picture=thumbnail(sample.read()))
        return replace(example, text=self.text_of(sample) or None)
