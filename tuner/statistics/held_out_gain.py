"""Asymmetric 95% intervals for a mean gain on held-out data, which is scarce and skewed.

A cost is bounded below and has a long upper tail, like a variance. A symmetric interval is then
too short away from zero, where it undercovers, and too long towards zero, where it misses gains.
So each estimator here starts from a Student's t interval and corrects the two ends separately:

- The end nearer zero, which decides whether there is a gain, discounts the upper tail.
- The part of either margin that points away from zero is multiplied by the uncertainty in the
  gains' magnitude. That never changes whether the interval contains zero.

Winsorizing, batch means and Satterthwaite's approximation are standard. Their combination and
the constants are this project's heuristics, calibrated by `benchmarks/recordings.py` and
`benchmarks/kalman_honesty.py`.
"""

import math

import numpy as np
lazy from scipy.special import chdtri, ndtri

from tuner.runtime.arrays import FloatArray
from tuner.statistics.batch_means import compute_batch_means, compute_batch_means_margin
from tuner.statistics.confidence_intervals import (
    TAIL_PROBABILITY,
    Interval,
    compute_mean_and_margin,
    compute_mean_interval,
    compute_paired_gain,
)

WINSORIZING_MULTIPLE = 3  # Of the larger of the median absolute gain and the largest loss.
MAX_RECORDING_SCALE_FACTOR = 3.0
MAX_SERIES_SCALE_FACTOR = 20.0  # One series may lie entirely within one excursion of a slow error.
SHAPE_BATCH_COUNT = 16  # Batches from which a series' skewness and lower bound are estimated.
ADVERSE_SKEW_FACTOR = 1.4  # Multiplies the margin towards zero if the long tail is on that side.


@np.errstate(invalid="ignore", over="ignore")
def estimate_recording_gain(baseline_costs: FloatArray, tuned_costs: FloatArray) -> Interval:
    """Estimate the mean of `baseline_costs - tuned_costs` over independent recordings.

    If `compute_paired_gain`'s interval contains zero, the end nearer zero is recomputed with the
    largest gains winsorized. That can only lower the mean, so the bound also holds for the original
    gains.
    """
    gains = baseline_costs - tuned_costs
    interval = compute_paired_gain(baseline_costs, tuned_costs)
    low, high = interval.low, interval.high
    if low <= 0 <= high:
        winsorized_low = _compute_winsorized_lower_bound(gains)
        winsorized_high = -_compute_winsorized_lower_bound(-gains)
        low = winsorized_low if winsorized_low > 0 else low
        high = winsorized_high if winsorized_high < 0 else high
    magnitude, magnitude_margin = map(float, compute_mean_and_margin(np.abs(gains)))
    _, scale_factor = _compute_chi_square_factors(magnitude, magnitude_margin)
    return _scale_outer_margins(
        interval.value, low, high, min(scale_factor, MAX_RECORDING_SCALE_FACTOR)
    )


def estimate_series_gain(baseline_costs: FloatArray, tuned_costs: FloatArray) -> Interval:
    """Estimate the mean of `baseline_costs - tuned_costs` over the steps of one time series."""
    unit = float(np.abs([baseline_costs, tuned_costs]).max()) or 1.0  # Squares could overflow.
    baseline_costs, tuned_costs = baseline_costs / unit, tuned_costs / unit
    gains = baseline_costs - tuned_costs
    mean, margin = float(gains.mean()), compute_batch_means_margin(gains)
    if mean >= 0:
        low, high = _compute_series_lower_bound(baseline_costs, tuned_costs, margin), mean + margin
    else:
        low, high = mean - margin, -_compute_series_lower_bound(tuned_costs, baseline_costs, margin)
    magnitudes = np.abs(gains)
    _, scale_factor = _compute_chi_square_factors(
        float(magnitudes.mean()), compute_batch_means_margin(magnitudes)
    )
    return _scale_outer_margins(
        mean * unit, low * unit, high * unit, min(scale_factor, MAX_SERIES_SCALE_FACTOR)
    )


def _compute_winsorized_lower_bound(gains: FloatArray) -> float:
    limit = WINSORIZING_MULTIPLE * max(np.median(np.abs(gains)), -gains.min())
    return compute_mean_interval(np.minimum(gains, limit)).low


def _compute_series_lower_bound(
    higher_costs: FloatArray, lower_costs: FloatArray, margin: float
) -> float:
    """Return the lower bound on the mean of `higher_costs - lower_costs`, which is not negative.

    `margin` is the symmetric half-width. If the variation comes from excursions of `higher_costs`,
    as with a filter that lags, the mean's excess over the lowest batch is taken as chi-square.
    """
    batch_count = min(SHAPE_BATCH_COUNT, len(higher_costs))
    higher_means, lower_means = compute_batch_means(
        np.array([higher_costs, lower_costs]), batch_count
    )
    batch_gains = np.sort(higher_means - lower_means)
    mean = float(np.mean(higher_costs - lower_costs))
    if higher_means.std() <= lower_means.std():
        return mean - ADVERSE_SKEW_FACTOR * margin
    has_upper_tail = batch_gains[0] > 0 or np.sum((batch_gains - mean) ** 3) > 0
    other_gains = batch_gains[:-1]  # A single excursion is no evidence of a gain.
    is_repeated = other_gains.mean() > other_gains.std(ddof=1) / math.sqrt(len(other_gains))
    if not (has_upper_tail and is_repeated):
        return mean - margin
    floor = min(float(batch_gains[0]), 0)
    lower_factor, _ = _compute_chi_square_factors(mean - floor, margin)
    return floor + (mean - floor) * lower_factor


def _compute_chi_square_factors(mean: float, margin: float) -> tuple[float, float]:
    """Return the 95% bounds on a non-negative mean, as multiples of its estimate `mean`.

    Satterthwaite's approximation: the estimate is a scaled chi-square variable, whose degrees of
    freedom (at least 1) match the symmetric half-width `margin`.
    """
    if not margin > np.finfo(float).eps * mean:
        return 1.0, 1.0
    degrees_of_freedom = max(2 * (ndtri(1 - TAIL_PROBABILITY) * (mean / margin)) ** 2, 1)
    lower_factor, upper_factor = degrees_of_freedom / chdtri(
        degrees_of_freedom, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
    )
    return float(lower_factor), float(upper_factor)


def _scale_outer_margins(mean: float, low: float, high: float, factor: float) -> Interval:
    """Multiply by `factor` the upper margin's part above zero, and the lower margin's below it."""
    return Interval(
        value=mean,
        low=low - (factor - 1) * max(min(mean, 0) - low, 0),
        high=high + (factor - 1) * max(high - max(mean, 0), 0),
    )
