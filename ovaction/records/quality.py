"""How good a model's answers are on labelled samples, and whether they got better or worse."""

from typing import Literal

from ovaction.records.terms import Record

QualityMetric = Literal["accuracy", "error", "perplexity", "score"]
Direction = Literal["better", "no-worse", "worse", "unsure"]


class ClassTally(Record, frozen=True):
    """How many of a class's samples each version gets right."""

    name: str
    samples: int
    new: int
    old: int | None = None


class BrokenSample(Record, frozen=True, omit_defaults=True):
    """One that the old version answers better. With `hide-samples`, it has neither text nor picture."""

    name: str
    label: str
    old: str
    new: str
    text: str | None = None
    picture: str | None = None  # a small JPEG, in base64


class Quality(Record, frozen=True):
    """With nothing to compare, all from `old` on keep their defaults."""

    metric: QualityMetric
    samples: int
    new: float
    classes: tuple[ClassTally, ...] = ()
    old: float | None = None
    low: float | None = None  # one-sided 95% bounds of new - old
    high: float | None = None
    direction: Direction | None = None
    fixed: int | None = None
    broke: int | None = None
    worse_classes: tuple[str, ...] = ()  # the worst first
    broken: tuple[BrokenSample, ...] = ()  # the first few dozen
    max_drop: float | None = None  # what was allowed
    samples_needed: int | None = None  # where it is unsure: about how many would settle it
    compared_with: Literal["other-side", "source", "onnx"] | None = None  # "onnx": the model that --frontend ir saved
    # What the direction vouches for. Any other output or side file is judged by its difference.
    outputs: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()

    @property
    def passes(self) -> bool:
        return self.direction not in ("worse", "unsure")
