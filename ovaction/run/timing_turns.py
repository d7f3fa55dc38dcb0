"""One measurement: two fresh processes load a model each, and take turns to run it."""

import math
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ovaction.config.plan import Plan
from ovaction.protocol.timing import LoadModel, TakeTurn, Timed, TimingJob
from ovaction.run.resources import RunResources
from ovaction.run.timing_ratios import FEWEST_ROUNDS, is_clear

if TYPE_CHECKING:
    from ovaction.pool.worker import Ending, Worker

# OpenVINO's threads spin for about a millisecond after each piece of work, which hides any change in less.
QUICKEST_SECONDS = 0.002
# A turn counts for its quickest inference. One that is about this long has an inference that nothing disturbed.
_TURN_SECONDS = 0.04
_USUAL_INFERENCES = 3
_MOST_ROUNDS = 60


class Unfinished(Exception):
    """A side gave out. The message says how."""


@dataclass(frozen=True)
class Side:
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


class Turns:
    def __init__(self, old: Side, new: Side) -> None:
        self._old, self._new = old, new
        self._on_cpu = old.plan.settings.device == new.plan.settings.device == "CPU"

    def seconds(self, timed: Timed) -> float:
        """Other work on the machine hardly changes CPU time, but that misses what another device does."""
        return max(timed.cpu_seconds if self._on_cpu else timed.wall_seconds, 1e-9)

    def weigh(self) -> Measurement:
        """Loads one side after the other, so that they needn't fit in memory together."""
        loads = []
        for side in (self._old, self._new):
            with side.resources.pool.own_worker() as worker:
                loads.append(self._load(side, worker))
        return Measurement(*loads)

    def weigh_and_time(self, deadline: float) -> Measurement:
        """Goes on until the answer is clear, or until the deadline if the fewest rounds are done by then."""
        with self._old.resources.pool.own_worker() as old, self._new.resources.pool.own_worker() as new:
            measurement = Measurement(self._load(self._old, old), self._load(self._new, new))
            ratios, inferences = measurement.ratios, 1
            while len(ratios) < _MOST_ROUNDS and not is_clear(ratios, self._new.plan.max_slowdown):
                started = time.monotonic()
                before, after = self._round(old, new, inferences, old_first=len(ratios) % 2 == 0)
                ended = time.monotonic()
                if self._is_quick(before) and self._is_quick(after):
                    return Measurement(measurement.old, measurement.new, too_quick=True)
                ratios.append(self.seconds(after) / self.seconds(before))
                if len(ratios) >= FEWEST_ROUNDS and ended + (ended - started) > deadline:
                    break
                rounds_owed = max(FEWEST_ROUNDS - len(ratios), 1)
                inferences = _inferences_for((ended - started) / (2 * inferences), (deadline - ended) / rounds_owed)
        return measurement

    def _round(self, old: "Worker", new: "Worker", inferences: int, old_first: bool) -> tuple[Timed, Timed]:
        order = [(self._old, old), (self._new, new)]
        if not old_first:
            order.reverse()
        times = {worker: _ask(side, worker, TakeTurn(inferences)) for side, worker in order}
        return times[old], times[new]

    def _is_quick(self, timed: Timed) -> bool:
        # A busy machine adds to the wall time, and many idle threads add to the CPU time.
        return min(self.seconds(timed), timed.wall_seconds) < QUICKEST_SECONDS

    def _load(self, side: Side, worker: "Worker") -> Timed:
        return _ask(side, worker, LoadModel(side.plan.model, side.plan.settings, side.inputs))


def _inferences_for(inference_seconds: float, round_seconds: float) -> int:
    """How many inferences the next turn gets, where a round of two turns may take so long."""
    wanted = max(_USUAL_INFERENCES, math.ceil(_TURN_SECONDS / inference_seconds))
    # With room to spare, since the machine may get busier.
    affordable = int(round_seconds / (3 * inference_seconds))
    return max(1, min(wanted, affordable))


def _ask(side: Side, worker: "Worker", job: TimingJob) -> Timed:
    return answer_of(worker.call(job, side.plan.settings.timeout), side.name)


def answer_of(ending: "Ending", subject: str) -> Timed:
    if ending.death:
        raise Unfinished(f"{subject} failed ({ending.death.reason}).")
    assert isinstance(ending.answer, Timed)
    if ending.answer.problem:
        raise Unfinished(f"{subject} failed. {ending.answer.problem}")
    return ending.answer
