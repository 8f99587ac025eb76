"""The results of simulate, track and sweep, against independent calculations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from engagement import bearings
from kftune import InputError, load_config, simulate, sweep, track
from tests.support.helpers import load_small_config


def test_a_trajectorys_columns_agree_with_its_path():
    events = []
    config = load_small_config(sensor__noise_factor=0, scenario__range_km=12)
    result = simulate(config, progress=lambda stage, fraction, _: events.append((stage, fraction)))
    assert events[-1] == ("Flying", 1)
    path = {name: np.array(values) for name, values in result.trajectory.items()}
    north, east = (1000 * (path[f"target_{k}_km"] - path[f"{k}_km"]) for k in ("north", "east"))
    middle = slice(len(north) // 4, len(north) * 3 // 4)

    def compute_rate(values):
        return np.gradient(values, path["time_s"])

    speed = np.hypot(1000 * compute_rate(path["north_km"]), 1000 * compute_rate(path["east_km"]))
    expected = {
        "range_m": np.hypot(north, east),
        "speed_mps": speed,
        "closing_speed_mps": -compute_rate(path["range_m"]),
        "azimuth_rate_mrad_per_s": 1000 * compute_rate(np.unwrap(np.arctan2(east, north))),
    }
    for name, values in expected.items():
        tolerances = {"atol": 0.01 * np.abs(values[middle]).max(), "err_msg": name}
        assert_allclose(path[name][middle], values[middle], **tolerances)
        if name != "speed_mps":
            tolerances["atol"] *= 10
            assert_allclose(path[f"estimated_{name}"][middle], values[middle], **tolerances)
    assert result.peak_speed_mps == pytest.approx(path["speed_mps"].max(), rel=1e-3)


def test_a_tracks_headline_is_its_last_estimate_and_a_sweeps_cell_has_the_same():
    config = load_config("lesson-dogleg", {"simulation.noisy": True})
    result = track(config)
    variances = np.linalg.eigvalsh(np.array(result.covariances[-1])[:2, :2])
    assert result.ellipse_km == pytest.approx(np.sqrt(variances[::-1]))
    assert result.position_sigma_km == pytest.approx(np.sqrt(variances.sum()))
    error = np.subtract(result.means[-1][:2], result.emitter_km[-1])
    assert result.position_error_km == pytest.approx(np.hypot(*error))
    (cell,) = sweep("track", config, {"simulation.seed": [0]}).cells
    assert cell.results == pytest.approx(result.get_headline())


def test_sweep_over_an_unbounded_iterator_is_rejected():
    def generate_values():
        yield from range(200_000)
        pytest.fail("It read on past the limit.")

    with pytest.raises(InputError, match="the limit is 100,000"):
        sweep("tune", load_small_config(), {"simulation.seed": generate_values()})


def test_a_variance_that_rounding_made_negative_is_named_with_its_time(monkeypatch):
    filter_tracks = bearings.tracker.filter_tracks

    def filter_with_rounding_error(*arguments):
        result_arrays = filter_tracks(*arguments)
        result_arrays[1][0, 2:, 1, 1] = -1e-9
        return result_arrays

    monkeypatch.setattr(bearings.tracker, "filter_tracks", filter_with_rounding_error)
    prior = {"mean": [30, 40], "covariance": np.eye(2), "sigma_deg": 1}
    with pytest.raises(InputError, match="at t = 3 s rounding made a variance negative"):
        bearings.track([1, 2, 3, 4], np.zeros((4, 2)), [53] * 4, **prior)
