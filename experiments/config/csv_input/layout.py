"""Inferring a CSV file's separator, header and column types from its first lines."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from experiments.config.csv_input.numbers import find_valid_marks, infer_decimal_mark, is_missing

# A tie goes to the first, since a comma may also be a decimal mark.
SEPARATORS = "\t", ";", ",", "|", " "
SINGLE_COLUMN = "\x1f"  # The ASCII unit separator, which splits no line.
MAX_SAMPLE_CELLS = 20_000

_TIME_PATTERN = re.compile(
    r"(\w{3,9},? |\d+ days? )?(\d{1,4}[-/.]\d{1,2}([-/.]\d{1,4})?|\d+:\d\d|\d{8}T\d{4}"
    r"|(\d{1,2}[-/ ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]\d{1,4})"
    r"([-+\d:.,/ TZ]|[AP]M|UTC|GMT)*( [A-Z]{3,4})?",
    re.IGNORECASE,
)
_UNIT_PATTERN = re.compile(
    r"[\[(].*[\])]|.*[/°%^:].*|[nuμmck]?(s|m|g|v|pa)|sec(ond)?s?|min|h|deg(rees?)?|rad|hpa|ft|utc"
    r"|met(er|re)s?|units?"
)


class CellType(Enum):
    """What the text of a cell looks like."""

    MISSING = auto()
    NUMBER = auto()
    TIME = auto()
    TEXT = auto()


VALUE_TYPES = CellType.NUMBER, CellType.TIME


class SampleRow(NamedTuple):
    """A row that is not empty, and the number of its last line."""

    line: int
    cells: list[str]
    types: list[CellType]


@dataclass(frozen=True)
class Layout:
    """The structure of a file. Without a header, `header` is empty and `names` are generated."""

    separator: str
    header: list[str]
    names: list[str]
    column_types: list[CellType]  # `MISSING` if the sample has no value in the column.
    preamble_line_count: int  # The lines above the first data row.
    skipped_lines: list[int]  # Between the header and the data, such as a row of units.
    decimal: str | None  # The mark that the sample's numbers require.
    first_column: list[str]  # Its cells in the sample.


def create_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    """Return a `csv.reader`. With a space as `separator`, a run of spaces counts as one."""
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def normalize_name(name: str) -> str:
    """Return the form in which column names are compared."""
    return _clean_name(unicodedata.normalize("NFKC", name)).casefold()


def infer_layout(lines: list[str], requested_names: Collection[str]) -> Layout | None:
    """Return the layout of a file that starts with `lines`, or None if they have no data.

    A row with some of `requested_names` is preferred as the header.
    """
    requested = set(map(normalize_name, requested_names))
    separators = [one for one in SEPARATORS if any(one in line for line in lines)]
    layouts = (
        _try_separator(_read_sample(lines, separator), separator, requested)
        for separator in (*separators, SINGLE_COLUMN)
    )
    return max(filter(None, layouts), key=_score_layout, default=None)


def _score_layout(layout: Layout) -> tuple[bool, bool, int]:
    """Prefer a header, then any separator to spaces, which also split dates, then more values."""
    value_column_count = sum(kind in VALUE_TYPES for kind in layout.column_types)
    is_delimited = layout.separator not in (" ", SINGLE_COLUMN)
    return bool(layout.header), is_delimited, value_column_count * len(layout.first_column)


def _read_sample(lines: list[str], separator: str) -> list[SampleRow]:
    reader, rows, cell_count = create_reader(lines, separator), [], 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(SampleRow(reader.line_num, cells, list(map(_classify_cell, cells))))
            if (cell_count := cell_count + len(cells)) > MAX_SAMPLE_CELLS and len(rows) > 20:
                break
    except csv.Error:  # Reading the rows reports it, if this is the file's separator.
        pass
    return rows


def _classify_cell(cell: str) -> CellType:
    if is_missing(cell):
        return CellType.MISSING
    if find_valid_marks(cell):
        return CellType.NUMBER
    return CellType.TIME if _TIME_PATTERN.fullmatch(cell.strip()[:80]) else CellType.TEXT


def _try_separator(rows: list[SampleRow], separator: str, requested: set[str]) -> Layout | None:
    data_rows = [row for row in rows if any(kind in VALUE_TYPES for kind in row.types)]
    if not data_rows:
        return None
    data_rows = data_rows[len(data_rows) // 3 :]  # The first may be metadata, such as "rate,50".
    width = Counter(len(row.cells) for row in data_rows).most_common(1)[0][0]
    if width == 1 and separator != SINGLE_COLUMN:
        return None
    types = _infer_column_types(data_rows, width)
    if CellType.NUMBER not in types:
        return None
    value_columns = [index for index, kind in enumerate(types) if kind in VALUE_TYPES]
    row_types = [{row.types[k] for k in value_columns if k < len(row.types)} for row in rows]
    has_values = [not kinds.isdisjoint(VALUE_TYPES) for kinds in row_types]
    # The first row with only values in those columns, unless a row of names follows it.
    starts = (
        index
        for index, kinds in enumerate(row_types)
        if has_values[index] and CellType.TEXT not in kinds
        if index + 1 == len(rows)
        or has_values[index + 1]
        or CellType.TEXT not in row_types[index + 1]
    )
    if (start := next(starts, None)) is None:
        return None
    candidates = [
        index
        for index, row in enumerate(rows[:start])
        if len(row.cells) > value_columns[-1]
        and 2 * sum(bool(row.cells[k].strip()) for k in value_columns) >= len(value_columns)
    ]
    header, skipped = list[str](), list[int]()
    if candidates:
        best = max(candidates, key=lambda k: (*_score_header(rows[k], requested, has_values[k]), k))
        best = [row.cells for row in rows].index(rows[best].cells)  # It may be repeated.
        header, start = rows[best].cells, best + 1
        while not has_values[start] and _is_annotation(rows[start], value_columns):
            skipped.append(rows[start].line)
            start += 1
    elif start and separator != " " and _is_short_header(rows[start - 1]):
        # The rows are then too long, as with unquoted decimal commas, and reading them says so.
        header = rows[start - 1].cells
        width = len(header)
    if len(header) > width and separator == " ":
        if header[0] != "#":
            return None  # The names have spaces, so they cannot be matched with the columns.
        header = header[1:]
    width = max(width, len(header))
    return Layout(
        separator=separator,
        header=header,
        names=_build_names(header, width),
        column_types=_infer_column_types(rows[start:], width),
        preamble_line_count=rows[start - 1].line if start else 0,
        skipped_lines=skipped,
        decimal=infer_decimal_mark(cell for row in rows[start:] for cell in row.cells),
        first_column=[row.cells[0] for row in rows[start:]],
    )


def _infer_column_types(rows: list[SampleRow], width: int) -> list[CellType]:
    counts = [Counter[CellType]() for _ in range(width)]
    for row in rows:
        for count, kind in zip(counts, row.types, strict=False):
            count[kind] += kind is not CellType.MISSING
    return [max(CellType, key=count.__getitem__) for count in counts]


def _score_header(row: SampleRow, requested: set[str], has_values: bool) -> tuple[int, ...]:
    """Rank a row as the header: above a title, metadata, group names, and a row of units."""
    names = {normalize_name(cell) for cell in row.cells if not is_missing(cell)}
    descriptive_count = sum(not _UNIT_PATTERN.fullmatch(name) for name in names)
    return len(names & requested), not has_values, descriptive_count


def _is_short_header(row: SampleRow) -> bool:
    is_text = set(row.types) == {CellType.TEXT}
    return is_text and len(row.cells) > 1 and not row.cells[0].startswith("#")


def _is_annotation(row: SampleRow, value_columns: list[int]) -> bool:
    """Return whether a row without values is one of units or a rule, and not a missing step."""
    cells = [row.cells[k].strip() for k in value_columns if k < len(row.cells)]
    return any(not is_missing(cell) or cell.startswith("-") for cell in cells)


def _build_names(header: list[str], width: int) -> list[str]:
    names = [_clean_name(cell) for cell in header] + [""] * (width - len(header))
    return [name or f"column_{number}" for number, name in enumerate(names, start=1)]


def _clean_name(cell: str) -> str:
    """Remove a comment sign and control characters, and collapse white space."""
    printable = "".join(c if c.isprintable() else " " for c in cell)
    return " ".join(printable.split()).removeprefix("# ")
