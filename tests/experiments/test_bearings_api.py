"""User-supplied bearings: input types, missing values and consistency checks."""

import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from engagement import bearings
from kftune import InputError, track_bearings
from tests.support.bearings_scenarios import make_tracking_inputs
from tests.support.reference_bearings import run_filterpy_ekf

TIMES, OBSERVER = [0, 60, 120], [[0, 0], [-8, 8], [-17, 17]]
PRIOR = {"mean": [30, 40], "covariance": 16 * np.eye(2), "sigma_deg": 1}
BUOY = np.array([1.2, 0.4])


def simulate_boat_bearings(rng, sigma_deg=2):
    """Return compass bearings of a buoy from a boat that sails east past it."""
    times = np.arange(40) * 15.0
    positions = np.column_stack([0 * times, 0.003 * times - 0.5])
    north, east = (BUOY - positions).T
    return times, positions, np.degrees(np.arctan2(east, north)) + rng.normal(0, sigma_deg, 40)


@given(st.integers(0, 1000), st.sampled_from([2, 4]), st.sampled_from([0, 1e-6]))
def test_track_matches_filterpy_with_missing_bearings_and_varying_sigmas(seed, size, q):
    times, observer, measured, prior = make_tracking_inputs(seed, size)
    rng = np.random.default_rng(seed)
    measured[rng.random(60) < 0.3] = math.nan
    prior |= {"sigma_deg": rng.uniform(0.5, 4, 60), "process_noise": q}
    actual = bearings.track(times, observer, measured, **prior)
    means, covariances, innovations = run_filterpy_ekf(times, observer, measured, **prior)
    y, S = innovations.T
    assert_allclose(actual.means, means, rtol=0, atol=1e-9)
    assert_allclose(actual.covariances, covariances, rtol=0, atol=1e-9)
    assert_allclose(
        [actual.innovations_deg, actual.nis], [np.degrees(y), y**2 / S], rtol=0, atol=1e-9
    )
    assert actual.missing == np.isnan(measured).sum()


@pytest.mark.parametrize(
    "measured",
    [
        np.ma.masked_equal([52, -999, 26], -999),
        [52, None, 26],
        pd.Series([52, None, 26], dtype="Int64"),
    ],
)
def test_a_missing_bearing_is_skipped(measured):
    result = bearings.track(TIMES, OBSERVER, measured, **PRIOR)
    assert_allclose(result.means[-1], [31.37, 40.43], atol=0.005)
    assert "predicted through: 1" in result.conclusion


@pytest.mark.parametrize(
    "times",
    [
        np.array(TIMES, "m8[s]").astype("m8[us]"),
        pd.Series(pd.to_timedelta(TIMES, "s")),
        [timedelta(seconds=t) for t in TIMES],
    ],
)
def test_durations_are_read_as_seconds(times):
    prior = PRIOR | {"process_noise": 0.01}
    result, expected = (bearings.track(t, OBSERVER, [52, 40, 26], **prior) for t in (times, TIMES))
    assert np.array_equal(result.covariances, expected.covariances)


def test_numpy_integers_are_accepted():
    assert bearings.sigma_needed(*np.array([6, 2])) == pytest.approx(2.1213, abs=1e-4)


def test_consistency_test_has_a_1_percent_false_alarm_rate():
    rng, P = np.random.default_rng(0), 0.05**2 * np.eye(2)
    tracks = [
        bearings.track(
            *simulate_boat_bearings(rng), mean=rng.normal(BUOY, 0.05), covariance=P, sigma_deg=2
        )
        for _ in range(3_000)
    ]
    assert np.mean([track.consistent for track in tracks]) == pytest.approx(0.99, abs=0.005)


def test_poor_prior_is_flagged_and_the_batch_estimate_is_accurate():
    poor_prior = {"mean": [0.05, -0.45], "covariance": 9 * np.eye(2), "sigma_deg": 2}
    result = track_bearings(*simulate_boat_bearings(np.random.default_rng(0)), **poor_prior)
    assert math.dist(result.track.means[-1], BUOY) > 10 * result.track.position_sigma_km[-1]
    assert "not consistent" in str(result)
    assert math.dist(result.batch_mean, BUOY) < 0.05
    _, residuals = result.plot().axes
    assert list(residuals.lines[0].get_ydata()) == list(result.track.innovations_deg)


def test_swapped_axes_are_flagged_as_inconsistent():
    times, positions, measured = simulate_boat_bearings(np.random.default_rng(0))
    result = track_bearings(
        times, positions[:, ::-1], measured, mean=BUOY, covariance=np.eye(2), sigma_deg=2
    )
    assert not result.track.consistent
    assert "[north, east]" in str(result)
    with pytest.raises(InputError, match="every bearing is missing"):
        track_bearings(times, positions, measured * math.nan, **PRIOR)
