"""How good two versions' answers are on the labelled samples of both sides."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.gate.verdict import direction_of
from ovaction.records.quality import METRICS, Gap, Quality
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.examples import ExampleMaker
from ovaction.worker.tasks.guards import group_losses
from ovaction.worker.tasks.paired import paired_quality, quality_alone, whole_figure, with_strictest_samples
from ovaction.worker.tasks.task import Evidence, Tally


class Scored:
    """Two versions' tallies of some samples, and the paired test on them."""

    def __init__(self, old: Answers, new: Answers, samples: Sequence[ListedSample], max_drop: float) -> None:
        assert old.task and new.task
        labelled = [sample for sample in samples if sample.has_label]
        self.old, self.new = old.task.tallies(labelled, old), new.task.tallies(labelled, new)
        for sample, tally in self.new.items():
            # The versions may name the class of an index differently, and it is one class all the same.
            if new.task.item == new.task.unit and len(tally.classes) == len(self.old[sample].classes) == 1:
                tally.classes = dict(zip(self.old[sample].classes, tally.classes.values(), strict=True))
        figures = [whole_figure(new.task, list(side.values())) for side in (self.old, self.new) if labelled != samples]
        self._add_unlabelled(old, new, [sample for sample in samples if not sample.has_label])
        sides = list(self.old.values()), list(self.new.values())
        self.quality = paired_quality(new.task, *sides, max_drop)
        if figures:
            self.quality = replace(
                self.quality, old=figures[0], new=figures[1], unlabelled=len(samples) - len(labelled)
            )
        if any(sample.group for sample in self.new):
            losses, groups = group_losses(new.task, *sides, [sample.group or "" for sample in self.new], max_drop)
            worse, gaps = (*self.quality.worse_classes, *losses.worse), (*self.quality.gaps, *losses.gaps)
            self.quality = replace(self.quality, worse_classes=worse, gaps=gaps, groups=groups)

    def _add_unlabelled(self, old: Answers, new: Answers, samples: Sequence[ListedSample]) -> None:
        """Where both give one class, no label could change which is better. Elsewhere the old one counts as right."""
        assert old.task and new.task
        agreed = new.task.agreement(Evidence(old.task, samples, old, new)) if samples else None
        for sample, tally in agreed.tallies.items() if agreed else ():
            self.old[sample], self.new[sample] = Tally(1.0, classes=dict.fromkeys(tally.classes, (1, 1))), tally


def quality_of(old: Answers | None, new: Answers, max_drop: float) -> Quality:
    """`new` has at least one answer. Where the old version can't be scored alike, this is the new figure alone."""
    assert new.task
    own = [sample for sample in new.setup.samples if sample.in_new and sample.has_label]
    new.task.check_labels(own, [(side.task, side) for side in (old, new) if side and side.task])
    counted = _counted(old, new) if old else []
    if not (old and old.task and any(sample.has_label for sample in counted)):
        own = [sample for sample in own if sample in new]
        task = new.task.as_fitted(new.task, own, new)
        quality = quality_alone(task, list(task.tallies(own, new).values()))
        unlabelled = sum(not sample.has_label for sample in new.setup.samples) if task.takes_partial_labels else 0
        return replace(quality, samples=quality.samples + unlabelled, unlabelled=unlabelled)
    labelled = [sample for sample in counted if sample.has_label]
    if labelled == counted:
        # A change can't choose its figure by the samples that it adds.
        labelled = [sample for sample in labelled if sample.in_old] or labelled
        old, new = (side.read_by(side.task.as_fitted(old.task, labelled, old)) for side in (old, new) if side.task)
    return _compared(old, new, counted, max_drop)


def _compared(old: Answers, new: Answers, counted: Sequence[ListedSample], max_drop: float) -> Quality:
    assert old.task and new.task
    theirs, ours = [sample for sample in counted if sample.in_old], [sample for sample in counted if sample.in_new]
    their_contents = {sample.digest for sample in theirs}
    added = [one for one in ours if not one.in_old and not (one.is_relabelled and one.digest in their_contents)]
    scored = Scored(old, new, theirs + added, max_drop)
    for own in (theirs, ours if any(sample.is_relabelled for sample in ours) else []):
        if own != theirs + added and any(sample.has_label for sample in own):
            alone = Scored(old, new, own, max_drop)
            scored = alone if with_strictest_samples(scored.quality, alone.quality) is alone.quality else scored
    quality = scored.quality
    evidence = Evidence(old.task, list(scored.new), old, new, max_drop, has_gained=quality.gain_shown)
    can_pass = direction_of(quality) != "worse"
    gaps = [*_of_guessing(quality, new.task.why_guessing), *new.task.gaps(evidence)] if can_pass else []
    return replace(
        quality,
        broken=ExampleMaker(old, new).worst(new.task, scored.old, scored.new, quality.worse_classes)[: quality.broke],
        outputs=tuple(sorted(map(label_of, new.task.covered_outputs(old.task)))),
        side_files=tuple(sorted(new.setup.side_files.used)),
        gaps=(*quality.gaps, *gaps),
        fell_to_guessing=beats_guessing(quality, quality.old) and not beats_guessing(quality, quality.new, doubt=0),
    )


def _counted(old: Answers, new: Answers) -> list[ListedSample]:
    """The samples that both versions can be scored on."""
    was, now = old.task, new.task
    if not (was and now and type(was) is type(now) and was.metric == now.metric):
        return []
    samples = [sample for sample in new.setup.samples if sample.has_label or now.takes_partial_labels]
    if not any(was.knows(sample) for sample in samples if sample.has_label):
        return []
    # A label that neither version knows is a mistake of the other side, which this one has corrected.
    return [one for one in samples if one in old and (not one.has_label or was.knows(one) or now.knows(one))]


def beats_guessing(quality: Quality, figure: float | None, doubt: float = 2) -> bool:
    """`doubt` is in standard errors."""
    if quality.guessing is None or quality.unlabelled or figure is None:
        return True
    metric, level = METRICS[quality.metric], quality.guessing
    spread = math.sqrt(abs(level * (1 - level))) if metric.is_share else abs(level)
    return metric.sign * (figure - level) > doubt * spread / math.sqrt(quality.samples)


def _of_guessing(quality: Quality, why: str) -> list[Gap]:
    """Where a model only guesses, as with wrong preprocessing, no damage would show."""
    if quality.metric == "score" and not (quality.new or quality.old):
        return [Gap("both versions score 0 on every sample")]
    if beats_guessing(quality, quality.new) and not (quality.unlabelled and quality.guessing == 1):
        return []
    level = METRICS[quality.metric].spelt(quality.guessing or 0.0)
    return [Gap(f"it does no better than guessing, which gives {level}, so the labels prove nothing. {why}")]
