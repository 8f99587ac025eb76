"""Reading a CSV file: equivalent spellings give the same arrays, and ambiguity is an error."""

import csv
import io
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.config.csv_input import rows as rows_module
from experiments.config.csv_input.columns import find_columns, infer_time_columns
from experiments.config.csv_input.numbers import parse_number
from experiments.config.csv_input.options import CsvOptions
from experiments.config.csv_input.rows import open_csv
from experiments.config.csv_input.series import read_series
from tuner.runtime.errors import InputError

TIMES = [0.0, 0.5, 1.5, 2.0]
VALUES = [[1230.25, -1.5], [1229.5, 0.25], [1231.75, -2.0], [1233.0, 4.125]]
HEADER = "time,north,east\n"
BODY = "0,1230.25,-1.5\n0.5,1229.5,0.25\n1.5,1231.75,-2\n2,1233,4.125\n"
CLEAN = HEADER + BODY
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "log.csv"

    def read_text(text, columns="north,east", **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        file = open_csv(path, CsvOptions(**options), columns.split(","))
        indices = find_columns(file, "--columns", [columns])
        series = read_series(file, infer_time_columns(file, indices), indices)
        return series, np.column_stack([series.values[k] for k in indices]), " ".join(file.notes)

    return read_text


@pytest.fixture(scope="module")
def read_times(read):
    def read_cells(cells, name="time", **options):
        lines = [f"{name};north", *(f"{cell};{k}.5" for k, cell in enumerate(cells))]
        times = read("\n".join(lines) + "\n", "north", **options)[0].times
        return (times.values - times.values[0]).tolist()

    return read_cells


EQUIVALENT = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace(";12", ";1.2"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace(";12", ";1\u00a02"),
    "thousands commas": SEMICOLONS.replace(";12", ";1,2"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": "# " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "numpy header": "# " + CLEAN,
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "letter case": " Time , NORTH , East \n" + BODY,
    "units in names": "time (s),north [m],east [m]\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Drive 7; Tuesday, 14 March\n\n" + CLEAN,
    "padded title": "Drive,,\n,,\n" + CLEAN,
    "metadata": "sep=,\nrate,50,\nexported,2025-03-14,\n# sensor: A\n" + CLEAN,
    "group names": "clock,position,position\n" + CLEAN,
    "units row": HEADER + "s,m,m\n" + BODY,
    "bracketed units row": HEADER + "[s],[furlong],[rod]\n" + BODY,
    "comment": CLEAN.replace("\n1.5", "\n# paused, resumed\n1.5"),
    "repeated header": CLEAN.replace("\n1.5", f"\n{HEADER}1.5"),
    "trailing separators": HEADER + BODY.replace("\n", ",\n"),
    "optional remarks": "time,north,east,remark\n" + BODY.replace("-2\n", '-2,"a, b\nc"\n'),
    "total row": CLEAN + "Total,4924.5,0.875\n",
    "footer": CLEAN + "\nWritten by the logger\nEnd of file\n",
    "header repeated after a row": CLEAN.replace("\n0.5", f"\n{HEADER}0.5"),
    "truncated row": CLEAN + "2.5,12",
    "truncated quotation": CLEAN + '"2.5","1234","4.',
    "minus signs": CLEAN.replace("-1.5", "\N{MINUS SIGN}1.5").replace("-2", "(2)"),
    "newest first": HEADER + "".join(reversed(BODY.splitlines(keepends=True))),
}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_equivalent_files_give_the_same_arrays(read, name):
    series, values, _ = read(EQUIVALENT[name])
    assert values.tolist() == VALUES
    assert series.times.values.tolist() == TIMES


def test_the_header_is_found_without_requested_names(tmp_path):
    path = tmp_path / "log.csv"
    for name in ("title", "metadata", "group names", "units row", "bracketed units row"):
        path.write_text(EQUIVALENT[name])
        assert open_csv(path, CsvOptions()).layout.names == ["time", "north", "east"], name


@pytest.mark.parametrize("name", ["units row", "total row", "truncated row", "newest first"])
def test_skipped_and_reordered_rows_are_noted(read, name):
    assert read(EQUIVALENT[name])[2]
    assert not read(CLEAN)[2]


@pytest.mark.parametrize("marker", ["", "n/a", "NA", "NaN", "#N/A", "null", "-"])
def test_a_missing_marker_is_nan(read, marker):
    values = read(CLEAN.replace("1230.25", marker))[1]
    np.testing.assert_array_equal(values, [[math.nan, -1.5], *VALUES[1:]])


def test_custom_missing_markers_match_text_and_value(read):
    text = CLEAN.replace("1229.5", "-999.00").replace("4.125", "ERR")
    values = read(text, missing=("-999", "ERR"))[1]
    assert np.argwhere(np.isnan(values)).tolist() == [[1, 0], [3, 1]]


@pytest.mark.parametrize("cell", ["about 12", "#DIV/0!", "inf", "12 m", "1_0", "1.2.3", "1.8e307"])
@pytest.mark.parametrize(("original", "line"), [("1230.25", 4), ("1231.75", 6)])
def test_an_invalid_cell_is_named_with_its_line(read, cell, original, line):
    text = "Title\n\n" + CLEAN.replace(original, cell)
    with pytest.raises(InputError, match=f"line {line}: .* 'north'.*--skip-invalid") as error:
        read(text)
    assert cell in str(error.value)
    _, values, notes = read(text, skip_invalid=True)
    assert np.argwhere(np.isnan(values)).tolist() == [[line - 4, 0]]
    assert f"line {line}" in notes


def test_line_numbers_count_the_lines_inside_a_cell(read):
    text = 'time,north,east,remark\n0,1,2,"a\nb"\n\n1,2,3,\n2,3,4,\n'
    assert read(text)[0].lines.tolist() == [2, 5, 6]


@pytest.mark.parametrize("row", ["0.5,0.25", "0.5,1229,5,0.25", ",1229.5,0.25", "soon,1229.5,0.25"])
def test_an_invalid_row_is_named_with_its_line(read, row):
    text = CLEAN.replace("0.5,1229.5,0.25", row)
    with pytest.raises(InputError, match=r"line 3: .*--skip-invalid"):
        read(text)
    assert read(text, skip_invalid=True)[0].lines.tolist() == [2, 4, 5]


def test_an_unclosed_quotation_is_named_with_its_line(read):
    with pytest.raises(InputError, match=r"line 3: .*quotation"):
        read(CLEAN.replace("1229.5", '"1229.5'))


def test_a_last_number_that_was_cut_is_skipped(read):
    text = HEADER + "".join(f"{k},{k % 7},{1200 + k}.25\n" for k in range(30))
    assert len(read(text.strip())[1]) == 30
    _, values, notes = read(text[:-6])
    assert values[-1].tolist() == [0, 1228.25]
    assert "line 31" in notes


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_needs_the_decimal_option(read, cell, point, comma):
    text = f"time;north;east\n0;7;1\n1;{cell};2\n"
    with pytest.raises(InputError, match=f"line 3: '{cell}'.*--decimal"):
        read(text)
    assert read(text, decimal=".")[1][1, 0] == point
    assert read(text, decimal=",")[1][1, 0] == comma
    assert read(text + "2;8;0,5\n")[1][1, 0] == comma  # Another column shows the decimal mark.
    assert read(text + "2;8;0.5\n")[1][1, 0] == point


def test_a_single_column_may_have_decimal_commas(read):
    series, values, _ = read("level\n1,5\nn/a\n2,25\n", "level")
    np.testing.assert_array_equal(values.ravel(), [1.5, math.nan, 2.25])
    assert series.times is None


def test_a_file_without_a_header_keeps_its_first_row(read):
    _, values, notes = read(BODY, "2,3")
    assert values.tolist() == VALUES
    assert "no header" in notes


def test_a_header_may_have_numbers(read):
    assert read("time,10,20\n" + BODY, "10,20")[1].tolist() == VALUES


def test_a_missing_column_lists_those_that_exist(read):
    with pytest.raises(InputError, match=r"no column 'up'.*'time', 'north', 'east'"):
        read(CLEAN, "north,up")


def test_duplicate_names_need_a_column_number(read):
    with pytest.raises(InputError, match="columns 2 and 3"):
        read("time,x,x\n" + BODY, "x")
    assert read("time,x,X\n" + BODY, "X")[1][0].tolist() == [-1.5]


def test_an_evenly_increasing_first_column_is_the_time(read):
    assert read("Zeit,north,east\n" + BODY)[0].time_name == "Zeit"
    assert read("height,east\n1,5\n2,4\n4,6\n9,3\n", "east")[0].times is None


def test_several_possible_time_columns_are_an_error(read):
    with pytest.raises(InputError, match=r"'time', 'gps_time'.*--time"):
        read("time,gps_time,east\n" + BODY, "east")


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%Y/%m/%d %H:%M:%S", "%Y%m%dT%H%M%S"),
        *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,%f", "%d-%b-%y %H:%M:%S"),
        *("%d %B %Y %H:%M:%S", "%b %d, %Y, %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_date_spellings_give_the_same_times(read_times, date_format):
    seconds = [0, 7, 50_000, 20 * 86_400, 40 * 86_400]
    start = datetime(2024, 2, 3, 11, 59, 58)
    cells = [(start + timedelta(seconds=s)).strftime(date_format) for s in seconds]
    assert read_times(cells) == seconds


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2025-03-30 01:59:00+01:00", "2025-03-30 03:01:00+02:00"], [0, 120]),
        (["30/03/2025 23:59:59.5", "31/03/2025", "31/03/2025 00:00:01"], [0, 0.5, 1.5]),
        (["03/04/2025 10:00", "03/04/2025 10:01"], [0, 60]),  # Either order gives these.
        (["2024-01", "2024-03"], [0, 60 * 86_400]),
        (["20240131", "20240201"], [0, 86_400]),
        (["202312", "202401"], [0, 31 * 86_400]),
        (["20240131235959", "20240201000001"], [0, 2]),
        (["125850", "125855", "125900", "125905", "130000", "130005"], [0, 5, 10, 15, 70, 75]),
        (["2024-10-27 02:55:00 CEST", "2024-10-27 02:00:00 CET"], [0, 300]),
        (["11/03/2024 1:59 AM PDT", "11/03/2024 1:00 AM PST"], [0, 60]),
        (["Sun Oct 27 23:59:59 2024", "Mon Oct 28 00:00:01 2024"], [0, 2]),
        (["0 days 23:59:59.5", "1 days 00:00:01"], [0, 1.5]),
        (["9:59:59", "10:00:00.5", "25:00:00"], [0, 1.5, 54_001]),
        (["59:59.5", "60:00.0"], [0, 0.5]),
        (["11:59:59 AM", "1:00:00 PM"], [0, 3601]),
        (["1700000000", "1700000002"], [0, 2]),
        (["1700000000000", "1700000000250"], [0, 0.25]),
        (["1700000000000000001", "1700000000000000101"], [0, 1e-7]),
    ],
)
def test_times_are_converted_to_seconds(read_times, cells, expected):
    assert read_times(cells) == expected


def test_the_unit_of_time_comes_from_the_option_or_the_name(read_times):
    assert read_times(["0", "500"]) == [0, 500]
    assert read_times(["0", "500"], "millis") == read_times(["0", "500"], "t_ms") == [0, 0.5]
    assert read_times(["0", "500"], "millis", time_unit="min") == [0, 30_000]


def test_a_date_column_is_joined_with_a_time_column(read):
    series = read("Time,Date,x\n23:59:00,31.01.2024,1\n00:01:00,01.02.2024,2\n", "x")[0]
    assert series.times.values.tolist() == [0, 120]


def test_spaces_after_commas_do_not_split_dates(read):
    text = "time, north, east\n2024-01-31 12:00:00, 1.5, 2.5\n2024-01-31 12:00:02, 3.5, 4.5\n"
    series, values, _ = read(text)
    assert (series.times.values.tolist(), values.tolist()) == ([0, 2], [[1.5, 2.5], [3.5, 4.5]])


def test_columns_of_year_and_month_are_joined(read):
    series = read("year,month,x\n2023,12,1\n2024,1,2\n2024,3,4\n", "x")[0]
    assert (series.times.values / 86_400).tolist() == [0, 31, 91]


def test_unquoted_decimal_commas_are_an_error(read):
    with pytest.raises(InputError, match="line 2: the row's cell count is 4"):
        read("north,east\n1,5,2,25\n2,5,3,75\n3,5,4,25\n")


def test_an_ambiguous_date_needs_the_date_order(read_times):
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(InputError, match=r"line 3: .*'01/03/2024'.*--date-order dmy .* or mdy"):
        read_times(cells)
    assert read_times(cells, date_order="dmy") == [0, 29 * 86_400]
    assert read_times(cells, date_order="mdy") == [0, 86_400]


def test_an_ambiguous_clock_time_needs_the_time_unit(read_times):
    with pytest.raises(InputError, match=r"line 2: '12:30'.*--time-unit"):
        read_times(["12:30", "13:00"])
    assert read_times(["12:30", "13:00"], time_unit="min") == [0, 1800]
    assert read_times(["12:30", "13:00"], time_unit="s") == [0, 30]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-02-28", "2024-02-30", "2024-03-01"], "line 3: '2024-02-30'"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4: '01/15/2024'"),
        (["2024-01-01 10:00+01:00", "2024-01-01 11:00"], "line 3: .*UTC offset"),
        (["23:59:59", "00:00:00", "00:00:01"], "line 3: the time 'time' goes backwards"),
        (["5", "5", "5"], "same time in every row"),
    ],
)
def test_inconsistent_times_are_errors(read_times, cells, message):
    with pytest.raises(InputError, match=message):
        read_times(cells)


def test_unsorted_rows_need_the_sort_option(read):
    lines = BODY.splitlines(keepends=True)
    text = HEADER + "".join(lines[k] for k in (0, 2, 1, 3))
    with pytest.raises(InputError, match=r"line 4: .*--sort"):
        read(text)
    series, values, _ = read(text, sort=True)
    assert (values.tolist(), series.lines.tolist()) == (VALUES, [2, 4, 3, 5])


def test_equal_times_are_kept_and_noted(read):
    _, values, notes = read(CLEAN.replace("\n1.5,", "\n0.5,"))
    assert values.tolist() == VALUES
    assert "line 4" in notes


def test_another_encoding_needs_the_option(read):
    content = ("Température\n" + CLEAN).encode("cp1252")
    with pytest.raises(InputError, match=r"not UTF-8.*--encoding"):
        read(content)
    assert read(content, encoding="cp1252")[1].tolist() == VALUES
    with pytest.raises(InputError, match="--encoding 'rot13'"):
        read(content, encoding="rot13")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES", "MAX_COLUMNS", "MAX_CELLS"])
def test_a_file_past_a_limit_is_refused_before_its_rows_are_parsed(read, monkeypatch, limit):
    monkeypatch.setattr(rows_module, limit, 2)
    monkeypatch.delattr(rows_module, "_iter_rows")
    with pytest.raises(InputError, match="limit"):
        read(CLEAN)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([",.3f", ".17g", ".5e"]))
def test_a_formatted_number_parses_to_its_value(value, specification):
    text = format(value, specification)
    expected = float(text.replace(",", ""))
    assert parse_number(text, ".") == expected
    assert parse_number(text.translate(str.maketrans(".,", ",.")), ",") == expected


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab ,;\t"\n|#')), min_size=2, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_text_in_another_column_does_not_change_the_numbers(read, rows, separator):
    file = io.StringIO()
    body = [(step, remark, value) for step, (value, remark) in enumerate(rows)]
    csv.writer(file, delimiter=separator).writerows([("time", "remark", "x"), *body])
    assert read(file.getvalue(), "x", decimal=".")[1].ravel().tolist() == [row[0] for row in rows]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, len(CLEAN)), st.integers(0, 20), st.text('019.,;:-/ "\n#ex\x00', max_size=12))
def test_a_corrupted_file_is_read_or_refused_without_a_traceback(read, start, length, inserted):
    try:
        series, values, _ = read(CLEAN[:start] + inserted + CLEAN[start + length :])
    except InputError:
        return
    assert len(values) == len(series.lines)
    assert not np.isinf(values).any()
