"""The figures of filtered, smoothed and forecast states."""

import numpy as np
import pandas as pd
import pytest

from kftune import InputError, KalmanProblem

DAYS = pd.date_range("2024", periods=60)
Z = pd.Series(np.arange(60) + np.random.default_rng(0).normal(size=60), DAYS, name="$depth$")
Z.iloc[30] += 50


@pytest.fixture(scope="module")
def filter_run():
    return KalmanProblem(Z, model="constant-velocity", Q=0.01, R=1, robust=True).run_filter({})


def test_each_state_is_drawn_with_its_band(filter_run):
    for estimates in filter_run, filter_run.smooth(), filter_run.forecast(5):
        for state, axes in enumerate(estimates.plot().axes):
            mean, std = estimates.states[:, state], np.sqrt(estimates.covariances[:, state, state])
            is_finite = np.isfinite(std)
            assert axes.get_ylabel() == estimates.state_names[state]
            assert axes.lines[-1].get_ydata()[is_finite] == pytest.approx(mean[is_finite])
            band = axes.collections[0].get_paths()[0].vertices[:, 1]
            assert band.max() == pytest.approx((mean + 1.96 * std)[is_finite].max(), rel=1e-4)


def test_outliers_are_marked(filter_run):
    (axes,) = filter_run.smooth().plot("$depth$").axes
    (outliers,) = (line for line in axes.lines if line.get_label() == "outlier")
    assert outliers.get_ydata().tolist() == [Z.iloc[30]]


def test_an_unknown_state_is_named(filter_run):
    with pytest.raises(InputError, match="'speed', which must be an index under 2"):
        filter_run.plot("speed")
