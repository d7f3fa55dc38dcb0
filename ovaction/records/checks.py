"""A check is one output on one set of inputs. Also what is known of generated and recorded sets."""

from collections.abc import Sequence
from typing import Literal

from ovaction.records.terms import Record, Usage

# Where a check's inputs come from. "source" is a comparison with the model that this one was made from.
Origin = Literal["shipped", "generated", "sample", "source"]
# How a check fails. "norm" misses only the limit on the whole output. The last two have no output to compare.
CheckFault = Literal["values", "norm", "nan", "shape", "type", "error", "bad-data"]


class Bound(Record, frozen=True, omit_defaults=True):
    """A value passes if |got - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float
    source: str  # where the bound came from, in words
    outliers: int = 0  # how many values may miss it, because the reference itself flips them at a near tie
    relative_rms: float | None = None  # a further limit on |got - expected| / |expected| over the whole output
    integers: bool = False  # for an integer output, to which the user's rtol and atol don't apply
    measured: bool = False  # in this run, so that no one chose it, and another machine may find another


class Worst(Record, frozen=True):
    """The values are text because JSON has no NaN, and no exact int64."""

    index: tuple[int, ...]
    got: str
    expected: str


class OutputCheck(Record, frozen=True, omit_defaults=True):
    """One output of one data set, compared."""

    data_set: str
    output: str
    dtype: str
    shape: tuple[int, ...]
    passed: bool
    bound: Bound | None = None  # None: compared exactly
    problem: str | None = None  # a difference that no tolerance mends, such as another shape
    differing: int = 0
    worst: Worst | None = None
    largest_error: float = 0.0  # among the finite values
    magnitude: float = 0.0  # the largest finite expected value
    passing_atol: float | None = None  # the smallest that passes with the bound's rtol; None if none does
    passing_rtol: float | None = None  # likewise, with the bound's atol
    vacuous: bool = False  # an output of all zeros would pass too
    # Mismatches only: how many errors are up to 1e-3, 1e-2, ... 1e6 times their tolerance, and how many are beyond.
    histogram: tuple[int, ...] = ()
    fault: CheckFault | None = None
    origin: Origin = "shipped"
    inputs: str = ""  # a digest of the set's inputs
    expected: str = ""  # a digest of the expected output, where it is shipped
    only_reused: bool = False  # it fails on an infer request that has run before, and passes on a fresh one
    drift: float | None = None  # against a source: |got - expected| / |expected|, where that can be told
    unstable: bool = False  # its values differ from run to run: they are random, or memory that was never set
    usage: Usage | None = None  # the way of running that is held to the model's own plain answer

    @property
    def compared(self) -> bool:
        """Whether there was an output to compare. If not, `dtype` and `shape` are empty."""
        return self.fault not in ("error", "bad-data")


HISTOGRAM_EDGES = tuple(10.0**power for power in range(-3, 7))


def leading_failure(checks: Sequence[OutputCheck]) -> OutputCheck | None:
    """The check that a result's message is about. The plainest inputs come first, then a set that didn't run."""

    def rank(check: OutputCheck) -> tuple[bool, bool, bool]:
        is_plain = check.origin == "shipped" or check.data_set == checks[0].data_set
        return bool(check.usage), check.only_reused or not is_plain, check.compared

    return min((check for check in checks if not check.passed), key=rank, default=None)


def bound_in_words(bound: Bound, with_source: bool = True) -> str:
    limits = f"rtol={bound.rtol:g}, atol={bound.atol:g}"
    if bound.relative_rms is not None:
        limits += f", relative RMS error up to {bound.relative_rms:.3g}"
    if bound.outliers:
        limits += f", {bound.outliers:,} may miss it"
    return f"{limits} ({bound.source})" if with_source else limits


class GeneratedInputs(Record, frozen=True):
    seed: int
    shapes: dict[str, tuple[int, ...]]  # of the first set
    reference: str  # its name and version
    sets: tuple[str, ...] = ()  # the names of those that are valid for the model
    dropped: dict[str, str] = {}  # the names of the others, and why


class RecordedSet(Record, frozen=True, omit_defaults=True):
    origin: Origin  # "shipped" where the inputs are the user's own, and only the outputs were recorded
    made_from: str  # the name of the generated set or the sample
    inputs: str  # their digest, by which a later recording knows whether the user has replaced them
    outputs: dict[str, Bound | None] | None = None  # None: the bounds of the recording as a whole
