"""Converting a time column to elapsed time: numbers, Unix times, clock times or dates."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from experiments.config.csv_input.columns import convert_numbers, split_tokens
from experiments.config.csv_input.dates import (
    find_utc_offsets,
    is_packed_date,
    list_date_orders,
    parse_dates,
)
from experiments.config.csv_input.numbers import find_valid_marks, is_missing
from experiments.config.csv_input.options import SECONDS_PER_UNIT
from experiments.config.csv_input.rows import Cells, CsvFile
from tuner.runtime.arrays import FloatArray

UNIX_TIME_RANGE = 9e8, 4.2e9  # From 1998 to 2103, in seconds.
UNIT_TOKENS = {
    "ns": ("ns", "nanos", "nanoseconds"),
    "us": ("us", "μs", "usec", "micros", "microseconds"),
    "ms": ("ms", "msec", "millis", "milliseconds"),
    "s": ("s", "sec", "secs", "seconds"),
}
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_CLOCK_PATTERN = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):([0-5]\d)([.,]\d+)?")


class Times(NamedTuple):
    """`values` are NaN or infinite where a cell is not a time. `labels` are the file's own."""

    values: FloatArray
    labels: Cells
    is_seconds: bool = True  # Otherwise the unit is unknown.
    is_numeric: bool = False  # Whether the labels are numbers.


def convert_times(file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64]) -> Times:
    """Return the times in the column `name`, whose kind is that of most of its cells."""
    sample = [cell for cell in cells[:: len(cells) // 50 + 1].tolist() if not is_missing(cell)]
    if 2 * sum(bool(_CLOCK_PATTERN.fullmatch(cell)) for cell in sample) > len(sample):
        return Times(_convert_clock_times(file, name, cells, lines), cells)
    is_numeric = 2 * sum(bool(find_valid_marks(cell)) for cell in sample) >= len(sample)
    is_packed = sample and all(map(is_packed_date, sample)) and not file.options.time_unit
    if is_numeric and not is_packed:
        return _convert_numeric_times(file, name, cells, lines)
    return Times(_convert_dates(file, name, cells, lines, sample[len(sample) // 2]), cells)


def _convert_numeric_times(
    file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64]
) -> Times:
    values = convert_numbers(file, name, cells, lines)
    is_valid, is_integer = np.isfinite(values), np.strings.isdecimal(cells)
    if not is_valid.any():
        return Times(values, cells)
    labels = cells.copy()
    labels[~is_integer] = values[~is_integer].astype(labels.dtype)  # With a decimal point.
    unit = file.options.time_unit
    if not unit and _is_packed_clock(values[is_valid]):
        file.notes.append(f"{name} is taken to be hhmmss. If it is not, pass --time-unit.")
        values[~is_valid] = np.nan
        return Times(values // 10_000 * 3600 + values // 100 % 100 * 60 + values % 100, cells)
    if not unit and (unit := _infer_time_unit(name, values[is_valid])) not in (None, "s"):
        file.notes.append(f"{name} is taken to be in {unit}. If it is not, pass --time-unit.")
    if not unit:
        return Times(values, labels, is_seconds=False, is_numeric=True)
    if is_integer[is_valid].all() and 2**53 < values[is_valid].max() < 2**63:
        integers = cells[is_valid].astype(np.int64)  # A float would round nanoseconds.
        values[is_valid] = integers - integers[0]
    # Division by a power of ten rounds correctly, so evenly spaced times stay evenly spaced.
    scale = SECONDS_PER_UNIT[unit]
    seconds = values / round(1 / scale) if scale < 1 else values * scale
    if (origin := seconds[is_valid].min()) > UNIX_TIME_RANGE[0]:
        seconds = np.round(seconds - origin, 6)  # A Unix time in a float has no finer digit.
    return Times(seconds, labels, is_numeric=True)


def _is_packed_clock(values: FloatArray) -> bool:
    """Return whether `values` are hhmmss, as in NMEA: each new minute adds 40 to the usual step."""
    has_valid_fields = (values % 100 < 60) & (values % 10_000 < 6000)
    if len(values) < 3 or not (has_valid_fields & (values >= 0) & (values < 240_000)).all():
        return False
    steps = np.diff(values)
    return bool(np.isclose(steps[np.diff(values // 100) == 1] - 40, np.median(steps)).any())


def _infer_time_unit(name: str, values: FloatArray) -> str | None:
    """Return the unit that `name` ends with, or in which all `values` are recent Unix times."""
    for unit, tokens in UNIT_TOKENS.items():
        if split_tokens(name)[-1:] in ([token] for token in tokens):
            return unit
    low, high = UNIX_TIME_RANGE
    for unit in UNIT_TOKENS:
        if (
            low
            < values.min() * SECONDS_PER_UNIT[unit]
            <= values.max() * SECONDS_PER_UNIT[unit]
            < high
        ):
            return unit
    return None


def _convert_clock_times(
    file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64]
) -> FloatArray:
    """Convert [N days] h:mm:ss and m:ss.f. For h:mm or m:ss, `time_unit` is the last field's."""
    seconds = np.full(len(cells), math.nan)
    for row, match in enumerate(map(_CLOCK_PATTERN.fullmatch, cells)):
        if not match:
            continue
        days, hours, minutes, integer_seconds, fraction = match.groups("")
        seconds[row] = 86_400 * float(days or 0) + 3600 * float(hours or 0) + 60 * float(minutes)
        seconds[row] += float(integer_seconds + fraction.replace(",", "."))
        if not (hours or fraction):
            if file.options.time_unit not in ("min", "s"):
                raise file.create_error(
                    lines[row],
                    f"{match[0]!r} in column {name!r:.60} is ambiguous. Pass --time-unit min if "
                    "it is hours and minutes, or --time-unit s if it is minutes and seconds",
                )
            seconds[row] *= SECONDS_PER_UNIT[file.options.time_unit]
    return seconds


def _convert_dates(
    file: CsvFile, name: str, cells: Cells, lines: NDArray[np.int64], example: str
) -> FloatArray:
    """Use the date order that fits the most cells. A tie is an error if the results differ."""
    orders = [file.options.date_order] if file.options.date_order else list_date_orders(example)
    by_order = {order: parse_dates(cells, order) for order in orders}
    invalid_counts = {order: np.isnan(values).sum() for order, values in by_order.items()}
    best = [order for order in orders if invalid_counts[order] == min(invalid_counts.values())]
    seconds = by_order[best[0]]
    is_valid = ~np.isnan(seconds)
    for order in best[1:]:
        if (differs := (by_order[order] != seconds) & is_valid).any():
            row = differs.argmax()
            choices = " or ".join(f"{order} ({ORDER_NAMES[order]})" for order in best)
            message = f"the date {cells[row]!r} in column {name!r:.60} is ambiguous"
            raise file.create_error(lines[row], f"{message}. Pass --date-order {choices}")
    has_offset = find_utc_offsets(cells[is_valid])
    if has_offset.any() and not has_offset.all():
        row = np.flatnonzero(is_valid)[(has_offset != has_offset[0]).argmax()]
        raise file.create_error(
            lines[row],
            f"column {name!r:.60} mixes times with and without a UTC offset: "
            f"{cells[is_valid.argmax()]!r} and {cells[row]!r}. Give all of them one, or none",
        )
    return seconds
