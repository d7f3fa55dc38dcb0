"""Guards that detectors and segmenters share."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from ovaction.records.quality import Gap
from ovaction.text import quoted_names
from ovaction.worker.metrics.statistics import losers_among
from ovaction.worker.model.values import Value

Gain = tuple[str, float, float]  # of one class in one image: its name, what it gained, and of how many
Gains = Counter[Gain]

ROUNDING = 2**-8
_FEWEST_IMAGES = 5  # of a class that the other guards can speak for
_NOISE_MARGIN = 3
_NOTABLE = 0.2  # of a class: retraining moves these guards by more than it moves the whole figure


def of_classes(what: str, gains: Gains, allowed: float) -> list[Gap]:
    """`what` is a clause with a blank for the classes that lost much, beyond chance."""
    losers = losers_among(gains.elements(), max(allowed, _NOTABLE))
    return [Gap(what.format(quoted_names(losers)))] if losers else []


class UnsampledClasses:
    """The classes with samples show what a change does harmlessly. Another counts if its scores move far more."""

    def __init__(self) -> None:
        self._images: Counter[int] = Counter()
        self._sums: Value = 0.0  # for each class: the squared difference, and the squared old value

    def add_image(self, classes: Value) -> None:
        self._images.update(set(classes.tolist()))

    def add_peaks(self, old: Value, new: Value) -> None:
        """Takes both versions' best logit of each class in one image."""
        if old.shape == new.shape and np.shape(self._sums) in ((), (2, len(old))):
            self._sums += np.square(np.nan_to_num([new - old, old]), dtype=float)

    def gaps(self, names: Mapping[int, str]) -> Iterator[Gap]:
        errors, squares = self._sums if np.ndim(self._sums) else np.zeros((2, 0))
        least = min(_FEWEST_IMAGES, max(self._images.values(), default=1))
        sampled = [index for index, count in self._images.items() if count >= least and 0 <= index < len(errors)]
        drifts = np.sqrt(errors / np.maximum(squares, 1e-30))
        moved = np.flatnonzero((errors > _NOISE_MARGIN**2 * errors[sampled].max(initial=0)) & (drifts > ROUNDING))
        if sampled and moved.size:
            listed = quoted_names([names.get(index, str(index)) for index in moved[np.argsort(-drifts[moved])]])
            yield Gap(f"the scores of {listed} moved, which few images or none have", drift=float(drifts[moved].max()))
