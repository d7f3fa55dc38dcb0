"""With no labels, the old version's answers are the truth: how many of them the new version gives too."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ovaction.records.quality import Agreement, Disagreement
from ovaction.text import one_line
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.metrics.output_rules import label_of
from ovaction.worker.metrics.statistics import lowest_share
from ovaction.worker.tasks.answers import Answers
from ovaction.worker.tasks.examples import ExampleMaker
from ovaction.worker.tasks.guards import class_losses, class_tallies
from ovaction.worker.tasks.task import Agreed, Evidence, Scoring, Tally

MOST_TO_LABEL = 10_000


def agreement_of(old: Answers, new: Answers, samples: Sequence[ListedSample], least: float | None) -> Agreement | None:
    """None where the versions don't answer alike, or their task knows no agreement."""
    if not (samples and old.task and new.task and type(old.task) is type(new.task)):
        return None
    evidence = Evidence(old.task, samples, old, new)
    agreed = new.task.agreement(evidence)
    if agreed is None or not agreed.tallies:
        return None
    tallies = agreed.tallies
    agreement = summed_up(new.task, agreed, least)
    evidence = dataclasses.replace(evidence, allowed=_allowed(agreement.low, least))
    examples = ExampleMaker(old, new, against_labels=False)
    perfect = {sample: _in_full(tally) for sample, tally in tallies.items()}
    differing = [sample for sample, tally in tallies.items() if (tally.value or 0) < 1]
    to_label = differing[:MOST_TO_LABEL] if new.task.takes_partial_labels else []
    return replace(
        agreement,
        outputs=tuple(sorted(map(label_of, new.task.covered_outputs(old.task)))),
        gaps=(*agreement.gaps, *new.task.gaps(evidence)),
        examples=examples.worst(Scoring(), perfect, tallies, agreement.worse_classes),
        to_label=tuple(Disagreement(one.name, *examples.answers_to(one), examples.text_of(one)) for one in to_label),
    )


def summed_up(scoring: Scoring, agreed: Agreed, least: float | None) -> Agreement:
    assert scoring.name
    tallies = list(agreed.tallies.values())
    perfect = list(map(_in_full, tallies))
    values, sizes = np.array([(tally.value or 0.0, tally.size) for tally in tallies], np.float64).T
    low = lowest_share(values, sizes)
    losses = class_losses(Scoring(), perfect, tallies, _allowed(low, least))
    by_name = {tally.name: tally for tally in class_tallies(perfect, tallies)} if losses.worse else {}
    return Agreement(
        scoring.name,
        len(tallies),
        share=float(values @ sizes / sizes.sum()) if sizes.any() else 1.0,
        low=low,
        differing=int(np.count_nonzero(values < 1)),
        in_words=one_line(agreed.in_words, 300),
        worse_classes=losses.worse,
        cosine=agreed.cosine,
        unit=scoring.unit,
        item=scoring.item,
        classes=tuple(by_name[name] for name in losses.worse),
        gaps=losses.gaps,
        min_agreement=least,
    )


def suggested_agreement(low: float) -> float:
    """The highest round `min-agreement` that this lower bound reaches."""
    return math.floor(100 * low) / 100


def _allowed(low: float, least: float | None) -> float:
    """Where no limit is set, the guards hold to the one that would be offered."""
    return 1 - (suggested_agreement(low) if least is None else least)


def _in_full(tally: Tally) -> Tally:
    """The old version's tally against itself."""
    return Tally(1.0, tally.size, {name: (count, count) for name, (_, count) in tally.classes.items()})
