"""A slow reference implementation of docs/model.md, with FilterPy's filters.

It shares no code with the kernel.
"""

import math

import numpy as np
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter

G = 9.80665


def wrap_angle(angle):
    return (angle + math.pi) % (2 * math.pi) - math.pi


def build_rotation(azimuth, elevation):
    """Return unit rows along the direction, and towards increasing azimuth and elevation."""
    sa, ca, se, ce = math.sin(azimuth), math.cos(azimuth), math.sin(elevation), math.cos(elevation)
    return np.array([[ca * ce, sa * ce, se], [-sa, ca, 0], [-ca * se, -sa * se, ce]])


def compute_angles(v):
    return math.atan2(v[1], v[0]), math.atan2(v[2], math.hypot(v[0], v[1]))


def make_filter(initial_state, sigmas, dt):
    f = KalmanFilter(dim_x=3, dim_z=1, dim_u=1)
    f.x = np.array(initial_state, float).reshape(3, 1)
    f.P = np.diag(np.square(sigmas))
    f.F = np.array([[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]])
    f.B = f.F[:, 2:].copy()
    f.H = np.array([[1.0, 0, 0]])
    f.R = np.array([[sigmas[0] ** 2]])
    return f


def simulate_flight(model, noise):
    """Simulate one run on `noise[step, channel]`. Return the miss, step count and estimates."""
    dt, interceptor, filter_settings = model.simulation.time_step_s, model.interceptor, model.filter
    heading = math.radians(model.scenario.heading_deg)
    launch_range = 1000 * model.scenario.range_km
    p, v = np.zeros(3), np.array([interceptor.launch_speed_mps, 0, 0])
    pt = np.array([launch_range, 0, 0])
    vt = model.target.speed_mps * np.array([math.cos(heading), math.sin(heading), 0])
    sigma_r = model.sensor.noise_factor * model.sensor.range_sigma_m
    sigma_a = model.sensor.noise_factor * model.sensor.angle_sigma_mrad * 1e-3
    unit_jerk = Q_continuous_white_noise(3, dt)
    previous_acceleration, half, turning, miss, history = np.zeros(3), 0, False, launch_range, []

    for step in range(model.simulation.max_steps):
        offset = pt - p
        z = np.array([np.linalg.norm(offset), *compute_angles(offset)])
        z += np.array([sigma_r, sigma_a, sigma_a]) * noise[step]
        if step == 0:
            range_sigmas = (
                sigma_r,
                filter_settings.range_rate_sigma_mps,
                filter_settings.range_acceleration_sigma_mps2,
            )
            angle_sigmas = (
                sigma_a,
                filter_settings.angle_rate_sigma_rad_per_s,
                filter_settings.angle_acceleration_sigma_rad_per_s2,
            )
            filters = [make_filter([z[0], -interceptor.launch_speed_mps, 0], range_sigmas, dt)]
            filters += [make_filter([angle, 0, 0], angle_sigmas, dt) for angle in z[1:]]
        else:
            filters[0].update(z[0])
            for f, angle in zip(filters[1:], z[1:], strict=True):
                f.update(f.x[0, 0] + wrap_angle(angle - f.x[0, 0]))
        (r, r1, r2), (az, az1, az2), (el, el1, _) = (f.x[:, 0] for f in filters)
        los_rotation = build_rotation(az, el)

        half = 1 if r < launch_range / 2 else half
        T = {name: halves[half] for name, halves in model.guidance.factors}
        command = model.guidance.navigation_constant * (T["closing_velocity"] * -r1)
        command = command * (T["los_rate"] * np.array([az1, el1]))
        if model.guidance.law == "dg":
            los_velocity = los_rotation @ v
            eta_t = math.atan2(los_velocity[1] + r * az1, los_velocity[0] + r1)
            along, across = (
                previous_acceleration[0] + r2 - r * az1**2,
                previous_acceleration[1] + r * az2 + 2 * r1 * az1,
            )
            a_t = across * math.cos(eta_t) - along * math.sin(eta_t)
            command[0] += T["target_acceleration"] * a_t * math.cos(T["target_lead_angle"] * eta_t)
            command /= max(los_velocity[0] / np.linalg.norm(v), 0.1)
        if np.linalg.norm(command) > interceptor.command_limit_g * G:
            command *= interceptor.command_limit_g * G / np.linalg.norm(command)

        thrust = interceptor.thrust_n * np.clip(interceptor.burn_time_s / dt - step, 0, 1)
        drag = (
            interceptor.induced_drag_ratio
            * interceptor.mass_kg
            * math.hypot(command[0], command[1] - G)
        )
        drag += interceptor.parasitic_drag_per_m * interceptor.mass_kg * (v @ v)
        a = build_rotation(*compute_angles(v)).T @ [(thrust - drag) / interceptor.mass_kg, *command]

        u = -(los_rotation @ a - previous_acceleration) / [1, max(r, 1), max(r, 1)]
        previous_acceleration = los_rotation @ a
        angle_jerk = (
            filter_settings.angle_jerk_rad2_per_s5
            + filter_settings.cross_jerk_m2_per_s5 / max(r, 1) ** 2
        )
        jerks = filter_settings.range_jerk_m2_per_s5, angle_jerk, angle_jerk
        for f, change, jerk in zip(filters, u, jerks, strict=True):
            f.predict(u=np.array([[change]]), Q=jerk * unit_jerk)
        history.append([f.x[:, 0].copy() for f in filters])

        closing = -offset @ (vt - v) / np.linalg.norm(offset)
        turning |= closing > 0 and np.linalg.norm(offset) / closing < model.target.turn_lead_s
        if turning and model.target.turn_g:
            rate = model.target.turn_g * G / model.target.speed_mps
            centre = pt + np.array([-vt[1], vt[0], 0]) / rate
            rotation = build_rotation(rate * dt, 0).T
            pt, vt = centre + rotation @ (pt - centre), rotation @ vt
        else:
            pt = pt + vt * dt
        p, v = p + v * dt + a * dt**2 / 2, v + a * dt

        chord = pt - p - offset
        min_distance = np.linalg.norm(
            offset + np.clip(-(offset @ chord) / (chord @ chord), 0, 1) * chord
        )
        miss = min(miss, min_distance)
        burnt_out = (step + 1) * dt >= interceptor.burn_time_s - 1e-9
        passed = closing > 0 and min_distance < np.linalg.norm(vt - v)
        if (pt - p) @ (vt - v) >= 0 and (burnt_out or passed):
            break
    return miss, step + 1, np.array(history)
