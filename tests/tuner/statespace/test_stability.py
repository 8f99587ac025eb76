"""The filter and the smoother against 500-digit arithmetic, where doubles would cancel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag, expm

from kftune import Covariance, KalmanProblem, kalman_filter, tune
from tests.support.high_precision import run_reference_filter
from tests.support.linear_models import draw_covariance, drop_measurements, simulate_linear_model


def build_seasonal_model(period, harmonic_count):
    angles = 2 * np.pi * np.arange(1, harmonic_count + 1) / period
    rotations = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles]
    F = block_diag([[1, 1], [0, 1]], *rotations)
    return (
        F,
        np.tile([1.0, 0], (1, harmonic_count + 1)),
        np.diag([0.01, 1e-6, *[1e-4] * len(F[2:])]),
    )


def assert_moments_match(estimates, states, covariances, tolerance, steps=slice(None)):
    """Errors are in standard deviations. The reference's diffuse variances are over 1e100."""
    states, covariances = states[steps], covariances[steps]
    variances = covariances.diagonal(0, 1, 2)
    is_finite = variances < 1e100
    assert np.array_equal(np.isfinite(estimates.covariances[steps].diagonal(0, 1, 2)), is_finite)
    std = np.sqrt(variances)
    assert np.abs((estimates.states[steps] - states) / std)[is_finite].max() < tolerance
    errors = (estimates.covariances[steps] - covariances) / std[:, None] / std[:, :, None]
    assert np.abs(errors)[is_finite[:, None] & is_finite[:, :, None]].max() < tolerance


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 4),
    m=st.integers(1, 3),
    prior_variance=st.sampled_from([None, None, 1, 1e8, 1e16]),
)
def test_random_models_in_units_from_1e_minus_9_to_1e9(seed, n, m, prior_variance):
    rng = np.random.default_rng(seed)
    F, H = 0.8 * np.linalg.qr(rng.normal(size=(n, n))).Q + 0.2 * np.eye(n), rng.normal(size=(m, n))
    Q, R = draw_covariance(rng, n), draw_covariance(rng, m)
    z = drop_measurements(simulate_linear_model(F, H, Q, R, 25, seed)[0], 0.3, seed)
    x_units, z_units = 10 ** rng.uniform(-9, 9, (n, 1)), 10 ** rng.uniform(-9, 9, (m, 1))
    model = {
        "F": x_units * F / x_units.T,
        "H": z_units * H / x_units.T,
        "Q": x_units * Q * x_units.T,
        "R": z_units * R * z_units.T,
    }
    if prior_variance:
        model |= {"x0": np.zeros(n), "P0": prior_variance * np.diag(x_units[:, 0] ** 2)}
    run, expected = (
        kalman_filter(z * z_units.T, **model),
        run_reference_filter(z * z_units.T, **model),
    )
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    assert_moments_match(run, *expected[1:3], 1e-7)
    assert_moments_match(run.smooth(), *expected[3:], 1e-7)


@pytest.mark.parametrize("prior_variance", [1e14, 1e20, 1e30])
def test_a_wide_prior_keeps_the_variance_of_three_sensors(prior_variance):
    z = np.random.default_rng(1).normal(7, 0.15, (30, 3))
    run = kalman_filter(z, F=1, H=np.ones((3, 1)), Q=0.01, R=0.02, x0=0, P0=prior_variance)
    assert run.covariances[0, 0, 0] == pytest.approx(0.02 / 3, rel=1e-12)


@pytest.mark.parametrize(("gap", "tolerance"), [(8 * 3600, 1e-6), (30 * 86400, 1e-2)])
def test_a_long_gap(gap, tolerance):
    times = np.arange(60) * 0.125 + np.repeat([0, 1, 2], 20) * gap
    z = np.random.default_rng(0).normal(0, 2, (60, 1))
    dt = np.diff(times, append=0)[:, None, None]
    powers = np.subtract.outer(range(3), range(3)).T
    F = np.triu(dt ** np.abs(powers) / [[1, 1, 2], [1, 1, 1], [1, 1, 1]])
    Q = 0.1 * dt ** (5 - np.add.outer(range(3), range(3))) / [[20, 8, 6], [8, 3, 2], [6, 2, 1]]
    expected = run_reference_filter(z, F, np.eye(3)[:1], Q, [[4]])
    run = kalman_filter(z, times=times, model="constant-acceleration", Q=0.1, R=4)
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=tolerance)
    assert_moments_match(run, *expected[1:3], tolerance)
    assert run.covariances[2:] == pytest.approx(expected.covariances[2:], rel=1e-8)
    assert_moments_match(run.smooth(), *expected[3:], tolerance)


@pytest.mark.parametrize(("period", "harmonic_count"), [(7, 3), (24, 3), (168, 3), (365.25, 2)])
def test_a_diffuse_trend_and_season(period, harmonic_count):
    """The first measurements barely separate the states, so only later steps are compared."""
    F, H, Q = build_seasonal_model(period, harmonic_count)
    z = simulate_linear_model(F, H, Q, 1, 40 + int(period / 2))[0] + 50
    run, expected = kalman_filter(z, F=F, H=H, Q=Q, R=1), run_reference_filter(z, F, H, Q, [[1]])
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert_moments_match(run, *expected[1:3], 1e-4, slice(-10, None))
    assert_moments_match(run.smooth(), *expected[3:], 1e-4)


@pytest.mark.parametrize("harmonic_count", [1, 2, 4])
@pytest.mark.parametrize("period", [12, 52, 365.25, 8766])
def test_a_trend_and_season_is_fitted(period, harmonic_count):
    F, H, Q = build_seasonal_model(period, harmonic_count)
    z = simulate_linear_model(F, H, Q, 1, 800)[0]
    best = tune(KalmanProblem(z, F=F, H=H, Q=Covariance(10 * Q, "scale"), R=5))
    assert best.converged
    assert best.parameters["R"].item() == pytest.approx(1, rel=0.2)
    assert best.log_likelihood >= kalman_filter(z, F=F, H=H, Q=Q, R=1).log_likelihood


def test_the_last_harmonic_of_an_even_period_has_an_unobservable_state():
    F, H, Q = build_seasonal_model(4, 2)
    z = simulate_linear_model(F, H, Q, 1, 2000)[0]
    full = kalman_filter(z, F=F, H=H, Q=Q, R=1)
    reduced = kalman_filter(z, F=F[:-1, :-1], H=H[:, :-1], Q=Q[:-1, :-1], R=1)
    assert full.log_likelihood == pytest.approx(reduced.log_likelihood, abs=1e-8)
    assert np.isinf(full.covariances[-1].diagonal()).tolist() == [False] * 5 + [True]


@pytest.mark.parametrize("rate", [0.005, 0.05, 0.2, 0.5, 2])
def test_a_stable_unobservable_mode_changes_nothing(rate):
    """Five rooms in a row exchange heat. Only their symmetric modes reach the middle one."""
    adjacency = np.eye(5, k=1) + np.eye(5, k=-1)
    F, H = expm(rate * (adjacency - np.diag(adjacency.sum(axis=1)))), np.eye(5)[[2]]
    z = simulate_linear_model(F, H, 0.01 * np.eye(5), 0.25, 2000)[0]
    modes = np.array([[1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 2**0.5, 0, 0]]) / 2**0.5
    full = kalman_filter(z, F=F, H=H, Q=0.01, R=0.25)
    reduced = kalman_filter(z, F=modes @ F @ modes.T, H=H @ modes.T, Q=0.01, R=0.25)
    assert full.log_likelihood == pytest.approx(reduced.log_likelihood, abs=1e-6)
    smoothed = full.smooth()
    assert smoothed.states[:, 2] == pytest.approx(reduced.smooth().states[:, 2], abs=1e-6)
    assert np.isinf(smoothed.covariances[0].diagonal()).tolist() == [True, True, False, True, True]
