import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ovaction.config.schema import PostprocessStep
from ovaction.records.checks import Bound
from ovaction.worker.checks.outcome import describe
from ovaction.worker.metrics.elementwise import compare
from ovaction.worker.metrics.output_rules import transformed

DEFAULT = Bound(1e-3, 1e-7, "the default")
ANY = arrays(np.float32, 6, elements=st.floats(width=32))
FINITE = arrays(np.float32, 6, elements=st.floats(width=32, allow_nan=False, allow_infinity=False))


def check(got, expected, bound=DEFAULT):
    return compare(np.asarray(got), np.asarray(expected), bound, "set", "y")


@given(ANY, ANY, st.floats(0, 2), st.floats(0, 10))
def test_floats_are_judged_as_numpy_judges_them(got, expected, rtol, atol):
    with np.errstate(all="ignore"):
        close = np.isclose(got.astype(float), expected.astype(float), rtol, atol, equal_nan=True)
    found = check(got, expected, Bound(rtol, atol, ""))
    assert (found.passed, found.differing) == (close.all(), (~close).sum())


@given(FINITE, FINITE)
def test_a_suggested_tolerance_passes_and_one_a_fifth_smaller_does_not(got, expected):
    found = check(got, expected)
    assert check(got, expected, Bound(1e-3, found.passing_atol, "")).passed
    if found.passing_rtol is not None:
        assert check(got, expected, Bound(found.passing_rtol, 1e-7, "")).passed
    if not found.passed:
        assert not check(got, expected, Bound(1e-3, found.passing_atol * 0.8, "")).passed


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        (np.array([2**62 + 1]), np.array([2**62])),
        (np.array([2**64 - 1], np.uint64), np.array([2**64 - 2], np.uint64)),
        (np.array([-128], np.int8), np.array([127], np.int8)),
        (np.array([1], ml_dtypes.int4), np.array([2], ml_dtypes.int4)),
        ([True], [False]),
        (np.array(["a"], object), np.array(["a "], object)),
    ],
)
def test_integers_booleans_and_strings_are_exact(got, expected):
    assert check(expected, expected, None).passed
    assert not check(got, expected, None).passed


@pytest.mark.parametrize(("got", "expected"), [(np.inf, -np.inf), (1e38, np.inf), (np.nan, 0.0), (0.0, np.nan)])
def test_no_tolerance_passes_a_wrong_nan_or_infinity(got, expected):
    found = check([got], [expected], Bound(1e300, 1e300, ""))
    assert (found.passed, found.passing_atol) == (False, None)


def test_shapes_and_types_must_be_equal():
    assert "shape 2, not 1x2" in check([1.0, 2.0], [[1.0, 2.0]]).problem
    assert "type float32, not float64" in check(np.ones(2, np.float32), np.ones(2)).problem


def test_a_mismatch_names_the_worst_value_of_a_large_output():
    expected = np.ones((3, 2**20), np.float32)
    got = expected.copy()
    got[0, 5], got[2, 7] = 1.1, 1.5
    found = check(got, expected)
    assert "2 of 3,145,728 values" in describe(found)
    assert "Worst at [2, 7]: got 1.5, expected 1.0. atol=0.5 or rtol=0.5 would pass." in describe(found)
    assert sum(found.histogram) == expected.size


def test_an_output_that_zeros_would_pass_is_vacuous():
    small = np.full(4, 1e-5)
    assert check(small, small, Bound(1e-3, 1e-4, "")).vacuous
    assert not check(small, small).vacuous


def test_outliers_are_allowed_only_up_to_their_count():
    bound = Bound(0, 0, "", outliers=1)
    assert check([9, 2, 3], [1, 2, 3], bound).passed
    assert not check([9, 9, 3], [1, 2, 3], bound).passed


def test_a_wide_bound_on_each_value_still_fails_an_output_that_is_off_as_a_whole():
    expected, bound = np.linspace(-1, 1, 100), Bound(0, 5, "", relative_rms=0.2)
    assert check(expected * 1.1, expected, bound).passed
    assert "of its norm" in check(expected * 0, expected, bound).problem


def test_a_nan_is_no_outlier_where_the_whole_output_is_limited():
    assert check([np.nan, 2.0], [1.0, 2.0], Bound(0, 0, "", outliers=1, relative_rms=0.5)).fault == "nan"


@given(ANY, ANY, st.integers(0, 2), st.none() | st.floats(0, 1))
def test_a_check_has_a_fault_just_where_it_fails(got, expected, outliers, limit):
    found = check(got, expected, Bound(0.1, 1, "", outliers, limit))
    assert (found.fault is None) == found.passed
    assert found.passed or "None" not in describe(found)


def test_steps_apply_in_order_and_keep_the_original_batch():
    padded = np.array([[4, 5, 6], [1, 2, 3], [-1, -1, -1]])[None]
    steps = [
        PostprocessStep(0, drop=-1),
        PostprocessStep(0, reshape=(0, -1, 3)),
        PostprocessStep(0, sort_rows=True),
        PostprocessStep(0, add_axis=0),
    ]
    assert transformed(padded, steps).tolist() == [[[[1, 2, 3], [4, 5, 6]]]]
