"""The statistical tests of standardized innovations, which are white N(0, 1) under the model."""

import math

import numpy as np
lazy from scipy.special import chdtrc

from tuner.runtime.arrays import FloatArray

LAGS = 20
MIN_CYCLE_COUNT = 4  # A slower component is a drift.
MIN_PEAK_RATIO = 25  # Of a cycle's power to the median power of the frequencies around it.
# The smallest effects that fail a test.
MIN_AUTOCORRELATION, MIN_CROSS_CORRELATION, MIN_CYCLE_POWER = 0.03, 0.05, 0.005


def compute_nis_p_value(total: float, count: int) -> float:
    """Return the probability that the sum of `count` NIS values exceeds `total`."""
    return float(chdtrc(count, total))


def compute_normal_p_value(z_score: float) -> float:
    """Return the two-sided p-value of a standard normal statistic."""
    return math.erfc(abs(z_score) / math.sqrt(2))


def compute_autocorrelations(values: FloatArray, lags: int = LAGS) -> FloatArray:
    """Return the sample autocorrelations from lag 1, up to a fifth of the length."""
    centered = values - values.mean()
    lags = min(lags, len(values) // 5)
    sums = np.correlate(np.concatenate([centered, np.zeros(lags)]), centered)
    return sums[1:] / (sums[0] or 1)


def run_ljung_box_test(
    autocorrelations: FloatArray, count: int, significance: float
) -> tuple[float, bool]:
    """Return the Ljung-Box statistic, and whether it or the lag-1 term alone is significant."""
    lags = np.arange(1, len(autocorrelations) + 1)
    statistic = count * (count + 2) * np.sum(autocorrelations**2 / (count - lags))
    # In its far tail, the statistic is about twice as likely as the chi-square distribution says.
    p_value = min(
        compute_normal_p_value(autocorrelations[0] * math.sqrt(count)),
        2 * compute_nis_p_value(statistic, len(lags)),
    )
    is_material = np.abs(autocorrelations).max() > MIN_AUTOCORRELATION
    return float(statistic), bool(p_value < significance and is_material)


def find_periodogram_peak(
    values: FloatArray, count: int, significance: float
) -> tuple[bool, float]:
    """Return whether the highest peak is significant, and its period if it is a distinct cycle.

    `values` has `count` measurements, and zeros between them. The test finds components that are
    too slow or too weak for the first lags.
    """
    length = 2 ** math.ceil(math.log2(1.5 * len(values)))
    spectrum = np.fft.rfft(values, length)
    power = (spectrum.real**2 + spectrum.imag**2) / count
    power[-2:] /= 2  # At the Nyquist frequency the power has one degree of freedom, not two.
    peak = int(power.argmax())
    if power[peak] < max(math.log(2 * len(values) / significance), MIN_CYCLE_POWER * count / 2):
        return False, math.nan
    radius = max(40, peak // 5)
    background = np.median(power[max(peak - radius, 1) : peak + radius])
    is_repeated = peak * len(values) / length >= MIN_CYCLE_COUNT
    is_cycle = is_repeated and power[peak] > MIN_PEAK_RATIO * background
    return True, length / peak if is_cycle else math.nan


def compute_kurtosis_p_value(kurtosis: float, n: int) -> float:
    """Return the one-sided p-value of Anscombe and Glynn (1983). scipy.stats is slow to import."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    excess = (kurtosis - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
    skewness = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skewness *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    dof = 6 + 8 / skewness * (2 / skewness + math.sqrt(1 + 4 / skewness**2))
    root = math.cbrt((1 - 2 / dof) / (1 + excess * math.sqrt(2 / (dof - 4))))
    z_score = (1 - 2 / (9 * dof) - root) / math.sqrt(2 / (9 * dof))
    return math.erfc(z_score / math.sqrt(2)) / 2


@np.errstate(all="ignore")
def run_cross_correlation_tests(
    decorrelated: FloatArray, significance: float
) -> list[tuple[float, bool]]:
    """Return each channel's strongest correlation with an earlier one, and whether it fails."""
    results = [(math.nan, False)]
    if decorrelated.shape[1] == 1:
        return results
    is_present = ~np.isnan(decorrelated)
    values, weights = np.where(is_present, decorrelated, 0), is_present.astype(float)
    squares, pair_counts = (values**2).T @ weights, weights.T @ weights
    correlations = np.nan_to_num(values.T @ values / np.sqrt(squares * squares.T))
    for j in range(1, len(pair_counts)):
        z_scores = np.abs(correlations[j, :j]) * np.sqrt(pair_counts[j, :j])
        strongest = float(correlations[j, z_scores.argmax()])
        is_significant = compute_normal_p_value(z_scores.max()) < significance / j
        results.append((strongest, is_significant and abs(strongest) > MIN_CROSS_CORRELATION))
    return results
