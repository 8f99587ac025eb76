"""Coverage, power and false positive rate of the intervals for held-out gains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from tuner.statistics.confidence_intervals import compute_paired_gain
from tuner.statistics.held_out_gain import (
    _compute_chi_square_factors,
    estimate_recording_gain,
    estimate_series_gain,
)
from tuner.statistics.paired_comparison import compare_costs

ESTIMATORS = [estimate_recording_gain, estimate_series_gain]


def compute_bounds(estimator, baseline_costs, tuned_costs):
    """Return the lower and upper bounds for each row of costs."""
    intervals = map(estimator, baseline_costs, tuned_costs, strict=True)
    return np.transpose([(interval.low, interval.high) for interval in intervals])


def simulate_ar1(rng, coefficient, shape):
    """Return rows of a stationary AR(1) process with unit variance."""
    noise = rng.normal(size=(shape[0], 200 + shape[1]))
    return signal.lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], noise)[:, 200:]


def test_recordings_of_unequal_length_show_their_gain_and_cover_it():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(0, 1.2, (400, 18))
    tuned_costs = lengths * rng.gamma(20, 1 / 20, lengths.shape)
    baseline_costs = tuned_costs + lengths * rng.normal(0.5, 0.2, lengths.shape)
    true_gain = 0.5 * stats.lognorm(1.2).mean()
    low, high = compute_bounds(estimate_recording_gain, baseline_costs, tuned_costs)
    assert np.mean(low > 0) > 0.95
    assert np.mean((low < true_gain) & (true_gain < high)) > 0.92


def test_rare_losses_that_cancel_a_common_gain_are_no_gain():
    rng = np.random.default_rng(0)
    baseline_costs, tuned_costs = rng.exponential(size=(2, 1000, 60))
    tuned_costs += 9 * (rng.random(tuned_costs.shape) < 1 / 9)
    low, high = compute_bounds(estimate_recording_gain, baseline_costs + 1, tuned_costs)
    assert np.mean(low > 0) <= 1 / 40
    assert np.mean((low < 0) & (high > 0)) > 0.95


def test_one_large_recording_is_no_gain():
    gains = np.r_[1e3, np.cos(np.arange(17))]
    assert estimate_recording_gain(1 + gains, np.ones(18)).low < 0


def test_a_significant_lower_bound_is_unchanged():
    baseline_costs, tuned_costs = np.random.default_rng(0).normal([[5], [3]], 1, (2, 40))
    expected = compute_paired_gain(baseline_costs, tuned_costs)
    assert estimate_recording_gain(baseline_costs, tuned_costs).low == expected.low > 0


def test_a_random_walk_error_shows_its_gain_and_covers_it():
    rng = np.random.default_rng(0)
    drift = rng.normal(size=(400, 500)).cumsum(axis=1)
    noise = rng.normal(size=drift.shape)
    comparisons = (
        compare_costs(*costs[:, 333:], is_time_series=True, training_costs=costs[:, 50:333])
        for costs in np.stack([(drift + noise) ** 2, noise**2], axis=1)
    )
    low, high = np.transpose([comparison.gain_ci for comparison in comparisons])
    true_gain = np.arange(334, 501).mean()  # The drift's variance at step k is k.
    assert np.mean(low > 0) > 0.95
    assert np.mean((low < true_gain) & (true_gain < high)) > 0.92


@pytest.mark.parametrize("baseline_coefficient", [0, 0.9])
def test_equal_mean_costs_with_autocorrelated_errors_are_no_gain(baseline_coefficient):
    rng = np.random.default_rng(0)
    baseline_costs = simulate_ar1(rng, baseline_coefficient, (1000, 300)) ** 2
    tuned_costs = simulate_ar1(rng, 0.9, (1000, 300)) ** 2
    low, high = compute_bounds(estimate_series_gain, baseline_costs, tuned_costs)
    assert np.mean(low > 0) <= 1 / 40
    assert np.mean((low < 0) & (high > 0)) > 0.95


def test_chi_square_factors_give_the_exact_interval_for_a_variance():
    degrees_of_freedom = 12
    margin = stats.norm.isf(0.025) * (2 / degrees_of_freedom) ** 0.5
    expected = degrees_of_freedom / stats.chi2(degrees_of_freedom).isf([0.025, 0.975])
    assert _compute_chi_square_factors(3, 3 * margin) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@given(st.integers(0, 999), st.integers(5, 200), st.integers(-500, 500))
def test_interval_scales_with_the_costs_and_negates_when_they_swap(estimator, seed, count, power):
    first, second = np.random.default_rng(seed).lognormal([[0.5], [0]], 1, (2, count))
    scale = 2.0**power
    interval, swapped = estimator(first, second), estimator(scale * second, scale * first)
    assert interval.low < interval.value == pytest.approx(np.mean(first - second))
    assert interval.value < interval.high
    assert (-swapped.high / scale, -swapped.low / scale) == pytest.approx(
        (interval.low, interval.high)
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("gain", [0, 2])
def test_a_constant_gain_has_zero_width(estimator, gain):
    costs = np.arange(40.0)
    interval = estimator(costs + gain, costs)
    assert (interval.low, interval.high) == pytest.approx((gain, gain))
