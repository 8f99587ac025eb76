"""Estimate Q and R from a cyclist's measured positions, and use them in a FilterPy filter.

Run it with `python examples/back_into_filterpy.py`. It needs `pip install filterpy`.
"""

import numpy as np
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter

from kftune import Covariance, KalmanProblem, kalman_filter, tune

# The state is [east, east velocity, north, north velocity]. Position is measured once a second.
F = np.kron(np.eye(2), [[1, 1], [0, 1]])
H = np.eye(4)[::2]
Q_SHAPE = Q_continuous_white_noise(2, dt=1, block_size=2)
X0, P0 = np.zeros(4), 100 * np.eye(4)


def simulate_measurements(step_count: int = 2000) -> np.ndarray:
    """Return synthetic position measurements in metres, 5% of them missing."""
    rng = np.random.default_rng(0)
    states = [X0]
    for process_noise in rng.multivariate_normal(np.zeros(4), 0.05 * Q_SHAPE, step_count - 1):
        states.append(F @ states[-1] + process_noise)
    z = states @ H.T + rng.multivariate_normal([0, 0], [[9, 3], [3, 4]], step_count)
    z[rng.random(step_count) < 0.05] = np.nan
    return z


def compute_filterpy_residuals(z: np.ndarray, Q: np.ndarray, R: np.ndarray) -> np.ndarray:
    """Return FilterPy's innovations. X0 and P0 hold at step 0, so update precedes predict."""
    kf = KalmanFilter(dim_x=4, dim_z=2)
    kf.F, kf.H, kf.Q, kf.R, kf.x, kf.P = F, H, Q, R, X0.copy(), P0.copy()
    residuals = np.full(z.shape, np.nan)
    for k, measurement in enumerate(z):
        if not np.isnan(measurement).any():
            kf.update(measurement)
            residuals[k] = kf.y
        kf.predict()
    return residuals


if __name__ == "__main__":
    z, model = simulate_measurements(), {"F": F, "H": H, "x0": X0, "P0": P0}
    best = tune(KalmanProblem(z, Q=Q_SHAPE, R=Covariance(np.eye(2), form="full"), **model))
    print(best)
    kftune_residuals = kalman_filter(z, **model, **best.parameters).residuals
    filterpy_residuals = compute_filterpy_residuals(z, **best.parameters)
    max_difference = np.nanmax(np.abs(kftune_residuals - filterpy_residuals))
    print(f"FilterPy's innovations differ by at most {max_difference:.1e} m.")
