"""The compiled extended Kalman filter. It works in place, on states of 2 or 4 entries."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engagement.kernel.trigonometry import wrap_angle
from tuner.runtime.arrays import FloatArray
from tuner.runtime.jit.compiler import entry_point, kernel_function

MIN_RANGE_KM = 1e-9


@kernel_function
def compute_bearing_jacobian[Real: (float, FloatArray)](
    north: Real, east: Real
) -> tuple[Real, Real]:
    """Return the row H = [-ΔE, ΔN] / R² in rad/km, given the offset from observer to emitter."""
    range_squared = north * north + east * east
    return -east / range_squared, north / range_squared


@kernel_function
def predict(x: FloatArray, P: FloatArray, dt: float, q: float) -> None:
    """Apply x = F·x and P = F·P·F' + Q, for white noise of density `q` on the highest rate."""
    if len(x) == 2:
        P[0, 0] += q * dt
        P[1, 1] += q * dt
        return
    for axis in range(2):
        x[axis] += dt * x[axis + 2]
        for k in range(4):
            P[axis, k] += dt * P[axis + 2, k]
        for k in range(4):
            P[k, axis] += dt * P[k, axis + 2]
    for axis in range(2):
        P[axis, axis] += q * dt**3 / 3
        P[axis, axis + 2] += q * dt**2 / 2
        P[axis + 2, axis] += q * dt**2 / 2
        P[axis + 2, axis + 2] += q * dt


@kernel_function
def update_state(
    x: FloatArray, P: FloatArray, K: FloatArray, north: float, east: float, z: float, R: float
) -> tuple[float, float]:
    """Apply the measurement update for bearing `z` in place, and write the gain to `K`.

    (`north`, `east`) is the estimate's offset from the observer. Returns the innovation and the
    normalized innovation squared (NIS).
    """
    state_size = len(x)
    H = compute_bearing_jacobian(north, east)
    for i in range(state_size):
        K[i] = P[i, 0] * H[0] + P[i, 1] * H[1]  # P·H', until divided by S below.
    inverse_S = 1 / (H[0] * K[0] + H[1] * K[1] + R)
    innovation = wrap_angle(z - math.atan2(east, north))
    # The Joseph form, (I - K·H)·P·(I - K·H)' + K·R·K', as two rank-one updates.
    for i in range(state_size):
        for j in range(state_size):
            P[i, j] -= K[i] * inverse_S * K[j]
    for i in range(state_size):
        K[i] *= inverse_S
        x[i] += K[i] * innovation
    for i in range(state_size):
        joseph_term = R * K[i] - (P[i, 0] * H[0] + P[i, 1] * H[1])
        for j in range(i + 1):
            P[i, j] += joseph_term * K[j]
            P[j, i] = P[i, j]
    return innovation, innovation * innovation * inverse_S


class FilterHistory(NamedTuple):
    """The filter's output after each bearing, indexed [track, bearing, ...]."""

    means: FloatArray
    covariances: FloatArray
    gains: FloatArray
    innovations: FloatArray
    nis: FloatArray


@entry_point
def run_filters(
    times: FloatArray,
    observer: FloatArray,
    bearings: FloatArray,
    priors: FloatArray,
    prior_covariance: FloatArray,
    R: FloatArray,
    q: float,
    out: tuple[FloatArray, FloatArray, FloatArray, FloatArray, FloatArray],
) -> None:
    """Filter each row of `bearings` (radians) from its row of `priors`, writing to `out`.

    A NaN bearing skips the measurement update. A track is NaN from the first bearing at which its
    estimate coincides with the observer.
    """
    means, covariances, gains, innovations, nis = out
    state_size = priors.shape[1]
    for track in range(len(bearings)):
        x, P, K = priors[track].copy(), prior_covariance.copy(), np.empty(state_size)
        for k in range(len(times)):
            predict(x, P, times[k] - (times[k - 1] if k else 0.0), q)
            north, east, z = x[0] - observer[k, 0], x[1] - observer[k, 1], bearings[track, k]
            if abs(north) + abs(east) < MIN_RANGE_KM:
                north = math.nan
            if math.isnan(z):
                K[:], innovations[track, k], nis[track, k] = 0.0, math.nan, math.nan
            else:
                innovations[track, k], nis[track, k] = update_state(x, P, K, north, east, z, R[k])
            for i in range(state_size):
                means[track, k, i], gains[track, k, i] = x[i], K[i]
                for j in range(state_size):
                    covariances[track, k, i, j] = P[i, j]


def filter_tracks(
    times: FloatArray,
    observer: FloatArray,
    bearings: FloatArray,
    priors: FloatArray,
    P: FloatArray,
    R: ArrayLike,
    q: float,
) -> FilterHistory:
    """Filter each track into new arrays. `R` is a scalar or one variance per bearing."""
    shape, state_size = bearings.shape, len(P)
    x, K = np.empty((2, *shape, state_size))
    out = x, np.empty((*shape, state_size, state_size)), K, np.empty(shape), np.empty(shape)
    run_filters(times, observer, bearings, priors, P, np.full(len(times), R), q, out)
    return FilterHistory(*out)
