"""`kftune fit`: its numbers, its options, its report and its result directory."""

import csv
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.statespace.structural import UnobservedComponents

import kftune
from experiments.commands.fit import states
from experiments.commands.fit.charts import ELLIPSE_SIGMAS, compute_ellipses
from experiments.commands.fit.geodetic import create_projection, find_track_channels
from experiments.commands.fit.initial_noise import estimate_noise
from kftune import InputError, fit
from tests.support.helpers import read_directory_files

STATES_PATH = Path("out/tables/states.csv")


def simulate_walk(row_count=300, channel_count=2, seed=0):
    """Return a random walk with Q = 1, and its measurements with R = 4."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(row_count, channel_count)).cumsum(axis=0)
    return truth, truth + rng.normal(0, 2, truth.shape)


def write_log(path="log.csv", **columns):
    frame = pd.DataFrame(columns)
    times = pd.date_range("2025-03-14 12:00", periods=len(frame), freq="s", name="time")
    frame.set_index(times).to_csv(path)
    return path


def write_track(path="log.csv", **columns):
    z = simulate_walk()[1]
    return write_log(path, north=z[:, 0], east=z[:, 1], **columns)


def test_estimates_and_states_agree_with_statsmodels():
    z = simulate_walk(channel_count=1)[1][:, 0]
    z[100:110] = np.nan
    result = fit(write_log(level=z), model="level")
    model = UnobservedComponents(z, "local level", use_exact_diffuse=True)
    variances = [result.parameters[name].item() for name in "RQ"]
    assert variances == pytest.approx(model.fit(disp=False).params, rel=2e-3)
    expected, frame = model.smooth(variances), result.frame()
    for field, values in {
        "filtered": expected.filtered_state[0],
        "filtered_std": np.sqrt(expected.filtered_state_cov[0, 0]),
        "smoothed": expected.smoothed_state[0],
        "smoothed_std": np.sqrt(expected.smoothed_state_cov[0, 0]),
    }.items():
        np.testing.assert_allclose(frame[f"level_{field}"], values, atol=1e-7)


@pytest.mark.usefixtures("stub_rendering")
def test_the_command_writes_states_with_the_files_times_and_prints_tunes_keys(run, monkeypatch):
    monkeypatch.setattr(states, "CHUNK_ROWS", 70)
    source = pd.read_csv(write_track())
    arguments = "--time", "time", "--columns", "north,east", "--model", "constant-velocity"
    status, output, _ = run("fit", "log.csv", *arguments, "--out", "out", "--json")
    assert status == 0
    printed, written = json.loads(output), pd.read_csv(STATES_PATH)
    assert written["time"].tolist() == source["time"].tolist()
    problem = kftune.KalmanProblem(source[["north", "east"]], model="constant-velocity", Q=1, R=1)
    assert printed.keys() == json.loads(kftune.tune(problem).as_json()).keys()
    expected = problem.run_filter({name: np.array(printed["parameters"][name]) for name in "QR"})
    for field, frame in ("filtered", expected.frame()), ("smoothed", expected.smooth().frame()):
        for state in expected.state_names:
            columns = written[[f"{state}_{field}", f"{state}_{field}_std"]]
            np.testing.assert_allclose(columns[1:], frame[[state, f"{state}_std"]][1:], atol=1e-9)
    assert math.isnan(written["north_velocity_filtered"][0])  # One position gives no velocity.


@pytest.mark.usefixtures("stub_rendering")
def test_the_result_directory_behaves_as_the_others_do():
    result = fit(write_track(), model="level", out="out")
    files = read_directory_files("out")
    assert fit("log.csv", model="level", out="out").stored
    assert read_directory_files("out") == files
    for copy in kftune.load_result("out"), pickle.loads(pickle.dumps(result)):
        pd.testing.assert_frame_equal(copy.frame(), result.frame())
        assert copy.page().summary == result.page().summary
    (row,) = kftune.list_results(".").rows
    assert (row["command"], row["case"], row["state"]) == ("fit", "log.csv", "finished")
    kftune.report("out", out="out")
    assert STATES_PATH.read_bytes() == files[STATES_PATH]
    fit("log.csv", out="velocity")
    assert kftune.report("out", "velocity", out="both").differences["fit.model"][0] == "level"
    with pytest.raises(InputError, match="holds another study"):
        fit("log.csv", model="level", columns="north", out="out")


@pytest.mark.usefixtures("stub_rendering")
def test_missing_states_are_written_again_and_edited_ones_are_kept():
    fit(write_track(), model="level", out="out")
    original = STATES_PATH.read_bytes()
    STATES_PATH.unlink()
    with pytest.raises(InputError, match=r"states\.csv"):
        kftune.load_result("out").frame()
    assert fit("log.csv", model="level", out="out").stored
    assert STATES_PATH.read_bytes() == original
    STATES_PATH.write_text("mine")
    Path("out/report.html").unlink()
    assert "states.csv" in fit("log.csv", model="level", out="out").kept[0]
    assert STATES_PATH.read_text() == "mine"
    assert STATES_PATH.with_name("states.new.csv").read_bytes() == original


def test_the_id_covers_the_values_and_the_times_text_but_not_the_separator():
    text = Path(write_track()).read_text()

    def compute_id(text):
        Path("log.csv").write_text(text)
        return fit("log.csv", model="level").record.id

    original = compute_id(text)
    assert compute_id(text.replace(",", ";")) == original
    assert compute_id(text.replace("2025-", "2026-")) != original
    assert compute_id(text[:-5] + "\n") != original


def test_default_columns_leave_out_what_is_not_a_measurement():
    count = np.arange(300)
    write_track(id=count, status=1, remark="ok", gpsAccuracy=1 + count % 7, true_north=count**2)
    result = fit("log.csv", model="level")
    assert result.series.channels == ["north", "east"]
    assert all(name in " ".join(result.notes) for name in ("id", "status", "gpsAccuracy", "--std"))


def test_accuracy_columns_scale_the_noise_of_their_channels():
    rng = np.random.default_rng(1)
    truth, accuracy = simulate_walk(1000)[0], rng.choice([2.0, 20.0], 1000)
    z = truth + rng.normal(size=truth.shape) * np.column_stack([accuracy, np.full(1000, 3)])
    result = fit(write_log(a=z[:, 0], b=z[:, 1], hdop=accuracy), model="level", std="hdop,none")
    assert result.parameters["R"].diagonal() == pytest.approx([1, 9], rel=0.15)
    accuracy[5] = -1
    write_log(a=z[:, 0], hdop=accuracy)
    with pytest.raises(InputError, match=r"line 7: .*'hdop' is -1"):
        fit("log.csv", std="hdop")
    skipped = fit("log.csv", model="level", std="hdop", skip_invalid=True).frame()
    assert skipped["a_filtered"][5] == skipped["a_filtered"][4]


@pytest.mark.usefixtures("stub_rendering")
def test_outliers_are_named_by_line_and_the_hint_names_the_flag(run):
    z = simulate_walk(channel_count=1)[1][:, 0]
    z[[50, 200]] += 60, -50
    path = Path(write_log(level=z))
    path.write_text("Tank\n\n" + path.read_text())
    output = run("fit", "log.csv", "--model", "level")[1]
    assert "at lines 54, 204" in output
    assert "Try --robust" in output
    result = fit(path, model="level", robust=True)
    assert sorted(result.frame("outliers")["line"]) == [54, 204]
    assert np.flatnonzero(result.frame()["level_outlier_probability"] > 0.5).tolist() == [50, 200]


def test_a_wrapped_angle_is_named_with_its_flag_and_then_fitted():
    truth, z = (180 + 3 * array[:, 0] for array in simulate_walk(channel_count=1))
    z += 180 - np.median(truth)
    path = write_log(yaw=(z - 180) % 360)
    (warning,) = fit(path, model="level").page().warnings
    assert warning.endswith("Pass --angles yaw=360.")
    assert "step" not in warning
    expected = fit(write_log("unwrapped.csv", yaw=z), model="level")
    for angles in ("YAW", "yaw=deg", {"yaw": 360}):
        result = fit(path, model="level", angles=angles)
        assert result.parameters["R"] == pytest.approx(expected.parameters["R"], rel=1e-6)
    smoothed = (expected.frame()["yaw_smoothed"] - 180) % 360
    np.testing.assert_allclose(result.frame()["yaw_smoothed"], smoothed, atol=1e-4)


def test_held_values_are_missing_unless_kept():
    path = write_log(level=simulate_walk(channel_count=1)[1].repeat(3))
    result = fit(path, model="level")
    assert "lines 2 to 4" in result.page().warnings[0]
    assert "--keep-repeats" in result.page().warnings[0]
    kept = fit(path, model="level", keep_repeats=True)
    assert [one.diagnostics.channels[0].readings for one in (result, kept)] == [299, 899]


def test_tied_channels_share_their_variances():
    path = write_track(up=simulate_walk(seed=1)[1][:, 0])
    for tie in ("north,up", ["north", "up"]):
        result = fit(path, model="level", tie=tie)
        for north, east, up in (result.parameters[name].diagonal() for name in "QR"):
            assert north == up != east


def test_correlated_noise_is_named_with_its_flag_and_then_fitted():
    truth, z = simulate_walk(1000)
    noise = (z - truth) @ np.linalg.cholesky([[1, 0.8], [0.8, 1]]).T
    path = write_log(north=(truth + noise)[:, 0], east=(truth + noise)[:, 1])
    assert "Try --full-q or --full-r." in str(fit(path, model="level"))
    result = fit(path, model="level", full_r=True)
    assert result.parameters["R"][0, 1] == pytest.approx(3.2, rel=0.15)
    assert result.parameters["Q"][0, 1] == 0
    assert "R[north, east]" in str(result)
    track = result.series.track
    offsets = compute_ellipses(track)[0].T - [
        track.x.detail.means[0][0],
        track.y.detail.means[0][0],
    ]
    step = int(track.x.detail.times[0])
    problem = kftune.KalmanProblem(truth + noise, model="level", Q=1, R=1)
    covariance = problem.run_filter(result.parameters).smooth().covariances[step][::-1, ::-1]
    distances = np.vecdot(offsets, offsets @ np.linalg.inv(covariance))
    np.testing.assert_allclose(distances, ELLIPSE_SIGMAS**2)


def test_truth_gives_the_rms_error():
    truth, z = (array[:, 0] for array in simulate_walk(1000, 1))
    result = fit(write_log(level=z, reference=truth), model="level", truth="reference")
    steady_state_variance = (math.sqrt(17) - 1) / 2  # For Q = 1 and R = 4.
    assert result.measures["RMS error"][1] == pytest.approx(steady_state_variance**0.5, rel=0.1)
    assert "RMS error" in str(result)


def test_the_rmse_objective_suits_noise_that_misleads_the_likelihood():
    truth, z = (array[:, 0] for array in simulate_walk(2000, 1))
    noise = lfilter([1], [1, -0.7], z - truth)  # The likelihood takes it for process noise.
    path = write_log(level=truth + noise, reference=truth)
    errors = {}
    for objective in ("likelihood", "rmse"):
        result = fit(path, model="level", truth="reference", objective=objective)
        errors[objective] = np.std(result.frame()["level_filtered"] - truth)
        assert "RMS error" in str(result)
    assert errors["rmse"] < 0.97 * errors["likelihood"]


def test_geodetic_fits_in_metres_across_the_antimeridian():
    z = simulate_walk()[1]
    metres_per_degree = 111_132, 78_847  # Of latitude and longitude on WGS 84, at 45 degrees.
    latitude, longitude = ([45, 180] + (z - np.median(z, axis=0)) / metres_per_degree).T
    path = write_log("gps.csv", Lat=latitude, Lon=(longitude + 180) % 360 - 180)
    result = fit(path, model="level", geodetic=True, tie="lat,east")
    expected = fit(write_track(), model="level", tie="north,east")
    assert result.parameters["R"] == pytest.approx(expected.parameters["R"], rel=1e-3)
    offsets = expected.frame()["east_smoothed"] - np.median(z[:, 1])
    degrees = result.frame()["Lon_smoothed"]
    assert degrees.abs().max() <= 180
    np.testing.assert_allclose((degrees % 360 - 180) * metres_per_degree[1], offsets, atol=1e-2)


def test_geodetic_needs_degrees():
    with pytest.raises(InputError, match=r"'lat' reaches 4\.5e"):
        create_projection(["lat", "lon"], np.array([[45e7, 1.0]]))


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (["north", "up", "east"], (2, 0)),
        (["gpsLat", "gpsLon"], (1, 0)),
        (["x (m)", "y (m)"], (0, 1)),
        (["lidar_x", "gyro_y"], None),
    ],
)
def test_a_track_is_two_channels_with_matching_names(channels, expected):
    assert find_track_channels(channels) == expected


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_initial_estimate_is_near_the_true_noise(order, scale):
    rng, step, substep_count = np.random.default_rng(order), 0.1, 20
    values = rng.normal(0, (step / substep_count) ** -0.5, 4000 * substep_count)
    for _ in range(order):
        values = values.cumsum() * step / substep_count
    z = scale * (values[::substep_count] + rng.normal(0, 0.5, 4000))
    Q, R = np.array(estimate_noise(step * np.arange(4000), z, order)) / scale**2
    assert 0.5 < Q < 2
    assert 0.8 < R / 0.25 < 1.4


@pytest.mark.slow
def test_column_names_stay_text_in_every_output():
    names = "=cmd|'/c calc'!A0", "<script>alert(1)</script>", "$\\frac{$, é"  # Invalid mathtext.
    z = simulate_walk(100, 3)[1]
    pd.DataFrame(z, columns=names).to_csv("log.csv", index_label="@time")
    fit("log.csv", model="level", out="out")
    html = Path("out/report.html").read_text()
    assert "<script>" not in html
    assert "&lt;script&gt;alert(1)" in html
    for table in Path("out").glob("*/*.csv"):
        lines = table.read_text(encoding="utf-8-sig").splitlines()
        cells = [cell for row in csv.reader(lines) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "@"))], table
    header = list(pd.read_csv(STATES_PATH, encoding="utf-8-sig"))
    assert header[:2] == ["'@time", f"'{names[0]}_filtered"]
    assert header[-1] == f"{names[2]}_smoothed_std"


def test_a_channel_named_like_a_state_keeps_its_own_columns():
    z = simulate_walk()[1]
    assert fit(write_log(x=z[:, 0], x_velocity=z[:, 1])).frame().columns.is_unique


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--columns", "up"], "no column 'up' for --columns. Its columns are 'time', 'north'"),
        (["--columns", "north,north"], "fitted twice"),
        (["--columns", "time", "--time", "time"], "is the time"),
        (["--model", "spline"], "--model is 'spline'"),
        (["--objective", "rmse"], "needs --truth"),
        (["--columns", "north,east", "--truth", "east"], "--truth needs a column for each"),
        (["--columns", "north", "--angles", "east=360"], "not one of --columns"),
        (["--angles", "north=-1"], "needs a period"),
        (["--tie", "north"], "two or more"),
        (["--geodetic"], "--geodetic needs channels named latitude"),
        (["--decimal", ";"], "--decimal is ';'"),
    ],
)
def test_invalid_arguments_are_named_and_write_nothing(run, arguments, message):
    status, _, error = run("fit", write_track(), *arguments, "--out", "out")
    assert status == 2
    assert message in error
    assert not Path("out").exists()


def test_tune_points_to_fit(run):
    status, _, error = run("tune", write_track())
    assert status == 2
    assert "kftune fit log.csv" in error
