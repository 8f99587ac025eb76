"""A scenario's ground truth: observer and emitter positions, and the time inside the ring."""

from dataclasses import dataclass

import numpy as np

from engagement.bearings.ekf import MIN_RANGE_KM, compute_bearing_jacobian
from engagement.bearings.parameters import Lesson, Route
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError


def compute_leg_states(route: Route) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each leg's start time, start position and velocity, in km and s."""
    headings = np.radians([leg.heading_deg for leg in route.legs])
    velocities = route.speed_mps / 1000 * np.column_stack([np.cos(headings), np.sin(headings)])
    durations = np.array([leg.duration_s for leg in route.legs[:-1]], float)
    waypoints = np.cumsum([route.start_km, *(durations[:, None] * velocities[:-1])], axis=0)
    return np.cumsum([0, *durations], dtype=float), waypoints, velocities


def compute_observer_positions(route: Route, times: FloatArray) -> FloatArray:
    """Return the observer's [N, E] at each time."""
    start_times, waypoints, velocities = compute_leg_states(route)
    leg = np.searchsorted(start_times, times, side="right") - 1
    return np.asarray(waypoints[leg] + (times - start_times[leg])[:, None] * velocities[leg])


def build_transition_matrices(times: FloatArray, state_size: int) -> FloatArray:
    """Return F from t = 0 to each time, for a state of 2 or 4 entries."""
    return np.asarray(np.eye(state_size) + times[:, None, None] * np.eye(state_size, k=2))


def compute_bearings(offsets: FloatArray) -> FloatArray:
    """Return the bearing in radians of each [N, E] offset."""
    return np.arctan2(offsets[..., 1], offsets[..., 0])


def compute_offsets(state: FloatArray, times: FloatArray, observer: FloatArray) -> FloatArray:
    """Return the offsets from the observer to an emitter with `state` at t = 0, at `times`."""
    displacement = state[2:, None] * times if len(state) == 4 else 0
    return (state[:2, None] + displacement - observer.T).T


def compute_bearing_jacobians(
    state: FloatArray, times: FloatArray, observer: FloatArray
) -> FloatArray:
    """Return the Jacobian of the bearings with respect to the state at t = 0."""
    H = np.array(compute_bearing_jacobian(*compute_offsets(state, times, observer).T))
    return np.concatenate([H, H * times])[: len(state)].T


@dataclass(frozen=True)
class Scene:
    """A scenario as arrays, with a row for each bearing."""

    times: FloatArray
    observer: FloatArray
    F: FloatArray
    state: FloatArray  # The emitter's, at t = 0.
    prior: FloatArray  # The filter's initial mean, without noise.
    prior_sigmas: FloatArray
    sigma: float  # Of a bearing, in radians.

    @classmethod
    def from_lesson(cls, lesson: Lesson) -> Scene:
        """Build the arrays of `lesson`."""
        emitter, tracker, bearings = lesson.emitter, lesson.tracker, lesson.bearings
        state_size = 4 if emitter.moving else 2
        times = bearings.interval_s * np.arange(1.0, bearings.count + 1)
        state = np.array([*emitter.position_km, *np.divide(emitter.velocity_mps, 1000)])
        sigmas = np.repeat([tracker.position_sigma_km, tracker.velocity_sigma_mps / 1000], 2)
        scene = cls(
            times=times,
            observer=compute_observer_positions(lesson.route, times),
            F=build_transition_matrices(times, state_size),
            state=state[:state_size],
            prior=np.add(state, [*tracker.position_error_km, 0, 0])[:state_size],
            prior_sigmas=sigmas[:state_size],
            sigma=np.radians(bearings.sigma_deg),
        )
        coincident = np.abs(scene.compute_offsets(scene.state)).sum(axis=1) < MIN_RANGE_KM
        if coincident.any():
            raise InputError(
                f"at t = {times[coincident][0]:g} s the route is on top of the emitter, where a "
                "bearing is undefined. Change the route or emitter.position_km"
            )
        return scene

    def compute_offsets(self, state: FloatArray) -> FloatArray:
        """Return the offsets from the observer to an emitter with `state` at t = 0."""
        return compute_offsets(state, self.times, self.observer)

    def compute_jacobians(self, state: FloatArray) -> FloatArray:
        """Return the Jacobian of the bearings with respect to the state at t = 0."""
        return compute_bearing_jacobians(state, self.times, self.observer)


def compute_exposure_s(lesson: Lesson) -> float:
    """Return the time inside the ring, in closed form per leg, independent of the sample rate."""
    start_times, waypoints, velocities = compute_leg_states(lesson.route)
    emitter, end = lesson.emitter, lesson.bearings.duration_s
    emitter_velocity = np.divide(emitter.velocity_mps, 1000)
    total = 0.0
    durations = np.diff(np.minimum([*start_times, end], end))
    for start, waypoint, velocity, duration in zip(
        start_times, waypoints, velocities, durations, strict=True
    ):
        offset, relative_velocity = (
            emitter.position_km + start * emitter_velocity - waypoint,
            emitter_velocity - velocity,
        )
        speed_squared = relative_velocity @ relative_velocity
        if speed_squared == 0:
            total += duration * (offset @ offset < emitter.ring_km**2)
            continue
        closest_time = -(offset @ relative_velocity) / speed_squared
        half_chord_squared = emitter.ring_km**2 - np.sum(
            (offset + closest_time * relative_velocity) ** 2
        )
        half_duration = np.sqrt(max(half_chord_squared, 0) / speed_squared)
        total += np.ptp(
            np.clip([closest_time - half_duration, closest_time + half_duration], 0, duration)
        )
    return float(total)
