"""Frames and logging artifacts give the result of a clean array, or an error naming the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kftune import InputError, KalmanProblem, kalman_filter, tune
from tests.support.linear_models import (
    drop_measurements,
    simulate_constant_velocity,
    simulate_linear_model,
)

LEVEL = {"model": "level", "Q": 1, "R": 1}
Z = drop_measurements(
    simulate_linear_model(np.eye(2), np.eye(2), 0.25 * np.eye(2), 4 * np.eye(2), 900)[0], 0.1
)
FRAME = pd.DataFrame(Z, columns=["depth", "flow"])
UNEVEN = pd.Timestamp("2020") + pd.to_timedelta(np.arange(900) ** 1.2, "s").round("ms")
CONVERTERS = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]


@pytest.mark.parametrize("convert", [*CONVERTERS, lambda frame: frame.astype(object)])
def test_a_frame_of_any_library_is_its_array(convert):
    frame = convert(FRAME)
    run = kalman_filter(frame, **LEVEL)
    assert run.names == ["depth", "flow"]
    assert np.array_equal(run.states, kalman_filter(Z, **LEVEL).states)
    assert kalman_filter(frame["flow"], **LEVEL).states == pytest.approx(run.states[:, 1:])


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("column", [UNEVEN, UNEVEN - UNEVEN[0], UNEVEN.date, ["dry"] * 900])
def test_a_column_that_is_not_numeric_is_named(convert, column):
    with pytest.raises(InputError, match="column 'stamp' of z"):
        kalman_filter(convert(FRAME.assign(stamp=column)), **LEVEL)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_times_may_be_a_column_of_any_library(convert):
    times = convert(pd.DataFrame({"stamp": UNEVEN}))["stamp"]
    expected = kalman_filter(Z, times=(UNEVEN - UNEVEN[0]).total_seconds(), **LEVEL)
    assert kalman_filter(Z, times=times, **LEVEL).states == pytest.approx(expected.states)


def test_an_uneven_index_is_not_ignored_in_continuous_time():
    for index in UNEVEN, UNEVEN - UNEVEN[0], UNEVEN.tz_localize("Asia/Tokyo"):
        with pytest.raises(InputError, match=r"Pass times=z\.index .* or z\.to_numpy"):
            KalmanProblem(FRAME.set_index(index), **LEVEL)
    months = FRAME.set_index(pd.date_range("1950", periods=900, freq="MS"))
    discrete = kalman_filter(FRAME.set_index(UNEVEN), F=np.eye(2), H=np.eye(2), Q=1, R=1)
    assert discrete.states == pytest.approx(kalman_filter(months, **LEVEL).states)


@pytest.mark.parametrize("columns", [["flow", "depth"], ["depth", "rate"]])
def test_recordings_must_have_the_same_columns(columns):
    with pytest.raises(InputError, match=r"recordings\[2\]: its columns are .* recordings\[1\]"):
        KalmanProblem(recordings=[Z, FRAME, FRAME.set_axis(columns, axis=1)], **LEVEL)


def test_a_misspelled_keyword_is_named():
    with pytest.raises(TypeError, match=r"'time'\. Did you mean 'times'"):
        KalmanProblem(Z, time=UNEVEN, **LEVEL)


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_an_invalid_std_is_named_unless_its_measurement_is_missing(value):
    std = np.where(np.isnan(Z), value, 2.0)
    expected = kalman_filter(Z, model="level", Q=1, R=4).log_likelihood
    assert kalman_filter(Z, measurement_std=std, **LEVEL).log_likelihood == pytest.approx(expected)
    with pytest.raises(InputError, match=f"measurement_std is {value} at step 7"):
        kalman_filter(np.arange(9), measurement_std=[1] * 7 + [value, 1], **LEVEL)


def test_a_stuck_sensor_is_named_and_left_out_of_the_fit():
    z = simulate_linear_model(1, 1, 0.25, 4, 900)[0][:, 0]
    z[:720] = z[719]
    best = tune(KalmanProblem(z, **LEVEL))
    (anomaly,) = best.diagnostics.anomalies
    assert (anomaly.kind, anomaly.count, anomaly.steps) == ("repeats", 719, (0, 719))
    assert "steps 0 to 719" in str(best)
    assert best.parameter_ci["R"][0] < 4 < best.parameter_ci["R"][1]


def test_a_sample_and_hold_gives_the_fit_of_its_samples():
    z, model = (
        simulate_constant_velocity([0.05], 4, 400)[0],
        {"model": "constant-velocity", "Q": 1, "R": 1},
    )
    held, times = z.repeat(5, axis=0), np.arange(2000) / 5
    best, expected = (
        tune(KalmanProblem(held, times=times, **model)),
        tune(KalmanProblem(z, **model)),
    )
    assert best.parameters["R"] == pytest.approx(expected.parameters["R"], rel=1e-3)
    assert best.diagnostics.consistent and "repeats its last value" in best.diagnostics.conclusion
    assert kalman_filter(held, keep_repeats=True, **model).readings == 1998


@pytest.mark.parametrize("quantum", [0.5, 2, 5, 20])
def test_the_repeats_of_a_quantized_sensor_are_measurements(quantum):
    assert kalman_filter(np.round(Z / quantum) * quantum, **LEVEL).anomalies == []


def test_the_repeats_of_a_floor_are_measurements():
    assert kalman_filter(np.diff(Z, axis=0).clip(0), **LEVEL).anomalies == []


@pytest.mark.parametrize("period", [360, 2 * np.pi])
def test_a_channel_that_wraps_is_named_as_an_angle(period):
    frame = FRAME.assign(yaw=(Z[:, 0] + np.arange(900)) % 360 * period / 360).drop(columns="depth")
    (anomaly,) = kalman_filter(frame, **LEVEL).diagnostics.anomalies
    assert (anomaly.kind, anomaly.channel, anomaly.period) == ("angle", "yaw", period)
    assert kalman_filter(frame, angles={"yaw": period}, **LEVEL).anomalies == []
    with pytest.raises(InputError, match="'heading', which must be an index under 2 or one of"):
        kalman_filter(frame, angles={"heading": period}, **LEVEL)
