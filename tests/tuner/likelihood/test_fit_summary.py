"""The diagnostics, the figure and the call budget of a fit summary."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from statsmodels.datasets import co2
from statsmodels.tsa.stattools import acf

from kftune import Covariance, Innovations, KalmanProblem, Problem, kalman_filter, tune
from tests.support.likelihood_problems import (
    CONSTANT_VELOCITY,
    FULL_COVARIANCE,
    LEVEL,
    PLANE,
    SENSOR_R,
    VARIANCES,
    run_level_filter,
)
from tests.support.linear_models import simulate_linear_model


def test_seasonal_cycle_is_reported():
    weekly = co2.load_pandas().data
    best = tune(KalmanProblem(weekly, times=weekly.index, Q=1, R=1, **CONSTANT_VELOCITY))
    by_week = tune(KalmanProblem(weekly, Q=1, R=1, **CONSTANT_VELOCITY))
    assert best.parameters["Q"] * (7 * 86400) ** 3 == pytest.approx(by_week.parameters["Q"], 1e-3)
    assert best.diagnostics.channels[0].period == pytest.approx(365.25 / 14, rel=0.01)
    assert best.diagnostics.nis == pytest.approx(1, abs=1e-3)
    assert "is inconsistent" in str(best) and "a cycle that the model lacks" in str(best)
    assert "partly compensate" in str(best) and "At a bound" not in str(best)


def test_cross_correlation_suggests_full_covariances():
    advice = 'Try {} as a Covariance with form="full".'
    assert advice.format("Q or R") in str(tune(KalmanProblem(PLANE, Q=1, R=1, **CONSTANT_VELOCITY)))
    z = simulate_linear_model(np.eye(2), np.eye(2), 10 * SENSOR_R, 0.01 * np.eye(2), 900)[0]
    fixed_R = Covariance([0.01, 0.01], "fixed")
    assert "Try Q or R" in str(tune(KalmanProblem(z, model="level", Q=1, R=fixed_R)))
    assert tune(
        KalmanProblem(z, model="level", Q=FULL_COVARIANCE, R=fixed_R)
    ).diagnostics.consistent


@pytest.mark.parametrize("max_calls", [30, 37, 50])
def test_max_calls_includes_intervals_and_diagnostics(max_calls):
    calls, z = itertools.count(), np.random.default_rng(0).normal(size=200)

    def run(p, _):
        next(calls)
        return Innovations(*run_level_filter(z, p["q"], p["r"]))

    assert tune(Problem(run, VARIANCES), max_calls=max_calls).diagnostics
    assert next(calls) <= max_calls


def test_figure_shows_measurements_and_innovations_before_and_after():
    days = pd.date_range("2024", periods=300)
    model = {"model": "level", "times": days}
    best = tune(KalmanProblem(LEVEL, Q=1e-9, R=1, **model))
    series, sizes, lags, tails = best.plot("innovations").axes
    before, after = (
        kalman_filter(LEVEL, **model, **p) for p in ({"Q": 1e-9, "R": 1}, best.parameters)
    )
    assert series.get_xlabel() == "days from the first measurement"
    assert series.lines[0].get_xydata() == pytest.approx(np.c_[range(300), LEVEL])
    assert series.lines[1].get_ydata() == pytest.approx(after.states[:, 0])
    for run, by_lag, quantiles in zip((before, after), lags.lines, tails.lines[1:], strict=True):
        w = run.residuals[1:, 0] / np.sqrt(run.residual_covariances[1:, 0, 0])
        assert by_lag.get_xydata() == pytest.approx(np.c_[range(1, 21), acf(w, nlags=20)[1:]])
        expected = np.c_[norm.ppf((np.arange(299) + 0.5) / 299), np.sort(w - w.mean()) / w.std()]
        assert quantiles.get_xydata()[[0, -1]] == pytest.approx(expected[[0, -1]])
    assert sizes.lines[0].get_ydata()[1:] == pytest.approx(w)
    assert [line.get_label() for line in lags.lines] == ["baseline", "tuned"]
