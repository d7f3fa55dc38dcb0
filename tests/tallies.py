"""The paired test and the gate's direction, on made-up results of two versions."""

from msgspec.structs import replace

from ovaction.gate.verdict import direction_of
from ovaction.worker.tasks.paired import paired_quality
from ovaction.worker.tasks.perplexity import Perplexity
from ovaction.worker.tasks.task import Scoring, Tally


def judged(scoring, old, new, max_drop=0.01):
    quality = paired_quality(scoring, old, new, max_drop)
    return replace(quality, direction=direction_of(quality))


def mean_of(metric):
    return Perplexity() if metric == "perplexity" else type("Mean", (Scoring,), {"metric": metric})()


def quality_of_hits(old, new, classes, max_drop):
    def tallies(hits):
        return [Tally(float(hit), classes={name: (hit, 1)}) for hit, name in zip(hits, classes, strict=True)]

    return judged(mean_of("accuracy"), tallies(old), tallies(new), max_drop)


def quality_of_scores(metric, old, new, max_drop, sizes=None):
    sizes = [1] * len(old) if sizes is None else sizes
    return judged(mean_of(metric), list(map(Tally, old, sizes)), list(map(Tally, new, sizes)), max_drop)
