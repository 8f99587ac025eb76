"""One recorded series: its measurements, times and inputs, validated and copied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tuner.runtime.array_validation import (
    check_max_length,
    check_no_infinity,
    check_nondecreasing,
    to_finite_array,
    to_seconds,
)
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.anomalies import Anomaly, describe_held_values, find_held_values
from tuner.statespace.diagnostics import generate_channel_names
from tuner.statespace.frames import read_table

MAX_CHANNELS = MAX_INPUTS = 60
MAX_STEPS = 5_000_000
MAX_MEASUREMENTS = 30_000_000


@dataclass(frozen=True, eq=False)
class Measurements:
    """Arrays with a leading step axis. A missing measurement is NaN."""

    z: FloatArray
    names: list[str]
    has_names: bool  # Whether `names` came from the input.
    u: FloatArray  # It has no columns if there are no inputs.
    std: FloatArray | None
    truth: FloatArray | None
    times: FloatArray | None  # Dates count in seconds from the first.
    is_dated: bool
    time_labels: Any  # `times` as they were passed.
    index: Any  # Of a pandas input.
    anomalies: tuple[Anomaly, ...]

    @cached_property
    def count(self) -> int:
        """The number of measurements that are not missing."""
        return int(np.count_nonzero(~np.isnan(self.z)))

    @cached_property
    def time_steps(self) -> FloatArray:
        """From each step to the next. Those that differ only by the times' rounding are equal."""
        if self.times is None or len(self.times) == 1:
            return np.ones(len(self.z))
        time_steps = np.diff(self.times)
        rounding_error = 2 * np.spacing(np.abs(self.times[[0, -1]]).max())
        middle = len(time_steps) // 2
        median = np.partition(time_steps, middle)[middle]
        is_typical = np.abs(time_steps - median) <= min(rounding_error, median / 100)
        time_steps[is_typical] = typical = time_steps[is_typical].mean()
        return np.append(time_steps, typical)


def read_measurements(
    z: Any,
    times: Any = None,
    u: Any = None,
    measurement_std: Any = None,
    truth: Any = None,
    keep_repeats: bool = False,
) -> Measurements:
    """Validate and copy the arguments of `kalman_filter` that describe one series."""
    check_max_length(MAX_STEPS, "z", z, "steps")
    if np.prod(getattr(z, "shape", 0)) > MAX_MEASUREMENTS:
        raise InputError(
            f"z has shape {z.shape}, and the limit is {MAX_MEASUREMENTS:,} measurements"
        )
    values, names, index = read_table("z", z)
    step_count, channel_count = check_no_infinity("z", values).shape
    if channel_count > MAX_CHANNELS:
        raise InputError(
            f"z has {channel_count:,} channels, and the limit is {MAX_CHANNELS}."
            f"{format_transpose_hint(values.shape, step_count < channel_count)}"
        )
    labels = names or generate_channel_names(channel_count)
    anomalies = () if keep_repeats else _remove_held_values(values, labels)
    elapsed, is_dated = (None, False) if times is None else read_times(times, step_count)
    return Measurements(
        z=values,
        names=labels,
        has_names=names is not None,
        u=read_inputs(u, step_count),
        std=None if measurement_std is None else read_std(measurement_std, values, names),
        truth=None if truth is None else _read_series("truth", truth, step_count),
        times=elapsed,
        is_dated=is_dated,
        time_labels=None if times is None else np.array(times).ravel(),
        index=index,
        anomalies=anomalies,
    )


def format_transpose_hint(shape: tuple[int, ...], is_likely: bool) -> str:
    """Return a sentence to append to an error about the shape of z."""
    return f" Its shape is {shape}: is it transposed? Each row is a step" if is_likely else ""


def read_times(times: Any, step_count: int) -> tuple[FloatArray, bool]:
    """Return nondecreasing seconds, and whether `times` were dates."""
    check_max_length(MAX_STEPS, "times", times, "steps")
    elapsed, is_dated = to_seconds("times", times)
    if elapsed.shape not in ((step_count,), (step_count, 1)):
        raise InputError(
            f"times has shape {elapsed.shape}, and must have one time for each of "
            f"{step_count:,} steps"
        )
    check_nondecreasing("times", elapsed.ravel(), " s after the first" if is_dated else "")
    return elapsed.ravel(), is_dated


def read_inputs(u: Any, step_count: int) -> FloatArray:
    """Return the known inputs as [step, input]."""
    if u is None:
        return np.zeros((step_count, 0))
    inputs = to_finite_array("u", _read_series("u", u, step_count))
    check_max_length(MAX_INPUTS, "u", inputs.T, "inputs")
    return inputs


def read_std(measurement_std: Any, z: FloatArray, names: list[str] | None = None) -> FloatArray:
    """Return a positive standard deviation for each entry of `z`."""
    std, std_names, _ = read_table("measurement_std", measurement_std)
    if std.shape not in (z.shape, (len(z), 1)):
        raise InputError(
            f"measurement_std has shape {std.shape}, and must be [step] or [step, channel]: "
            f"({len(z)},) or {z.shape}"
        )
    if names and std_names and sorted(names) == sorted(std_names):
        std = std[:, [std_names.index(name) for name in names]]
    is_valid = (check_no_infinity("measurement_std", std) > 0) | np.zeros(z.shape, bool)
    if (is_invalid := ~is_valid & ~np.isnan(z)).any():
        step, channel = np.argwhere(is_invalid)[0]
        value = std[step, channel % std.shape[1]]
        raise InputError(
            f"measurement_std is {value:g} at step {step}, and must be above 0 wherever z has a "
            "measurement. If the measurement is invalid, set it to NaN"
        )
    return np.ascontiguousarray(np.where(is_valid, std, 1.0))


def _read_series(name: str, data: Any, step_count: int) -> FloatArray:
    values = check_no_infinity(name, read_table(name, data).values)
    if len(values) != step_count:
        raise InputError(
            f"{name} has shape {values.shape}, and must have a row for each of {step_count:,} steps"
        )
    return values


def _remove_held_values(z: FloatArray, names: list[str]) -> tuple[Anomaly, ...]:
    """Set the held values in `z` to NaN: they would pass for measurements without noise."""
    anomalies = []
    for name, column in zip(names, z.T, strict=True):
        if (is_held := find_held_values(column)) is not None:
            anomalies.append(describe_held_values(name, column, is_held))
            column[is_held] = np.nan
    return tuple(anomalies)
