"""How good two versions' answers are on the labelled samples of both sides."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ovaction.gate.verdict import direction_of
from ovaction.records.quality import METRICS, Quality
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.classify import Classification
from ovaction.worker.tasks.examples import worst_samples
from ovaction.worker.tasks.paired import paired_quality, quality_alone
from ovaction.worker.tasks.task import Tally, Task


class Scored:
    """Two versions' tallies of some samples, and the paired test on them."""

    def __init__(self, old: Answers, new: Answers, samples: Sequence[ListedSample], max_drop: float) -> None:
        assert old.task and new.task
        self.old, self.new = old.task.tallies(samples, old), new.task.tallies(samples, new)
        for sample, tally in self.new.items():
            _with_old_names(tally, self.old[sample], new.task)
        self.quality = paired_quality(new.task, list(self.old.values()), list(self.new.values()), max_drop)


def _with_old_names(tally: Tally, old: Tally, task: Task[Any]) -> None:
    """The versions may name the class of an index differently, and it is one class all the same."""
    if task.item == task.unit and len(tally.classes) == len(old.classes) == 1:
        tally.classes = dict(zip(old.classes, tally.classes.values(), strict=True))


def quality_of(old: Answers | None, new: Answers, max_drop: float, hidden: bool) -> Quality:
    """`new` has at least one answer. Where the old version can't be scored alike, this is the new figure alone."""
    task, samples = new.task, new.setup.samples
    assert task
    task.check_labels([sample for sample in samples if sample.in_new], new)
    if isinstance(task, Classification) and task.count is None:
        task.refuse_misspelt(
            [(side.task, side) for side in (old, new) if side and isinstance(side.task, Classification)]
        )
    counted = _counted(old, new) if old else []
    if not (old and old.task and counted):
        own = [sample for sample in samples if sample.in_new and sample in new]
        return quality_alone(task, list(task.tallies(own, new).values()))
    scored = _strictest(old, new, counted, max_drop)
    quality = scored.quality
    shows_damage = direction_of(quality) in ("worse", "unsure") or _beats_guessing(quality, task, scored)
    return replace(
        quality,
        broken=worst_samples((old, new), (scored.old, scored.new), quality.worse_classes, hidden)[: quality.broke],
        outputs=tuple(sorted(map(label_of, task.covered_outputs(old.task)))) if shows_damage else (),
        side_files=tuple(sorted(new.setup.side_files.used)) if shows_damage else (),
    )


def _counted(old: Answers, new: Answers) -> list[ListedSample]:
    """The samples that both versions can be scored on."""
    samples = new.setup.samples
    if not (old.task and new.task and old.task.metric == new.task.metric and any(map(old.task.knows, samples))):
        return []
    # A label that neither version knows is a mistake of the other side, which this one has corrected.
    return [sample for sample in samples if sample in old and (old.task.knows(sample) or new.task.knows(sample))]


def _strictest(old: Answers, new: Answers, counted: Sequence[ListedSample], max_drop: float) -> Scored:
    """Added samples may settle a doubt, but not outvote a loss that either side's own samples and labels show."""
    theirs, ours = [sample for sample in counted if sample.in_old], [sample for sample in counted if sample.in_new]
    their_contents = {sample.digest for sample in theirs}
    added = [one for one in ours if not one.in_old and not (one.is_relabelled and one.digest in their_contents)]
    scored = Scored(old, new, theirs + added, max_drop)
    for own in (theirs, ours if any(sample.is_relabelled for sample in ours) else []):
        if own and own != theirs + added and direction_of(scored.quality) != "worse":
            alone = Scored(old, new, own, max_drop)
            scored = alone if direction_of(alone.quality) == "worse" else scored
    return scored


def _beats_guessing(quality: Quality, task: Task[Any], scored: Scored) -> bool:
    """Where both versions only guess, as with wrong preprocessing, no damage would show."""
    guessing = task.guessing(list(scored.new.values()))
    if guessing is None:
        return quality.metric == "error" or bool(quality.new or quality.old)
    return (quality.new - guessing) * METRICS[quality.metric].sign > 0
