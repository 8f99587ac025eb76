"""Splitting a CSV file into cells, with each row's line number and a check of its length."""

import csv
import io
import re
from array import array
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from experiments.config.csv_input.layout import VALUE_TYPES, Layout, create_reader, infer_layout
from experiments.config.csv_input.options import CsvOptions
from experiments.files import is_file, path_exists
from tuner.runtime.errors import InputError

MAX_BYTES = 1_000_000_000
MAX_LINES = 5_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 30_000_000  # Lines times the columns that are read.
SAMPLE_CHARACTERS, SAMPLE_LINES = 1_000_000, 1_000
MAX_FOOTER_LINES = 10
CHUNK_ROWS = 10_000
TRUNCATION_WINDOW, MIN_TRUNCATION_WINDOW = 200, 20  # Rows that the last one is compared with.

_SUMMARY_PATTERN = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

type Cells = NDArray[Any]  # Of `StringDType`.


@dataclass
class CsvFile:
    """A file within the limits, and the `notes` on whatever was skipped or assumed in it."""

    path: Path
    options: CsvOptions
    layout: Layout
    line_count: int
    has_final_newline: bool
    notes: list[str] = field(default_factory=list)

    def create_error(self, line: int, message: str) -> InputError:
        """Return an error that names the file and the line."""
        return InputError(f"{self.path}, line {line}: {message}")

    def reject(self, line: int, count: int, problem: str, noun: str, advice: str = "") -> None:
        """Raise an error for `count` invalid rows or cells, or with `skip_invalid` add a note."""
        if not self.options.skip_invalid:
            more = f" ({count - 1:,} more after it)" if count > 1 else ""
            fix = f"Correct it{advice}, or pass --skip-invalid to skip such {noun}s"
            raise self.create_error(line, f"{problem}{more}. {fix}")
        self.notes.append(
            f"Skipped {count:,} invalid {noun}{'s' * (count > 1)}, starting on line {line}: "
            f"{problem}."
        )


def open_csv(path: Path, options: CsvOptions, requested_names: Collection[str] = ()) -> CsvFile:
    """Check the file against the limits, and infer its layout from its first lines."""
    if not is_file(path):
        problem = "is not a regular file" if path_exists(path) else "there is no such file"
        raise InputError(f"{path}: {problem}")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path}: has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    with _open_text(path, options) as file:
        sample = file.read(SAMPLE_CHARACTERS)
        line_count, last_chunk = sample.count("\n"), sample
        for last_chunk in iter(partial(file.read, SAMPLE_CHARACTERS), ""):
            if "\n" not in sample or (len(last_chunk) == len(sample) and "\n" not in last_chunk):
                raise InputError(f"{path}: has a line of over {SAMPLE_CHARACTERS:,} characters")
            line_count += last_chunk.count("\n")
    if line_count > MAX_LINES:
        raise InputError(f"{path}: has {line_count:,} lines, and the limit is {MAX_LINES:,}")
    lines = list(islice(io.StringIO(sample), SAMPLE_LINES))
    if not (layout := infer_layout(lines, requested_names)):
        problem = f"has no row of numbers within its first {SAMPLE_LINES:,} lines"
        raise InputError(f"{path}: {problem if sample.strip() else 'is empty'}")
    if (width := len(layout.names)) > MAX_COLUMNS:
        raise InputError(
            f"{path}: has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Each row must be "
            "one time step"
        )
    return CsvFile(path, options, layout, line_count, last_chunk.endswith("\n"))


def read_cells(file: CsvFile, columns: list[int]) -> tuple[NDArray[np.int64], dict[int, Cells]]:
    """Return the line number of each data row, and the text of each of `columns`."""
    if (cell_count := file.line_count * len(columns)) > MAX_CELLS:
        raise InputError(
            f"{file.path}: {len(columns)} columns of {file.line_count:,} lines are {cell_count:,} "
            f"cells, and the limit is {MAX_CELLS:,}. Choose fewer with --columns"
        )
    lines, chunks = array("q"), {column: list[Cells]() for column in columns}
    with _open_text(file.path, file.options) as text:
        for rows in batched(_iter_rows(file, text, lines), CHUNK_ROWS, strict=False):
            for column, parts in chunks.items():
                parts.append(np.array([row[column] for row in rows], np.dtypes.StringDType()))
    if not lines:
        raise InputError(f"{file.path}: has no complete data rows")
    cells = {column: np.strings.strip(np.concatenate(chunks.pop(column))) for column in columns}
    return np.array(lines), cells


@contextmanager
def _open_text(path: Path, options: CsvOptions) -> Iterator[TextIO]:
    try:
        with path.open(encoding=options.encoding) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise InputError(
            f"{path}: is not {options.encoding.removesuffix('-sig').upper()} text. Save it as "
            "CSV in UTF-8, or pass its --encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"--encoding {options.encoding!r:.60} is not a text encoding") from None


def _iter_rows(file: CsvFile, text: TextIO, lines: array[int]) -> Iterator[list[str]]:
    """Yield each data row with a cell for every column, and append its line number to `lines`."""
    layout, width = file.layout, len(file.layout.names)
    # Trailing columns of text, such as remarks, may be omitted from a row.
    value_columns = (k for k, kind in enumerate(layout.column_types) if kind in VALUE_TYPES)
    min_width = 1 + max(value_columns, default=0)
    recent_rows: deque[list[str]] = deque(maxlen=TRUNCATION_WINDOW)
    ragged_count, first_ragged = 0, (0, 0)
    for line, row, is_last in _iter_records(file, text):
        if is_last and (reason := _get_reason_to_skip(file, row, min_width, recent_rows)):
            file.notes.append(f"Skipped line {line}, the last, which {reason}.")
            continue
        recent_rows.append(row)
        if len(row) != width:
            if len(row) < min_width or any(map(str.strip, row[width:])):
                first_ragged = first_ragged if ragged_count else (line, len(row))
                ragged_count += 1
                continue
            row = row + [""] * (width - len(row))
        lines.append(line)
        yield row
    is_footer = lines and first_ragged[0] > lines[-1] and first_ragged[1] < min_width
    if is_footer and ragged_count <= MAX_FOOTER_LINES:
        file.notes.append(f"Skipped the lines from {first_ragged[0]} on, which are not data rows.")
    elif ragged_count:
        problem = f"the row's cell count is {first_ragged[1]}, and the table has {width} columns"
        file.reject(first_ragged[0], ragged_count, problem, "row")


def _iter_records(file: CsvFile, text: TextIO) -> Iterator[tuple[int, list[str], bool]]:
    """Yield (line, row, is_last), without empty rows, comments and repeats of the header."""
    offset, header = file.layout.preamble_line_count, file.layout.header
    reader = create_reader(islice(text, offset, None), file.layout.separator, strict=True)
    previous: tuple[int, list[str]] | None = None
    next_line = offset + 1
    try:
        for row in reader:
            line, next_line = next_line, offset + reader.line_num + 1
            if any(map(str.strip, row)) and row != header and not _is_comment(row[0]):
                if previous:
                    yield *previous, False
                previous = line, row
    except csv.Error as error:
        if next_line <= file.line_count:
            message = f"the row is not valid CSV ({error}). Check its quotation marks"
            raise file.create_error(next_line, message) from None
        if previous:
            yield *previous, False
        previous = next_line, []  # The file ends inside a quoted cell.
    if previous:
        yield *previous, True


def _is_comment(cell: str) -> bool:
    """A spreadsheet's error value, such as #N/A or #DIV/0!, is data."""
    return cell.startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|##+)", cell.strip())


def _get_reason_to_skip(
    file: CsvFile, row: list[str], min_width: int, recent_rows: Collection[list[str]]
) -> str:
    """Return why the file's last row is not data, or an empty string if it is."""
    if len(row) < min_width:
        return "is incomplete"
    if _SUMMARY_PATTERN.fullmatch(row[0].strip()):
        return "is a summary row"
    index = len(row) - 1
    if file.has_final_newline or index >= min_width or len(recent_rows) < MIN_TRUNCATION_WINDOW:
        return ""
    lengths = [len(other[index]) for other in recent_rows if index < len(other) and other[index]]
    if len(row[index]) < min(lengths, default=0):
        return "appears truncated: it has no line end, and its last cell is unusually short"
    return ""
