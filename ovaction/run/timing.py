"""Compares the time and the memory of each model with those of its other side."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.pool.machine import free_memory
from ovaction.protocol import ChooseInputs
from ovaction.records.changes import Ratio, Timing
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.run.timing_turns import (
    QUICKEST_SECONDS,
    Measurement,
    TimedSide,
    Turns,
    Unfinished,
    answer_of,
    is_narrow,
    median_ratio,
    spans,
)
from ovaction.text import one_line

# For one model. What is left of 10 s is for ending the processes.
BUDGET_SECONDS = 9.0
LIGHTEST_BYTES = 64 * 2**20
# A set that fails is run only once, and that first run has this much to set up.
_COLD_SECONDS = 0.004
# Up to this, a model can do with one thread, and spinning would be a large part of its CPU time.
_ONE_THREAD_SECONDS = 0.05

Ran = tuple[Plan, Result]


def time_pairs(
    pairs: Sequence[tuple[Ran, Ran]], old: RunResources, new: RunResources, progress: Progress
) -> Iterator[tuple[str, Timing]]:
    """Gives the new id and the timing of each pair whose sides both ran. No other job may run meanwhile."""
    for (old_plan, old_result), (new_plan, new_result) in pairs:
        if old_result.inference_seconds is None or new_result.inference_seconds is None or new.options.backend:
            continue
        seconds = max(_warm_seconds(old_result), _warm_seconds(new_result))
        memory = old_result.memory_growth, new_result.memory_growth
        untimed = _why_untimed(new_plan, seconds, sum(memory))
        if untimed and not (new_plan.max_memory_growth and max(memory) >= LIGHTEST_BYTES):
            yield new_plan.model.id, untimed
            continue
        progress.timing(new_plan.model.id)
        try:
            with tempfile.TemporaryDirectory() as folder:
                old_side = TimedSide("The other side", old_plan, old, os.path.join(folder, "old"))
                new_side = TimedSide("This side", new_plan, new, os.path.join(folder, "new"))
                timing = _compare(old_side, new_side, untimed, one_thread=seconds < _ONE_THREAD_SECONDS)
        except (Unfinished, OSError) as error:
            timing = Timing("unfinished", note=one_line(f"Time and memory weren't compared. {error}", 500))
        yield new_plan.model.id, timing


def _warm_seconds(result: Result) -> float:
    return (result.inference_seconds or 0.0) - (_COLD_SECONDS if result.failed else 0.0)


def _why_untimed(plan: Plan, seconds: float, memory_of_both: int) -> Timing | None:
    if not plan.max_slowdown:
        return Timing("off")
    if seconds < QUICKEST_SECONDS:
        return Timing("too-quick")
    if memory_of_both > free_memory():
        return Timing("unfinished", note="It wasn't timed: the two sides don't fit in memory together.")
    return None


def _compare(old: TimedSide, new: TimedSide, untimed: Timing | None, one_thread: bool) -> Timing:
    """`untimed` says why, where the model is only to be weighed."""
    plan, deadline = new.plan, time.monotonic() + BUDGET_SECONDS
    choosing = ChooseInputs(old.plan, plan, old.inputs, new.inputs)
    answer_of(new.resources.pool.call(choosing, plan.settings.timeout), "Choosing the inputs")
    turns = Turns(old, new, one_thread)
    halfway = (time.monotonic() + deadline) / 2
    first = turns.weigh() if untimed else turns.weigh_and_time(halfway)
    second = None
    if _is_worth_repeating(first, plan, deadline - time.monotonic()):
        second = turns.weigh_and_time(deadline)
    elif is_larger(first, plan):
        second = turns.weigh()
    return replace(
        untimed or time_verdict(first, second, plan),
        memory_ratio=_memory_ratio(first, plan),
        compile_ratio=round(turns.seconds(first.new) / turns.seconds(first.old), 3),
        larger=second is not None and is_larger(first, plan) and is_larger(second, plan),
    )


def _is_worth_repeating(first: Measurement, plan: Plan, seconds_left: float) -> bool:
    """A slowdown always needs confirming. Mere doubt gets more rounds if there is time for them."""
    if not first.ratios:
        return False
    limit, has_time = plan.max_slowdown, seconds_left > 2 * first.loading_seconds
    return any(ratio.value > limit or (spans(ratio, limit) and has_time) for ratio in map(median_ratio, first.series))


def time_verdict(first: Measurement, second: Measurement | None, plan: Plan) -> Timing:
    if first.too_quick or (second and second.too_quick):
        return Timing("too-quick")
    timing = _verdict_on(first.ratios, second.ratios if second else [], plan.max_slowdown)
    if not first.first_token:
        return timing
    prompt = _verdict_on(first.first_token, second.first_token if second else [], plan.max_slowdown)
    graver = max(timing, prompt, key=lambda found: (found.slower, found.state == "noisy", bool(found.note)))
    return replace(graver, time=timing.time, first_token=prompt.time)


def _verdict_on(ratios: list[float], again: list[float], limit: float) -> Timing:
    ratio = median_ratio(ratios + again)
    shown = Ratio(round(ratio.value, 3), round(ratio.low, 3), round(ratio.high, 3))
    if ratio.low > limit:
        # Two processes can differ for as long as they live, so each pair must show it.
        if again and min(statistics.median(ratios), statistics.median(again)) > limit:
            return Timing("measured", shown, slower=True)
        return Timing("noisy", shown, note="It looked slower than is allowed, but fresh processes didn't confirm that.")
    if not spans(ratio, limit):
        return Timing("measured", shown)
    if is_narrow(ratio):
        return Timing("measured", shown, note="Its time is too near max-slowdown to tell which is higher.")
    return Timing("noisy", shown, note="Its times vary too much to tell whether it is within max-slowdown.")


def is_larger(measurement: Measurement, plan: Plan) -> bool:
    ratio = _memory_ratio(measurement, plan)
    return ratio is not None and measurement.new.memory >= LIGHTEST_BYTES and ratio > plan.max_memory_growth


def _memory_ratio(measurement: Measurement, plan: Plan) -> float | None:
    old, new = measurement.old.memory, measurement.new.memory
    if not plan.max_memory_growth or max(old, new) < LIGHTEST_BYTES:
        return None
    # A tiny model may add nothing at all to its process.
    return round(max(new, 2**20) / max(old, 2**20), 3)
