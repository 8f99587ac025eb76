"""Observability of a route: the Cramér-Rao bound, and ghost tracks with the same bearings."""

import numpy as np

from engagement.bearings.ekf import filter_tracks
from engagement.bearings.parameters import Route
from engagement.bearings.results import Bounds, Ghost
from engagement.bearings.scene import Scene, compute_bearings, compute_leg_states
from engagement.kernel.trigonometry import wrap_angle
from tuner.runtime.arrays import FloatArray

GHOST_SCALES = (0.5, 0.75, 1.25, 1.5)
# Eigenvalues of the information matrix below this fraction of the largest are rounding error.
RANK_TOLERANCE = 1e-13
# Relative to the prior variance: the finite-difference step, and a nearly diffuse prior.
PRIOR_PERTURBATION, DIFFUSE_PRIOR_SCALE = 1e-4, 1e5


def compute_fisher_information(scene: Scene) -> FloatArray:
    """Return J = Σ H'·H / σ² about the state at t = 0, after each bearing."""
    H = scene.compute_jacobians(scene.state) / scene.sigma
    return np.cumsum(H[:, :, None] * H[:, None, :], axis=0)


def compute_cramer_rao_bounds(scene: Scene, q: float = 0.0, rows: slice = slice(None)) -> Bounds:
    """Return the Cramér-Rao bounds with and without the prior, at the bearings in `rows`.

    With `q` > 0, they are the posterior bounds for an emitter with that process noise.
    """
    J = compute_fisher_information(scene)[rows]
    # In units of the prior's sigmas, the prior's information is the identity.
    eigenvalues, eigenvectors = np.linalg.eigh(J * np.outer(scene.prior_sigmas, scene.prior_sigmas))
    eigenvalues[eigenvalues < RANK_TOLERANCE * eigenvalues[:, -1:]] = 0
    variances = np.sum(((scene.F[rows, :2] * scene.prior_sigmas) @ eigenvectors) ** 2, axis=1)
    with_prior = np.sum(variances / (1 + eigenvalues), axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        without_prior = np.where(
            eigenvalues.all(axis=1), np.sum(variances / eigenvalues, axis=1), np.inf
        )
    prior_fraction = np.sum(variances / (1 + eigenvalues) ** 2, axis=1) / with_prior
    if q:
        with_prior, perturbed, diffuse = (
            _compute_position_variance(scene, q, k)[rows]
            for k in (1, 1 + PRIOR_PERTURBATION, DIFFUSE_PRIOR_SCALE)
        )
        prior_fraction, without_prior = (
            (perturbed / with_prior - 1) / PRIOR_PERTURBATION,
            np.maximum(without_prior, diffuse),
        )
    return Bounds(
        with_prior_km=np.sqrt(with_prior).tolist(),
        bearings_alone_km=np.sqrt(without_prior).tolist(),
        prior_share=prior_fraction.tolist(),
        information=J[-1].tolist(),
    )


def _compute_position_variance(scene: Scene, q: float, prior_scale: float) -> FloatArray:
    """Return the bound as the position variance of an EKF linearized about the true track."""
    true_bearings, P = (
        compute_bearings(scene.compute_offsets(scene.state)),
        prior_scale * np.diag(scene.prior_sigmas**2),
    )
    filtered = filter_tracks(
        scene.times, scene.observer, true_bearings[None], scene.state[None], P, scene.sigma**2, q
    )
    return filtered.covariances[0, :, 0, 0] + filtered.covariances[0, :, 1, 1]


def find_ghost_tracks(scene: Scene, route: Route, rows: slice = slice(None)) -> list[Ghost]:
    """Return tracks whose bearings equal a moving emitter's throughout the first leg."""
    if len(scene.state) == 2:
        return []
    start_times, waypoints, velocities = compute_leg_states(route)
    first_leg = np.flatnonzero(start_times == 0)[-1]  # Skip legs of zero duration.
    observer_state = np.concatenate([waypoints[first_leg], velocities[first_leg]])
    true_bearings = compute_bearings(scene.compute_offsets(scene.state))
    states = {
        scale: observer_state + scale * (scene.state - observer_state) for scale in GHOST_SCALES
    }
    return [
        Ghost(
            scale=scale,
            start_km=state[:2].tolist(),
            end_km=(scene.F[-1, :2] @ state).tolist(),
            mismatch_deg=np.degrees(
                wrap_angle(compute_bearings(scene.compute_offsets(state)) - true_bearings)
            )[rows].tolist(),
        )
        for scale, state in states.items()
    ]
