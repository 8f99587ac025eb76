"""Wall time and peak memory of `kftune fit` as a process, on CSV files of up to a million rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import measure_process
from tests.support.helpers import KFTUNE

ROW_COUNTS = 10_000, 100_000, 1_000_000
CHANNELS = "north", "east", "up"
Q, R = 0.04, 4.0


def measure():
    run_fit(write_log(1_000, is_uneven=True))  # Fill the compilation cache.
    for is_uneven in (False, True):
        for row_count in ROW_COUNTS:
            seconds, megabytes, parameters = run_fit(write_log(row_count, is_uneven))
            errors = [np.diag(parameters["Q"]) / Q - 1, np.diag(parameters["R"]) / R - 1]
            yield (
                f"{row_count:,} rows of 3 channels, {'uneven' if is_uneven else 'even'} dates",
                f"{seconds:.1f} s, {1e6 * seconds / row_count:.0f} microseconds a row; "
                f"{megabytes:.0f} MB; Q and R within {np.abs(errors).max():.1%} of the true values",
            )


def write_log(row_count, is_uneven):
    """Simulate the constant-velocity model exactly, and write it with ISO 8601 times."""
    rng = np.random.default_rng(row_count)
    milliseconds = rng.integers(500, 1500, row_count) if is_uneven else np.full(row_count, 1000)
    dt = milliseconds[:, None] / 1000
    first, second, noise = rng.normal(size=(3, row_count, len(CHANNELS)))
    velocity_changes = np.sqrt(Q * dt) * first
    mean_velocities = velocity_changes.cumsum(axis=0) - velocity_changes / 2
    positions = (mean_velocities * dt + np.sqrt(Q * dt**3 / 12) * second).cumsum(axis=0)
    times = np.datetime64("2025-01-01", "ms") + milliseconds.cumsum()
    frame = pd.DataFrame(positions + np.sqrt(R) * noise, pd.Index(times, name="time"), CHANNELS)
    frame.to_csv(path := Path("log.csv"), float_format="%.3f")
    return path


def run_fit(path):
    """Return the seconds, the megabytes and the fitted parameters."""
    seconds, megabytes = measure_process([*KFTUNE, "fit", str(path), "--out", "fit"])
    parameters = json.loads(Path("fit/result.json").read_bytes())["parameters"]
    shutil.rmtree("fit")
    return seconds, megabytes, parameters
