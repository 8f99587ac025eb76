"""The frugal search's held-out test problems. Never tune its constants on these."""

import math

import numpy as np
from numba import njit

from benchmarks.cases import Case, make_log_parameter
from tuner.space.parameters import Choice, Parameter

STEPS = 40


@njit
def compute_oven_probe_cost(p, n):
    """Lead compensation of a slow thermometer, by its smoothed rate of change."""
    oven = probe = smooth = total = 0.0
    for k in range(STEPS):
        oven = 0.95 * oven + n[2 * k]
        probe += 0.3 * (oven - probe)
        rate = p[0] * (probe + 0.25 * n[2 * k + 1] - smooth)
        smooth += rate
        total += (smooth + p[1] * rate - oven) ** 2
    return total / STEPS


@njit
def compute_washing_machine_cost(p, n):
    """A two-level quantizer for three load sizes. The baseline is near the worse local minimum."""
    total = 0.0
    for k in range(STEPS):
        load = (1.0 if n[2 * k] < -0.5 else 4.0 if n[2 * k] < 0.4 else 7.6) + 0.5 * n[2 * k + 1]
        total += min((load - p[0]) ** 2, (load - p[1]) ** 2)
    return total / STEPS


@njit
def compute_spirit_level_cost(p, n):
    """A phone's tilt, from a drifting gyro and a shaken accelerometer. RMS error."""
    tilt = estimate = bias = filtered_error = total = 0.0
    for k in range(STEPS):
        turn = 0.2 * math.cos(0.4 * k + 2 * n[0])
        tilt += turn
        estimate += turn + 0.05 * n[1] + 0.03 * n[2 + 2 * k] - bias
        filtered_error += p[2] * (math.sin(tilt - estimate) + 0.3 * n[3 + 2 * k] - filtered_error)
        estimate, bias = estimate + p[0] * filtered_error, bias - p[1] * filtered_error
        total += (estimate - tilt) ** 2
    return math.sqrt(total / STEPS)


@njit
def compute_swing_cost(p, n):
    """An extended Kalman filter on a playground swing. The -log likelihood."""
    q, r, stiffness, decay = p
    angle, speed = 0.8, 0.0
    x, v, a, b, c, total = 0.8, 0.0, 0.01, 0.0, 0.01, 0.0
    for k in range(STEPS):
        angle += speed
        speed = 0.93 * speed - 0.25 * math.sin(angle) + 0.04 * n[2 * k]
        x, a, b = x + v, a + 2 * b + c, b + c
        v, j = decay * v - stiffness * math.sin(x), -stiffness * math.cos(x)
        b, c = j * a + decay * b, j * j * a + 2 * j * decay * b + decay * decay * c + q
        y, S = angle + 0.15 * n[2 * k + 1] - x, a + r
        x, v = x + a / S * y, v + b / S * y
        a, b, c = a - a * a / S, b - a * b / S, c - b * b / S
        total += math.log(S) + y * y / S
    return 0.5 * total / STEPS


@njit
def compute_traffic_cost(p, n):
    """Cars on two stretches of road, where the first feeds the second. The -log likelihood."""
    first = second = x = y = b = total = 0.0
    a = c = 1.0
    for k in range(STEPS):
        first, second = 0.7 * first + n[4 * k], 0.7 * second + 0.5 * first + 0.4 * n[4 * k + 1]
        decay, coupling = p[4], p[5]
        x, y = decay * x, decay * y + coupling * x
        c = coupling * coupling * a + 2 * coupling * decay * b + decay * decay * c + p[1]
        a, b = decay * decay * a + p[0], decay * (coupling * a + decay * b)
        e, S = first + 1.2 * n[4 * k + 2] - x, a + p[2]
        x, y, a, b, c = x + a / S * e, y + b / S * e, a - a * a / S, b - a * b / S, c - b * b / S
        f, T = second + 0.5 * n[4 * k + 3] - y, c + p[3]
        x, y, a, b, c = x + b / T * f, y + c / T * f, a - b * b / T, b - b * c / T, c - c * c / T
        total += math.log(S * T) + e * e / S + f * f / T
    return 0.5 * total / STEPS


@njit
def compute_soil_probe_cost(p, n):
    """Three moisture probes, each with a curved response that warmth shifts, are calibrated."""
    total = 0.0
    for k in range(STEPS):
        moisture, temperature = 1 / (1 + math.exp(-n[5 * k])), n[5 * k + 1] + 0.5 * n[5 * k]
        for probe in range(3):
            measurement = moisture ** (0.6 + 0.5 * probe) * (1.4 - 0.3 * probe)
            measurement *= math.exp(0.06 * (probe + 1) * temperature + 0.08 * n[5 * k + 2 + probe])
            scale, power, shift = p[3 * probe : 3 * probe + 3]
            total += (
                min(scale * measurement**power * math.exp(-shift * temperature), 3.0) - moisture
            ) ** 2
    return 100 * total / STEPS


@njit
def compute_occupancy_cost(p, n):
    """Logistic regression of a room's occupancy on 13 sensors with correlated noise. Log loss."""
    total = 0.0
    for k in range(STEPS // 2):
        label, log_odds = 1.0 if n[15 * k] > 0.4 else -1.0, p[13]
        for sensor in range(13):
            signal = 0.5 * math.cos(0.7 * sensor) * label
            log_odds += p[sensor] * (signal + 0.8 * n[15 * k + 1] + n[15 * k + 2 + sensor])
        total += math.log1p(math.exp(-label * log_odds))
    return total / (STEPS // 2)


@njit
def compute_reservoir_cost(p, n):
    """An ARMAX(2, 1) forecast of the daily inflow to each of four reservoirs, given the rain."""
    total = 0.0
    for reservoir in range(4):
        ar1, ar2, rain_gain, ma1, intercept = p[5 * reservoir : 5 * reservoir + 5]
        today = yesterday = previous_noise = error = 0.0
        for k in range(STEPS):
            rain, noise = abs(n[5 * k]), (0.3 + 0.1 * reservoir) * n[5 * k + 1 + reservoir]
            flow = (1.1 - 0.2 * reservoir) * today - 0.3 * yesterday + (1 - 0.2 * reservoir) * rain
            flow += noise + 0.5 * previous_noise - 0.1 * reservoir
            error = flow - (
                ar1 * today + ar2 * yesterday + rain_gain * rain + ma1 * error + intercept
            )
            today, yesterday, previous_noise = flow, today, noise
            total += error * error
    return math.log(total / STEPS)


@njit
def compute_water_tank_cost(p, n):
    """A level sensor with false echoes. Two rejected measurements that agree indicate a refill."""
    level = estimate = rejected = total = 0.0
    for k in range(STEPS):
        level += 0.15 * n[4 * k] + (6.0 if n[4 * k + 1] > 1.8 else 0.0)
        z = level + (8.0 if n[4 * k + 2] > 1.2 else 0.6) * n[4 * k + 3]
        if abs(z - estimate) < p[1]:
            estimate += p[0] * (z - estimate)
        elif abs(z - rejected) < p[2]:
            estimate = (z + rejected) / 2
        else:
            rejected = z
        total += abs(estimate - level)
    return total / STEPS


@njit
def compute_pedometer_cost(p, n):
    """Count strides with a smoother and hysteresis. The cost is 1 unless the count is 5."""
    smooth, strides, armed, amplitude = 0.0, 0, True, math.exp(0.2 * n[0])
    for k in range(2 * STEPS):
        smooth += p[0] * (amplitude * math.sin(2 * math.pi * k / 16) + 0.8 * n[1 + k] - smooth)
        if armed and smooth > p[1]:
            strides, armed = strides + 1, False
        armed = armed or smooth < p[1] - p[2]
    return 0.0 if strides == 5 else 1.0


@njit
def compute_network_clock_cost(p, n):
    """A clock is steered over a network whose queues, and their size, are log-normal."""
    offset, rate, queue_scale, total = n[0], 0.1 * n[1], math.exp(0.7 * n[2]), 0.0
    for k in range(STEPS):
        offset += rate
        measured = offset + 0.4 * queue_scale * (math.exp(n[3 + 2 * k]) - math.exp(n[4 + 2 * k]))
        limited = p[2] * math.tanh(measured / p[2])
        offset, rate = offset - p[0] * limited, rate - p[1] * limited
        total += offset * offset
    return total / STEPS


@njit
def compute_wind_farm_cost(p, n):
    """Forecast next hour's power, the cube of a wind speed with a log-normal daily scale."""
    day, gust, smooth, total = math.exp(0.25 * n[0]), 0.0, 1.0, 0.0
    for k in range(STEPS):
        gust = 0.8 * gust + 0.12 * n[1 + 2 * k]
        wind = day * math.exp(gust)
        total += abs(wind**3 - p[1] * smooth ** p[2] - p[3]) ** 1.5
        smooth += p[0] * (wind * math.exp(0.15 * n[2 + 2 * k]) - smooth)
    return total / STEPS


@njit
def compute_dust_sensor_cost(p, n):
    """The minimum, mean, median or midrange of a window with outliers, smoothed and offset."""
    window, kind = round(p[0]), round(p[1])
    measurements, dust, estimate, total = np.zeros(STEPS), 0.0, 0.0, 0.0
    for k in range(STEPS):
        dust = 0.97 * dust + 0.2 * n[3 * k]
        spike = 6 * n[3 * k + 1] if abs(n[3 * k + 1]) > 1.5 else 0.0
        measurements[k] = dust + 0.5 + 0.5 * n[3 * k + 2] + spike
        sorted_window = np.sort(measurements[max(0, k + 1 - window) : k + 1])
        median = (
            sorted_window[len(sorted_window) // 2] + sorted_window[(len(sorted_window) - 1) // 2]
        ) / 2
        summary = (
            sorted_window[0],
            sorted_window.mean(),
            median,
            (sorted_window[0] + sorted_window[-1]) / 2,
        )[kind]
        estimate += p[2] * (summary - p[3] - estimate)
        total += abs(estimate - dust)
    return total / STEPS


PROBE_PARAMETERS = {
    "scale": make_log_parameter(1, 0.2, 5),
    "power": make_log_parameter(1, 0.3, 3),
    "shift": Parameter(-0.5, 0.5, 0),
}
RESERVOIR_PARAMETERS = {
    "ar1": Parameter(0, 2, 1),
    "ar2": Parameter(-1, 1, 0),
    "rain_gain": Parameter(0, 2, 0.5),
    "ma1": Parameter(-0.9, 0.9, 0),
    "intercept": Parameter(-1, 1, 0),
}
SMOOTH = {
    "oven probe": Case(
        compute_oven_probe_cost,
        2 * STEPS,
        {"smoothing": make_log_parameter(0.2, 0.02, 1), "lead": Parameter(0, 10, 0)},
    ),
    "washing machine, two minima": Case(
        compute_washing_machine_cost,
        2 * STEPS,
        {"small": Parameter(0, 10, 1), "large": Parameter(0, 10, 6)},
    ),
    "spirit level": Case(
        compute_spirit_level_cost,
        2 + 2 * STEPS,
        {
            "gain": make_log_parameter(0.02, 0.005, 1),
            "bias": make_log_parameter(1e-3, 1e-4, 0.3),
            "smoothing": Parameter(0.05, 1, 0.2),
        },
    ),
    "swing": Case(
        compute_swing_cost,
        2 * STEPS,
        {
            "q": make_log_parameter(0.1, 1e-5, 1),
            "r": make_log_parameter(0.1, 1e-4, 10),
            "stiffness": Parameter(0, 1, 0.5),
            "decay": Parameter(0.5, 1, 1),
        },
    ),
    "traffic": Case(
        compute_traffic_cost,
        4 * STEPS,
        {name: make_log_parameter(5, 0.01, 100) for name in ("q1", "q2", "r1", "r2")}
        | {"decay": Parameter(0, 1, 1), "coupling": Parameter(0, 1, 0)},
    ),
    "soil probes": Case(
        compute_soil_probe_cost,
        5 * STEPS,
        {f"{name}{k}": p for k in range(3) for name, p in PROBE_PARAMETERS.items()},
    ),
    "occupancy": Case(
        compute_occupancy_cost, 15 * STEPS // 2, {f"w{k}": Parameter(-2, 2, 0) for k in range(14)}
    ),
    "reservoirs": Case(
        compute_reservoir_cost,
        5 * STEPS,
        {f"{name}{k}": p for k in range(4) for name, p in RESERVOIR_PARAMETERS.items()},
    ),
}
NONSMOOTH_CASES = {
    "water tank, a hard gate": Case(
        compute_water_tank_cost,
        4 * STEPS,
        {
            "gain": make_log_parameter(0.5, 0.03, 1),
            "gate": make_log_parameter(20, 0.3, 30),
            "agreement": make_log_parameter(0.3, 0.1, 20),
        },
    ),
    "pedometer, 0 or 1": Case(
        compute_pedometer_cost,
        1 + 2 * STEPS,
        {
            "smoothing": make_log_parameter(0.6, 0.05, 1),
            "threshold": Parameter(-0.5, 1.5, 0.5),
            "hysteresis": Parameter(0, 2, 0.4),
        },
    ),
    "network clock, heavy tails": Case(
        compute_network_clock_cost,
        3 + 2 * STEPS,
        {
            "gain": make_log_parameter(0.7, 0.02, 1),
            "rate": make_log_parameter(0.1, 1e-3, 0.5),
            "limit": make_log_parameter(30, 0.1, 50),
        },
    ),
    "wind farm, heavy tails": Case(
        compute_wind_farm_cost,
        1 + 2 * STEPS,
        {
            "smoothing": Parameter(0.05, 1, 1),
            "scale": make_log_parameter(1, 0.2, 5),
            "power": Parameter(1, 4, 3),
            "floor": Parameter(-1, 1, 0),
        },
    ),
}
DUST_PARAMETERS = {
    "window": Parameter(1, 15, 8, integer=True),
    "kind": Choice([0, 1, 2, 3], 1),
    "smoothing": Parameter(0.05, 1, 1),
    "offset": Parameter(-2, 2, 0),
}
DISCRETE = {
    "dust sensor, a whole number and a choice": Case(
        compute_dust_sensor_cost, 3 * STEPS, DUST_PARAMETERS
    )
}
HELD_OUT_CASES = SMOOTH | NONSMOOTH_CASES | DISCRETE
