"""Choosing a file's columns, and reading them as the arrays of a Kalman filter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from experiments.commands.fit.geodetic import (
    PROJECTED_NAMES,
    Projection,
    create_projection,
    find_geographic_channels,
)
from experiments.commands.fit.options import FitOptions
from experiments.config.csv_input.columns import (
    find_columns,
    format_names,
    infer_time_columns,
    is_time_name,
    split_tokens,
)
from experiments.config.csv_input.layout import CellType
from experiments.config.csv_input.numbers import parse_number
from experiments.config.csv_input.rows import CsvFile, open_csv
from experiments.config.csv_input.series import CsvSeries, read_series
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.model import BUILT_IN_MODELS, MAX_STATES

NO_COLUMN = "none"
ACCURACY_TOKENS = frozenset({"accuracy", "std", "stddev", "sigma", "uncertainty", "epe"})
TRUTH_TOKENS = frozenset({"true", "truth"})
NAMED_PERIODS = {"deg": 360.0, "rad": math.tau, "2pi": math.tau}

type ChannelFinder = Callable[[str, str], list[int]]  # From a flag and its argument.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Arrays of [step, channel], and where each step is in the file."""

    file_name: str
    series: CsvSeries
    channels: list[str]
    z: FloatArray
    std: FloatArray | None
    std_names: list[str]  # For each channel, its accuracy column or an empty string.
    truth: FloatArray | None
    periods: dict[str, float]  # Of the angle channels.
    groups: list[int]  # Channels with the same group share their variances.
    notes: list[str]
    projection: Projection | None


def load_dataset(path: Path, options: FitOptions) -> Dataset:
    """Read the columns that `options` name, and infer those that it leaves out."""
    arguments = *options.time, *options.columns, *options.std, *options.truth
    file = open_csv(path, options.csv, [name for text in arguments for name in text.split(",")])
    columns = find_columns(file, "--columns", options.columns)
    std_columns = find_columns(file, "--std", options.std, placeholder=NO_COLUMN)
    truth_columns = find_columns(file, "--truth", options.truth)
    auxiliary = [*(column for column in std_columns if column >= 0), *truth_columns]
    time_columns = _select_time_columns(file, options, [*columns, *auxiliary])
    columns = columns or _infer_channels(file, [*time_columns, *auxiliary])
    _check_channels(file, columns, time_columns, options.model)
    series = read_series(file, time_columns, [*columns, *auxiliary])
    if not options.columns:
        columns = _drop_noiseless_channels(file, series, columns)
    names = file.layout.names
    z = np.column_stack([series.values[column] for column in columns])
    if (is_empty := np.isnan(z).all(axis=0)).any():
        raise InputError(f"{path}: column {names[columns[is_empty.argmax()]]!r:.60} has no values")
    if len(std_columns) == 1:
        std_columns *= len(columns)
    for flag, indices in (("--std", std_columns), ("--truth", truth_columns)):
        if len(indices) not in (0, len(columns)):
            listed = format_names(names[column] for column in columns)
            raise InputError(f"{flag} needs a column for each of {listed}, in that order")
    truth = np.column_stack([series.values[k] for k in truth_columns]) if truth_columns else None
    std = _read_accuracies(file, series, std_columns, z) if std_columns else None
    channels, projection = [names[column] for column in columns], None
    if options.geodetic:
        projection = _project_channels(file, channels, z, truth)
    elif find_geographic_channels(channels):
        file.notes.append(
            "Latitude and longitude were fitted in degrees. With --geodetic, the noise, the "
            "velocities and any --std are in metres."
        )
    find_channels = partial(_find_channels, file, columns, channels)
    return Dataset(
        file_name=path.name,
        series=series,
        channels=channels,
        z=z,
        std=std,
        std_names=[names[k] if k >= 0 else "" for k in std_columns or [-1] * len(columns)],
        truth=truth,
        periods=_read_periods(options.angles, channels, z, find_channels),
        groups=_read_groups(options.tie, len(channels), find_channels),
        notes=file.notes,
        projection=projection,
    )


def _project_channels(
    file: CsvFile, channels: list[str], z: FloatArray, truth: FloatArray | None
) -> Projection:
    """Replace longitude and latitude with east and north, in place."""
    projection = create_projection(channels, z)
    projection.project(z)
    if truth is not None:
        projection.project(truth)
    for channel, name in zip(projection.channels, PROJECTED_NAMES, strict=True):
        channels[channel] = name
    longitude, latitude = projection.origin_deg
    file.notes.append(
        f"north and east are in metres from latitude {latitude:.10g}, longitude {longitude:.10g}."
    )
    return projection


def _select_time_columns(file: CsvFile, options: FitOptions, excluded: list[int]) -> list[int]:
    if not options.time:
        if not (columns := infer_time_columns(file, excluded)):
            file.notes.append(
                "No column looks like a time, so the rows are taken as evenly spaced. If one is, "
                "name it with --time."
            )
        return columns
    return [k for k in find_columns(file, "--time", options.time, NO_COLUMN) if k >= 0]


def _infer_channels(file: CsvFile, excluded: list[int]) -> list[int]:
    """Return the numeric columns, except those whose names say that they are not measurements."""
    names, types = file.layout.names, file.layout.column_types
    columns = [k for k, kind in enumerate(types) if kind is CellType.NUMBER and k not in excluded]
    columns = [column for column in columns if not is_time_name(names[column])]
    for flag, tokens in (("--std", ACCURACY_TOKENS), ("--truth", TRUTH_TOKENS)):
        if matches := [k for k in columns if not tokens.isdisjoint(split_tokens(names[k]))]:
            listed = format_names(names[column] for column in matches)
            file.notes.append(f"Not fitted, since they look like columns for {flag}: {listed}.")
            columns = [column for column in columns if column not in matches]
    named = [k for k, cell in enumerate(file.layout.header) if cell and k not in excluded]
    if listed := format_names(names[k] for k in named if types[k] is CellType.MISSING):
        file.notes.append(f"Not fitted, since their first rows are empty: {listed}.")
    if not columns:
        raise InputError(
            f"{file.path}: none of {format_names(names)} looks like a column of measurements. "
            "Name them with --columns"
        )
    return columns


def _check_channels(file: CsvFile, columns: list[int], time_columns: list[int], model: str) -> None:
    names = [file.layout.names[column] for column in columns]
    if len(columns) > (limit := MAX_STATES // len(BUILT_IN_MODELS[model])):
        raise InputError(
            f"{file.path}: {len(columns):,} columns would be fitted, and the limit of --model "
            f"{model} is {limit}. Choose with --columns"
        )
    for column, name in zip(columns, names, strict=True):
        if column in time_columns:
            raise InputError(f"{name!r:.60} is the time, so it cannot also be in --columns")
        if names.count(name) > 1:
            raise InputError(f"{name!r:.60} would be fitted twice. Choose one with --columns")


def _drop_noiseless_channels(file: CsvFile, series: CsvSeries, columns: list[int]) -> list[int]:
    """Leave out constants and counters, unless nothing else is left."""
    noiseless = []
    for column in columns:
        values = series.values[column]
        if not np.diff(values[~np.isnan(values)], 2).any():
            noiseless.append(column)
    if 0 < len(noiseless) < len(columns):
        listed = format_names(file.layout.names[column] for column in noiseless)
        file.notes.append(f"Not fitted, since they are constants or counters: {listed}.")
        return [column for column in columns if column not in noiseless]
    return columns


def _read_accuracies(
    file: CsvFile, series: CsvSeries, std_columns: list[int], z: FloatArray
) -> FloatArray:
    """With `skip_invalid`, a measurement whose accuracy is invalid becomes NaN in `z`."""
    std = np.column_stack([series.values[k] if k >= 0 else np.ones(len(z)) for k in std_columns])
    if len(invalid := np.argwhere(~(std > 0) & ~np.isnan(z))):
        step, channel = invalid[0]
        name, value = file.layout.names[std_columns[channel]], std[step, channel]
        problem = f"the accuracy {name!r:.60} is {'missing' if np.isnan(value) else f'{value:g}'}"
        file.reject(
            series.lines[step], len(invalid), f"{problem}, and must be above 0", "measurement"
        )
        z[tuple(invalid.T)] = np.nan
    return std


def _find_channels(
    file: CsvFile, columns: list[int], channels: list[str], flag: str, argument: str
) -> list[int]:
    """Return the indices of the channels in `argument`, by their own or their columns' names."""
    indices = []
    for name in [argument] if argument in channels else argument.split(","):
        if name in channels:
            indices.append(channels.index(name))
        elif (column := find_columns(file, flag, [name])[0]) in columns:
            indices.append(columns.index(column))
        else:
            raise InputError(f"{flag} names {name!r:.60}, which is not one of --columns")
    return indices


def _read_periods(
    arguments: tuple[str, ...], channels: list[str], z: FloatArray, find_channels: ChannelFinder
) -> dict[str, float]:
    """Parse NAME[=PERIOD]. Without a period, values beyond 2π show that it is 360."""
    periods = {}
    for argument in arguments:
        is_one_name = argument in channels or argument.rpartition("=")[0] in channels
        for entry in [argument] if is_one_name else argument.split(","):
            has_period = "=" in entry and entry not in channels
            name, _, text = entry.rpartition("=") if has_period else (entry, "", "360")
            period = NAMED_PERIODS.get(text.strip().lower()) or parse_number(text, ".")
            if not 0 < period < math.inf:
                raise InputError(f"--angles {entry!r:.60} needs a period above 0, deg or rad")
            (channel,) = find_channels("--angles", name)
            if not (has_period or (np.abs(z[:, channel]) > 1.01 * math.tau).any()):
                raise InputError(
                    f"the values of {name!r:.60} could be degrees or radians. Pass --angles "
                    f"{name}=deg or --angles {name}=rad"
                )
            periods[channels[channel]] = period
    return periods


def _read_groups(
    arguments: tuple[str, ...], channel_count: int, find_channels: ChannelFinder
) -> list[int]:
    groups = list(range(channel_count))
    for argument in arguments:
        if len(set(channels := find_channels("--tie", argument))) < 2:
            raise InputError(f"--tie {argument!r:.60} must list two or more channels: --tie A,B")
        tied = {groups[channel] for channel in channels}
        groups = [min(tied) if group in tied else group for group in groups]
    return groups
