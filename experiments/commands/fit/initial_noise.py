"""A method-of-moments estimate of one channel's noise, from which the likelihood search starts.

With p states, the p-th difference of measurements that are h apart has the variance
C(2p, p) R + cₚ Q h^(2p - 1). The first term dominates at a short spacing, the second at a long one.
"""

import math

import numpy as np

from tuner.runtime.arrays import FloatArray

PROCESS_COEFFICIENTS = {1: 1.0, 2: 2 / 3, 3: 11 / 20}  # cₚ
MEDIAN_CHI_SQUARE = 0.4549  # Of one degree of freedom.
MIN_VARIANCE_RATIO = 4  # To the shortest spacing's variance, at which Q is taken to dominate.
MIN_STRIDES_IN_SERIES = 10


def estimate_noise(times: FloatArray, values: FloatArray, order: int) -> tuple[float, float]:
    """Return (Q, R) for a model with `order` states, or (1, 1) if the values show no noise."""
    # A held value would pass for one without noise, and equal times have no divided difference.
    is_new = (np.diff(values, prepend=np.nan) != 0) & (np.diff(times, prepend=np.nan) != 0)
    times, values = times[is_new], values[is_new]
    if len(values) <= order:
        return 1.0, 1.0
    variance, spacing = _measure_differences(times, values, order)
    if not 0 < variance < math.inf:
        return 1.0, 1.0
    shortest_variance, stride = variance, 2
    while (
        variance < MIN_VARIANCE_RATIO * shortest_variance
        and stride * order * MIN_STRIDES_IN_SERIES < len(values)
    ):
        variance, spacing = _measure_differences(times[::stride], values[::stride], order)
        stride *= 2
    process_variance = max(variance - shortest_variance, shortest_variance / 2)
    Q = process_variance / (PROCESS_COEFFICIENTS[order] * spacing ** (2 * order - 1))
    return Q, shortest_variance / math.comb(2 * order, order)


def _measure_differences(times: FloatArray, values: FloatArray, order: int) -> tuple[float, float]:
    """Return the variance of the differences, by their median square, and the median spacing."""
    for k in range(1, order + 1):
        spacings = (times[k:] - times[:-k]) / k
        values = np.diff(values) / spacings
    squares = (values * spacings**order) ** 2
    return float(np.median(squares) / MEDIAN_CHI_SQUARE or squares.mean()), float(
        np.median(spacings)
    )
