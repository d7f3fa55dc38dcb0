"""The few samples that a model's own test holds to the reference."""

from ovaction.config.tables import is_number
from ovaction.worker.cases.samples.audio import opened_sound
from ovaction.worker.cases.samples.catalog import samples_of
from ovaction.worker.cases.samples.classes import classes_for
from ovaction.worker.cases.samples.listing import label_text
from ovaction.worker.cases.samples.pictures import opened_picture
from ovaction.worker.cases.samples.preparing import Preparer, is_picture
from ovaction.worker.cases.samples.scorer import Scorer
from ovaction.worker.model.data_sets import LoadedSet
from ovaction.worker.runtimes.version import Version

FEW = 3


def few_samples(version: Version) -> list[LoadedSet]:
    """The first ones, which adding more leaves the same. Raises a Fault for what a glance at any other shows."""
    model = version.model
    scorer = Scorer(model.scorer) if model.scorer else None
    prepare = Preparer(version, scorer)
    sets: list[LoadedSet] = []
    labels: dict[str | None, None] = {}
    for sample in samples_of(model, version.settings.labels, version.interface.inputs):
        version.context.advance(0, 0)
        labels[label_text(sample.label)] = None
        if len(sets) < FEW:
            sets.append(LoadedSet(f"sample {sample.name}", prepare(sample).inputs, []))
        elif sample.path and not prepare.scorer:
            (opened_picture if is_picture(sample) else opened_sound)(sample).close()
    names = [label for label in labels if label and not is_number(label)]
    if names and not scorer and all(port.dtype != "string" for port in version.interface.outputs):
        classes_for(names, prepare.side_files).refuse_unknown(names)
    return sets
