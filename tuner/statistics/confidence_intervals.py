"""95% confidence intervals for heavy-tailed samples, and their formatting."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import brentq
lazy from scipy.special import stdtrit  # scipy.stats takes longer to import than a search to run.

from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import FloatOrNan, Record

TAIL_PROBABILITY = 0.025
GAIN_CAP_FACTOR = 10  # The winsorizing limit, in multiples of a typical gain.
MIN_INTERVAL_RUNS = 5  # The minimum sample size for an interval.


class Interval(Record):
    """An estimate and its 95% confidence interval. An undefined field is NaN."""

    value: FloatOrNan
    low: FloatOrNan
    high: FloatOrNan

    @classmethod
    def from_estimate(cls, value: float = math.nan) -> Interval:
        """Return a point estimate with no interval."""
        return cls(value=value, low=math.nan, high=math.nan)

    @classmethod
    def from_bounds(
        cls, value: float | None, bounds: tuple[float | None, float | None] | None
    ) -> Interval:
        """Build an interval from `value` and `(low, high)`. None becomes NaN."""
        low, high = bounds or (None, None)
        return cls.model_validate({"value": value, "low": low, "high": high})

    def __sub__(self, other: Interval) -> Interval:
        """Subtract by interval arithmetic, which assumes nothing about dependence."""
        return Interval.from_bounds(
            self.value - other.value, (self.low - other.high, self.high - other.low)
        )

    def add_margin(self, margin: float) -> Interval:
        """Add an independent `margin` in quadrature to a symmetric interval."""
        half_width = math.hypot(self.high - self.value, margin)
        return Interval.from_bounds(self.value, (self.value - half_width, self.value + half_width))

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "none"
        if math.isnan(self.low) and math.isnan(self.high):
            return f"{format_number(self.value)} (no interval)"
        if self.low == self.value == self.high:  # Zero variance.
            return format_number(self.value, 4)
        value, low, high = format_interval_values(self.value, self.low, self.high)
        return f"{value} ({low} to {high})"


def format_number(value: float, significant_digits: int = 3) -> str:
    """Format `value` to `significant_digits`, keeping every integer digit below 1e12."""
    return (
        f"{value:.0f}"
        if 1e12 > abs(value) >= 10**significant_digits - 0.5
        else f"{value + 0.0:.{significant_digits}g}"
    )


def format_interval_values(value: float, low: float, high: float) -> list[str]:
    """Format a value and its bounds at one precision: two figures of the interval's width.

    A bound is rounded outwards if rounding to nearest would exclude the value or zero, or give
    zero width. An interval that excludes zero never shows a zero.
    """
    finite_values = [x for x in (value, low, high) if math.isfinite(x)]
    magnitude = max(map(abs, finite_values), default=0)
    width = max(finite_values) - min(finite_values) if finite_values else 0
    scale = max(width, magnitude / 1e4) if width else magnitude / 10
    decimal_count = 1 - math.floor(math.log10(scale or 1))
    if all(x == round(x) for x in finite_values):
        decimal_count = min(decimal_count, 0)

    def round_decimal(x: float, rounding: str | None = None) -> Decimal:
        exact = Decimal(repr(float(x)))
        return (
            exact.quantize(Decimal(1).scaleb(-decimal_count), rounding)
            if math.isfinite(x)
            else exact
        )

    def format_decimal(x: Decimal) -> str:
        if not x.is_finite():
            return "unknown"
        if decimal_count > 7 or magnitude >= 1e12:
            return f"{float(x):z.{max(2, x.adjusted() + decimal_count)}e}"
        return f"{x:z.{max(decimal_count, 0)}f}"

    rounded_low, rounded_high = round_decimal(low), round_decimal(high)
    is_zero_width = rounded_low == rounded_high
    if is_zero_width or float(rounded_low) > value or (low < 0 and rounded_low == 0):
        rounded_low = round_decimal(low, ROUND_FLOOR)
    if is_zero_width or float(rounded_high) < value or (high > 0 and rounded_high == 0):
        rounded_high = round_decimal(high, ROUND_CEILING)
    texts = [format_decimal(x) for x in (round_decimal(value), rounded_low, rounded_high)]
    for index, (exact, rounding) in enumerate(
        [(value, None), (low, ROUND_FLOOR), (high, ROUND_CEILING)]
    ):
        if (low > 0 or high < 0) and math.isfinite(exact) and not float(texts[index]):
            texts[index] = f"{float(Context(2, rounding).create_decimal(repr(float(exact)))):g}"
    return texts


def compute_margin(
    count: int | FloatArray, std: FloatArray, max_distance: FloatArray, test_count: int = 1
) -> FloatArray:
    """Return the half-width of a 95% interval for the mean of `count` samples.

    This is Student's t interval plus this project's heuristic allowance: the shift in the mean from
    2 + 20 / `count` more samples at `max_distance` from it. Student's alone covers as little as 82%
    when 1 sample in 100 is a hundred times the rest. `test_count` is the number of simultaneous
    intervals, for the Bonferroni correction.
    """
    n = np.where(np.less(count, MIN_INTERVAL_RUNS), np.nan, count)
    return stdtrit(n - 1, 1 - TAIL_PROBABILITY / test_count) * std / np.sqrt(n) + (2 + 20 / n) * (
        max_distance / n
    )


@np.errstate(invalid="ignore", over="ignore")
def compute_mean_and_margin(
    samples: ArrayLike, step: float = 0, test_count: int = 1
) -> tuple[FloatArray, FloatArray]:
    """Return the mean over the last axis, and its `compute_margin`.

    Samples on a grid of spacing `step` may all be equal by chance, so the allowance always assumes
    one sample at least `step` from the mean.
    """
    values = np.asarray(samples, float)
    count, mean = values.shape[-1], values.mean(axis=-1)
    distances = np.abs(values - mean[..., None])
    max_distance = distances.max(axis=-1)
    unit = np.exp2(np.frexp(max_distance)[1] - 1.0)  # The square of a large cost would overflow.
    sum_of_squares = np.sum((distances / unit[..., None]) ** 2, axis=-1)
    std = unit * np.sqrt(sum_of_squares / max(count - 1, 1))
    return mean, compute_margin(count, std, np.maximum(max_distance, step), test_count)


def compute_mean_interval(samples: ArrayLike, step: float = 0) -> Interval:
    """Estimate the mean of independent samples, with a symmetric interval from `compute_margin`."""
    mean, half_width = map(float, compute_mean_and_margin(samples, step))
    return Interval(value=mean, low=mean - half_width, high=mean + half_width)


def compute_median_interval(samples: ArrayLike) -> Interval:
    """Estimate the median, with the sign test's distribution-free interval. It needs 6 samples."""
    values = np.sort(np.asarray(samples, float))
    count = len(values)
    binomial_cdf = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    rank = int(np.sum(binomial_cdf <= TAIL_PROBABILITY))
    if not rank or np.isnan(values).any():
        return Interval.from_estimate(float(np.median(values)))
    return Interval(value=np.median(values), low=values[rank - 1], high=values[-rank])


def compute_capped_gains(before: FloatArray, after: FloatArray) -> FloatArray:
    """Return `before - after`, winsorized above at `GAIN_CAP_FACTOR` typical gains.

    Inputs must be finite. One run on which `before` diverges would pull any t statistic to about 1.
    Winsorizing only lowers the mean, so a lower bound on these gains also holds for the original
    ones.
    """
    gains = before - after
    typical_gain = max(-gains.min(), np.median(np.abs(gains)), np.ptp(after))
    return (
        np.minimum(gains, GAIN_CAP_FACTOR * typical_gain)
        if typical_gain
        else np.sign(gains) * _find_smallest_positive(gains)
    )


def _find_smallest_positive(gains: FloatArray) -> float:
    return float(np.min(gains, where=gains > 0, initial=gains.max()))


@np.errstate(invalid="ignore", over="ignore")
def compute_paired_gain(before: ArrayLike, after: ArrayLike) -> Interval:
    """Estimate the mean of `before - after`, paired by common random numbers.

    If a few extreme runs make the interval contain zero, the bound nearer zero comes from
    `compute_capped_gains`. That step is this project's heuristic.
    """
    before_costs, after_costs = np.asarray(before, float), np.asarray(after, float)
    interval = compute_mean_interval(before_costs - after_costs)
    if not interval.low <= 0 <= interval.high:
        return interval
    low = compute_mean_interval(compute_capped_gains(before_costs, after_costs)).low
    high = -compute_mean_interval(compute_capped_gains(after_costs, before_costs)).low
    return Interval.from_bounds(
        interval.value, (low if low > 0 else interval.low, high if high < 0 else interval.high)
    )


def compute_ratio_interval(numerator: FloatArray, denominator: FloatArray) -> Interval:
    """Estimate the ratio of two paired means by Fieller's method, using `compute_margin`."""
    denominator_interval = compute_mean_interval(denominator)
    if not (denominator_interval.low > 0 and np.isfinite(numerator).all()):
        return Interval.from_estimate()
    ratio = numerator.mean() / denominator_interval.value
    search_radius = sum(map(abs, compute_mean_and_margin(numerator))) / denominator_interval.low + 1

    def compute_excess(trial_ratio: float) -> float:
        mean, half_width = compute_mean_and_margin(numerator - trial_ratio * denominator)
        return float(abs(mean) - half_width)

    if compute_excess(ratio) >= 0:  # The samples are proportional.
        return Interval(value=ratio, low=ratio, high=ratio)
    return Interval(
        value=ratio,
        low=brentq(compute_excess, -search_radius, ratio),
        high=brentq(compute_excess, ratio, search_radius),
    )
