"""Development problems for the frugal search: textbook filters."""

import math

import numpy as np
from numba import njit

from benchmarks.cases import Case, make_log_parameter
from tuner.space.parameters import Choice, Parameter

STEPS = 50


@njit
def step_cv_filter(s, z, q, r, damping=1.0, gate=math.inf, q_position=0.0):
    """Step a constant-velocity filter on (x, v, Pxx, Pxv, Pvv), and return its -log likelihood."""
    x, v, a, b, c = s
    x, v = x + v, damping * v
    a, b, c = a + 2 * b + c + q / 3 + q_position, damping * (b + c) + q / 2, damping**2 * c + q
    y = z - x
    S = (a + r) * max(1.0, abs(y) / math.sqrt(a + r) / gate)  # Huber's weight, past the gate.
    posterior = x + a / S * y, v + b / S * y, a - a * a / S, b - a * b / S, c - b * b / S
    return posterior, 0.5 * (math.log(S) + y * y / S)


INITIAL_STATE = (0.0, 0.0, 10.0, 0.0, 1.0)


@njit
def compute_cv_likelihood_cost(p, n):
    x = v = total = 0.0
    s = INITIAL_STATE
    for k in range(STEPS):
        v += 0.3 * n[2 * k]
        x += v
        s, cost = step_cv_filter(s, x + 2 * n[2 * k + 1], p[0], p[1])
        total += cost
    return total / STEPS


@njit
def compute_damped_velocity_cost(p, n):
    x = v = total = 0.0
    s = INITIAL_STATE
    for k in range(STEPS):
        x, v = x + v, 0.8 * v + n[2 * k]
        noise_scale = 8.0 if n[2 * STEPS + k] > 1.5 else 1.0
        s, _ = step_cv_filter(s, x + noise_scale * n[2 * k + 1], p[0], p[1], p[2], p[3])
        total += (s[0] - x) ** 2
    return total / STEPS


@njit
def compute_three_channel_cost(p, n):
    total = 0.0
    for axis in range(3):
        x = v = 0.0
        s = INITIAL_STATE
        for k in range(STEPS):
            index = 2 * (axis * STEPS + k)
            v += 0.1 * 4**axis * n[index]
            x += v
            s, cost = step_cv_filter(
                s, x + 3 / 2**axis * n[index + 1], p[2 * axis], p[2 * axis + 1]
            )
            total += cost
    return total / STEPS


@njit
def compute_resonator_cost(frequency, gain, tones, n):
    """A fixed-gain tracker of one sinusoid, in a signal of several. Its mean squared residual."""
    c, s, total = 0.0, 0.0, 0.0
    turn = math.cos(frequency), math.sin(frequency)
    for k in range(STEPS):
        z = 0.7 * n[k]
        for j, (rate, amplitude) in enumerate(tones):
            z += amplitude * math.sin(rate * k + 3 * n[STEPS + j])
        c, s = turn[0] * c - turn[1] * s, turn[1] * c + turn[0] * s
        total += (z - c) ** 2
        c += gain * (z - c)
    return total / STEPS


@njit
def compute_hum_cost(p, n):
    return compute_resonator_cost(p[0], p[1], ((0.9, 1.0), (2.6, 1.25)), n)


@njit
def compute_local_level_cost(p, n):
    level = estimate = total = 0.0
    P = 5.0
    for k in range(STEPS):
        level += 0.4 * n[2 * k]
        P += p[0]
        y, S = level + 1.5 * n[2 * k + 1] - estimate, P + p[1]
        total += 0.5 * (math.log(S) + y * y / S)
        estimate, P = estimate + P / S * y, P - P * P / S
    return total / STEPS


@njit
def compute_alpha_beta_gamma_cost(p, n):
    """A fixed-gain filter on an elevator whose acceleration is an AR(1) process."""
    x = v = a = ex = ev = ea = total = 0.0
    for k in range(STEPS):
        a = 0.9 * a + 0.1 * n[2 * k]
        x, v = x + v + a / 2, v + a
        ex, ev = ex + ev + ea / 2, ev + ea
        y = x + n[2 * k + 1] - ex
        ex, ev, ea = ex + p[0] * y, ev + p[1] * y, ea + p[2] * y
        total += (ex - x) ** 2
    return math.sqrt(total / STEPS)


@njit
def compute_multipath_cost(p, n):
    """A pedestrian's positions, with one outlier in eight, filtered with Student's t weights."""
    x = v = total = 0.0
    s = INITIAL_STATE
    for k in range(STEPS):
        v += 0.2 * n[2 * k]
        x += v
        z = x + (25.0 if n[2 * STEPS + k] > 1.15 else 1.5) * n[2 * k + 1]
        nis = (z - s[0] - s[1]) ** 2 / (s[2] + 2 * s[3] + s[4] + p[1])
        s, _ = step_cv_filter(s, z, p[0], p[1] * (p[2] + nis) / (p[2] + 1))
        total += abs(s[0] - x)
    return total / STEPS


@njit
def compute_swell_cost(p, n):
    """Two wave trains pass a buoy. The baseline is at the weaker, a local minimum."""
    return compute_resonator_cost(p[0], p[1], ((0.5, 1.5), (1.7, 1.2)), n)


@njit
def compute_thermometer_cost(p, n):
    """A room's temperature, from a noisy sensor and a quiet one with a drifting bias."""
    t = bias = et = eb = total = 0.0
    a, b, c = 1.0, 0.0, 1.0
    for k in range(STEPS):
        t, bias = 0.9 * t + 0.5 * n[4 * k], bias + 0.15 * n[4 * k + 1]
        et, a, b, c = p[4] * et, p[4] ** 2 * a + p[0], p[4] * b, c + p[1]
        for h, z, r in ((0.0, t + n[4 * k + 2], p[2]), (1.0, t + bias + 0.3 * n[4 * k + 3], p[3])):
            u, w = a + h * b, b + h * c
            y, S = z - et - h * eb, u + h * w + r
            total += 0.5 * (math.log(S) + y * y / S)
            et, eb = et + u / S * y, eb + w / S * y
            a, b, c = a - u * u / S, b - u * w / S, c - w * w / S
    return total / STEPS


@njit
def compute_ferry_cost(p, n):
    """Along and across track, each with its own noises, drag and position jitter."""
    total = 0.0
    for axis, (drag, process_sigma, sigma) in enumerate(((0.95, 0.2, 3.0), (0.6, 0.8, 0.7))):
        x = v = 0.0
        s, (q, r, damping, jitter) = INITIAL_STATE, p[4 * axis : 4 * axis + 4]
        for k in range(STEPS):
            index = 3 * (axis * STEPS + k)
            x, v = x + v + 0.5 * n[index], drag * v + process_sigma * n[index + 1]
            s, cost = step_cv_filter(s, x + sigma * n[index + 2], q, r, damping, math.inf, jitter)
            total += cost
    return total / STEPS


@njit
def compute_wave_predictor_cost(p, n):
    """A 10-tap linear predictor of a buoy's heave. Adjacent lags are highly correlated."""
    heave, total = np.zeros(STEPS + 10), 0.0
    for k in range(2, STEPS + 10):
        heave[k] = 1.5 * heave[k - 1] - 0.75 * heave[k - 2] + 0.3 * n[k]
    heave += 0.3 * n[STEPS + 10 :]
    for k in range(10, STEPS + 10):
        error = heave[k]
        for lag in range(10):
            error -= p[lag] * heave[k - 1 - lag]
        total += error * error
    return math.sqrt(total / STEPS)


@njit
def compute_two_ferry_cost(p, n):
    return compute_ferry_cost(p[:8], n[: 6 * STEPS]) + compute_ferry_cost(
        p[8:], 0.5 * n[6 * STEPS :]
    )


@njit
def compute_gated_filter_cost(p, n):
    """A Kalman filter that rejects innovations beyond p[2] standard deviations."""
    x = v = total = 0.0
    s = INITIAL_STATE
    for k in range(STEPS):
        v += 0.3 * n[2 * k]
        x += v
        z = x + (15.0 if n[2 * STEPS + k] > 1.2 else 1.0) * n[2 * k + 1]
        is_outlier = (z - s[0] - s[1]) ** 2 > p[2] ** 2 * (s[2] + 2 * s[3] + s[4] + p[1])
        s, _ = step_cv_filter(s, z, p[0], 1e12 if is_outlier else p[1])
        total += min((s[0] - x) ** 2, 50.0)
    return total / STEPS


@njit
def compute_lane_keeping_cost(p, n):
    """The cost is 1 if the position error ever exceeds the lane's width, and otherwise 0."""
    x = v = 0.0
    s = INITIAL_STATE
    for k in range(STEPS):
        x, v = x + v, 0.8 * v + 0.5 * n[2 * k]
        s, _ = step_cv_filter(s, x + n[2 * k + 1], p[0], p[1], p[2])
        if abs(s[0] - x) > 2.1:
            return 1.0
    return 0.0


@njit
def compute_gust_cost(p, n):
    """A drone's height, on days whose wind and sensor noise are both log-normal."""
    x = v = total = 0.0
    s, wind, sensor_sigma = INITIAL_STATE, 0.3 * math.exp(0.8 * n[-1]), math.exp(0.6 * n[-2])
    for k in range(STEPS):
        x, v = x + v, 0.9 * v + wind * n[2 * k]
        s, _ = step_cv_filter(s, x + sensor_sigma * n[2 * k + 1], p[0], 1.0, p[1], p[2])
        total += (s[0] - x) ** 2
    return total / STEPS


@njit
def compute_logger_cost(p, n):
    """A logger averages p[2] measurements, and its filter has one of three damping values."""
    x = v = average = total = 0.0
    s, period, drag = INITIAL_STATE, round(p[2]), (0.5, 1.0, 0.9)[round(p[3])]
    for k in range(STEPS):
        x, v = x + v, 0.9 * v + 0.1 * n[2 * k]
        average += (x + 2 * n[2 * k + 1]) / period
        is_complete = (k + 1) % period == 0
        s, _ = step_cv_filter(s, average, p[0], 1.0 if is_complete else 1e12, drag)
        total += (s[0] + p[1] * s[1] - x) ** 2 + 3 * is_complete
        average *= not is_complete
    return total / STEPS


AXIS_PARAMETERS = {
    "q": make_log_parameter(1),
    "r": make_log_parameter(1),
    "damping": Parameter(0, 1, 1),
    "jitter": make_log_parameter(0.01),
}
FILTERS = {
    "likelihood": Case(
        compute_cv_likelihood_cost,
        2 * STEPS,
        {"q": make_log_parameter(10), "r": make_log_parameter(0.3)},
    ),
    "damped": Case(
        compute_damped_velocity_cost,
        3 * STEPS,
        {
            "q": make_log_parameter(0.1),
            "r": make_log_parameter(10),
            "damping": Parameter(0, 1, 1),
            "gate": Parameter(0.3, 10, 10, log=True),
        },
    ),
    "channels": Case(
        compute_three_channel_cost,
        6 * STEPS,
        {f"{n}{k}": make_log_parameter(1) for k in "xyz" for n in "qr"},
    ),
    "hum": Case(
        compute_hum_cost,
        STEPS + 2,
        {"f": Parameter(0.1, 3, 0.9), "gain": make_log_parameter(0.3, 0.01, 1)},
    ),
    "local level": Case(
        compute_local_level_cost,
        2 * STEPS,
        {"q": make_log_parameter(5), "r": make_log_parameter(0.5)},
    ),
    "swell, with two minima": Case(
        compute_swell_cost,
        STEPS + 2,
        {"frequency": Parameter(0.1, 3, 1.7), "gain": make_log_parameter(0.2, 0.01, 1)},
    ),
    "alpha-beta-gamma": Case(
        compute_alpha_beta_gamma_cost,
        2 * STEPS,
        {
            "alpha": Parameter(0.05, 1, 0.9),
            "beta": make_log_parameter(0.5, 1e-3, 1),
            "gamma": make_log_parameter(0.1, 1e-4, 0.3),
        },
    ),
    "multipath, with outliers": Case(
        compute_multipath_cost,
        3 * STEPS,
        {
            "q": make_log_parameter(1),
            "r": make_log_parameter(10),
            "freedom": make_log_parameter(100, 0.1, 100),
        },
    ),
    "two thermometers": Case(
        compute_thermometer_cost,
        4 * STEPS,
        {name: make_log_parameter(1) for name in ("q", "q_bias", "r1", "r2")}
        | {"decay": Parameter(0, 1, 1)},
    ),
    "ferry": Case(
        compute_ferry_cost,
        6 * STEPS,
        {f"{name}_{k}": p for k in ("along", "across") for name, p in AXIS_PARAMETERS.items()},
    ),
    "waves": Case(
        compute_wave_predictor_cost,
        2 * STEPS + 20,
        {f"w{k}": Parameter(-2, 2, float(not k)) for k in range(10)},
    ),
    "two ferries": Case(
        compute_two_ferry_cost,
        12 * STEPS,
        {f"{name}{k}": p for k in range(4) for name, p in AXIS_PARAMETERS.items()},
    ),
    "gated": Case(
        compute_gated_filter_cost,
        3 * STEPS,
        {
            "q": make_log_parameter(1),
            "r": make_log_parameter(5),
            "gate": make_log_parameter(9, 1, 10),
        },
    ),
    "in lane": Case(
        compute_lane_keeping_cost,
        2 * STEPS,
        {"q": make_log_parameter(10), "r": make_log_parameter(1), "damping": Parameter(0, 1, 1)},
    ),
    "gusts": Case(
        compute_gust_cost,
        2 * STEPS + 2,
        {
            "q": make_log_parameter(10),
            "damping": Parameter(0, 1, 1),
            "gate": make_log_parameter(1, 0.1, 10),
        },
    ),
    "logger": Case(
        compute_logger_cost,
        2 * STEPS,
        {
            "q": make_log_parameter(1, 1e-5, 10),
            "lead": Parameter(0, 8, 0),
            "every": Parameter(1, 12, 1, integer=True),
            "drag": Choice([0, 1, 2], 1),
        },
    ),
}
