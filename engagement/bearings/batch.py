"""The batch maximum a posteriori (MAP) estimate of a constant-velocity track."""

from collections.abc import Iterable

import numpy as np
lazy from scipy.optimize import least_squares

from engagement.bearings.input_validation import Observations
from engagement.bearings.scene import (
    build_transition_matrices,
    compute_bearing_jacobians,
    compute_bearings,
    compute_offsets,
)
from engagement.kernel.trigonometry import wrap_angle
from tuner.runtime.arrays import FloatArray


def estimate_batch_map(
    observations: Observations, prior: FloatArray, P: FloatArray, starts: Iterable[FloatArray] = ()
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the MAP state at the last time, its covariance, and the MAP state at t = 0.

    Runs Levenberg-Marquardt from `prior` and from each of `starts` (states at t = 0), and keeps the
    solution of lowest cost.
    """
    times, observer, bearings, sigmas = (
        column[~np.isnan(observations.bearings)] for column in observations
    )
    cholesky_factor = np.linalg.cholesky(P)  # Whitening: state = prior + cholesky_factor @ u.

    def compute_residuals(u: FloatArray) -> FloatArray:
        predicted = compute_bearings(compute_offsets(prior + cholesky_factor @ u, times, observer))
        return np.concatenate([u, wrap_angle(predicted - bearings) / sigmas])

    def compute_jacobian(u: FloatArray) -> FloatArray:
        H = (
            compute_bearing_jacobians(prior + cholesky_factor @ u, times, observer)
            @ cholesky_factor
            / sigmas[:, None]
        )
        return np.vstack([np.eye(len(u)), np.nan_to_num(H)])

    initial_points = (np.linalg.solve(cholesky_factor, start - prior) for start in (prior, *starts))
    with np.errstate(invalid="ignore", divide="ignore"):  # A step may land on the observer.
        fit = min(
            (
                least_squares(compute_residuals, u, compute_jacobian, method="lm")
                for u in initial_points
            ),
            key=lambda f: f.cost,
        )
    F, state = (
        build_transition_matrices(observations.times[-1:], len(prior))[0],
        prior + cholesky_factor @ fit.x,
    )
    covariance_factor = F @ cholesky_factor @ np.linalg.inv(np.linalg.qr(fit.jac, mode="r"))
    return F @ state, covariance_factor @ covariance_factor.T, state


def estimate_pseudolinear_state(observations: Observations, state_size: int) -> FloatArray:
    """Return the pseudolinear least-squares estimate of the state at t = 0, with no prior."""
    times, observer, bearings, _ = (
        column[~np.isnan(observations.bearings)] for column in observations
    )
    normals = np.column_stack([-np.sin(bearings), np.cos(bearings)])
    design_matrix = np.hstack([normals, normals * times[:, None]])[:, :state_size]
    return np.linalg.lstsq(design_matrix, np.sum(normals * observer, axis=1))[0]
