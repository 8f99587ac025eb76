"""The method of batch means, for the mean of an autocorrelated series."""

import math

import numpy as np
lazy from scipy.special import stdtrit

from tuner.runtime.arrays import FloatArray
from tuner.statistics.confidence_intervals import MIN_INTERVAL_RUNS, TAIL_PROBABILITY

MAX_BATCH_COUNT = 32
BATCH_AUTOCORRELATION_LIMIT = 0.3  # Above this lag-1 autocorrelation, batches are lengthened.
MAX_AUTOCORRELATION_ESTIMATE = 0.9  # Keeps the AR(1) variance inflation finite.
# The margin allows for further batches like the most extreme one. Their count is the integrated
# autocorrelation time in steps, clipped to this range.
MIN_UNOBSERVED_BATCHES, MAX_UNOBSERVED_BATCHES = 1.5, 3.0


def compute_batch_means(values: FloatArray, batch_count: int) -> FloatArray:
    """Return the means of `batch_count` consecutive, near-equal batches of the last axis."""
    edges = np.linspace(0, values.shape[-1], batch_count + 1).round().astype(int)
    return np.add.reduceat(values, edges[:-1], axis=-1) / np.diff(edges)


def compute_batch_means_margin(series: FloatArray) -> float:
    """Return the half-width of a 95% interval for the mean of `series`.

    This is Student's t interval on non-overlapping batch means, with the AR(1) variance inflation
    for their remaining autocorrelation. The added allowance for unobserved extreme batches is
    this project's heuristic.
    """
    batch_count = _select_batch_count(series)
    batch_means = compute_batch_means(series, batch_count)
    # Half-length batches estimate the autocorrelation better. 1 / batch_count corrects its bias.
    half_batch_means = compute_batch_means(series, min(2 * batch_count, len(series)))
    half_batch_autocorrelation = _compute_autocorrelation(half_batch_means) + 1 / batch_count
    autocorrelation = min(max(half_batch_autocorrelation, 0), MAX_AUTOCORRELATION_ESTIMATE) ** 2
    inflation = (1 + autocorrelation) / (1 - autocorrelation)
    standard_error = batch_means.std(ddof=1) * math.sqrt(inflation / batch_count)
    autocorrelation_time = len(series) * standard_error**2 / (series.var() or 1)
    unobserved_count = np.clip(autocorrelation_time, MIN_UNOBSERVED_BATCHES, MAX_UNOBSERVED_BATCHES)
    tail_margin = unobserved_count * np.abs(batch_means - series.mean()).max() / batch_count
    return float(stdtrit(batch_count - 1, 1 - TAIL_PROBABILITY) * standard_error + tail_margin)


def _select_batch_count(series: FloatArray) -> int:
    """Start from √n batches, and halve the count until their means are nearly uncorrelated."""
    batch_count = min(MAX_BATCH_COUNT, max(MIN_INTERVAL_RUNS, round(math.sqrt(len(series)))))
    while (
        batch_count > MIN_INTERVAL_RUNS
        and _compute_autocorrelation(compute_batch_means(series, batch_count))
        > BATCH_AUTOCORRELATION_LIMIT
    ):
        batch_count = max(MIN_INTERVAL_RUNS, batch_count // 2)
    return batch_count


def _compute_autocorrelation(values: FloatArray) -> float:
    """Return the sample autocorrelation at lag 1, or 0 if `values` is constant."""
    centred = values - values.mean()
    return float(centred[1:] @ centred[:-1] / (centred @ centred or 1))
