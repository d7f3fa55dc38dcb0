"""The few samples that a model's own test holds to the reference."""

from ovaction.worker.cases.samples.audio import opened_sound
from ovaction.worker.cases.samples.catalog import samples_of
from ovaction.worker.cases.samples.pictures import opened_picture
from ovaction.worker.cases.samples.preparing import Preparer, is_picture
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.runtimes.version import Version

FEW = 3
_ROWS_GLANCED_AT = 1000  # whatever uses the later ones reads them itself


def few_samples(version: Version) -> list[LoadedSet]:
    """The first ones, which adding more leaves the same. Raises a Fault for what a glance at any other shows."""
    model = version.model
    scorer = Scorer(model.scorer) if model.scorer else None
    prepare = Preparer(version, scorer)
    sets: list[LoadedSet] = []
    for count, sample in enumerate(samples_of(model, version.settings.labels, version.interface.inputs)):
        version.context.advance(0, 0)
        if len(sets) < FEW:
            sets.append(LoadedSet(f"sample {sample.name}", prepare(sample).inputs, []))
        elif sample.path and not prepare.scorer:
            (opened_picture if is_picture(sample) else opened_sound)(sample).close()
        elif not sample.path and count > _ROWS_GLANCED_AT:
            break
    return sets
