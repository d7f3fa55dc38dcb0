"""What a task is: how outputs become an answer, what one answer counts for, and how the counts make a figure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from ovaction.records.quality import Gap, QualityMetric, View
from ovaction.records.terms import TaskName
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.preparing import Preparer
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.model.meanings import OutputMeaning
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles
from ovaction.worker.runtimes.version import Version

AnswerT = TypeVar("AnswerT")
Outputs = dict[str, Value]
Floats = NDArray[np.float64]
# Takes rows of weights, with a column for each tally, and gives the figure of the whole set for each row.
Figure = Callable[[Floats], Floats]


@dataclass(frozen=True)
class TaskSetup:
    """What a task may know of one version before it has run."""

    version: Version
    prepare: Preparer
    samples: Sequence[ListedSample]

    @property
    def side_files(self) -> SideFiles:
        return self.prepare.side_files

    @property
    def meanings(self) -> dict[str, OutputMeaning]:
        return dict(zip(self.version.output_names, self.version.meanings, strict=False))


class Tally(msgspec.Struct, gc=False):
    """The counts of one sample."""

    value: float | None  # its own figure, such as 1 for right or its error; None where the answer is no number
    size: float = 1.0  # its weight in the whole set, such as its number of words
    classes: Mapping[str, tuple[float, float]] = {}  # how many it got right, and of how many
    counts: Any = None  # whatever else the task's figure needs


class Scoring:
    """How tallies make a figure. By default that is the mean of their values."""

    name: TaskName | None = None
    metric: QualityMetric = "accuracy"  # `records.quality.METRICS` has its words, its unit and its direction
    unit = "sample"  # what one tally stands for
    item = "sample"  # what a class has many of
    resamples = 2000

    def figure(self, tallies: Sequence[Tally]) -> Figure:
        sizes = np.array([tally.size for tally in tallies], np.float64)
        sums = np.array([tally.value for tally in tallies], np.float64) * sizes
        return lambda weights: (weights @ sums) / (weights @ sizes)

    def reported(self, figure: float) -> float:
        """The figure on the scale that people know it by, which must keep its order."""
        return figure

    def guessing(self, tallies: Sequence[Tally]) -> float | None:
        """The figure of a model that knows nothing of its inputs. None where there is no such figure."""
        return None

    def gains_by_class(self, old: Tally, new: Tally) -> Iterable[tuple[str, float, float]]:
        """For each class of one sample: its name, how many of its items were gained, and how many it has."""
        for name in {**old.classes, **new.classes}:
            (was, of), (now, now_of) = old.classes.get(name, (0, 0)), new.classes.get(name, (0, 0))
            size = max(of, now_of)
            yield name, (now - was if of == now_of else size * (now / (now_of or 1) - was / (of or 1))), size


@dataclass(frozen=True)
class Evidence(Generic[AnswerT]):
    """Both versions' answers to some samples, as the new version's task is shown them."""

    old_task: "Task[AnswerT]"
    samples: Sequence[ListedSample]
    old: "Lookup[AnswerT]"
    new: "Lookup[AnswerT]"
    allowed: float = 0.0  # the loss that passes: max-drop, or what min-agreement leaves
    has_gained: bool = False  # the figure is better beyond chance


@dataclass(frozen=True)
class Agreed:
    """The new version's answers, held to the old one's. A tally's value is the share of the sample that is the same."""

    tallies: dict[Any, Tally]  # by sample
    in_words: str  # a clause in the task's words, such as "reads 58 of 60 lines the same"
    cosine: float | None = None


class Task(Scoring, ABC, Generic[AnswerT]):
    """What one version's outputs mean. Each version has a task of its own, since each has its own side files.

    Any method may raise a Fault that names what is wrong with the model, its side files or the labels.
    """

    is_bulky = False  # its answers wait on disk
    is_private = False  # its answers tell what the samples hold, so `hide-samples` leaves them out
    has_private_labels = False
    takes_partial_labels = False  # an answer is right or wrong, so only samples on which versions differ need a label
    why_guessing = "Check the labels, and how the samples are prepared."

    def __init__(self, setup: TaskSetup) -> None:
        self.setup = setup
        self.outputs: set[str] = set()  # those that its answers say all about

    def calls(self, sample: Sample) -> list[Sample]:
        """What the model is run on for one sample. `answer` gets the outputs of each call."""
        return [sample]

    @abstractmethod
    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> AnswerT: ...

    @abstractmethod
    def tally(self, sample: ListedSample, answer: AnswerT | None) -> Tally:
        """Holds an answer to the sample's label. None is no answer, and counts as wrong."""

    @abstractmethod
    def in_words(self, answer: AnswerT) -> str: ...

    def tallies(self, samples: Sequence[ListedSample], answers: "Lookup[AnswerT]") -> dict[ListedSample, Tally]:
        """A task whose samples are judged together, as a query's passages are, keys each tally by its first sample."""
        return {sample: self.tally(sample, answers(sample)) for sample in samples}

    def agreement(self, evidence: Evidence[AnswerT]) -> Agreed | None:
        """Takes the old version's answers as the truth. None where only drift can tell."""
        return None

    def gaps(self, evidence: Evidence[AnswerT]) -> Iterable[Gap]:
        """What differs between the versions, and neither the figure nor the agreement would show."""
        return ()

    def view(self, sample: ListedSample, answers: "Lookup[AnswerT]", truth: AnswerT | None) -> View | None:
        """How the page shows this version's answer. `truth` is the old version's answer where there is no label."""
        return None

    def check_labels(self, samples: Sequence[ListedSample], sides: Sequence[tuple["Task[Any]", "Lookup[Any]"]]) -> None:
        """Raises a Fault where these samples' labels can't be right. `sides` has each version's task and answers."""

    def as_fitted(self, judge: "Task[Any]", samples: Sequence[ListedSample], answers: "Lookup[Any]") -> "Task[AnswerT]":
        """This task, or one with a figure that suits the answers of `judge` better."""
        return self

    def knows(self, sample: ListedSample) -> bool:
        """Whether this version could give the sample's label at all."""
        return True

    def label_in_words(self, sample: ListedSample) -> str:
        return sample.label or ""

    def classes_along(self, output: str, size: int) -> Mapping[int, str]:
        """The class that each index stands for, along this output's axis of this size. Empty for another axis."""
        return {}

    def covered_outputs(self, old: "Task[AnswerT]") -> set[str]:
        """The outputs of this, the new version, that a passing figure speaks for."""
        return self.outputs


Lookup = Callable[[ListedSample], AnswerT | None]
