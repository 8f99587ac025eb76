"""Tune a local-level filter on recordings of a river gauge: `kftune tune local_level.py`.

The recordings are synthetic, so the true Q and R are known. Replace them with your own.
"""

import math

import numpy as np

from kftune import Parameter, Problem

TRUE_Q, TRUE_R = 4.0, 25.0  # Variances in cm², of the daily level change and the measurement.

rng = np.random.default_rng(1)
levels = 300 + np.cumsum(rng.normal(0, TRUE_Q**0.5, (60, 90)), axis=1)
seasons = (levels + rng.normal(0, TRUE_R**0.5, levels.shape)).tolist()


def compute_negative_log_likelihood(p: dict[str, float], measurements: list[float]) -> float:
    """Return the mean one-step-ahead negative log likelihood of `measurements`."""
    level, variance, total = measurements[0], p["r"], 0.0
    for measurement in measurements[1:]:
        variance += p["q"]
        innovation, innovation_variance = measurement - level, variance + p["r"]
        total += 0.5 * (
            math.log(math.tau * innovation_variance) + innovation**2 / innovation_variance
        )
        level += variance / innovation_variance * innovation
        variance -= variance**2 / innovation_variance
    return total / (len(measurements) - 1)


problem = Problem(
    compute_negative_log_likelihood,
    {
        "q": Parameter(1e-3, 1e3, baseline=1.0, log=True),
        "r": Parameter(1e-3, 1e3, baseline=1.0, log=True),
    },
    recordings=seasons,
)
