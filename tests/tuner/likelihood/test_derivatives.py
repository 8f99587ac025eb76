"""The gradient and information from differences of the innovations."""

import numpy as np
import pytest

from kftune import kalman_filter
from tests.support.likelihood_problems import CONSTANT_VELOCITY, PLANE, SENSOR_R
from tests.support.linear_models import drop_measurements
from tuner.likelihood.derivatives import accumulate_derivatives
from tuner.statespace import innovations
from tuner.statespace.filter import FilterRun
from tuner.statespace.system import FilterParameters


def test_derivatives_match_the_likelihood_at_any_chunk_length(monkeypatch):
    series = kalman_filter(drop_measurements(PLANE, 0.1), Q=1, R=1, **CONSTANT_VELOCITY).system
    Q = 0.1 * np.eye(2)
    runs = [
        FilterRun(series, FilterParameters(Q * q, SENSOR_R * r))
        for q, r in [(1, 1), (1 + 1e-6, 1), (1, 1 + 1e-6)]
    ]
    expected = accumulate_derivatives(FilterRun.iter_chunks(runs), 70)
    assert expected.cost == pytest.approx(
        series.diffuse_start.log_likelihood - runs[0].log_likelihood
    )
    assert expected.gradient == pytest.approx(
        [runs[0].log_likelihood - run.log_likelihood for run in runs[1:]], 1e-3
    )
    # Scaling Q and R together scales every variance and moves no error.
    assert expected.information.sum() / 1e-12 == pytest.approx(expected.measurement_count / 2, 1e-4)
    assert expected.scores.sum(axis=0) == pytest.approx(expected.gradient)
    monkeypatch.setattr(innovations, "CHUNK_ENTRIES", 1)
    assert accumulate_derivatives(FilterRun.iter_chunks(runs), 70).scores == pytest.approx(
        expected.scores
    )
