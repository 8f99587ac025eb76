"""One time step of a bundle: measurement, filter update, guidance, prediction and motion.

Each stage operates on lane `i` of bundle `s`, and has its own loop over the lanes. A single fused
loop would be latency-bound by its chain of divisions and polynomials; short loops let the processor
pipeline consecutive vectors.
"""

from typing import NamedTuple

from engagement.kernel.lanes import (
    Bundle,
    load_covariance,
    load_estimate,
    load_frame,
    load_pair,
    load_resolved,
    load_spherical,
    load_triple,
    load_tuning,
    load_vector,
    prevent_masked_store,
    store,
)
from engagement.kernel.trigonometry import ReducedAngle, wrap_angle
from engagement.model import dynamics, guidance, kalman
from engagement.model.dynamics import Turn
from engagement.model.geometry import (
    Resolved,
    Vector,
    add,
    build_frame_from_angles,
    build_frame_from_vector,
    compose,
    dot,
    resolve,
    subtract,
)
from engagement.model.kalman import Gain
from engagement.model.sensor import convert_to_spherical, measure
from tuner.runtime.jit.compiler import kernel_function


class Constants(NamedTuple):
    """The constants common to all flights of a batch, in SI units."""

    dt: float
    max_steps: int
    burn_steps: float
    thrust_per_kg: float
    induced_drag_ratio: float
    parasitic_drag_per_m: float
    command_limit: float
    turn: Turn
    turn_lead: float
    range_sigma: float
    angle_sigma: float
    angle_jerk: float
    cross_jerk: float
    navigation_constant: float
    differential_geometry: bool


@kernel_function
def compute_target_offset(s: Bundle, i: int) -> Vector:
    """Return the vector from the interceptor to the target."""
    displacement = subtract(load_vector(s.target_position, i), load_vector(s.position, i))
    return add(load_vector(s.between_origins, i), displacement)


@kernel_function
def locate_target(s: Bundle, i: int) -> None:
    """Store the target's true offset, in Cartesian and in spherical coordinates."""
    offset = compute_target_offset(s, i)
    store(s.last_offset, i, offset)
    store(s.spherical_offset, i, convert_to_spherical(offset))


@kernel_function
def measure_target(s: Bundle, i: int, c: Constants) -> None:
    """Store the noisy range, azimuth and elevation of the target."""
    offset, noise = load_spherical(s.spherical_offset, i), load_triple(s.noise, i)
    store(s.measured, i, measure(offset, noise, c.range_sigma, c.angle_sigma))


@kernel_function
def update_filters(s: Bundle, i: int, range_gain: Gain) -> None:
    """Apply the three filters' measurement updates. Angle residuals (eq. 19) are wrapped."""
    z, angle_gain = load_triple(s.measured, i), load_triple(s.angle_gain, i)
    x = load_estimate(s.range, i)
    store(s.range, i, kalman.correct(x, range_gain, z[0] - x.value))
    x = load_estimate(s.azimuth, i)
    store(s.azimuth, i, kalman.correct(x, angle_gain, wrap_angle(z[1] - x.value)))
    x = load_estimate(s.elevation, i)
    store(s.elevation, i, kalman.correct(x, angle_gain, wrap_angle(z[2] - x.value)))
    s.per_range[i] = kalman.compute_inverse_range(load_estimate(s.range, i).value)


@kernel_function
def update_line_of_sight(s: Bundle, i: int) -> None:
    """Store the line-of-sight frame of the estimated angles."""
    azimuth, elevation = load_estimate(s.azimuth, i), load_estimate(s.elevation, i)
    store(s.line_of_sight, i, build_frame_from_angles(azimuth.value, elevation.value))


@kernel_function
def apply_pn_guidance(s: Bundle, i: int, c: Constants) -> None:
    """Select the current half's factors, and compute the commands of eq. 9."""
    range_, N = load_estimate(s.range, i), c.navigation_constant
    first, second = load_tuning(s.tuning, i), load_tuning(s.second_tuning, i)
    T = second if range_.value < s.half_range[i] else first
    for row in range(len(T)):  # Latch: the second half's factors overwrite the first's.
        s.tuning[row, i] = prevent_masked_store(T[row])
    azimuth = guidance.compute_pn_command(N, T, range_, load_estimate(s.azimuth, i))
    elevation = guidance.compute_pn_command(N, T, range_, load_estimate(s.elevation, i))
    store(s.command, i, (azimuth, elevation))


@kernel_function
def estimate_target_turn(s: Bundle, i: int) -> None:
    """Derive a_t and η_t of eq. 11."""
    velocity = resolve(load_frame(s.line_of_sight, i), load_vector(s.velocity, i))
    own_acceleration = load_resolved(s.known_acceleration, i)
    turn, heading = guidance.estimate_turn_and_heading(
        load_estimate(s.range, i), load_estimate(s.azimuth, i), velocity, own_acceleration
    )
    store(s.resolved_velocity, i, velocity)
    store(s.target_heading, i, heading)
    s.target_turn[i] = turn


@kernel_function
def scale_lead_angle(s: Bundle, i: int) -> None:
    """Store T₂·η_t of eq. 11."""
    heading = ReducedAngle(*load_pair(s.target_heading, i))
    s.scaled_lead_angle[i] = guidance.scale_lead_angle(load_tuning(s.tuning, i), heading)


@kernel_function
def apply_dg_guidance(s: Bundle, i: int) -> None:
    """Convert PN's commands to those of eq. 11."""
    compensation = guidance.compute_turn_compensation(
        load_tuning(s.tuning, i), s.target_turn[i], s.scaled_lead_angle[i]
    )
    commands, velocity = load_pair(s.command, i), load_resolved(s.resolved_velocity, i)
    store(s.command, i, guidance.compute_dg_command(commands, compensation, velocity))


@kernel_function
def clip_commands(s: Bundle, i: int, c: Constants) -> None:
    """Saturate the commands at `c.command_limit`."""
    store(s.command, i, guidance.clip_command(*load_pair(s.command, i), c.command_limit))


@kernel_function
def compute_acceleration(s: Bundle, i: int, c: Constants, thrust: float) -> None:
    """Apply thrust and drag along the velocity, and the commands across it."""
    velocity, (azimuth, elevation) = load_vector(s.velocity, i), load_pair(s.command, i)
    drag = dynamics.compute_induced_drag(c.induced_drag_ratio, azimuth, elevation)
    drag += dynamics.compute_parasitic_drag(c.parasitic_drag_per_m, velocity)
    acceleration = compose(
        build_frame_from_vector(velocity), Resolved(thrust - drag, azimuth, elevation)
    )
    store(s.acceleration, i, acceleration)


@kernel_function
def predict_filters(s: Bundle, i: int, c: Constants) -> None:
    """Apply the three filters' time updates."""
    acceleration = resolve(load_frame(s.line_of_sight, i), load_vector(s.acceleration, i))
    u = kalman.compute_control_input(
        acceleration, load_resolved(s.known_acceleration, i), s.per_range[i]
    )
    store(s.known_acceleration, i, acceleration)
    store(s.range, i, kalman.predict(load_estimate(s.range, i), u[0], c.dt))
    store(s.azimuth, i, kalman.predict(load_estimate(s.azimuth, i), u[1], c.dt))
    store(s.elevation, i, kalman.predict(load_estimate(s.elevation, i), u[2], c.dt))


@kernel_function
def update_angle_gain(s: Bundle, i: int, c: Constants) -> None:
    """Propagate the angle filters' covariance, and store the next step's gain."""
    jerk = c.angle_jerk + c.cross_jerk * s.per_range[i] ** 2
    P = kalman.predict_covariance(load_covariance(s.angle_covariance, i), jerk, c.dt)
    P, W = kalman.correct_covariance(P, c.angle_sigma**2)
    store(s.angle_covariance, i, P)
    store(s.angle_gain, i, W)


@kernel_function
def move_bodies(s: Bundle, i: int, c: Constants) -> bool:
    """Move both bodies, and return whether the flight is active but no longer closing."""
    turn = c.turn if s.turning[i] else dynamics.compute_level_turn(0.0, c.dt)
    target, target_velocity = dynamics.move_target(
        load_vector(s.target_position, i), load_vector(s.target_velocity, i), turn
    )
    position, velocity = dynamics.move_interceptor(
        load_vector(s.position, i), load_vector(s.velocity, i), load_vector(s.acceleration, i), c.dt
    )
    store(s.target_position, i, target)
    store(s.target_velocity, i, target_velocity)
    store(s.position, i, position)
    store(s.velocity, i, velocity)

    offset, relative_velocity = compute_target_offset(s, i), subtract(target_velocity, velocity)
    impact_is_near = dynamics.is_impact_within(c.turn_lead, offset, relative_velocity)
    s.turning[i] = prevent_masked_store(1.0 if impact_is_near else s.turning[i])
    s.min_range_squared[i] = prevent_masked_store(min(s.min_range_squared[i], dot(offset, offset)))
    s.peak_speed_squared[i] = prevent_masked_store(
        max(s.peak_speed_squared[i], dot(velocity, velocity))
    )
    closing = dot(offset, relative_velocity) < 0  # False for NaN, which ends the flight at once.
    flying = s.flying[i]  # A conditional load would be masked too.
    s.stopping[i] = 0.0 if closing else flying
    return s.stopping[i] != 0


@kernel_function
def advance_one_step(s: Bundle, lane_count: int, c: Constants, step: int, range_gain: Gain) -> bool:
    """Run one step on the samples in `s.noise`, and return whether any flight stopped closing.

    `lane_count` must not be a compile-time constant: LLVM would unroll the short loops into scalar
    code before vectorizing them.
    """
    steps_taken = type(c.dt)(step)  # As an integer, it would widen single precision to double.
    thrust = c.thrust_per_kg * dynamics.compute_burn_fraction(steps_taken, c.burn_steps)
    any_stopping = False
    for i in range(lane_count):
        locate_target(s, i)
    for i in range(lane_count):
        measure_target(s, i, c)
    for i in range(lane_count):
        update_filters(s, i, range_gain)
    for i in range(lane_count):
        update_line_of_sight(s, i)
    for i in range(lane_count):
        apply_pn_guidance(s, i, c)
    if c.differential_geometry:
        for i in range(lane_count):
            estimate_target_turn(s, i)
        for i in range(lane_count):
            scale_lead_angle(s, i)
        for i in range(lane_count):
            apply_dg_guidance(s, i)
    for i in range(lane_count):
        clip_commands(s, i, c)
        update_angle_gain(s, i, c)
    for i in range(lane_count):
        compute_acceleration(s, i, c, thrust)
    for i in range(lane_count):
        predict_filters(s, i, c)
    for i in range(lane_count):
        any_stopping |= move_bodies(s, i, c)
    return any_stopping
