"""How good a model's answers are on labelled samples, and whether they got better or worse."""

from typing import Literal

from ovaction.records.terms import Record, TaskName

QualityMetric = Literal["accuracy", "error", "perplexity", "score"]
Direction = Literal["better", "no-worse", "worse", "unsure"]


class Metric(Record, frozen=True):
    """All that the tests and the reports know of a figure."""

    title: str
    sign: Literal[1, -1]  # 1 where more is better
    is_share: bool = False  # it lies between 0 and 1, so it is shown in percent, and max-drop is in points

    def spelt(self, figure: float) -> str:
        if self.is_share:
            return f"{figure:.1%}"
        return f"{figure:,.0f}" if abs(figure) >= 1000 else f"{figure:.4g}"


METRICS: dict[QualityMetric, Metric] = {
    "accuracy": Metric("accuracy", 1, is_share=True),
    "error": Metric("mean error", -1),
    "perplexity": Metric("perplexity", -1),
    "score": Metric("score", 1),
}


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
    # What the figure covers. Any other output or side file is judged by its difference.
    outputs: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    task: TaskName | None = None
    unit: str = "sample"  # what `samples` counts
    item: str = "sample"  # what a class's tally counts
    # What the paired test shows at 95%, of which the gate makes the direction.
    gain_shown: bool = False
    loss_shown: bool = False
    within_drop: bool = False

    @property
    def passes(self) -> bool:
        return self.direction not in ("worse", "unsure")
