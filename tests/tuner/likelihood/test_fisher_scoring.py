"""Fisher scoring converges from badly scaled starts."""

import itertools

import numpy as np
import pytest

from kftune import Covariance, KalmanProblem, tune
from tests.support.likelihood_problems import CONSTANT_VELOCITY, PLANE, SENSOR_R


@pytest.mark.parametrize(("q", "r"), list(itertools.product([1e-6, 1e6], repeat=2)))
def test_distant_start_with_mixed_units_and_large_offset(q, r):
    units = np.array([1e-2, 1e3])
    near = tune(KalmanProblem(PLANE, Q=0.1, R=Covariance(SENSOR_R, "full"), **CONSTANT_VELOCITY))
    guess = {"Q": q * units**2, "R": Covariance(r * units**2, "full")}
    far = tune(KalmanProblem(PLANE * units + 6e6, **guess, **CONSTANT_VELOCITY))
    assert far.converged
    for name, value in near.parameters.items():
        assert far.parameters[name] / np.outer(units, units) == pytest.approx(value, rel=2e-3)
        for expected, actual in zip(near.parameter_ci[name], far.parameter_ci[name], strict=True):
            assert actual / np.outer(units, units) == pytest.approx(expected, rel=1e-2)


def test_times_in_nanoseconds_converge_from_unit_baseline():
    model = {"model": "constant-acceleration", "Q": 1, "R": 1}
    best = tune(KalmanProblem(PLANE, times=1e9 * np.arange(900), **model))
    expected = tune(KalmanProblem(PLANE, **model)).parameters["Q"]
    assert best.parameters["Q"] * 1e45 == pytest.approx(expected, rel=1e-2)
