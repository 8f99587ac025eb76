"""Finding columns by name, and converting a column's cells to numbers."""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from experiments.config.csv_input.layout import CellType, Layout, normalize_name
from experiments.config.csv_input.numbers import parse_number
from experiments.config.csv_input.options import DECIMAL_MARKS
from experiments.config.csv_input.rows import Cells, CsvFile
from tuner.runtime.array_validation import MAX_MAGNITUDE
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError

MAX_LISTED_NAMES = 60
TIME_TOKENS = frozenset(
    {
        "time",
        "timestamp",
        "datetime",
        "date",
        "epoch",
        "elapsed",
        "utc",
        "millis",
        "micros",
        "nanosec",
    }
)
# These name a time only alone: "t" is one, and "t_air" is not.
TIME_NAMES = frozenset({"t", "ts", "sec", "secs", "seconds", "ms", "day", "month", "year"})
COMPOSITE_TIMES = ("date", "time"), ("year", "month"), ("year", "month", "day")


def find_columns(
    file: CsvFile, flag: str, arguments: Iterable[str], placeholder: str | None = None
) -> list[int]:
    """Return the indices of the columns in `arguments`: names, or comma-separated lists of them.

    `placeholder` stands for no column, and has the index -1.
    """
    indices = []
    for argument in arguments:
        for name in [argument] if _match_name(file, argument) else argument.split(","):
            matches = _match_name(file, name) or ([-1] if name.strip() == placeholder else [])
            if not matches:
                raise InputError(
                    f"{file.path}: has no column {name.strip()!r:.60} for {flag}. "
                    f"Its columns are {format_names(file.layout.names)}"
                )
            if len(matches) > 1:
                numbers = " and ".join(str(index + 1) for index in matches[:2])
                raise InputError(
                    f"{file.path}: columns {numbers} are both named {name.strip()!r:.60}. "
                    f"Give {flag} the column's number"
                )
            indices += matches
    return indices


def infer_time_columns(file: CsvFile, excluded: Iterable[int]) -> list[int]:
    """Return the column of times, the columns of its parts, or none."""
    names, types = file.layout.names, file.layout.column_types
    available = sorted(set(range(len(names))).difference(excluded))
    dated = [index for index in available if types[index] is CellType.TIME]
    named = [index for index in available if is_time_name(names[index])]
    candidates = [index for index in dated if index in named] or named or dated
    if not candidates and available[:1] == [0] and _is_evenly_increasing(file.layout):
        return [0]
    by_name = {normalize_name(_remove_unit(names[index])): index for index in candidates}
    for parts in COMPOSITE_TIMES:
        if by_name.keys() == set(parts):
            return [by_name[part] for part in parts]
    if len(candidates) > 1:
        listed = format_names(names[index] for index in candidates)
        raise InputError(f"{file.path}: any of {listed} could be the time. Choose with --time")
    return candidates


def is_time_name(name: str) -> bool:
    """Return whether a column called `name` is likely to hold times."""
    stem = re.sub(r"_([nmu]?s|sec)$", "", _remove_unit(name))
    is_alone = stem.lower() in TIME_NAMES and stem != "T"  # That may be a temperature.
    return is_alone or not TIME_TOKENS.isdisjoint(split_tokens(name))


def split_tokens(name: str) -> list[str]:
    """Return the lowercase words of a name in snake case, camel case or prose."""
    return re.findall(r"[^\W_]+", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def format_names(names: Iterable[str]) -> str:
    """Return a list of column names for a message."""
    quoted = [f"{name!r:.60}" for name in names]
    more = len(quoted) - MAX_LISTED_NAMES
    return ", ".join(quoted[:MAX_LISTED_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def convert_numbers(file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64]) -> FloatArray:
    """Return the values of the column `name`, with NaN if missing and infinity if invalid."""

    def parse_cells(mark: str) -> FloatArray:
        values = np.fromiter((parse_number(cell, mark) for cell in cells), float, len(cells))
        for marker in file.options.missing:
            number = parse_number(marker, ".")
            values[(cells == marker) | ((values == number) & math.isfinite(number))] = np.nan
        return values

    if file.options.decimal:
        return parse_cells(file.options.decimal)
    # Semicolons are the separator of the locales that write 1.234 for 1234.
    is_standard = file.layout.separator != ";" and not (np.strings.find(cells, ",") >= 0).any()
    expected_mark = file.layout.decimal or ("." if is_standard else None)
    if expected_mark and not np.isinf(values := parse_cells(expected_mark)).any():
        return values
    by_mark = {mark: parse_cells(mark) for mark in DECIMAL_MARKS}
    point, comma = by_mark.values()
    if excess := np.count_nonzero(np.isinf(point)) - np.count_nonzero(np.isinf(comma)):
        return comma if excess > 0 else point
    differs = np.isfinite(point) & np.isfinite(comma) & (point != comma)
    if expected_mark or not differs.any():
        return by_mark[expected_mark or "."]
    row = differs.argmax()
    raise file.create_error(
        lines[row],
        f"{cells[row]!r} in column {name!r:.60} is ambiguous. Pass --decimal . if it is "
        f"{point[row]:.12g}, or --decimal , if it is {comma[row]:.12g}",
    )


def read_numbers(file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64]) -> FloatArray:
    """Return the values of the column `name`, with NaN where one is missing."""
    values = convert_numbers(file, name, cells, lines)
    if len(invalid := np.flatnonzero(np.abs(values) >= MAX_MAGNITUDE)):
        problem = f"{cells[invalid[0]]!r:.60} in column {name!r:.60} is not a valid number"
        advice = ", name it with --missing if it marks a missing value"
        file.reject(lines[invalid[0]], len(invalid), problem, "cell", advice)
        values[invalid] = np.nan
    return values


def _match_name(file: CsvFile, name: str) -> list[int]:
    """Match exactly, or else in any letter case, without a unit, or by 1-based number."""
    names, key = file.layout.names, normalize_name(name)
    return (
        [index for index, other in enumerate(names) if other == name.strip()]
        or [index for index, other in enumerate(names) if normalize_name(other) == key]
        or [k for k, other in enumerate(names) if normalize_name(_remove_unit(other)) == key]
        or [index for index in range(len(names)) if str(index + 1) == key]
    )


def _remove_unit(name: str) -> str:
    return re.sub(r"[\[(][^\[(]*[\])]$", "", name).strip()


def _is_evenly_increasing(layout: Layout) -> bool:
    """Return whether the first column is strictly increasing, mostly by the same step."""
    values = np.array([parse_number(cell, layout.decimal or ".") for cell in layout.first_column])
    steps = np.diff(values[np.isfinite(values)])
    if len(steps) < 2 or len(layout.names) == 1 or (steps <= 0).any():
        return False
    return bool(np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() > 0.5)
