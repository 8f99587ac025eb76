"""Intervals against closed forms and scipy, and how often they cover."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tuner.statistics.confidence_intervals import (
    Interval,
    compute_mean_and_margin,
    compute_mean_interval,
    compute_median_interval,
    compute_paired_gain,
    compute_ratio_interval,
    format_number,
)


def test_an_interval_is_students_plus_an_allowance_for_the_most_extreme_run():
    before, after = np.array([3, 5, 4, 9, 4, 30, 2, 6, 5, 4.0]), np.arange(10) / 10
    low, high = stats.ttest_rel(before, after).confidence_interval()
    tail_margin = 4 * (29.5 - 6.75) / 10
    assert tuple(dict(compute_paired_gain(before, after)).values()) == pytest.approx(
        (6.75, low - tail_margin, high + tail_margin)
    )
    simultaneous_high = stats.ttest_rel(before, after).confidence_interval(0.995).high + tail_margin
    assert sum(compute_mean_and_margin(before - after, test_count=10)) == pytest.approx(
        simultaneous_high
    )


def test_few_runs_get_no_interval_and_equal_ones_on_a_grid_get_a_wide_one():
    assert str(compute_mean_interval([1, 2, 3, 4])) == "2.5 (no interval)"
    assert compute_mean_interval([1, 2, 3, 4, 5]).low < 3
    assert compute_mean_interval([2] * 10) == Interval(value=2, low=2, high=2)
    assert compute_mean_interval([2] * 10, step=1) == Interval(value=2, low=1.6, high=2.4)


@pytest.mark.parametrize("runs", [200, 400])
def test_intervals_cover_when_one_run_in_a_hundred_carries_most_of_the_mean(runs):
    rng = np.random.default_rng(0)
    samples = rng.exponential(size=(2000, runs)) + 150 * (rng.random((2000, runs)) < 0.015)
    mean, half_width = compute_mean_and_margin(samples)
    assert 0.93 < np.mean(np.abs(mean - 3.25) < half_width) < 0.995
    assert np.mean(np.abs(mean - 3.25) < 1.97 * stats.sem(samples, axis=1)) < 0.94


@pytest.mark.parametrize(("count", "ends"), [(6, (0, 5)), (8, (0, 7)), (9, (1, 7)), (20, (5, 14))])
def test_a_medians_interval_is_the_sign_tests(count, ends):
    interval = compute_median_interval(np.arange(count)[::-1])
    assert (interval.value, interval.low, interval.high) == ((count - 1) / 2, *ends)
    assert stats.binom.cdf(ends[0], count, 0.5) <= 0.025 < stats.binom.cdf(ends[0] + 1, count, 0.5)
    assert str(compute_median_interval(range(5))) == "2 (no interval)"
    assert str(compute_median_interval([*range(count), math.nan])) == "none"


def test_ratio_bounds_are_where_the_difference_becomes_significant():
    rng = np.random.default_rng(1)
    denominator = rng.normal(2, 1, 300)
    numerator = 0.3 * denominator + rng.normal(0, 0.5, 300)
    interval = compute_ratio_interval(numerator, denominator)
    assert interval.low < interval.value == pytest.approx(numerator.sum() / denominator.sum())
    assert compute_mean_interval(numerator - interval.low * denominator).low == pytest.approx(
        0, abs=1e-9
    )
    assert compute_mean_interval(numerator - interval.high * denominator).high == pytest.approx(
        0, abs=1e-9
    )
    assert dict(compute_ratio_interval(numerator / 100, denominator / 100)) == pytest.approx(
        dict(interval)
    )
    assert compute_ratio_interval(denominator / 2, denominator) == Interval(
        value=0.5, low=0.5, high=0.5
    )
    assert (
        str(compute_ratio_interval(numerator, denominator - 2))
        == str(compute_ratio_interval(numerator + math.inf, denominator))
        == "none"
    )


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((19.03, 15.51, 22.55), "19.0 (15.5 to 22.6)"),
        ((0.00123, -0.0204, 0.0187), "0.001 (-0.020 to 0.019)"),
        ((-0.0001, -1, 1.5), "0.0 (-1.0 to 1.5)"),
        ((105, 104, 105), "105 (104 to 105)"),
        ((0.5, 0.5, 0.5), "0.5"),
        ((389, -48.2, 1028), "400 (-100 to 1000)"),
        ((-389, -1028, 48.2), "-400 (-1000 to 100)"),
        ((16919.6, 16919.6, 16919.6), "16920"),
        ((15478.4, 15478.4, 15751.4), "15480 (15470 to 15750)"),
        ((15922.4, 15856.1, 16100.9), "15920 (15860 to 16100)"),
        ((1.000001, 1.0000005, 1.0000015), "1.00000 (1.00000 to 1.00001)"),
        ((2e-6, 1e-6, 3e-6), "0.0000020 (0.0000010 to 0.0000030)"),
        ((2e-7, 1e-7, 3e-7), "2.00e-07 (1.00e-07 to 3.00e-07)"),
        ((2e-9, 1e-9, 3e-9), "2.00e-09 (1.00e-09 to 3.00e-09)"),
        ((2e13, 1e13, 3e13), "2.00e+13 (1.00e+13 to 3.00e+13)"),
        ((3, 2, None), "3 (2 to unknown)"),
    ],
)
def test_a_value_and_its_interval_share_one_precision(numbers, text):
    assert str(Interval.from_bounds(numbers[0], numbers[1:])) == text


@given(
    st.floats(-10, 10, allow_subnormal=False),
    st.sampled_from([0, 1e-9, 1e-3, 0.7]),
    st.sampled_from([1e-9, 1e-3, 0.7]),
    st.integers(-12, 15),
    st.booleans(),
)
def test_a_printed_interval_has_width_and_holds_its_value(value, near, far, power, upwards):
    below, above = (near, far) if upwards else (far, near)
    value, low, high = np.array([value, value - below, value + above]) * 10.0**power
    tokens = str(Interval.from_bounds(value, (low, high))).replace("(", "").replace(")", "").split()
    printed_value, lowest, highest = (float(word) for word in tokens if word != "to")
    assert lowest < highest
    assert lowest <= min(value, printed_value) <= max(value, printed_value) <= highest


def test_format_number():
    assert [format_number(x) for x in (0.012345, 999.4, 999.6, -12345.6, -0.0, 3e12)] == [
        "0.0123",
        "999",
        "1000",
        "-12346",
        "0",
        "3e+12",
    ]


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=5, max_size=30),
    st.floats(-1e3, 1e3),
    st.floats(0.1, 10),
)
def test_an_interval_moves_and_scales_with_its_samples(samples, shift, scale):
    plain, moved = (
        compute_mean_interval(samples),
        compute_mean_interval(shift - scale * np.array(samples)),
    )
    assert moved.low == pytest.approx(shift - scale * plain.high, rel=1e-6, abs=1e-6)
    assert moved.low <= moved.value <= moved.high


def test_a_difference_of_intervals_allows_every_difference():
    assert Interval.from_bounds(5, (4, 7)) - Interval.from_bounds(
        2, (1, 2.5)
    ) == Interval.from_bounds(3, (1.5, 6))


def test_independent_margins_add_in_quadrature():
    assert Interval.from_bounds(10, (7, 13)).add_margin(4) == Interval.from_bounds(10, (5, 15))


def test_interval_that_excludes_zero_prints_no_zero():
    assert str(Interval.from_bounds(2e12, (351.0, 1e13))) == "2.00e+12 (350 to 1.00e+13)"
    assert str(Interval.from_bounds(-1.0, (-2.0, -0.0004))) == "-1.0 (-2.0 to -0.0004)"
