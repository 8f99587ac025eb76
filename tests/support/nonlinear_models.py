"""Civil textbook models with f and h, and series simulated from them."""

import math
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kftune import KalmanProblem, Parameter, kalman_filter


class Model(NamedTuple):
    """A model with its true variances and parameters. `bounds` has each parameter's range."""

    f: Callable
    h: Callable
    x0: list
    P0: list
    Q: list
    R: list
    time_step: float
    angles: dict | None = None
    p: dict | None = None
    bounds: dict | None = None

    def simulate(self, step_count, seed):
        """Return the true states and the measurements."""
        rng, n, m = np.random.default_rng(seed), len(self.Q), len(self.R)
        states = np.empty((step_count, n))
        x = self.x0 + np.sqrt(self.P0) * rng.normal(size=n)
        noise = np.sqrt(np.multiply(self.Q, self.time_step)) * rng.normal(size=states.shape)
        for step in range(step_count):
            states[step] = x
            x = self._call(self.f, x, self.time_step) + noise[step]
        z = np.array([self._call(self.h, x) for x in states]).reshape(step_count, m)
        z += np.sqrt(self.R) * rng.normal(size=z.shape)
        for channel, period in (self.angles or {}).items():
            z[:, channel] = (z[:, channel] + period / 2) % period - period / 2
        return states, z

    def get_arguments(self, z):
        """Return the keyword arguments that describe the model, apart from what is fitted."""
        times = self.time_step * np.arange(len(z))
        model = {"f": self.f, "h": self.h, "x0": self.x0, "P0": np.diag(self.P0)}
        return {**model, "times": times, "angles": self.angles}

    def run_true_filter(self, z, **arguments):
        noise = {"Q": np.diag(self.Q), "R": np.diag(self.R), "parameters": self.p}
        return kalman_filter(z, **{**self.get_arguments(z), **noise, **arguments})

    def create_problem(self, z, **arguments):
        """Return the problem from Q = I, R = I and the middle of each parameter's range."""
        bounds = (self.bounds or {}).items()
        parameters = {name: Parameter(low, high, (low + high) / 2) for name, (low, high) in bounds}
        guess = {"Q": 1, "R": 1, "parameters": parameters or None}
        return KalmanProblem(z, **{**self.get_arguments(z), **guess, **arguments})

    def check_coverage(self, best):
        """Return whether each confidence interval of a `TuneResult` has the true value."""
        is_covered = []
        for name, true in {"Q": self.Q, "R": self.R, **(self.p or {})}.items():
            low, high = (np.atleast_2d(bound).diagonal() for bound in best.parameter_ci[name])
            is_covered += ((low <= true) & (true <= high)).tolist()
        return is_covered

    def _call(self, function, *arguments):
        return function(
            *arguments, **({"p": self.p} if "p" in function.__code__.co_varnames else {})
        )


def move_car(x, dt):
    """Constant turn rate and speed."""
    east, north, heading, speed, turn_rate = x
    turned = heading + turn_rate * dt
    if abs(turn_rate) < 1e-4:
        east += speed * dt * math.cos((heading + turned) / 2)
        north += speed * dt * math.sin((heading + turned) / 2)
    else:
        east += speed / turn_rate * (math.sin(turned) - math.sin(heading))
        north += speed / turn_rate * (math.cos(heading) - math.cos(turned))
    return np.array([east, north, turned, speed, turn_rate])


def swing_pendulum(x, dt):
    rate = x[1] - dt * (9.81 * math.sin(x[0]) + 0.2 * x[1])
    return [x[0] + dt * rate, rate]


def drive_oscillator(x, dt, p):
    """Van der Pol."""
    return [x[0] + dt * x[1], x[1] + dt * (p["mu"] * (1 - x[0] ** 2) * x[1] - x[0])]


def step_runge_kutta(compute_rates, x, dt):
    k1 = compute_rates(x)
    k2 = compute_rates(x + dt / 2 * k1)
    k3 = compute_rates(x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + compute_rates(x + dt * k3))


def compute_lorenz_rates(x):
    return np.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def move_robot(x, dt):
    """A unicycle on a circle."""
    return [x[0] + dt * math.cos(x[2]), x[1] + dt * math.sin(x[2]), x[2] + 0.2 * dt]


def observe_landmark(x):
    east, north = 20 - x[0], 15 - x[1]
    return [
        math.hypot(east, north),
        math.atan2(north, east) - x[2],
        math.hypot(x[0] + 25, x[1] - 30),
    ]


def compute_population_rates(x):
    """Lotka-Volterra with a carrying capacity, in the logarithms of the populations."""
    prey, predators = np.exp(x)
    return np.array([1 - 0.01 * prey - 0.2 * predators, 0.05 * prey - 0.5])


def drain_tanks(x, dt):
    """Two tanks in series, by Torricelli's law."""
    flows = 0.5 * np.sqrt(np.maximum(x, 0))
    return x + dt * np.array([1 - flows[0], flows[0] - flows[1]])


def react(x, dt):
    """An exothermic stirred-tank reactor: concentration and temperature."""
    rate = 7.2e10 * math.exp(-8750 / x[1]) * x[0]
    heating = 350 - x[1] + 209 * rate + 2.09 * (295 - x[1])
    return [x[0] + dt * (1 - x[0] - rate), x[1] + dt * heating]


def turn_motor(x, dt):
    """A two-phase synchronous motor in its rotor's frame: two currents, speed and load angle."""
    d, q, speed, angle = x
    return x + dt * np.array(
        [
            -20 * d + speed * q + 30 * math.sin(angle),
            -20 * q - speed * d - 2 * speed + 30 * math.cos(angle),
            40 * q - 0.5 * speed,
            speed - 6,
        ]
    )


def move_ship(x, dt):
    return [x[0] + dt * x[2], x[1] + dt * x[3], x[2] * (1 - 0.02 * dt), x[3] * (1 - 0.02 * dt)]


def bend_spring(x, dt, p):
    """Duffing."""
    rate = x[1] - dt * (p["damping"] * x[1] + x[0] + p["hardening"] * x[0] ** 3)
    return [x[0] + dt * rate, rate]


# The search was developed on these.
DEVELOPMENT_MODELS = {
    "car": Model(
        move_car,
        lambda x: [x[0], x[1], x[3], x[4]],
        x0=[0, 0, 0.5, 10, 0.05],
        P0=[4, 4, 0.1, 1, 0.01],
        Q=[0.5, 0.5, 1e-3, 0.1, 1e-3],
        R=[4, 4, 0.1, 1e-3],
        time_step=0.1,
    ),
    "pendulum": Model(
        swing_pendulum, lambda x: math.sin(x[0]), [1.2, 0], [0.1, 0.1], [1e-3, 0.1], [0.01], 0.05
    ),
    "robot": Model(
        move_robot,
        observe_landmark,
        [0, 0, 0],
        [1, 1, 0.1],
        [0.01, 0.01, 1e-3],
        [0.09, 1e-3, 0.09],
        0.1,
        {1: math.tau},
    ),
}
HELD_OUT_MODELS = {
    "Van der Pol": Model(
        drive_oscillator,
        lambda x: x[0],
        [2, 0],
        [0.1, 0.1],
        [0.01, 0.05],
        [0.04],
        0.05,
        p={"mu": 1.0},
        bounds={"mu": (0, 5)},
    ),
    "Lorenz": Model(
        lambda x, dt: step_runge_kutta(compute_lorenz_rates, x, dt),
        lambda x: x[[0, 2]],
        [1, 1, 25],
        [1, 1, 1],
        [2, 2, 2],
        [0.5, 2],
        0.02,
    ),
    "predators and prey": Model(
        lambda x, dt: step_runge_kutta(compute_population_rates, x, dt),
        lambda x: np.exp(x),
        [3, 1.5],
        [0.05, 0.05],
        [0.01, 0.005],
        [1, 0.1],
        0.1,
    ),
    "two tanks": Model(
        drain_tanks, lambda x: x, [2, 1], [0.1, 0.1], [0.01, 0.002], [4e-3, 1e-3], 0.5
    ),
    "reactor": Model(react, lambda x: x, [0.9, 320], [1e-3, 4], [1e-4, 1], [1e-4, 0.25], 0.02),
    "motor": Model(
        turn_motor,
        lambda x: x[:2],
        [0, 0, 6, -1],
        [0.1, 0.1, 0.1, 0.1],
        [0.1, 0.1, 1, 0.01],
        [0.01, 0.01],
        0.005,
    ),
    "harbour radar": Model(
        move_ship,
        lambda x: [math.hypot(x[0], x[1]), math.atan2(x[1], x[0])],
        [-3000, 500, 3, -2],
        [100, 100, 1, 1],
        [1, 1, 0.05, 0.05],
        [25, 1e-5],
        2.0,
        {1: math.tau},
    ),
    "Duffing": Model(
        bend_spring,
        lambda x: x[0],
        [1, 0],
        [0.1, 0.1],
        [1e-3, 0.3],
        [0.01],
        0.1,
        p={"damping": 0.3, "hardening": 1.0},
        bounds={"damping": (0, 2), "hardening": (0, 5)},
    ),
}


def run_in_python(function):
    """Return `function` in a form that cannot be traced."""
    if function.__code__.co_argcount == 1:
        return lambda x: function(np.array(array("d", x)))
    return lambda x, dt: function(np.array(array("d", x)), dt)
