"""The linear filter and `Innovations`, against statsmodels, FilterPy and a plain reference."""

import math
import subprocess
import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from statsmodels.tsa.statespace.mlemodel import MLEModel

from tests.support.linear_models import (
    CONSTANT_VELOCITY_F,
    discretize_van_loan,
    draw_covariance,
    drop_measurements,
    run_reference_filter,
    simulate_constant_velocity,
    simulate_linear_model,
)
from tuner.runtime.errors import InputError
from tuner.statespace import innovations
from tuner.statespace.filter import FilterRun, kalman_filter
from tuner.statespace.innovations import Innovations
from tuner.statespace.measurements import MAX_STEPS
from tuner.statespace.model import MAX_STATES
from tuner.statespace.system import FilterParameters

CORRELATED = np.array([[4, 1.5], [1.5, 1]])
PLANE = {"F": np.kron(np.eye(2), CONSTANT_VELOCITY_F), "H": np.eye(4)[::2]}


def draw_sparse_matrix(rng, *shape):
    return rng.normal(size=shape) * (rng.random(shape) < 0.7)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_random_models_match_the_reference_filter(seed, n, m, continuous):
    rng = np.random.default_rng(seed)
    square, H, B, u = (
        draw_sparse_matrix(rng, n, n) / n,
        draw_sparse_matrix(rng, m, n),
        draw_sparse_matrix(rng, n, 2),
        draw_sparse_matrix(rng, 30, 2),
    )
    Q, R, P0, x0 = (
        draw_covariance(rng, n),
        draw_covariance(rng, m),
        draw_covariance(rng, n),
        rng.normal(size=n),
    )
    z, gaps = (
        drop_measurements(rng.normal(size=(30, m)), 0.3, seed),
        rng.choice([0, 0.01, 0.4, 3], 30),
    )
    if continuous:
        square -= 0.5 * np.eye(n)
        model = {"A": square, "times": np.cumsum([7, *gaps[:-1]])}
        matrices = [discretize_van_loan(square, Q, B, dt) for dt in gaps]
    else:
        model, matrices = {"F": square}, [(square, Q, B)] * 30
    steps = [(F, noise, G @ inputs) for (F, noise, G), inputs in zip(matrices, u, strict=True)]
    total, states, covariances = run_reference_filter(z, steps, H, R, x0, P0)
    run = kalman_filter(z, H=H, Q=Q, R=R, B=B, u=u, x0=x0, P0=P0, **model)
    assert run.log_likelihood == pytest.approx(total, rel=1e-8)
    assert run.states == pytest.approx(states, rel=1e-6, abs=1e-7)
    assert run.covariances == pytest.approx(covariances, rel=1e-6, abs=1e-7)
    again = Innovations(run.residuals, run.residual_covariances)
    assert again.log_likelihood == pytest.approx(total, rel=1e-8)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("H", [PLANE["H"], [[1, 0, 1, 0], [2, 0, -1, 0.5]]])
def test_the_diffuse_start_matches_statsmodels(gaps, H):
    Q = np.diag([0.1, 0.02, 0.3, 0.01])
    z = drop_measurements(simulate_linear_model(PLANE["F"], H, Q, CORRELATED, 400)[0], gaps)
    peer = MLEModel(z, k_states=4, initialization="diffuse")
    peer["transition"], peer["design"], peer["selection"] = PLANE["F"], H, np.eye(4)
    peer["state_cov"], peer["obs_cov"] = Q, CORRELATED
    expected = peer.ssm.filter()
    run, start = kalman_filter(z, F=PLANE["F"], H=H, Q=Q, R=CORRELATED), expected.nobs_diffuse
    costs = next(run.iter_chunks([run])).compute_step_costs()[0]
    assert -costs[start:] == pytest.approx(expected.llf_obs[start:], abs=1e-7)
    assert run.states[start:] == pytest.approx(expected.filtered_state.T[start:], abs=1e-7)
    assert run.readings == np.isfinite(z).sum() - 4


def test_a_built_in_model_on_uneven_times_matches_filterpy():
    rng = np.random.default_rng(1)
    times, z = rng.exponential(size=60).cumsum(), rng.normal(size=(60, 2))
    peer, total = KalmanFilter(6, 2), 0
    peer.H, peer.R = np.eye(6)[::3], CORRELATED
    for dt, measurement in zip(np.diff(times, prepend=times[0]), z, strict=True):
        F = np.kron(np.eye(2), [[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]])
        peer.predict(F=F, Q=np.kron(np.diag([2, 0.5]), Q_continuous_white_noise(3, dt)))
        peer.update(measurement)
        total += peer.log_likelihood
    run = kalman_filter(
        z, times=times, model="constant-acceleration", Q=[2, 0.5], R=CORRELATED, x0=0, P0=1
    )
    assert run.log_likelihood == pytest.approx(total)
    assert run.states[-1] == pytest.approx(peer.x[:, 0])


def test_positions_in_the_millions_change_nothing():
    z = simulate_constant_velocity([1e-4, 1e-4], 1e-4 * CORRELATED, 200)[0]
    near, far = (
        kalman_filter(z + shift, model="constant-velocity", Q=1e-4, R=1e-4 * CORRELATED)
        for shift in (0, [6.4e6, -3e6])
    )
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-4)
    assert far.states[1:] - [6.4e6, 0, -3e6, 0] == pytest.approx(near.states[1:], abs=1e-7)


def test_two_sensors_of_one_level_share_its_start():
    run = kalman_filter([[1e6, 1e6 + 3]], F=1, H=[1, 1], Q=1, R=[1, 2])
    assert run.log_likelihood == pytest.approx(multivariate_normal(0, 3).logpdf(3))
    assert run.residuals[0] == pytest.approx([math.nan, 3], nan_ok=True)
    assert (run.states[0, 0], run.covariances[0, 0, 0]) == pytest.approx((1e6 + 1, 2 / 3))


def test_a_state_that_cannot_be_observed_stays_diffuse_and_changes_nothing():
    z = simulate_linear_model(1, 1, 0.1, 1, 100)[0]
    speed_only = kalman_filter(z, F=CONSTANT_VELOCITY_F, H=[0, 1], Q=[5, 0.1], R=1)
    assert speed_only.log_likelihood == pytest.approx(
        kalman_filter(z, model="level", Q=0.1, R=1).log_likelihood
    )
    assert np.isinf(speed_only.covariances[:, 0, 0]).all()
    assert np.isfinite(speed_only.covariances[:, 1, 1]).all()


def test_the_steady_state_is_left_at_a_gap_and_chunks_join(monkeypatch):
    z = simulate_constant_velocity([0.1, 0.1], CORRELATED, 900)[0]
    z[300, 0] = z[500:520] = z[600:, 1] = math.nan
    model = {"Q": 0.1 * np.eye(4), "R": CORRELATED, "x0": np.zeros(4), "P0": np.eye(4), **PLANE}
    steps = [(PLANE["F"], model["Q"], 0)] * 900
    total, states, covariances = run_reference_filter(
        z, steps, PLANE["H"], CORRELATED, np.zeros(4), np.eye(4)
    )
    unchunked = kalman_filter(z, **model)
    assert unchunked.log_likelihood == pytest.approx(total, rel=1e-11)
    assert unchunked.covariances == pytest.approx(covariances, rel=1e-9, abs=1e-9)
    assert unchunked.states == pytest.approx(states, abs=1e-8)
    monkeypatch.setattr(innovations, "CHUNK_ENTRIES", 1)
    assert np.array_equal(kalman_filter(z, **model).states, unchunked.states)


def test_a_candidates_results_do_not_depend_on_other_lanes():
    z = simulate_constant_velocity([0.1], 1, 600)[0]
    system = kalman_filter(z, model="constant-velocity", Q=1, R=1).system
    runs = [
        FilterRun(system, FilterParameters(np.eye(1) * q, np.eye(1)))
        for q in np.geomspace(1e-12, 100, 11)
    ]
    together = next(FilterRun.iter_chunks(runs)).compute_step_costs()
    apart = [kalman_filter(z, model="constant-velocity", Q=run.parameters.Q, R=1) for run in runs]
    assert np.array_equal(next(FilterRun.iter_chunks(apart)).compute_step_costs(), together)


SPRING = datetime(2024, 3, 30, 23, tzinfo=ZoneInfo("UTC"))
HOURS = np.array([0, 1, 3, 4, 9])


@pytest.mark.parametrize(
    "times",
    [
        1.7e9 + 3600 * HOURS,
        HOURS.astype("m8[h]"),
        np.datetime64("2024-01-01T00") + HOURS,
        [(SPRING + timedelta(hours=int(h))).astimezone(ZoneInfo("Europe/Paris")) for h in HOURS],
        (pd.Timestamp(SPRING) + pd.to_timedelta(HOURS, "h")).tz_convert("Europe/Paris"),
        pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(HOURS, "h")),
    ],
)
def test_dates_and_durations_are_seconds(times):
    result, expected = (
        kalman_filter([1, 3, 2, 5, 4], times=t, model="level", Q=1e-4, R=1).log_likelihood
        for t in (times, 3600 * HOURS)
    )
    assert result == pytest.approx(expected)


def test_every_way_of_marking_a_missing_measurement_is_equivalent():
    z = np.array([[1, 2], [math.nan, math.nan], [3, math.nan], [2, 5.0]])
    masked = np.ma.array(np.nan_to_num(z, nan=99), mask=np.isnan(z))
    ways = [masked, list(masked), pd.DataFrame(z).astype("Float64"), z[:, :, None]]
    ways.append([[1, 2], None, [3, None], np.array([[2], [5]])])
    expected = kalman_filter(z, model="level", Q=1, R=1).states
    for way in ways:
        assert np.array_equal(kalman_filter(way, model="level", Q=1, R=1).states, expected)


def test_a_run_keeps_its_own_copy():
    z, F, Q = np.array([1.0, 3.0, 2.0]), np.eye(1), np.eye(1)
    run = kalman_filter(z, F=F, H=F, Q=Q, R=Q)
    z[:], F[:], Q[:] = 0, 0, 0
    assert run.states[:, 0] == pytest.approx([1, 7 / 3, 17 / 8])


Z = np.arange(40.0).reshape(20, 2) ** 2
GOOD = {"z": Z, "Q": 1, "R": 1, **PLANE}
READY = {"F": None, "H": None, "model": "constant-velocity"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": Z.T}, "transposed"),
        ({"z": np.ones((2, 500)), **READY}, "transposed"),
        ({"z": Z[:, 0]}, "z has 1 channels, but H has a row for 2"),
        ({"z": []}, "a row for each step"),
        ({"z": [[1, 2], [3, math.inf]]}, r"z\[1, 1\] is inf"),
        ({"z": [[1, 2], [3, "lost"]]}, r"z\[1\] must be numbers"),
        ({"z": [[1, 2], [3, 4, 5]]}, r"z\[1\] has shape \(3,\)"),
        ({"z": pd.DataFrame({"t": pd.date_range("2024", periods=3), "x": 1})}, "must be numbers"),
        ({"z": Z * 1j}, "real numbers"),
        ({"z": range(MAX_STEPS + 1)}, "limit is 5,000,000"),
        ({"F": np.eye(MAX_STATES + 1)}, "61 states, and the limit is 60"),
        ({"F": np.ones((4, 3))}, "one square matrix"),
        ({"F": None}, "give one of F"),
        ({"A": np.eye(4)}, "not F and A"),
        ({"H": np.eye(3)[:2]}, "a column for each of F's 4 states"),
        ({"H": None}, "F needs H"),
        ({**READY, "model": "cv"}, "must be one of level, constant-velocity"),
        ({**READY, "Q": np.eye(4)}, "Q .* must be 2 x 2: a row for each channel"),
        ({"Q": np.eye(2)}, "Q .* must be 4 x 4: a row for each state"),
        ({"R": [[1, 2], [2, 1]]}, "R must be positive semidefinite"),
        ({"times": np.arange(20) ** 2}, "times are uneven"),
        ({**READY, "times": [0, 2, 1, *range(3, 20)]}, r"times\[2\] goes backwards, from 2 to 1"),
        ({**READY, "times": range(19)}, "one time for each of 20 steps"),
        ({**READY, "times": np.array(["2024", "NaT"] * 10, "M8[D]")}, r"times\[1\] is nan"),
        ({"B": np.ones(4)}, "both B and u"),
        ({"B": np.ones(4), "u": np.ones(19)}, "a row for each of 20 steps"),
        ({"B": np.ones((1, 4)), "u": np.ones(20)}, r"must be \(4, 1\)"),
        ({"x0": np.zeros(4)}, "x0 needs P0"),
        ({"x0": np.zeros(3), "P0": 1}, "each of the 4 states"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        kalman_filter(**GOOD | changes)


def test_a_filter_with_no_noise_fails_and_says_where():
    run = kalman_filter([1, 2, 3], model="level", Q=0, R=0)
    assert run.log_likelihood == -math.inf
    with pytest.raises(InputError, match="failed at step 1"):
        _ = run.states


def test_innovations_accept_ragged_and_masked_input():
    y, S = np.array([[1, -2], [math.nan, math.nan], [math.nan, 0.5]]), np.array([CORRELATED] * 3)
    expected = multivariate_normal(cov=CORRELATED).logpdf(y[0]) + multivariate_normal().logpdf(0.5)
    ways = [
        (y, S),
        (y, CORRELATED),
        ([y[0, :, None], None, y[2, :, None]], [CORRELATED, None, CORRELATED]),
        ([y[0], math.nan, [None, 0.5]], [CORRELATED, math.nan, [[math.nan] * 2, [math.nan, 1]]]),
        (np.ma.masked_invalid(y), iter(S)),
    ]
    for residuals, covariances in ways:
        assert Innovations(residuals, covariances).log_likelihood == pytest.approx(expected)
    scalars = Innovations([1, np.ma.masked, 2], [np.eye(1), None, 4 * np.eye(1)])
    assert scalars.log_likelihood == pytest.approx(Innovations([[1, 2]], [[1, 4]]).log_likelihood)


@pytest.mark.parametrize(
    ("residual", "variance"), [(math.inf, 1), (1e200, 1), (1, 0), (1, -1), (1, math.nan)]
)
def test_innovations_of_a_filter_that_failed_have_no_likelihood(residual, variance):
    assert Innovations([0.5, residual], [1, variance]).log_likelihood == -math.inf


def test_innovations_of_mismatched_shapes_are_rejected():
    with pytest.raises(InputError, match=r"3 steps of 2 channels, so it must be \(3, 2, 2\)"):
        Innovations(np.ones((3, 2)), np.ones((4, 2, 2)))


def test_innovations_need_no_numba():
    code = (
        "import sys; from tuner.statespace.innovations import Innovations; "
        "Innovations([1, 2], [1, 1]).diagnostics; sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
