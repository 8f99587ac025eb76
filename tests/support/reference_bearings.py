"""A reference implementation of the lesson's EKF, with FilterPy."""

import math

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter


def run_filterpy_ekf(
    times, observer, bearings_deg, *, mean, covariance, sigma_deg, process_noise=0
):
    state_size = len(mean)
    ekf = ExtendedKalmanFilter(dim_x=state_size, dim_z=1)
    ekf.x, ekf.P = np.array(mean, float).reshape(state_size, 1), np.array(covariance, float)
    variances = np.radians(np.broadcast_to(sigma_deg, len(times))) ** 2

    def predict_bearing(x, position):
        return np.array([[math.atan2(x[1, 0] - position[1], x[0, 0] - position[0])]])

    def compute_jacobian(x, position):
        north, east = x[0, 0] - position[0], x[1, 0] - position[1]
        return np.array([[-east, north, 0, 0][:state_size]]) / (north**2 + east**2)

    def compute_residual(z, predicted):
        return (z - predicted + math.pi) % (2 * math.pi) - math.pi

    means, covariances, innovations, last_dt = [], [], [], None
    for dt, position, z, R in zip(
        np.diff(times, prepend=0), observer, np.radians(bearings_deg), variances, strict=True
    ):
        if dt != last_dt:
            unit_Q = np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
            ekf.Q = process_noise * (unit_Q if state_size == 4 else dt * np.eye(2))
            ekf.F, last_dt = np.eye(state_size) + dt * np.eye(state_size, k=2), dt
        ekf.predict()
        if not math.isnan(z):
            ekf.update(
                np.array([[z]]),
                compute_jacobian,
                predict_bearing,
                np.array([[R]]),
                (position,),
                (position,),
                compute_residual,
            )
        innovations.append((math.nan, 1) if math.isnan(z) else (ekf.y.item(), ekf.S.item()))
        means.append(ekf.x[:, 0].copy())
        covariances.append(ekf.P.copy())
    return np.array(means), np.array(covariances), np.array(innovations)
