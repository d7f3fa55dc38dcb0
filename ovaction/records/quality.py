"""How good a model's answers are on labelled samples, and how far they agree with the old version's on others."""

from typing import Literal

from ovaction.records.terms import Record, TaskName

QualityMetric = Literal["accuracy", "auroc", "error", "map", "miou", "ndcg", "f1", "wer", "cer", "perplexity", "score"]
Direction = Literal["better", "no-worse", "worse", "unsure"]
ComparedWith = Literal["other-side", "source", "onnx"]  # "onnx": the model that --frontend ir saved


class Metric(Record, frozen=True):
    """All that the tests and the reports know of a figure."""

    title: str
    sign: Literal[1, -1]  # 1 where more is better
    is_share: bool = False  # it lies between 0 and 1, so it is shown in hundredths, and max-drop is in points
    suffix: str = "%"  # of a share

    def spelt(self, figure: float) -> str:
        if self.is_share:
            return f"{100 * figure:.1f}{self.suffix}"
        return f"{figure:,.0f}" if abs(figure) >= 1000 else f"{figure:.4g}"


METRICS: dict[QualityMetric, Metric] = {
    "accuracy": Metric("accuracy", 1, is_share=True),
    "auroc": Metric("AUROC", 1, is_share=True, suffix=""),
    "error": Metric("mean error", -1),
    "map": Metric("mAP", 1, is_share=True, suffix=""),
    "miou": Metric("mIoU", 1, is_share=True, suffix=""),
    "ndcg": Metric("nDCG", 1, is_share=True, suffix=""),
    "f1": Metric("F1", 1, is_share=True, suffix=""),
    "wer": Metric("word error rate", -1, is_share=True),
    "cer": Metric("character error rate", -1, is_share=True),
    "perplexity": Metric("perplexity", -1),
    "score": Metric("score", 1),
}


class ClassTally(Record, frozen=True):
    """How many of a class's items, such as samples or boxes, each version gets right."""

    name: str
    samples: int  # how many items it has
    new: int
    old: int | None = None


class View(Record, frozen=True, omit_defaults=True):
    """One version's answer to one sample, as the page shows it."""

    picture: str | None = None  # a JPEG with the answer drawn on it, in base64
    # Text in pieces, each with whether it is right. "missing" is a piece of the right answer that this one lacks.
    pieces: tuple[tuple[Literal["right", "wrong", "missing"], str], ...] = ()
    is_list: bool = False  # each piece is a line, as a query's results are


class BrokenSample(Record, frozen=True, omit_defaults=True):
    """One that the old version answers better, or without labels otherwise. `hide-samples` leaves out its content."""

    name: str
    label: str
    old: str
    new: str
    text: str | None = None
    picture: str | None = None  # a small JPEG, in base64
    views: tuple[View, View] | None = None  # old and new


class Gap(Record, frozen=True, omit_defaults=True):
    """A difference that a passing figure hasn't measured. Unless it is within max-drift, the figure covers less."""

    what: str  # a clause, such as "its probabilities are capped at 0.8"
    output: str | None = None  # None: all outputs
    drift: float | None = None


class Quality(Record, frozen=True):
    """With nothing to compare, all from `old` to `side_files` keep their defaults."""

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
    worse_classes: tuple[str, ...] = ()  # and groups, the worst first
    broken: tuple[BrokenSample, ...] = ()  # a few dozen
    max_drop: float | None = None  # what was allowed
    samples_needed: int | None = None  # where it is unsure: about how many would settle it
    compared_with: ComparedWith | None = None
    # What the figure covers. Any other output or side file is judged by its difference.
    outputs: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    task: TaskName | None = None
    unit: str = "sample"  # what `samples` counts
    item: str = "sample"  # what a class's tally counts
    groups: tuple[ClassTally, ...] = ()  # of `group-by`
    guessing: float | None = None  # the figure of a model that knows nothing
    unlabelled: int = 0  # among `samples`. `old` and `new` are of the others, and all else is of all.
    gaps: tuple[Gap, ...] = ()
    # What the paired test shows at 95%, of which the gate makes the direction.
    gain_shown: bool = False
    loss_shown: bool = False
    within_drop: bool = False
    fell_to_guessing: bool = False
    within_drift: bool = False  # the samples can't tell, and the change passes by its drift

    @property
    def is_judged(self) -> bool:
        return self.direction is not None

    @property
    def passes(self) -> bool:
        return self.within_drift or self.direction not in ("worse", "unsure")


class Disagreement(Record, frozen=True, array_like=True):
    """A sample without a label, to which the versions give different classes."""

    name: str
    old: str
    new: str
    text: str = ""


class Agreement(Record, frozen=True):
    """How far the new version's answers are the old one's, on samples that have no labels."""

    task: TaskName
    samples: int
    share: float
    low: float  # its one-sided 95% bound
    differing: int  # samples
    in_words: str  # a clause, such as "lost 14 of 212 boxes, and found 3 new ones"
    worse_classes: tuple[str, ...] = ()  # the worst first
    cosine: float | None = None  # the mean, of vectors
    unit: str = "sample"  # as in Quality, like the next five
    item: str = "sample"
    classes: tuple[ClassTally, ...] = ()  # of the worse classes
    outputs: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    compared_with: ComparedWith | None = None
    examples: tuple[BrokenSample, ...] = ()
    to_label: tuple[Disagreement, ...] = ()
    min_agreement: float | None = None  # None where it gates nothing
    reached: bool | None = None

    @property
    def is_judged(self) -> bool:
        return self.reached is not None

    @property
    def passes(self) -> bool:
        return self.reached is not False
