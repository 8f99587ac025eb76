"""The robust filter: its mixture update, its fit, and its recovery from jumps."""

import numpy as np
import pytest
from scipy.stats import norm

from kftune import InputError, KalmanProblem, kalman_filter, tune
from tests.support.linear_models import drop_measurements, simulate_constant_velocity

MODEL = {"model": "constant-velocity"}
TRUTH = {"Q": 0.04, "R": 4}
ROBUST = {"outlier_fraction": 0.03, "outlier_scale": 100, **TRUTH, **MODEL}
Z, STATES = simulate_constant_velocity([0.04], 4, 3000)


def add_outliers(z, fraction, std):
    rng = np.random.default_rng(1)
    is_outlier = rng.random(z.shape) < fraction
    return z + is_outlier * rng.normal(0, std, z.shape), is_outlier


def compute_rms_error(estimates):
    return np.sqrt(np.mean((estimates.states - STATES)[20:, 0] ** 2))


@pytest.mark.parametrize("z", [0.5, 7, 9, 60])
def test_one_update_has_the_moments_of_the_exact_mixture(z):
    P0 = np.array([[3, 1], [1, 2.0]])
    outliers = {"outlier_fraction": 0.1, "outlier_scale": 5}
    run = kalman_filter([z], F=np.eye(2), H=[1, 0.5], Q=1, R=2, x0=0, P0=P0, **outliers)
    Ph = P0 @ [1, 0.5]
    S = Ph @ [1, 0.5] + np.array([2, 50])
    densities = [0.9, 0.1] * norm.pdf(z, scale=np.sqrt(S))
    weights, means = densities / densities.sum(), np.outer(z / S, Ph)
    mean = weights @ means
    spread = (means - mean).T * weights @ (means - mean)
    assert run.log_likelihood == pytest.approx(np.log(densities.sum()))
    assert run.outlier_probabilities.item() == pytest.approx(weights[1])
    assert run.states[0] == pytest.approx(mean)
    assert run.covariances[0] == pytest.approx(P0 - weights @ (1 / S) * np.outer(Ph, Ph) + spread)


@pytest.mark.parametrize("std", [10, 300])
def test_a_fit_recovers_the_noise_and_lists_the_outliers(std):
    z, is_outlier = add_outliers(Z, 0.05, std)
    problem = KalmanProblem(z, Q=1, R=1, robust=True, **MODEL)
    best = tune(problem)
    for name, value in TRUTH.items():
        assert best.parameter_ci[name][0] < value < best.parameter_ci[name][1] < 1.6 * value
    run = problem.run_filter(best.parameters)
    assert np.array_equal(run.states, kalman_filter(z, **MODEL, **best.parameters).states)
    oracle = kalman_filter(np.where(is_outlier, np.nan, z), **TRUTH, **MODEL)
    assert compute_rms_error(run) < 1.1 * compute_rms_error(oracle)
    assert compute_rms_error(run.smooth()) < 1.1 * compute_rms_error(oracle.smooth())
    listed = {outlier.step for outlier in best.diagnostics.outliers}
    assert listed >= set(np.flatnonzero(np.abs(z - Z) > 16))
    assert len(listed - set(np.flatnonzero(is_outlier))) < 0.2 * len(listed)
    assert best.diagnostics.consistent and best.diagnostics.outlier_count == len(listed)


def test_clean_data_gives_the_gaussian_fit():
    robust, gaussian = (
        tune(KalmanProblem(Z, Q=1, R=1, robust=one, **MODEL)) for one in (True, False)
    )
    for name, value in gaussian.parameters.items():
        assert robust.parameters[name] == pytest.approx(value, rel=0.01)
    assert robust.diagnostics.outliers == []


@pytest.mark.parametrize("step", [0, 1, 2])
def test_an_outlier_among_the_first_measurements(step):
    z = Z[:200].copy()
    z[step] += 400
    run = kalman_filter(z, **ROBUST)
    assert np.flatnonzero(run.outlier_probabilities > 0.5).tolist() == [step]
    assert np.abs(run.states - STATES[:200])[10:, 0].max() < 8
    assert np.abs(run.smooth().states - STATES[:200])[:, 0].max() < 5


@pytest.mark.parametrize("model", ["level", "constant-velocity"])
@pytest.mark.parametrize("size", [40, 1e5])
def test_a_real_jump_is_followed(model, size):
    level = np.repeat([0, size], 100)
    z = drop_measurements(level + np.random.default_rng(0).normal(0, 2, 200), 0.1)
    run = kalman_filter(z, **ROBUST | {"model": model, "Q": 1e-3})
    assert np.abs(run.states[:, 0] - level)[106:].max() < 8
    assert np.abs(run.smooth().states[:, 0] - level)[~np.isnan(z)].max() < 4
    assert not (run.outlier_probabilities > 0.5).any()


def test_an_outlier_does_not_reach_a_correlated_channel():
    R = [[4, 1.8], [1.8, 1]]
    z = simulate_constant_velocity([0.04, 0.04], R, 200)[0]
    missing = z.copy()
    z[100, 0], missing[100, 0] = z[100, 0] + 200, np.nan
    run, expected = (kalman_filter(one, **ROBUST | {"R": R}) for one in (z, missing))
    assert np.argwhere(run.outlier_probabilities > 0.5).tolist() == [[100, 0]]
    assert run.states == pytest.approx(expected.states, abs=0.05)


def test_a_failed_kurtosis_test_names_the_worst_steps_and_the_option():
    recordings = [part.copy() for part in np.split(Z, 3)]
    recordings[1][123] += 50
    diagnostics = tune(KalmanProblem(recordings=recordings, Q=1, R=1, **MODEL)).diagnostics
    worst = diagnostics.channels[0].worst_steps[0]
    assert (worst.recording, worst.step) == (1, 123)
    assert "steps 123 of recording 1" in diagnostics.conclusion
    assert "robust=True" in diagnostics.conclusion


@pytest.mark.parametrize(
    "changes", [{"outlier_fraction": 1}, {"outlier_scale": 0.5}, {"robust": False}]
)
def test_invalid_outlier_parameters_are_named(changes):
    with pytest.raises(InputError, match="outlier_"):
        kalman_filter(Z, **ROBUST | changes)
