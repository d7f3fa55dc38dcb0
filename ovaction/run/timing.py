"""Compares the time and the memory of each model with those of its other side."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.config.plan import Plan
from ovaction.pool.machine import free_memory
from ovaction.protocol.timing import ChooseInputs
from ovaction.records.results import Result
from ovaction.records.timing import Ratio, Timing
from ovaction.reports.progress import Progress
from ovaction.run.resources import RunResources
from ovaction.run.timing_ratios import combined, is_narrow, median_ratio, spans
from ovaction.run.timing_turns import QUICKEST_SECONDS, Measurement, Side, Turns, Unfinished, answer_of
from ovaction.text import one_line

# For one model, of which the first measurement gets half. What is left of 10 s is for ending the processes.
BUDGET_SECONDS = 9.0
LIGHTEST_BYTES = 64 * 2**20

Ran = tuple[Plan, Result]


def time_pairs(
    pairs: Sequence[tuple[Ran, Ran]], old: RunResources, new: RunResources, progress: Progress
) -> Iterator[tuple[str, Timing]]:
    """Gives the new id and the timing of each pair whose sides both ran. No other job may run meanwhile."""
    for (old_plan, old_result), (new_plan, new_result) in pairs:
        if old_result.inference_seconds is None or new_result.inference_seconds is None or new.options.backend:
            continue
        takes_time = max(old_result.inference_seconds, new_result.inference_seconds) >= QUICKEST_SECONDS
        takes_memory = max(old_result.memory_growth, new_result.memory_growth) >= LIGHTEST_BYTES
        untimed = Timing("too-quick" if new_plan.max_slowdown else "off")
        to_time = takes_time and new_plan.max_slowdown > 0
        to_weigh = takes_memory and new_plan.max_memory_growth > 0
        if not (to_time or to_weigh):
            yield new_plan.model.id, untimed
            continue
        if to_time and old_result.memory_growth + new_result.memory_growth > free_memory():
            to_time = False
            untimed = Timing("unfinished", note="It wasn't timed: the two sides don't fit in memory together.")
        progress.timing(new_plan.model.id)
        try:
            with tempfile.TemporaryDirectory() as folder:
                old_side = Side("The other side", old_plan, old, os.path.join(folder, "old"))
                new_side = Side("This side", new_plan, new, os.path.join(folder, "new"))
                timing = _compare(old_side, new_side, untimed=None if to_time else untimed)
        except (Unfinished, OSError) as error:
            timing = Timing("unfinished", note=one_line(f"Time and memory weren't compared. {error}", 500))
        yield new_plan.model.id, timing


def _compare(old: Side, new: Side, untimed: Timing | None) -> Timing:
    """`untimed` says why, where the model is only to be weighed."""
    started, plan = time.monotonic(), new.plan
    choosing = ChooseInputs(old.plan, plan, old.inputs, new.inputs)
    answer_of(new.resources.pool.call(choosing, plan.settings.timeout), "Choosing the inputs")
    turns = Turns(old, new)
    first = turns.weigh() if untimed else turns.weigh_and_time(started + BUDGET_SECONDS / 2)
    second = None
    if is_slower(first, plan):
        second = turns.weigh_and_time(started + BUDGET_SECONDS)
    elif is_larger(first, plan):
        second = turns.weigh()
    timing = untimed or time_verdict(first, second, plan)
    return replace(
        timing,
        memory_ratio=_memory_ratio(first, plan),
        compile_ratio=round(turns.seconds(first.new) / turns.seconds(first.old), 3),
        larger=second is not None and is_larger(first, plan) and is_larger(second, plan),
    )


def time_verdict(first: Measurement, second: Measurement | None, plan: Plan) -> Timing:
    if first.too_quick or (second and second.too_quick):
        return Timing("too-quick")
    if second and second.ratios:
        ratio = _rounded(combined(first.ratios, second.ratios))
        if is_slower(second, plan):
            return Timing("measured", ratio, slower=True)
        return Timing("noisy", ratio, note="It looked slower than is allowed, but fresh processes didn't confirm that.")
    ratio = median_ratio(first.ratios)
    if not spans(ratio, plan.max_slowdown):
        return Timing("measured", _rounded(ratio))
    if is_narrow(ratio):
        return Timing("measured", _rounded(ratio), note="Its time is too near max-slowdown to tell which is higher.")
    return Timing("noisy", _rounded(ratio), note="Its times vary too much to tell whether it is within max-slowdown.")


def is_slower(measurement: Measurement, plan: Plan) -> bool:
    return bool(measurement.ratios) and median_ratio(measurement.ratios).low > plan.max_slowdown


def is_larger(measurement: Measurement, plan: Plan) -> bool:
    ratio = _memory_ratio(measurement, plan)
    return ratio is not None and measurement.new.memory >= LIGHTEST_BYTES and ratio > plan.max_memory_growth


def _memory_ratio(measurement: Measurement, plan: Plan) -> float | None:
    old, new = measurement.old.memory, measurement.new.memory
    if not plan.max_memory_growth or max(old, new) < LIGHTEST_BYTES:
        return None
    return round(max(new, 2**20) / max(old, 2**20), 3)


def _rounded(ratio: Ratio) -> Ratio:
    return Ratio(round(ratio.value, 3), round(ratio.low, 3), round(ratio.high, 3))
