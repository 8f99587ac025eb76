"""Parsing a column of dates, whose order of day, month and year may be unknown."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
lazy import pandas as pd

from experiments.config.csv_input.rows import Cells
from tuner.runtime.arrays import FloatArray

MAX_SPELLINGS = 12  # Formats and invalid cells that are examined in one column.

_CLOCK_FORMATS = [
    f"{hour}{rest}{suffix}"
    for hour, suffixes in (("%H", ("", "%z", " %z")), ("%I", (" %p", "%p", " %p %z")))
    for rest in (":%M:%S", ":%M:%S.%f", ":%M:%S,%f", ":%M")
    for suffix in suffixes
]
_UNAMBIGUOUS_FORMATS = [
    *(f"%Y{s}%m{s}%d" for s in ("-", "/", ".", " ")),
    *(
        date_format
        for month in ("%b", "%B")
        for date_format in (
            *(f"%d{s}{month}{s}{year}" for s in " -/" for year in ("%Y", "%y")),
            *(f"{month} %d, %Y", f"{month} %d %Y", f"%Y-{month}-%d", f"{month} %Y", f"{month}-%Y"),
            *(f"%a, %d {month} %Y", f"%A, {month} %d, %Y"),
        )
    ),
    *("%m/%Y", "%Y/%m", "%Y %m"),
]
_ORDERED_FORMATS = {
    "dmy": [f"%d{s}%m{s}{year}" for s in "/.-" for year in ("%Y", "%y")],
    "mdy": [f"%m{s}%d{s}{year}" for s in "/.-" for year in ("%Y", "%y")],
    "ymd": [f"%y{s}%m{s}%d" for s in "/.-"],
}
_PACKED_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # By length.
_CTIME_FORMAT = "%a %b %d %H:%M:%S %Y"
# Hours from UTC. A name that another zone shares is harmless, since only differences are used.
_ZONE_OFFSETS = {
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_OFFSET_PATTERN = r":\d\d(?:[.,]\d+)? ?(?:[AP]M )?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def list_date_orders(cell: str) -> list[str]:
    """Return the orders of day, month and year that a date spelled like `cell` can have."""
    match = re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b", cell)
    if not match or match[1] == ".":  # No locale writes the month first with dots.
        return ["dmy"]
    return ["dmy", "mdy"] if len(match[2]) == 4 else ["dmy", "mdy", "ymd"]


def is_packed_date(cell: str) -> bool:
    """Return whether `cell` is a date without separators, such as 202401 or 20240131235900."""
    pattern = r"(19|20)\d\d(0[1-9]|1[012])([0-3]\d([012]\d[0-5]\d([0-5]\d)?)?)?"
    return bool(re.fullmatch(pattern, cell))


def parse_dates(cells: Cells, order: str) -> FloatArray:
    """Return the seconds since the first valid date, with NaN for a cell that is not a date.

    The column may mix spellings, as when midnight or a zero fraction of a second is omitted.
    """
    remaining = _normalize_zones(cells)
    parts = []
    for _ in range(MAX_SPELLINGS):
        if remaining.empty:
            break
        if date_format := _find_format(remaining.iloc[0], order):
            parsed = pd.to_datetime(remaining, format=date_format, errors="coerce", utc=True)
            parts.append(parsed.dropna())
            remaining = remaining[parsed.isna()]
        else:
            remaining = remaining[remaining != remaining.iloc[0]]
    seconds = np.full(len(cells), np.nan)
    parts = [part for part in parts if len(part)]
    for part in parts:
        seconds[part.index] = (part - parts[0].iloc[0]) / pd.Timedelta(seconds=1)
    return seconds


def find_utc_offsets(cells: Cells) -> np.ndarray:
    """Return which cells state their offset from UTC."""
    return _normalize_zones(cells).str.contains(_OFFSET_PATTERN).to_numpy(bool)


def _normalize_zones(cells: Cells) -> pd.Series:
    texts = pd.Series(cells.tolist(), dtype=str).str.replace("\N{NARROW NO-BREAK SPACE}", " ")
    for zone, hours in _ZONE_OFFSETS.items():
        if np.strings.endswith(cells, zone).any():
            texts = texts.str.replace(f"([\\dM]) ?{zone}$", rf"\1 {hours:+03}:00", regex=True)
    return texts


def _find_format(cell: str, order: str) -> str | None:
    if is_packed_date(cell):
        return _PACKED_FORMATS[len(cell)]
    if re.match(r"\d{4}-\d\d|\d{8}T", cell):
        with suppress(ValueError):
            pd.to_datetime(cell, format="ISO8601")
            return "ISO8601"
    dates = [*_ORDERED_FORMATS[order], *_UNAMBIGUOUS_FORMATS]
    for date_format, separator in product(dates, (" ", "T", ", ")):
        # The date alone is tried first, so that few formats of the clock need compiling.
        ends = [match.start() for match in re.finditer(f"{separator}|$", cell[:80])]
        if any(_matches_format(cell[:end], date_format) for end in ends):
            formats = [date_format, *(date_format + separator + c for c in _CLOCK_FORMATS)]
            if matching := next((f for f in formats if _matches_format(cell, f)), None):
                return matching
    return next((f for f in (_CTIME_FORMAT, *_CLOCK_FORMATS) if _matches_format(cell, f)), None)


def _matches_format(cell: str, date_format: str) -> bool:
    try:
        datetime.strptime(cell, date_format)
    except ValueError:
        return False
    return True
