import numpy as np
import pytest

from ovaction.worker.metrics.distance import distance


@pytest.mark.parametrize("seed", range(20))
def test_drift_is_the_ratio_of_the_norms_at_any_scale(seed):
    random = np.random.default_rng(seed)
    old, new = random.normal(size=(2, *random.integers(1, 9, random.integers(0, 4))))
    expected = np.sqrt(np.sum((new - old) ** 2) / np.sum(old**2))
    scale = 10.0 ** random.integers(-290, 290)
    assert distance(np.asarray(new * scale), np.asarray(old * scale)).drift == pytest.approx(expected)
    assert distance(np.asarray(old), np.array(old)).equal


def test_an_output_longer_than_a_chunk_counts_whole():
    old = np.ones(2**20 + 4, np.float32)
    new = old.copy()
    new[[0, -1]] = 4, 5
    assert distance(new, old).drift == pytest.approx(5 / np.sqrt(old.size))


def test_nan_and_infinity_are_left_out_only_where_both_have_them():
    old = np.array([np.nan, -np.inf, 2])
    assert distance(np.array([np.nan, -np.inf, 3]), old).drift == 0.5
    assert distance(np.array([np.nan, np.inf, 2]), old).fault == "nan"
    assert distance(np.array([0, -np.inf, 2]), old).drift is None


def test_integers_beyond_a_floats_precision_differ():
    assert not distance(np.array([2**60 + 1]), np.array([2**60])).equal


def test_strings_are_equal_or_have_no_drift():
    old = np.array(["a", "b"], object)
    assert distance(np.array([b"a", b"b"], object), old).equal
    found = distance(np.array(["a", "c"], object), old)
    assert (found.equal, found.drift, found.fault) == (False, None, "values")
    assert distance(np.zeros(2), old).fault == "type"


def test_the_drift_of_labels_is_the_share_that_differ():
    old = np.array([900, 0, 0, 7])
    assert distance(np.array([905, 0, 0, 7]), old, as_labels=True).drift == 0.25
    assert distance(np.array([1, 0]), np.array([0, 0]), as_labels=True).drift == 0.5
