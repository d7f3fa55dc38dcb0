"""Chooses the samples that a report shows, and puts each into words and a picture."""

import contextlib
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
from ovaction.worker.tasks.task import Tally

MOST_SHOWN = 48
_MOST_CHARACTERS = 300

Tallies = Mapping[ListedSample, Tally]


def worst_samples(
    answers: tuple[Answers, Answers], tallies: tuple[Tallies, Tallies], worse_classes: Sequence[str], hidden: bool
) -> tuple[BrokenSample, ...]:
    old, new = tallies
    assert answers[1].task
    losses = dict(zip(new, -gains_of(answers[1].task, old.values(), new.values()), strict=True))
    worst = sorted((sample for sample in new if losses[sample] > 0), key=losses.__getitem__, reverse=True)
    worst.sort(key=lambda sample: set(worse_classes).isdisjoint(old[sample].classes))
    return tuple(shown(sample, *answers, hidden) for sample in worst[:MOST_SHOWN])


def shown(listed: ListedSample, old: Answers, new: Answers, hidden: bool) -> BrokenSample:
    assert old.task
    # Any label but a class or a number, such as what a recording says, may be as private as the sample.
    is_private = hidden and old.task.name not in ("classify", "regress")
    label = "" if is_private else one_line(old.task.label_in_words(listed), 100)
    example = BrokenSample(one_line(listed.name, 200), label, _in_words(listed, old), _in_words(listed, new))
    if hidden:
        return example
    sample = listed.read()
    if is_picture(sample):
        with contextlib.suppress(Fault):
            return replace(example, picture=thumbnail(sample))
    cells = [f"{column}={value}" for column, value in sample.fields.items() if isinstance(value, str | int | float)]
    text = sample.fields.get("text", "" if sample.path else ", ".join(cells))
    return replace(example, text=one_line(str(text), _MOST_CHARACTERS) or None)


def _in_words(sample: ListedSample, answers: Answers) -> str:
    answer = answers(sample)
    return "fails" if answer is None or answers.task is None else one_line(answers.task.in_words(answer), 100)
