"""The filter, the smoother and forecasts against statsmodels, with every kind of model input."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.tsa.statespace.initialization import Initialization
from statsmodels.tsa.statespace.mlemodel import MLEModel

from kftune import InputError, KalmanProblem, kalman_filter, tune
from tests.support.linear_models import (
    CONSTANT_VELOCITY_F,
    draw_covariance,
    drop_measurements,
    simulate_constant_velocity,
    simulate_linear_model,
)
from tuner.statespace import smoother

STEP_COUNT, HORIZON = 60, 4


def match_closely(values):
    return pytest.approx(values, rel=1e-8, abs=1e-8)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.OutputWarning")
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 4),
    m=st.integers(1, 3),
    varying=st.sets(st.sampled_from(["F", "H", "B", "measurement_std"])),
    diffuse_fraction=st.sampled_from([0, 0.5, 1]),
    missing_fraction=st.sampled_from([0, 0.3]),
)
def test_random_models_agree_with_statsmodels(
    seed, n, m, varying, diffuse_fraction, missing_fraction
):
    rng, total = np.random.default_rng(seed), STEP_COUNT + HORIZON
    arrays = {
        "F": 0.9 * np.linalg.qr(rng.normal(size=(total, n, n))).Q + 0.05 * np.eye(n),
        "H": rng.normal(size=(total, m, n)),
        "B": rng.normal(size=(total, n, 2)),
        "measurement_std": rng.uniform(0.5, 2, (total, m)),
        "u": rng.normal(size=(total, 2)),
    }
    for name, values in arrays.items():
        values[: total if name not in {*varying, "u"} else 40] = values[0]  # Steady, then not.
    Q, R, x0 = draw_covariance(rng, n), draw_covariance(rng, m), rng.normal(size=n)
    z, q = (
        drop_measurements(rng.normal(size=(total, m)), missing_fraction, seed),
        int(diffuse_fraction * n),
    )
    z[STEP_COUNT:] = np.nan
    P0, initialization = np.diag(np.full(n, np.inf)), Initialization(n)
    if q:
        initialization.set((0, q), "diffuse")
    if q < n:
        P0[q:, q:] = draw_covariance(rng, n - q)
        initialization.set((q, n), "known", constant=x0[q:], stationary_cov=P0[q:, q:])

    std = arrays["measurement_std"]
    peer = MLEModel(z, k_states=n, initialization=initialization, filter_univariate=False)
    peer["selection"], peer["state_cov"] = np.eye(n), Q
    peer["state_intercept"] = np.matvec(arrays["B"], arrays["u"]).T
    matrices = arrays["F"], arrays["H"], std[:, None] * R * std[:, :, None]
    for name, values in zip(("transition", "design", "obs_cov"), matrices, strict=True):
        peer[name] = values.transpose(1, 2, 0)
    expected = peer.ssm.smooth()

    past = {name: values[:STEP_COUNT] for name, values in arrays.items()}
    past |= {name: arrays[name][0] for name in {"F", "H", "B"} - varying}
    run = kalman_filter(z[:STEP_COUNT], Q=Q, R=R, x0=x0, P0=P0, **past)
    steps, future = slice(expected.nobs_diffuse, STEP_COUNT), slice(STEP_COUNT, None)
    assert run.log_likelihood == match_closely(expected.llf + q * np.log(2 * np.pi) / 2)
    assert run.states[steps] == match_closely(expected.filtered_state.T[steps])
    assert run.covariances[steps] == match_closely(expected.filtered_state_cov.T[steps])
    smoothed = run.smooth()
    assert smoothed.states == match_closely(expected.smoothed_state.T[:STEP_COUNT])
    # statsmodels' own diffuse smoother loses digits. test_stability.py covers those steps.
    assert smoothed.covariances[steps] == match_closely(expected.smoothed_state_cov.T[steps])
    forecast = run.forecast(HORIZON, **{name: arrays[name][future] for name in {*varying, "u"}})
    assert forecast.states == match_closely(expected.filtered_state.T[future])
    assert forecast.covariances == match_closely(expected.filtered_state_cov.T[future])
    assert forecast.measurements == match_closely(expected.forecasts.T[future])
    assert forecast.measurement_covariances == match_closely(expected.forecasts_error_cov.T[future])


def test_chunks_join_through_a_long_diffuse_start(monkeypatch):
    z = simulate_constant_velocity([0.1, 0.2], [[4, 1], [1, 1]], 400)[0]
    z[:150, 1] = np.nan
    unchunked = kalman_filter(z, model="constant-velocity", Q=0.1, R=[[4, 1], [1, 1]]).smooth()
    expected = unchunked.states, unchunked.covariances
    monkeypatch.setattr(smoother, "CHUNK_ENTRIES", 1)
    chunked = kalman_filter(z, model="constant-velocity", Q=0.1, R=[[4, 1], [1, 1]]).smooth()
    assert chunked.states == match_closely(expected[0])
    assert chunked.covariances == match_closely(expected[1])
    assert np.isfinite(chunked.covariances).all()


def test_without_process_noise_the_smoother_is_least_squares():
    times = np.random.default_rng(0).uniform(0, 10, 50).cumsum()
    z = 3 + 0.5 * times + np.random.default_rng(1).normal(size=50)
    run = kalman_filter(z, times=times, model="constant-velocity", Q=0, R=1)
    line, covariance = np.polyfit(times - times[0], z, 1, cov="unscaled")
    assert run.smooth().states[:, 0] == match_closely(np.polyval(line, times - times[0]))
    assert run.smooth().covariances[0] == match_closely(covariance[::-1, ::-1])
    future = times[-1] + np.array([1, 50])
    assert run.forecast(times=future).measurements[:, 0] == match_closely(
        np.polyval(line, future - times[0])
    )


def test_a_moving_average_without_measurement_noise():
    """Its predicted covariance becomes singular, where the RTS gain does not exist."""
    F, Q, shocks = (
        [[0, 1], [0, 0]],
        np.outer([1, 0.5], [1, 0.5]),
        np.random.default_rng(0).normal(size=201),
    )
    z = shocks[1:] + 0.5 * shocks[:-1]
    smoothed = kalman_filter(
        z, F=F, H=[1, 0], Q=Q, R=0, x0=0, P0=[[1.25, 0.5], [0.5, 0.25]]
    ).smooth()
    M = np.eye(200, 201, 1) + 0.5 * np.eye(200, 201)
    assert smoothed.states == match_closely(np.c_[z, 0.5 * (np.linalg.pinv(M) @ z)[1:]])


def test_frames_have_the_index_of_the_input():
    days = pd.date_range("2024-03-28", periods=30, freq="12h", tz="Europe/Paris")
    z = pd.Series(
        simulate_linear_model(CONSTANT_VELOCITY_F, [1, 0], 0.1 * np.eye(2), 1, 30)[0][:, 0],
        days,
        name="depth",
    )
    for times in None, days:
        run = kalman_filter(z, times=times, model="constant-velocity", Q=1e-9, R=1)
        for estimates in run, run.smooth():
            frame = estimates.frame()
            assert list(frame) == ["depth", "depth_std", "depth_velocity", "depth_velocity_std"]
            assert frame.index.equals(days)
            assert frame["depth_velocity"].to_numpy() == match_closely(estimates.states[:, 1])
            assert frame["depth_std"].to_numpy() ** 2 == match_closely(
                estimates.covariances[:, 0, 0]
            )
        assert run.forecast(3).frame().index.tolist() == (days[-3:] + 3 * days.freq).tolist()
    assert kalman_filter([1, 2], model="level", Q=1, R=1).forecast(2).frame().index.tolist() == [
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 0}, "steps is 0"),
        ({"steps": 2, "u": [1, 2]}, "H varies in time"),
        ({"steps": 2, "H": [1]}, r"needs a u of shape \(2, 1\)"),
        ({"times": [1], "u": [1], "H": [1]}, "goes backwards"),
    ],
)
def test_an_invalid_forecast_is_named(arguments, message):
    run = kalman_filter([1, 2, 3], A=0, H=[[[1]], [[2]], [[1]]], B=1, u=[0, 1, 0], Q=1, R=1)
    with pytest.raises(InputError, match=message):
        run.forecast(**arguments)


def test_a_problem_runs_its_own_filter_on_each_recording():
    rng = np.random.default_rng(0)
    std = [rng.uniform(0.5, 5, count) for count in (900, 700)]
    H = [rng.uniform(1, 2, (len(one), 1, 1)) for one in std]
    levels = [rng.normal(0, 0.5, len(one)).cumsum() for one in std]
    series = [h.ravel() * x + rng.normal(0, s) for h, x, s in zip(H, levels, std, strict=True)]
    problem = KalmanProblem(recordings=series, F=1, H=H, measurement_std=std, Q=1, R=9)
    best = tune(problem)
    for name, truth in {"Q": 0.25, "R": 1}.items():
        assert best.parameter_ci[name][0] < truth < best.parameter_ci[name][1]
    expected = kalman_filter(series[1], F=1, H=H[1], measurement_std=std[1], **best.parameters)
    assert np.array_equal(problem.run_filter(best.parameters, 1).states, expected.states)
    with pytest.raises(InputError, match="index under 2"):
        problem.run_filter(best.parameters)


@pytest.mark.parametrize("period", [360, 2 * np.pi])
def test_an_angle_is_filtered_as_if_unwrapped(period):
    z = period * (0.9 + drop_measurements(simulate_constant_velocity([1e-7], 1e-4, 600)[0], 0.1))
    noise = {"model": "constant-velocity", "Q": 1e-7 * period**2, "R": 1e-4 * period**2}
    run, expected = (
        kalman_filter(z % period, angles={0: period}, **noise),
        kalman_filter(z, **noise),
    )
    assert np.nanmax(np.abs(np.diff(z % period, axis=0))) > period / 2
    assert run.log_likelihood == match_closely(expected.log_likelihood)
    assert run.smooth().states == match_closely(expected.smooth().states)
    assert np.nan_to_num(run.residuals) == match_closely(np.nan_to_num(expected.residuals))


def test_errors_against_a_wrapped_truth_are_wrapped():
    z, states = simulate_constant_velocity([0.1], 4, 300)
    wrapped = np.c_[states[:, 0] % 360, states[:, 1]]
    model = {"model": "constant-velocity", "Q": 0.1, "R": 4}
    run = kalman_filter(z % 360, truth=wrapped, angles={0: 360}, **model)
    expected = kalman_filter(z, truth=states, **model)
    assert np.ptp(states[:, 0]) > 360
    assert run.compute_measures()["RMS error"] == match_closely(
        expected.compute_measures()["RMS error"]
    )


def test_an_angle_is_plotted_in_the_range_of_its_measurements():
    z = np.arange(5, 1000, 10.0) % 360 - 180
    run = kalman_filter(z, angles={0: 360}, model="constant-velocity", Q=1, R=1)
    assert run.get_plot_series(np.arange(100)).estimates[:, 0] == match_closely(z)
