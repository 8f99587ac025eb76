"""Tune Q and R of a FilterPy filter that tracks a cyclist: `kftune tune constant_velocity.py`.

The cost is the negative log likelihood of the measurements. It needs no ground truth, and its
expectation is lowest at the true Q and R.
"""

import numpy as np
from filterpy.common import Q_discrete_white_noise
from filterpy.kalman import KalmanFilter

from kftune import Parameter, Problem

STEPS = 40
TRUE_Q, TRUE_R = 0.25, 9.0  # Variances of the acceleration (m²/s⁴) and the measurement (m²).


def simulate_measurements(rng: np.random.Generator) -> np.ndarray:
    """Return noisy position measurements at 1 Hz, starting from rest."""
    acceleration = rng.normal(0, TRUE_Q**0.5, STEPS)
    position = np.cumsum(np.cumsum(acceleration) - acceleration / 2)
    return position + rng.normal(0, TRUE_R**0.5, STEPS)


def compute_negative_log_likelihood(p: dict[str, float], rng: np.random.Generator) -> float:
    """Return the mean negative log likelihood of one simulated series."""
    kf = KalmanFilter(dim_x=2, dim_z=1)
    kf.F, kf.H, kf.P = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]]), np.zeros((2, 2))
    kf.Q, kf.R = Q_discrete_white_noise(2, var=p["q"]), np.array([[p["r"]]])
    total = 0.0
    for measurement in simulate_measurements(rng):
        kf.predict()
        kf.update(measurement)
        total += 0.5 * (np.log(2 * np.pi * kf.S[0, 0]) + kf.y[0, 0] ** 2 / kf.S[0, 0])
    return total / STEPS


problem = Problem(
    compute_negative_log_likelihood,
    {
        "q": Parameter(1e-3, 1e3, baseline=1.0, log=True),
        "r": Parameter(1e-2, 1e4, baseline=1.0, log=True),
    },
)
