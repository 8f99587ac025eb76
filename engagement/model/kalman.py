"""The linear Kalman filter on a value, its rate and its acceleration (eqs. 16-24).

One runs on range and one on each angle of the line of sight. The range filter's covariance does
not depend on the data, so its gains are tabulated once. The angles' process noise follows the
estimated range, so each flight carries one covariance, which its two angle filters share.
"""

from typing import NamedTuple

from engagement.model.geometry import Resolved
from tuner.runtime.arrays import FloatArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function

# The estimated range can pass through zero in the last step or two.
MIN_RANGE_M = 1.0

Gain = tuple[float, float, float]
INITIAL_GAIN = (1.0, 0.0, 0.0)  # The first measurement initializes the value.


class Estimate(NamedTuple):
    """A filter's state x."""

    value: float
    rate: float
    acceleration: float


class Covariance(NamedTuple):
    """The upper triangle of P, over value (x), rate (v) and acceleration (a)."""

    xx: float
    xv: float
    xa: float
    vv: float
    va: float
    aa: float


@kernel_function
def compute_inverse_range(estimated_range: float) -> float:
    """Return 1 / range, in radians per metre across the line of sight."""
    return 1 / max(estimated_range, MIN_RANGE_M)


@kernel_function
def compute_control_input(
    current: Resolved, previous: Resolved, reciprocal_range: float
) -> tuple[float, float, float]:
    """Return the three filters' inputs u(k), from the change in the interceptor's acceleration."""
    return (
        previous.along - current.along,
        (previous.azimuth - current.azimuth) * reciprocal_range,
        (previous.elevation - current.elevation) * reciprocal_range,
    )


@kernel_function
def predict(x: Estimate, u: float, dt: float) -> Estimate:
    """Return the state F·x + G·u (eq. 16), where u changes the acceleration as the step begins."""
    acceleration = x.acceleration + u
    value = x.value + dt * x.rate + 0.5 * dt * dt * acceleration
    return Estimate(value, x.rate + dt * acceleration, acceleration)


@kernel_function
def correct(x: Estimate, W: Gain, residual: float) -> Estimate:
    """Return the state x + W·r (eq. 23)."""
    return Estimate(
        x.value + W[0] * residual, x.rate + W[1] * residual, x.acceleration + W[2] * residual
    )


@kernel_function
def build_initial_covariance(sigmas: tuple[float, float, float]) -> Covariance:
    """Return the initial P, from the standard deviations of value, rate and acceleration."""
    return Covariance(sigmas[0] ** 2, 0.0, 0.0, sigmas[1] ** 2, 0.0, sigmas[2] ** 2)


@kernel_function
def predict_covariance(P: Covariance, jerk: float, dt: float) -> Covariance:
    """Return F·P·F' + Q (eq. 17), where Q is white jerk of spectral density `jerk`."""
    half_dt_squared = 0.5 * dt * dt
    xx = P.xx + dt * P.xv + half_dt_squared * P.xa  # Five entries of F·P.
    xv = P.xv + dt * P.vv + half_dt_squared * P.va
    xa = P.xa + dt * P.va + half_dt_squared * P.aa
    vv = P.vv + dt * P.va
    va = P.va + dt * P.aa
    return Covariance(
        xx + dt * xv + half_dt_squared * xa + jerk * (dt**5 / 20),
        xv + dt * xa + jerk * (dt**4 / 8),
        xa + jerk * (dt**3 / 6),
        vv + dt * va + jerk * (dt**3 / 3),
        va + jerk * half_dt_squared,
        P.aa + jerk * dt,
    )


@kernel_function
def correct_covariance(P: Covariance, R: float) -> tuple[Covariance, Gain]:
    """Return the covariance P - W·S·W' (eq. 24) and the gain W (eq. 21), with H = [1, 0, 0]."""
    inverse_S = 1 / (P.xx + R)  # Eq. 22.
    W = (P.xx * inverse_S, P.xv * inverse_S, P.xa * inverse_S)
    # The first row is written as R·W, which is the same and exact at R = 0.
    corrected = Covariance(
        R * W[0], R * W[1], R * W[2], P.vv - W[1] * P.xv, P.va - W[1] * P.xa, P.aa - W[2] * P.xa
    )
    return corrected, W


@allocation_free_entry_point
def tabulate_gains(gains: FloatArray, P: Covariance, R: float, jerk: float, dt: float) -> None:
    """Fill `gains[step]` for constant process noise, from the covariance `P` at step 0."""
    W = INITIAL_GAIN
    for step in range(len(gains)):
        gains[step, 0], gains[step, 1], gains[step, 2] = W
        P, W = correct_covariance(predict_covariance(P, jerk, dt), R)
