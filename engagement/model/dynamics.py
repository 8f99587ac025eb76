"""The equations of motion of the two point masses (eqs. 2-7)."""

import math
from typing import NamedTuple

from engagement.model.geometry import Vector, add_scaled, dot
from engagement.model.parameters import GRAVITY
from tuner.runtime.jit.compiler import kernel_function


class Turn(NamedTuple):
    """The entries A, B, C and D of eq. 5."""

    A: float
    B: float
    C: float
    D: float


@kernel_function
def compute_level_turn(rate: float, dt: float) -> Turn:
    """Return one step's transition for a turn at `rate` rad/s (eq. 5, or eq. 4 at rate 0)."""
    if rate == 0:
        return Turn(dt, 0.0, 1.0, 0.0)
    angle = rate * dt
    versine = 2 * math.sin(angle / 2) ** 2  # 1 - cos, without the cancellation.
    return Turn(math.sin(angle) / rate, versine / rate, math.cos(angle), math.sin(angle))


@kernel_function
def move_target(position: Vector, velocity: Vector, turn: Turn) -> tuple[Vector, Vector]:
    """Return the target's position and velocity one level step later (eq. 5, with -B in row 1)."""
    north, east, down = velocity
    return (
        Vector(
            position.north + turn.A * north - turn.B * east,
            position.east + turn.B * north + turn.A * east,
            position.down,
        ),
        Vector(turn.C * north - turn.D * east, turn.D * north + turn.C * east, down),
    )


@kernel_function
def is_impact_within(time_s: float, offset: Vector, relative_velocity: Vector) -> bool:
    """Return whether the time to go, range / closing speed, is under `time_s`."""
    return dot(offset, offset) < -time_s * dot(offset, relative_velocity)


@kernel_function
def move_interceptor(
    position: Vector, velocity: Vector, acceleration: Vector, dt: float
) -> tuple[Vector, Vector]:
    """Return position and velocity after a step of constant acceleration (eq. 2)."""
    unaccelerated = add_scaled(position, dt, velocity)
    return add_scaled(unaccelerated, 0.5 * dt * dt, acceleration), add_scaled(
        velocity, dt, acceleration
    )


@kernel_function
def compute_burn_fraction(step: float, burn_steps: float) -> float:
    """Return the fraction of `step` under thrust, so that the impulse is independent of dt."""
    return min(max(burn_steps - step, 0.0), 1.0)


@kernel_function
def compute_induced_drag(ratio: float, azimuth: float, elevation: float) -> float:
    """Return the induced drag in m/s², for commands in m/s² (eq. 6 divided by the mass)."""
    return ratio * math.sqrt(azimuth**2 + (elevation - GRAVITY) ** 2)


@kernel_function
def compute_parasitic_drag(per_metre: float, velocity: Vector) -> float:
    """Return the parasitic drag in m/s² (eq. 7 divided by the mass)."""
    return per_metre * dot(velocity, velocity)
