"""Series and filters that the tests of the likelihood share."""

import math

import numpy as np
from scipy.optimize import minimize

from kftune import Covariance, Parameter
from tests.support.linear_models import simulate_constant_velocity, simulate_linear_model

SENSOR_R = np.array([[4, 1.2], [1.2, 1]])
PLANE, PLANE_STATES = simulate_constant_velocity([0.05, 0.2], SENSOR_R, 900)
LEVEL = simulate_linear_model(1, 1, 0.3, 2, 300)[0][:, 0]
CONSTANT_VELOCITY = {"model": "constant-velocity"}
FULL_COVARIANCE = Covariance(1, form="full")
VARIANCES = {"q": Parameter(1e-4, 1e3, 5, log=True), "r": Parameter(1e-4, 1e3, 0.1, log=True)}


def run_level_filter(z, q, r):
    """Return the residuals and variances of a local level filter in plain Python."""
    x, P, steps = 0.0, 100.0, []
    for measurement in z:
        steps.append((measurement - x, P + r))
        if not math.isnan(measurement):
            x, P = x + P / (P + r) * (measurement - x), P * r / (P + r)
        P += q
    return np.transpose(steps)


def maximize_by_simplex(log_likelihood, start):
    """Maximize by Nelder-Mead, which shares no code with Fisher scoring."""
    options = {"xatol": 1e-6, "fatol": 1e-9}
    result = minimize(
        lambda x: -log_likelihood(*np.exp(x)), np.log(start), method="Nelder-Mead", options=options
    )
    return np.exp(result.x)
