"""A model's time and memory on this side, as ratios to the other side."""

from typing import Literal

from ovaction.records.terms import Record

# About the time alone: a model that is too quick to time may still be weighed.
TimingState = Literal["measured", "too-quick", "noisy", "unfinished", "off"]


class Ratio(Record, frozen=True):
    """A median, with its 99% interval."""

    value: float
    low: float
    high: float


class Timing(Record, frozen=True, omit_defaults=True):
    state: TimingState
    time: Ratio | None = None
    memory_ratio: float | None = None  # of the peaks; None where the model is too small to weigh
    compile_ratio: float | None = None
    slower: bool = False  # beyond max-slowdown, and confirmed in fresh processes
    larger: bool = False  # likewise for max-memory-growth
    note: str = ""  # why there is no figure, or no verdict
