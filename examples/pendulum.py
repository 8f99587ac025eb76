"""Fit an EKF's noise and two physical parameters: `kftune tune pendulum.py`.

A camera measures the horizontal position of a swinging bob, and loses a tenth of its frames. The
model is two plain functions, and the guesses for Q and R are the identity.
"""

import math

import numpy as np

from kftune import KalmanProblem, Parameter

STEPS, TIME_STEP = 5000, 0.04
GRAVITY = 9.81
TRUE_PARAMETERS = {"length": 1.4, "damping": 0.15}  # m and 1/s
TRUE_Q = np.array([1e-3, 0.1])  # Spectral densities of the angle's noise and the rate's.
TRUE_R = 0.03**2  # m²


def swing(x, dt, p):
    """Return the angle and its rate after one semi-implicit Euler step."""
    angle, rate = x
    rate -= dt * (GRAVITY / p["length"] * math.sin(angle) + p["damping"] * rate)
    return [angle + dt * rate, rate]


def measure_position(x, p):
    """Return the bob's horizontal position."""
    return p["length"] * math.sin(x[0])


def simulate_measurements(rng):
    """Return the camera's measurements, with NaN for a lost frame."""
    x, z = np.array([1.2, 0]), np.empty(STEPS)
    for step in range(STEPS):
        z[step] = measure_position(x, TRUE_PARAMETERS) + rng.normal(0, TRUE_R**0.5)
        x = swing(x, TIME_STEP, TRUE_PARAMETERS) + rng.normal(0, np.sqrt(TRUE_Q * TIME_STEP))
    return np.where(rng.random(STEPS) < 0.1, np.nan, z)


problem = KalmanProblem(
    simulate_measurements(np.random.default_rng(0)),
    times=TIME_STEP * np.arange(STEPS),
    f=swing,
    h=measure_position,
    x0=[1, 0],
    P0=0.1,
    Q=1,
    R=1,
    parameters={
        "length": Parameter(0.5, 3, baseline=1),
        "damping": Parameter(0, 1, baseline=0.5),
    },
    name="Pendulum",
)
