"""Development problems for the frugal search: estimators, detectors and control rules."""

import math

import numpy as np
from numba import njit

from benchmarks.cases import Case, make_log_parameter
from tuner.space.parameters import Choice, Parameter

STEPS = 40


@njit
def compute_battery_cost(p, n):
    """A cell's charge, from a biased current and a noisy voltage, by a PI observer."""
    charge, bias = 0.8 + 0.05 * n[0], 0.004 * n[1]
    estimate, bias_estimate, total = 0.8, 0.0, 0.0
    for k in range(STEPS):
        discharge = 0.01 + 0.003 * n[2 + 2 * k]
        charge -= discharge
        estimate -= 0.01 + bias - bias_estimate
        y = math.tanh(charge) + 0.03 * n[3 + 2 * k] - math.tanh(estimate)
        estimate, bias_estimate = estimate + p[0] * y, bias_estimate + p[1] * y
        total += (100 * (estimate - charge)) ** 2
    return total / STEPS


@njit
def compute_altimeter_cost(p, n):
    """A balloon's height, from a barometer and an accelerometer with an offset. RMS error."""
    height = speed = h = v = offset = total = 0.0
    for k in range(STEPS):
        acceleration = 0.3 * math.sin(0.3 * k + n[0])
        height, speed = height + speed + acceleration / 2, speed + acceleration
        measured = acceleration + 0.1 * n[1] + 0.1 * n[2 + 2 * k] - offset
        h, v = h + v + measured / 2, v + measured
        y = height + 2 * n[3 + 2 * k] - h
        h, v, offset = h + p[0] * y, v + p[1] * y, offset - p[2] * y
        total += (h - height) ** 2
    return math.sqrt(total / STEPS)


@njit
def compute_demand_cost(p, n):
    """Quarterly demand, forecast by Holt and Winters' method with a damped trend."""
    level = trend = L = T = total = 0.0
    season, S = n[:4].copy(), np.zeros(4)
    for k in range(STEPS):
        trend = 0.85 * trend + 0.25 * n[4 + 3 * k]
        level += trend + 0.3 * n[5 + 3 * k]
        y = level + 1.5 * season[k % 4] + n[6 + 3 * k] - (L + p[3] * T + S[k % 4])
        L, T = L + p[3] * T + p[0] * y, p[3] * T + p[0] * p[1] * y
        S[k % 4] += (1 - p[0]) * p[2] * y
        total += y * y
    return total / STEPS


@njit
def compute_river_cost(p, n):
    """One river level and five gauges of different quality. The -log likelihood."""
    level = estimate = total = 0.0
    P = 1.0
    for k in range(STEPS):
        level = 0.8 * level + 0.6 * n[6 * k]
        estimate, P, product = p[6] * estimate, p[6] ** 2 * P + p[5], 1.0
        for gauge in range(5):
            y, S = level + 0.4 * 1.8**gauge * n[6 * k + 1 + gauge] - estimate, P + p[gauge]
            total, product = total + y * y / S, product * S
            estimate, P = estimate + P / S * y, P - P * P / S
        total += math.log(product)
    return 0.5 * total / STEPS


@njit
def compute_equalizer_cost(p, n):
    """A 12-tap equalizer for a telephone line, with a non-quadratic (pseudo-Huber) loss."""
    length = STEPS + 12
    received, total = np.zeros(length), 0.0
    for k in range(2, length):
        echoes = (0.7 + 0.1 * n[2 * length]) * n[k - 1] - 0.3 * n[k - 2]
        received[k] = n[k] + echoes + 0.25 * n[length + k]
    for k in range(12, length):
        error = -n[k - 4]
        for tap in range(12):
            error += p[tap] * received[k - tap]
        total += math.sqrt(0.25 + error * error)
    return total / STEPS


@njit
def compute_greenhouse_cost(p, n):
    """Five heated bays, each with its own noises, heat loss and heater. The -log likelihood."""
    total = 0.0
    for bay in range(5):
        q, r, decay, heater = p[4 * bay], p[4 * bay + 1], p[4 * bay + 2], p[4 * bay + 3]
        t = estimate = 0.0
        P = product = 1.0
        for k in range(STEPS // 2):
            index, heater_input = bay * STEPS + 2 * k, 1.0 if (k + bay) % 6 < 3 else -1.0
            t = (
                (0.9 - 0.08 * bay) * t
                + (0.4 + 0.2 * bay) * heater_input
                + 0.3 * 1.4**bay * n[index]
            )
            estimate, P = decay * estimate + heater * heater_input, decay * decay * P + q
            y, S = t + (0.4 + 0.15 * bay) * n[index + 1] - estimate, P + r
            total, product = total + y * y / S, product * S
            estimate, P = estimate + P / S * y, P - P * P / S
        total += math.log(product)
    return total / STEPS


@njit
def compute_pipe_echo_cost(p, n):
    """Cancel one of two echoes in a water pipe. The baseline is at the weaker, a local minimum."""
    total = 0.0
    for k in range(STEPS):
        t = 0.5 * k
        z = 0.8 * math.exp(-((t - 4 - 0.3 * n[0]) ** 2) / 2) + 0.3 * n[2 + k]
        z += 1.2 * math.exp(-((t - 15 - 0.3 * n[1]) ** 2) / 1.2)
        total += (z - p[1] * math.exp(-(((t - p[0]) / p[2]) ** 2))) ** 2
    return total / STEPS


@njit
def compute_cyclist_cost(p, n):
    """Positions with multipath outliers. A hard gate rejects them, and widens on each rejection."""
    x = v = ex = ev = total = 0.0
    gate = p[2]
    for k in range(STEPS):
        v += 0.25 * n[3 * k]
        x, ex = x + v, ex + ev
        y = x + (12.0 if n[3 * k + 1] > 1.0 else 1.0) * n[3 * k + 2] - ex
        if abs(y) < gate:
            ex, ev, gate = ex + p[0] * y, ev + p[1] * y, p[2]
        else:
            gate *= p[3]
        total += min(abs(ex - x), 10.0)
    return total / STEPS


@njit
def compute_leak_alarm_cost(p, n):
    """A CUSUM detector on a water meter. A false alarm or a missed detection costs 1."""
    mean_estimate = cusum = drift = 0.0
    for k in range(STEPS):
        drift += 0.1 * n[2 * k]
        y = drift + n[2 * k + 1] + (1.6 if k >= 32 else 0.0) - mean_estimate
        mean_estimate, cusum = mean_estimate + p[0] * y, max(0.0, cusum + y - p[1])
        if cusum > p[2]:
            return 1.0 if k < 32 else 0.0
    return 1.0


@njit
def compute_echo_canceller_cost(p, n):
    """A leaky normalized LMS echo canceller. Log-normal amplitude makes the cost heavy-tailed."""
    amplitude, first, second, previous, total = math.exp(0.7 * n[0]), 0.0, 0.0, 0.0, 0.0
    for k in range(STEPS):
        current, noise = amplitude * n[1 + 3 * k], 0.3 * n[2 + 3 * k] * math.exp(0.8 * n[3 + 3 * k])
        residual = (0.8 - first) * current + (-0.5 - second) * previous
        step = p[0] * (residual + noise) / (p[1] + current * current + previous * previous)
        first, second, previous = (
            p[2] * first + step * current,
            p[2] * second + step * previous,
            current,
        )
        total += residual * residual
    return total / STEPS


@njit
def compute_inventory_cost(p, n):
    """Inventory with log-normal demand and a day's lead time. Shortage costs 9 times surplus."""
    rate, forecast, stock, order, total = 0.0, 1.5, 4.0, 1.5, 0.0
    for k in range(STEPS):
        rate = 0.95 * rate + 0.2 * n[2 * k]
        demand = math.exp(rate + 0.8 * n[2 * k + 1])
        stock += order - demand
        total += stock if stock > 0 else -9 * stock
        forecast += p[0] * (demand - forecast)
        order = max(0.0, p[3] * (p[1] * forecast + p[2] - stock))
    return total / STEPS


@njit
def compute_conveyor_cost(p, n):
    """A conveyor scale: a window of clipped measurements, one of four shapes, and a lead term."""
    window, shape = round(p[0]), round(p[1])
    measurements, weight, previous, total = np.zeros(STEPS), 0.0, 0.0, 0.0
    slope = 0.0
    for k in range(STEPS):
        slope = 0.9 * slope + 0.06 * n[3 * k]
        weight += slope
        z = weight + (5.0 if n[3 * k + 1] > 1.3 else 1.0) * n[3 * k + 2]
        measurements[k] = previous + max(-p[2], min(p[2], z - previous))
        weighted_sum = weight_sum = 0.0
        for age in range(min(window, k + 1)):
            relative_age = age / window
            coefficient = (
                1.0,
                1.0 - 1.3 * relative_age,
                0.2 + relative_age * (1 - relative_age),
                1 / (1.0 + age),
            )[shape]
            weighted_sum, weight_sum = (
                weighted_sum + coefficient * measurements[k - age],
                weight_sum + coefficient,
            )
        total += (
            weighted_sum / weight_sum + p[3] * (weighted_sum / weight_sum - previous) - weight
        ) ** 2
        previous = weighted_sum / weight_sum
    return total / STEPS


BAY_PARAMETERS = {
    "q": make_log_parameter(1, 1e-2, 1e2),
    "r": make_log_parameter(1, 1e-2, 1e2),
    "decay": Parameter(0, 1, 1),
    "heater": Parameter(0, 2, 0.5),
}
ESTIMATORS = {
    "battery": Case(
        compute_battery_cost,
        2 + 2 * STEPS,
        {"gain": make_log_parameter(0.05, 0.01, 1.5), "bias": make_log_parameter(0.1, 1e-4, 0.3)},
    ),
    "altimeter": Case(
        compute_altimeter_cost,
        2 + 2 * STEPS,
        {
            "height": Parameter(0.05, 1, 0.8),
            "speed": make_log_parameter(0.3, 1e-3, 1),
            "offset": make_log_parameter(1e-4, 1e-5, 0.1),
        },
    ),
    "pipe echo, two minima": Case(
        compute_pipe_echo_cost,
        2 + STEPS,
        {
            "delay": Parameter(0, 20, 4),
            "size": Parameter(0, 2, 1),
            "width": make_log_parameter(1, 0.2, 5),
        },
    ),
    "demand": Case(
        compute_demand_cost,
        4 + 3 * STEPS,
        {name: Parameter(0.01, 1, 0.2) for name in ("level", "trend", "season")}
        | {"damping": Parameter(0.3, 1, 1)},
    ),
    "river": Case(
        compute_river_cost,
        6 * STEPS,
        {f"r{k}": make_log_parameter(1) for k in range(5)}
        | {"q": make_log_parameter(0.01), "decay": Parameter(0, 1, 1)},
    ),
    "equaliser": Case(
        compute_equalizer_cost,
        2 * STEPS + 25,
        {f"tap{k}": Parameter(-1.5, 1.5, float(k == 4)) for k in range(12)},
    ),
    "greenhouse": Case(
        compute_greenhouse_cost,
        5 * STEPS,
        {f"{name}{k}": p for k in range(5) for name, p in BAY_PARAMETERS.items()},
    ),
    "cyclist, a hard gate": Case(
        compute_cyclist_cost,
        3 * STEPS,
        {
            "alpha": Parameter(0.05, 1, 0.5),
            "beta": make_log_parameter(0.05, 0.01, 1),
            "gate": make_log_parameter(30, 0.5, 50),
            "widening": Parameter(1, 3, 1),
        },
    ),
    "leak alarm, 0 or 1": Case(
        compute_leak_alarm_cost,
        2 * STEPS,
        {
            "forgetting": make_log_parameter(0.2, 0.003, 0.5),
            "slack": Parameter(0, 2, 0.25),
            "threshold": make_log_parameter(3, 0.5, 20),
        },
    ),
    "hands-free, heavy tails": Case(
        compute_echo_canceller_cost,
        1 + 3 * STEPS,
        {
            "step": make_log_parameter(1, 0.01, 2),
            "floor": make_log_parameter(0.01),
            "leak": Parameter(0.8, 1, 0.95),
        },
    ),
    "pharmacy, heavy tails": Case(
        compute_inventory_cost,
        2 * STEPS,
        {
            "smoothing": make_log_parameter(0.5, 0.01, 1),
            "cover": Parameter(0, 6, 1),
            "safety_stock": Parameter(0, 10, 5),
            "order_gain": Parameter(0.2, 1.5, 0.5),
        },
    ),
    "scales, a whole number and a choice": Case(
        compute_conveyor_cost,
        3 * STEPS,
        {
            "window": Parameter(1, 20, 3, integer=True),
            "shape": Choice([0, 1, 2, 3], 0),
            "clip": make_log_parameter(20, 0.3, 30),
            "lead": Parameter(0, 4, 0),
        },
    ),
}
