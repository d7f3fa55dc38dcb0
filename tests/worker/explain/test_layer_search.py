import functools
import math

from hypothesis import given
from hypothesis import strategies as st

from ovaction.worker.explain.quantization.search import Damage, OutOfTime, culprits

LAYERS = [f"layer {number}" for number in range(200)]


def search(harm, limit, most_trials=math.inf, ceiling=math.inf):
    """Each layer adds its harm, up to a ceiling at which the outputs are only noise."""
    trials = []

    @functools.cache
    def measure(in_float):
        if len(trials) >= most_trials:
            raise OutOfTime
        trials.append(in_float)
        left = min(ceiling, sum(value for layer, value in harm.items() if layer not in in_float))
        share = left / min(ceiling, sum(harm.values()))
        return Damage(share, share, left <= limit)

    return *culprits(LAYERS, measure, measure), len(trials)


@given(st.dictionaries(st.sampled_from(LAYERS), st.floats(2, 1000), min_size=1, max_size=5))
def test_it_finds_exactly_the_culprits_in_trials_that_grow_with_the_logarithm(planted):
    found, is_complete, trials = search(dict.fromkeys(LAYERS, 0.001) | planted, limit=1)
    assert is_complete and set(found) == set(planted)
    assert [planted[layer] for layer in found] == sorted(planted.values(), reverse=True)
    assert trials <= len(planted) * (2 * math.ceil(math.log2(len(LAYERS))) + 3)


def test_a_culprit_that_another_hides_is_found():
    planted = {LAYERS[3]: 50, LAYERS[170]: 60}
    assert set(search(planted, limit=1, ceiling=20)[0]) == set(planted)


def test_a_limit_that_no_small_set_meets_adds_no_innocent_layer():
    assert search(dict.fromkeys(LAYERS, 0.01) | {LAYERS[77]: 50}, limit=0.1)[0] == [LAYERS[77]]


def test_when_time_is_up_it_gives_the_best_so_far():
    found, is_complete, _ = search({LAYERS[3]: 50, LAYERS[170]: 30}, limit=1, most_trials=22)
    assert (found, is_complete) == ([LAYERS[3]], False)
