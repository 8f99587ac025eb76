"""Reading chosen columns of a CSV file as a time series in chronological order."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from experiments.config.csv_input.columns import read_numbers
from experiments.config.csv_input.rows import Cells, CsvFile, read_cells
from experiments.config.csv_input.times import Times, convert_times
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class CsvSeries:
    """Arrays with an entry for each step. A missing value is NaN."""

    values: dict[int, FloatArray]  # By column index.
    lines: NDArray[np.int64]
    time_name: str  # It is empty without a time column.
    times: Times | None


def read_series(file: CsvFile, time_columns: list[int], columns: list[int]) -> CsvSeries:
    """Read `columns` as numbers. Several `time_columns` are parts, such as a date and a time."""
    layout = file.layout
    if not layout.header:
        file.notes.append("The file has no header, so its columns are named by number.")
    if layout.skipped_lines:
        listed = ", ".join(map(str, layout.skipped_lines[:5]))
        file.notes.append(f"Skipped line {listed}, below the header, which has no numbers.")
    lines, cells = read_cells(file, list(dict.fromkeys([*time_columns, *columns])))
    time_cells = [cells[column] for column in time_columns]
    values = {
        k: read_numbers(file, layout.names[k], cells.pop(k), lines) for k in sorted({*columns})
    }
    if not time_columns:
        return CsvSeries(values, lines, "", None)
    name = " ".join(layout.names[column] for column in time_columns)
    joined = reduce(lambda date, clock: np.strings.strip(date + " " + clock), time_cells)
    times = convert_times(file, name, joined, lines)
    has_time = np.isfinite(times.values)
    has_value = np.any([~np.isnan(column) for column in values.values()], axis=0)
    if len(invalid := np.flatnonzero(~has_time & has_value)):
        problem = (
            f"{joined[invalid[0]]!r:.60} in column {name!r:.60} is not a time like the column's "
            "others, such as 12.5, 12:00:30 or 2025-01-31 12:00:30+01:00"
        )
        file.reject(lines[invalid[0]], len(invalid), problem, "row")
    if not len(rows := np.flatnonzero(has_time)):
        raise InputError(f"{file.path}: column {name!r:.60} has no times. Choose one with --time")
    rows = rows[_sort_rows(file, name, times.values[rows], joined[rows], lines[rows])]
    times = times._replace(values=times.values[rows], labels=times.labels[rows])
    _check_equal_times(file, name, times.values, lines[rows])
    return CsvSeries({k: column[rows] for k, column in values.items()}, lines[rows], name, times)


def _sort_rows(
    file: CsvFile, name: str, times: FloatArray, cells: Cells, lines: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Sorting needs the option: it would interleave the rows of a clock that was reset."""
    rows, time_steps = np.arange(len(times)), np.diff(times)
    if not (time_steps < 0).any():
        return rows
    if not (time_steps > 0).any():
        file.notes.append("The rows are newest first, so they were reversed.")
        return rows[::-1]
    row = (time_steps < 0).argmax() + 1
    if not file.options.sort:
        raise file.create_error(
            lines[row],
            f"the time {name!r:.60} goes backwards, from {cells[row - 1]!r} to {cells[row]!r}. "
            "Pass --time if another column is the time, or --sort if the rows are only out of "
            "order. If the clock was reset, or passed midnight or the end "
            "of daylight saving time, correct the times or split the file",
        )
    file.notes.append(f"The rows were sorted by time. Line {lines[row]} is the first out of order.")
    return np.argsort(times, kind="stable")


def _check_equal_times(
    file: CsvFile, name: str, times: FloatArray, lines: NDArray[np.int64]
) -> None:
    repeats = np.flatnonzero(np.diff(times) == 0) + 1
    if len(repeats) == len(times) - 1 > 0:
        raise InputError(
            f"{file.path}: column {name!r:.60} has the same time in every row. Choose another "
            "with --time, or pass --time none for evenly spaced rows"
        )
    if len(repeats):
        file.notes.append(
            f"{name} repeats the previous row's time in {len(repeats):,} of {len(times):,} rows, "
            f"first on line {lines[repeats[0]]}. They count as simultaneous, independent "
            "measurements."
        )
