"""Fitting the noise mixture of `robust=True`."""

import numpy as np
import pytest

from kftune import KalmanProblem, kalman_filter, tune
from tests.support.likelihood_problems import CONSTANT_VELOCITY, maximize_by_simplex
from tests.support.linear_models import simulate_constant_velocity


def simulate_outliers(fraction, std, channel_count=1, seed=10):
    """Return a series with Q = 0.04 and R = 4, to which outliers are added."""
    z = simulate_constant_velocity([0.04] * channel_count, 4 * np.eye(channel_count), 2000, seed)[0]
    rng = np.random.default_rng(seed + 100)
    return z + (rng.random(z.shape) < fraction) * rng.normal(0, std, z.shape)


def fit(z, robust=True):
    return tune(KalmanProblem(z, Q=1, R=1, robust=robust, **CONSTANT_VELOCITY))


def count_passes(result):
    """Return the simulations of both searches, over those of one pass."""
    return result.simulations / (len(result.space.names) + 1)


@pytest.mark.parametrize(("fraction", "std"), [(0.03, 10), (0.05, 30), (0.05, 300), (0.01, 1e4)])
def test_noise_is_recovered_in_few_passes(fraction, std):
    best = fit(simulate_outliers(fraction, std))
    assert best.converged and count_passes(best) < 30
    assert best.parameters["Q"].item() == pytest.approx(0.04, rel=0.25)
    assert best.parameters["R"].item() == pytest.approx(4, rel=0.1)
    assert best.parameters["outlier_scale"] == pytest.approx(np.hypot(1, std / 2), rel=0.4)


@pytest.mark.slow
def test_estimate_is_the_maximum_of_the_mixture_likelihood():
    z = simulate_outliers(0.05, 30)[:500]
    best = fit(z)

    def compute_likelihood(*values):
        parameters = dict(zip(best.parameters, values, strict=True))
        return kalman_filter(z, **CONSTANT_VELOCITY, **parameters).log_likelihood

    expected = maximize_by_simplex(compute_likelihood, [0.04, 4, 0.05, 15])
    assert np.hstack([np.ravel(v) for v in best.parameters.values()]) == pytest.approx(
        expected, 2e-3
    )


def test_channels_in_different_units_converge_from_unit_baseline():
    units = np.array([1e3, 1e-2])
    best = fit(simulate_outliers(0.03, 30, channel_count=2) * units)
    assert best.converged and count_passes(best) < 30
    assert best.parameters["R"].diagonal() / units**2 == pytest.approx([4, 4], rel=0.1)


@pytest.mark.parametrize("seed", range(10, 14))
def test_clean_data_give_the_gaussian_estimate_and_no_remark(seed):
    z = simulate_outliers(0, 0, seed=seed)
    best, expected = fit(z), fit(z, robust=False)
    for name in "QR":
        assert best.parameters[name] == pytest.approx(expected.parameters[name], rel=0.02)
    assert best.parameters["outlier_scale"] >= 4
    assert (best.converged, best.undetermined, best.on_bounds) == (True, {}, {})
    assert best.parameter_ci["outlier_fraction"][1] < 0.02


def test_inlier_noise_that_tends_to_zero_converges():
    """Only the outliers' variance is determined, so the maximum is at the end of a curved ridge."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(1000, 2)).cumsum(axis=0)
    z += (rng.random(z.shape) < 0.08) * rng.normal(0, 20, z.shape)
    best = tune(KalmanProblem(z, model="level", Q=1, R=1, robust=True))
    variances = best.parameters["R"].diagonal() * best.parameters["outlier_scale"] ** 2
    assert best.converged
    assert best.parameters["R"].max() < 0.1
    assert variances == pytest.approx([400, 400], rel=0.4)
