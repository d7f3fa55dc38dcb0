import random

import numpy as np
import psutil
import pytest
from msgspec.structs import replace
from zoos import add, add_good, graph_model, node, tensor, value

from ovaction.config.options import load_options
from ovaction.config.plan import Plan, Settings
from ovaction.models import Model
from ovaction.protocol import Timed
from ovaction.records.changes import Timing
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tester as ModelTester
from ovaction.run.timing import is_larger, time_pairs, time_verdict
from ovaction.run.timing_turns import FEWEST_ROUNDS, Measurement, is_clear, median_ratio

PLAN = Plan(Model("m", "/nowhere/model.onnx"), Settings())
SQUARE = np.eye(256, dtype=np.float32)
MIB = 2**20


def products(count, like=SQUARE):
    names = ["x", *(f"t{index}" for index in range(count - 1)), "y"]
    nodes = [node("MatMul", [names[index], "x"], [names[index + 1]]) for index in range(count)]
    return graph_model(nodes, [value("x", like)], [value("y", like)])


def table(rows):
    """It is quick, and its file is small, but it fills a table of 1 KiB a row as it compiles."""
    nodes = [node("Tile", ["row", "rows"], ["table"]), node("Gather", ["table", "x"], ["y"])]
    weights = [tensor(SQUARE[:1], "row"), tensor(np.array([rows, 1]), "rows")]
    return graph_model(nodes, [value("x", np.array([3]))], [value("y", SQUARE[:1])], weights)


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """Gives a function that times two of these models, with changes to the newer one's plan."""
    zoo = tmp_path_factory.mktemp("zoo")
    add_good(zoo / "tiny")
    add(zoo / "light", products(4), [SQUARE], [SQUARE])
    add(zoo / "heavy", products(120), [SQUARE], [SQUARE])
    add(zoo / "narrow", products(4, SQUARE[:8, :8]), [SQUARE[:8, :8]], [SQUARE[:8, :8]])
    add(zoo / "small", table(2**10), [np.array([3])], [SQUARE[:1]])
    add(zoo / "large", table(2**17), [np.array([3])], [SQUARE[:1]])
    options = load_options(None, {"sources": [str(zoo)], "cache_dir": str(tmp_path_factory.mktemp("cache"))})
    with RunResources(options) as resources:
        plans, tested = gather(resources, Progress()).plans, []
        resources.prepare(plans)
        ModelTester(resources, tested.append).test(plans)
        ran = {one.plan.model.id.partition("/")[0]: (one.plan, one.result) for one in tested}

        def timing(old, new, **changes):
            plan, result = ran[new]
            pair = (ran[old], (replace(plan, **changes), result))
            return dict(time_pairs([pair], resources, resources, Progress()))[plan.model.id]

        yield timing


def test_thirty_times_the_work_is_slower_and_the_way_back_is_a_speed_up(timed):
    slower, quicker = timed("light", "heavy"), timed("heavy", "light")
    assert (slower.state, slower.slower, slower.larger) == ("measured", True, False)
    assert 1.25 < slower.time.low <= slower.time.value <= slower.time.high
    assert slower.compile_ratio > 0
    assert (quicker.state, quicker.slower) == ("measured", False)
    assert quicker.time.high < 1


def test_a_quick_model_is_still_weighed_unless_that_is_off(timed):
    timing = timed("small", "large")
    assert (timing.larger, timing.memory_ratio > 1.5) == (True, True)
    assert timed("small", "large", max_memory_growth=0, max_slowdown=0) == Timing("off")


def test_sides_that_take_different_inputs_are_unfinished_and_not_slower(timed):
    timing = timed("narrow", "heavy")
    assert (timing.state, timing.slower, timing.time, timing.memory_ratio) == ("unfinished", False, None, None)
    assert "inputs" in timing.note


def test_no_process_starts_for_a_model_that_is_quick_and_small_or_never_ran():
    quick = Result("passed", "compare", inference_seconds=1e-4, memory_growth=MIB)
    pairs = [((PLAN, quick), (PLAN, quick)), ((PLAN, Result("failed", "import")), (PLAN, quick))]
    before = psutil.Process().children()
    with RunResources(load_options(None, {})) as resources:
        assert list(time_pairs(pairs, resources, resources, Progress())) == [("m", Timing("too-quick"))]
        assert psutil.Process().children() == before


def measured(*ratios, old=0, new=0):
    return Measurement(Timed(memory=old * MIB), Timed(memory=new * MIB), list(ratios) * 4)


@pytest.mark.parametrize(
    ("first", "second", "state", "slower"),
    [
        (measured(0.9, 1.1), None, "measured", False),
        (measured(1.23, 1.27), None, "measured", False),
        (measured(1.2, 3), None, "noisy", False),
        (measured(1.4, 1.6), None, "noisy", False),
        (measured(1.4, 1.6), measured(1.0, 1.6), "noisy", False),
        (measured(*[1.5] * 10), measured(1.0, 1.0), "noisy", False),
        (measured(1.4, 1.6), measured(1.3, 1.5), "measured", True),
    ],
)
def test_a_model_is_slower_only_where_the_interval_lies_beyond_the_limit_and_fresh_processes_agree(
    first, second, state, slower
):
    timing = time_verdict(first, second, PLAN)
    assert (timing.state, timing.slower) == (state, slower)
    assert timing.note or state == "measured"


@pytest.mark.parametrize(("first_token", "later", "slower"), [(1.0, 1.0, False), (2.0, 1.0, True), (0.5, 2.0, True)])
def test_a_decoder_is_slower_where_either_its_first_token_or_a_later_one_is(first_token, later, slower):
    measurement = Measurement(Timed(), Timed(), [later] * 8, first_token=[first_token] * 8)
    timing = time_verdict(measurement, measurement, PLAN)
    assert (timing.first_token.value, timing.time.value, timing.slower) == (first_token, later, slower)


@pytest.mark.parametrize(("old", "new", "larger"), [(100, 149, False), (100, 151, True), (5, 50, False), (0, 99, True)])
def test_growth_counts_only_in_a_model_that_is_large_enough_to_weigh(old, new, larger):
    assert is_larger(measured(old=old, new=new), PLAN) == larger


@pytest.mark.parametrize("rounds", [FEWEST_ROUNDS, 13, 40])
def test_the_interval_holds_the_true_ratio_under_wild_noise(rounds):
    noise = random.Random(rounds)
    ratios = [median_ratio([1.5 * noise.lognormvariate(0, 2) for _ in range(rounds)]) for _ in range(2000)]
    assert 0 < sum(not ratio.low <= 1.5 <= ratio.high for ratio in ratios) <= 30


def test_the_turns_stop_early_only_when_the_answer_is_clear():
    assert is_clear([1.0, 1.02] * 4, limit=1.25)
    assert not is_clear([1.0] * (FEWEST_ROUNDS - 1), limit=1.25)
    assert not is_clear([1.24, 1.26] * 4, limit=1.25)
    assert not is_clear([1.5, 2.5] * 4, limit=1.25)
