"""The guidance laws (eqs. 9 and 11). They read only estimates and the interceptor's state."""

import math
from typing import NamedTuple

from engagement.kernel.trigonometry import (
    MIN_LENGTH,
    ReducedAngle,
    compute_cosine,
    evaluate_angle,
    reduce_angle,
    wrap_angle,
)
from engagement.model.geometry import Resolved
from engagement.model.kalman import Estimate
from tuner.runtime.jit.compiler import kernel_function

# Eq. 11 divides by the cosine of the look angle, which is clamped to this beyond 84°.
MIN_COS_LOOK = 0.1


class Tuning(NamedTuple):
    """One half's factors, reduced to the three values that the laws depend on."""

    target_acceleration: float
    target_lead_angle: float
    navigation: float  # The closing-velocity factor times the LOS-rate factor.


@kernel_function
def compute_pn_command(N: float, tuning: Tuning, range_: Estimate, angle: Estimate) -> float:
    """Return the command N·(T₁·v_cl)·(T₂·λ̇) in m/s², in one plane (eq. 9)."""
    return N * tuning.navigation * -range_.rate * angle.rate


@kernel_function
def estimate_turn_and_heading(
    range_: Estimate, azimuth: Estimate, own_velocity: Resolved, own_acceleration: Resolved
) -> tuple[float, ReducedAngle]:
    """Return the target's turn a_t in m/s² (right positive) and heading η_t from the LOS."""
    r, rate = range_.value, azimuth.rate
    speed_along = own_velocity.along + range_.rate
    speed_across = own_velocity.azimuth + r * rate
    along = own_acceleration.along + range_.acceleration - r * rate**2
    across = own_acceleration.azimuth + r * azimuth.acceleration + 2 * range_.rate * rate
    speed = math.sqrt(speed_along**2 + speed_across**2)
    turn = (speed_along * across - speed_across * along) / (speed + MIN_LENGTH)
    return turn, reduce_angle(speed_across, speed_along, speed)


@kernel_function
def scale_lead_angle(tuning: Tuning, heading: ReducedAngle) -> float:
    """Return T₂·η_t of eq. 11. η_t is in [-π, π], and so is the wrapped product."""
    return wrap_angle(tuning.target_lead_angle * evaluate_angle(heading))


@kernel_function
def compute_turn_compensation(tuning: Tuning, turn: float, scaled_lead_angle: float) -> float:
    """Return the term (T₁·a_t)·cos(T₂·η_t) of eq. 11."""
    return tuning.target_acceleration * turn * compute_cosine(scaled_lead_angle)


@kernel_function
def compute_dg_command(
    navigation: tuple[float, float], compensation: float, own_velocity: Resolved
) -> tuple[float, float]:
    """Return the commands of eq. 11 from those of PN. The target's turn is level."""
    along, azimuth, elevation = own_velocity
    speed = math.sqrt(along**2 + azimuth**2 + elevation**2)
    inverse_cos_look = speed / (along if along > MIN_COS_LOOK * speed else MIN_COS_LOOK * speed)
    return (compensation + navigation[0]) * inverse_cos_look, navigation[1] * inverse_cos_look


@kernel_function
def clip_command(azimuth: float, elevation: float, max_magnitude: float) -> tuple[float, float]:
    """Scale both commands so that their norm is at most `max_magnitude`."""
    magnitude = math.sqrt(azimuth**2 + elevation**2)
    scale = max_magnitude / (magnitude if magnitude > max_magnitude else max_magnitude)
    return azimuth * scale, elevation * scale
