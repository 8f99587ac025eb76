"""Tables, and their export to CSV and Markdown with text escaped."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tuner.statistics.confidence_intervals import Interval, format_number

UNITS = {
    "km2": "km²",
    "km": "km",
    "m": "m",
    "mps": "m/s",
    "s": "s",
    "deg": "°",
    "percent": "%",
}


class ExactNumber(float):
    """A number that is displayed without rounding to four significant digits."""


def format_heading(name: str) -> str:
    """Format a column name: `mean_miss_m` becomes "mean miss (m)". A dotted key is unchanged."""
    stem, _, unit = name.rpartition("_")
    if "." in name or " " in name:
        return name
    heading = f"{stem} ({UNITS[unit]})" if stem and unit in UNITS else name
    return re.sub(r"\b(nees|nis|rms|los|ga)\b", lambda m: m[0].upper(), heading.replace("_", " "))


def format_cell(cell: Any) -> str:
    """Format `cell` for display. A missing value is "-"."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "-"
    if isinstance(cell, float):
        return f"{cell:g}" if isinstance(cell, ExactNumber) else format_number(cell, 4)
    if isinstance(cell, Interval) and math.isnan(cell.low) and math.isnan(cell.high):
        return format_cell(cell.value)
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


class Table(NamedTuple):
    """Rows keyed by column name. A cell is text, a number, an `Interval` or None.

    `brief` selects what the terminal displays: all columns, none, or those named. `keys` names the
    columns that only the CSV file has.
    """

    name: str
    caption: str
    rows: list[dict[str, Any]]
    brief: bool | tuple[str, ...] = True
    keys: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The displayed columns, in order of first appearance."""
        return [name for name in _collect_column_names(self.rows) if name not in self.keys]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds only numbers, and so is right-aligned."""
        types = (int, float, Interval, type(None))
        return [all(isinstance(row.get(c), types) for row in self.rows) for c in self.columns]

    def select_brief_rows(self, max_rows: int) -> Table:
        """Return the first `max_rows` rows of the brief columns."""
        names = self.brief if isinstance(self.brief, tuple) else self.columns
        return self._replace(rows=[{n: row.get(n) for n in names} for row in self.rows[:max_rows]])

    def as_text(self) -> list[list[str]]:
        """Return the headings, then each row, as formatted text."""
        columns = self.columns
        return [
            [*map(format_heading, columns)],
            *([format_cell(row.get(c)) for c in columns] for row in self.rows),
        ]

    def as_markdown(self, stamp: str) -> str:
        """Return the caption and a Markdown pipe table."""
        head, *body = ([_escape_markdown(cell) for cell in row] for row in self.as_text())
        lines = (
            f"| {' | '.join(row)} |\n"
            for row in [head, ["---:" if n else "---" for n in self.numeric], *body]
        )
        return f"{_escape_markdown(self.caption)} ({stamp})\n\n{''.join(lines)}"

    def as_columns(self) -> dict[str, list[Any]]:
        """Return the columns at full precision. An interval expands to three columns."""
        return convert_rows_to_columns([dict(_expand_intervals(row)) for row in self.rows])

    def as_csv(self) -> str:
        """Return `as_columns()` as CSV text."""
        return to_csv(self.as_columns())


def convert_rows_to_columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Transpose `rows` to columns. A missing cell is None."""
    return {name: [row.get(name) for row in rows] for name in _collect_column_names(rows)}


def concatenate_columns(blocks: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Concatenate blocks of columns. A scalar in a block is broadcast to the block's length."""
    columns: dict[str, list[Any]] = {}
    for block in blocks:
        scalar_names = {
            name for name, cells in block.items() if isinstance(cells, str | int | float)
        }
        length = max((len(block[name]) for name in block.keys() - scalar_names), default=1)
        for name, cells in block.items():
            columns.setdefault(name, []).extend([cells] * length if name in scalar_names else cells)
    return columns


def to_csv(columns: Mapping[str, Iterable[Any]]) -> str:
    """Format `columns` of equal length as CSV. None and NaN become empty fields."""
    file = io.StringIO()
    rows = [columns.keys(), *zip(*columns.values(), strict=True)]
    csv.writer(file).writerows(map(_escape_csv_cell, row) for row in rows)
    return file.getvalue()


def _collect_column_names(rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _expand_intervals(row: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    for name, cell in row.items():
        if isinstance(cell, Interval):
            yield from ((name, cell.value), (f"low_{name}", cell.low), (f"high_{name}", cell.high))
        else:
            yield name, cell


def _escape_csv_cell(cell: Any) -> Any:
    if isinstance(cell, str):  # A spreadsheet would evaluate these as formulas.
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return None if cell != cell else cell


def _escape_markdown(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(cell.split()))
