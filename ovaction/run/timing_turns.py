"""One measurement: two fresh processes load a model each, and take turns to run it until the ratio is clear."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.pool.worker import Ending, Worker, wait_for
from ovaction.protocol import LoadModel, TakeTurn, Timed, TimingJob
from ovaction.records.changes import Ratio
from ovaction.run.resources import RunResources

# With fewer, even the lowest and the highest ratio are no 99% interval.
FEWEST_ROUNDS = 8
_CHANCE_OF_A_MISS = 0.01
# Of the interval's high end to its low end.
_NARROW = 1.12


def median_ratio(ratios: Sequence[float]) -> Ratio:
    """The median, and the interval that holds the true median 99 times in 100, however the noise is distributed."""
    ordered = sorted(ratios)
    dropped = _droppable(len(ordered))
    return Ratio(statistics.median(ordered), ordered[dropped], ordered[-1 - dropped])


def _droppable(count: int) -> int:
    """How many ratios at each end may lie outside the interval. Each falls below the true median as a coin falls."""
    dropped = 0
    while 2 * sum(math.comb(count, below) for below in range(dropped + 2)) / 2**count <= _CHANCE_OF_A_MISS:
        dropped += 1
    return dropped


def is_narrow(ratio: Ratio) -> bool:
    return ratio.high <= ratio.low * _NARROW


def spans(ratio: Ratio, limit: float) -> bool:
    return ratio.low <= limit < ratio.high


def is_clear(ratios: Sequence[float], limit: float) -> bool:
    """Whether more rounds would change neither the verdict nor, by much, the figure."""
    if len(ratios) < FEWEST_ROUNDS:
        return False
    ratio = median_ratio(ratios)
    return is_narrow(ratio) and not spans(ratio, limit)


# The start and the end of an inference cost about a millisecond of spinning, which hides any change in less.
QUICKEST_SECONDS = 0.002
# A turn counts for its quickest inference. One that is about this long has an inference that nothing disturbed.
_TURN_SECONDS = 0.025
_USUAL_INFERENCES = 3
_MOST_ROUNDS = 60


class Unfinished(Exception):
    """A side failed. The message says how."""


@dataclass(frozen=True)
class TimedSide:
    name: str  # in words
    plan: Plan
    resources: RunResources
    inputs: str  # the file that holds them


@dataclass
class Measurement:
    old: Timed  # of the loading
    new: Timed
    ratios: list[float] = field(default_factory=list)  # of the new side's time to the old side's, for each round
    too_quick: bool = False  # on these inputs, once warm
    loading_seconds: float = 0.0
    first_token: list[float] = field(default_factory=list)  # a decoder's; its `ratios` are of each later token

    @property
    def series(self) -> list[list[float]]:
        """The ratios of each thing that was timed."""
        return [self.ratios, self.first_token] if self.first_token else [self.ratios]

    def is_clear(self, limit: float) -> bool:
        return all(is_clear(ratios, limit) for ratios in self.series)


class Turns:
    def __init__(self, old: TimedSide, new: TimedSide, one_thread: bool) -> None:
        """With `one_thread`, no thread spins while it waits for another, which on a busy machine counts as work."""
        self._sides = old, new
        self._on_cpu = old.plan.settings.device == new.plan.settings.device == "CPU"
        self._one_thread = one_thread and self._on_cpu

    def seconds(self, timed: Timed) -> float:
        """Other work on the machine hardly changes CPU time, but that misses what another device does."""
        return max(timed.cpu_seconds if self._on_cpu else timed.wall_seconds, 1e-9)

    def weigh(self) -> Measurement:
        """Loads one side after the other, so that they needn't fit in memory together."""
        loads = []
        for side in self._sides:
            with side.resources.pool.own_worker() as worker:
                loads.append(_ask(side, worker, self._loading(side)))
        return Measurement(loads[0], loads[1])

    def weigh_and_time(self, deadline: float) -> Measurement:
        """Goes on until the answer is clear, or until the deadline if the fewest rounds are done by then."""
        old, new = self._sides
        with old.resources.pool.own_worker() as old_worker, new.resources.pool.own_worker() as new_worker:
            workers = {old_worker: old, new_worker: new}
            measurement = self._load_at_once(workers)
            # Where loading has used up the time, a few hurried rounds would waste all that it cost.
            deadline = max(deadline, time.monotonic() + measurement.loading_seconds / 2)
            ratios, inferences = measurement.ratios, 1
            while len(ratios) < _MOST_ROUNDS and not measurement.is_clear(new.plan.max_slowdown):
                started = time.monotonic()
                order = (new_worker, old_worker) if len(ratios) % 2 else (old_worker, new_worker)
                turns = {worker: _ask(workers[worker], worker, TakeTurn(inferences)) for worker in order}
                ended = time.monotonic()
                if all(map(self._is_quick, turns.values())):
                    return Measurement(measurement.old, measurement.new, too_quick=True)
                self._add_round(measurement, turns[old_worker], turns[new_worker])
                if len(ratios) >= FEWEST_ROUNDS and ended + (ended - started) > deadline:
                    break
                wanted = max(_USUAL_INFERENCES, math.ceil(_TURN_SECONDS / max(map(self.seconds, turns.values()))))
                # With room to spare, since the machine may get busier.
                round_seconds = (deadline - ended) / max(FEWEST_ROUNDS - len(ratios), 1) / 1.5
                affordable = int(round_seconds * inferences / (ended - started))
                inferences = max(1, min(wanted, affordable))
        return measurement

    def _add_round(self, measurement: Measurement, old: Timed, new: Timed) -> None:
        measurement.ratios.append(self.seconds(new) / self.seconds(old))
        if old.first_token and new.first_token:
            measurement.first_token.append(self.seconds(new.first_token) / self.seconds(old.first_token))

    def _is_quick(self, timed: Timed) -> bool:
        # A busy machine adds to the wall time, and many idle threads add to the CPU time.
        return min(self.seconds(timed), timed.wall_seconds) < QUICKEST_SECONDS

    def _load_at_once(self, workers: dict[Worker, TimedSide]) -> Measurement:
        started = time.monotonic()
        for worker, side in workers.items():
            worker.start(self._loading(side), side.plan.settings.timeout)
        loads = []
        for worker, side in workers.items():
            ending = None
            while ending is None:
                ending = worker.advance(wait_for([worker]))
            loads.append(answer_of(ending, side.name))
        return Measurement(loads[0], loads[1], loading_seconds=time.monotonic() - started)

    def _loading(self, side: TimedSide) -> LoadModel:
        settings = side.plan.settings
        if self._one_thread:
            settings = replace(settings, properties={"INFERENCE_NUM_THREADS": 1, **settings.properties})
        return LoadModel(side.plan.model, settings, side.inputs)


def _ask(side: TimedSide, worker: Worker, job: TimingJob) -> Timed:
    return answer_of(worker.call(job, side.plan.settings.timeout), side.name)


def answer_of(ending: Ending, subject: str) -> Timed:
    if ending.death:
        raise Unfinished(f"{subject} failed: {ending.how}.")
    assert isinstance(ending.answer, Timed)
    if ending.answer.problem:
        raise Unfinished(f"{subject} failed. {ending.answer.problem}")
    return ending.answer
