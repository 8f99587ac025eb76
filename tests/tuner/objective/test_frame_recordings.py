"""pandas, polars and Arrow recordings are digested, listed and copied like arrays."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kftune import InputError, Parameter, Problem, tune
from tuner.objective.recordings import hash_recordings, select_copy_function
from tuner.runtime.recordings import to_recording_list

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
SERIES = [pd.Series, pl.Series, pa.array, lambda values: pa.chunked_array([values[:1], values[1:]])]
START = datetime(2020, 1, 1)


def assert_digests_differ(recordings):
    assert len({hash_recordings([recording])[0] for recording in recordings}) == len(recordings)


@pytest.mark.parametrize("build_frame", FRAMES)
@pytest.mark.parametrize(
    "values",
    [
        (1.0, np.nextafter(1.0, 2)),
        (True, False),
        ("left", "right"),
        (START, START + timedelta(microseconds=1)),
        (START.replace(tzinfo=UTC), START.replace(hour=1, tzinfo=UTC)),
        (date(2020, 1, 1), date(2020, 1, 2)),
        (timedelta(1), timedelta(2)),
        (Decimal("1.5"), Decimal("1.6")),
        ([1.0, 2.0], [1.0, 3.0]),
        ({"x": 1}, {"x": 2}),
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_digest_covers_each_value_null_and_column_name(build_frame, values):
    first, second = values
    columns = [[first, first], [first, second], [first, None], [None, first]]
    tables = [{"level": column} for column in columns] + [{"depth": columns[0]}]
    assert_digests_differ(list(map(build_frame, tables)))
    assert hash_recordings([build_frame(tables[1])]) == hash_recordings([build_frame(tables[1])])


@pytest.mark.parametrize("build_series", SERIES)
@given(values=st.lists(st.floats(allow_nan=False), min_size=2, max_size=5), data=st.data())
def test_a_digest_covers_a_whole_series(build_series, values, data):
    edited, index = list(values), data.draw(st.integers(0, len(values) - 1))
    edited[index] = 2.0 if values[index] == 1 else 1.0
    assert_digests_differ([build_series(values), build_series(edited)])
    assert hash_recordings([build_series(values)])[1]


def test_values_that_numpy_would_round_or_abbreviate_are_covered():
    assert_digests_differ([pl.Series([2**60 + k, None]) for k in range(2)])
    assert_digests_differ([pl.Series([2**100 + k], dtype=pl.Int128) for k in range(2)])
    assert_digests_differ([pa.array([1.0, missing]) for missing in (None, np.nan)])
    assert_digests_differ([pd.DataFrame({"scan": [np.eye(1, 3000, k)[0]]}) for k in (50, 51)])


def test_a_pandas_index_and_duplicate_column_names_are_covered():
    assert_digests_differ(
        [
            pd.DataFrame([[1.0, value]], columns=["a", name], index=[index])
            for value, name, index in [(2.0, "a", 0), (3.0, "a", 0), (2.0, "a", 1), (2.0, 0, 0)]
        ]
    )


def test_a_lazy_frame_is_not_claimed_to_be_covered():
    assert not hash_recordings([pl.LazyFrame({"level": [1.0, 2.0]})])[1]


@pytest.mark.parametrize("build_frame", [*FRAMES, pl.LazyFrame])
def test_a_frame_is_not_a_list_of_recordings(build_frame):
    with pytest.raises(InputError, match="Give a list"):
        to_recording_list(build_frame({"level": [1.0, 2.0]}))


@pytest.mark.parametrize("build_series", SERIES)
def test_a_series_of_recordings_gives_python_values(build_series):
    assert to_recording_list(build_series(["a.csv", "b.csv"])) == ["a.csv", "b.csv"]


def test_a_polars_frame_is_copied_and_an_arrow_table_is_shared():
    frame, table = pl.DataFrame({"level": [1.0]}), pa.table({"level": [1.0]})
    select_copy_function(frame)(frame)[0, "level"] = 5.0
    assert frame["level"].to_list() == [1.0]
    assert select_copy_function(table)(table) is table


@pytest.mark.parametrize("build_frame", FRAMES)
def test_frames_are_in_the_study_id(build_frame):
    def compute_cost(p, recording):
        return np.mean((np.asarray(recording["level"]) - p["offset"]) ** 2)

    def run_study(offset):
        recordings = [build_frame({"level": offset + np.arange(3.0)}) for _ in range(2)]
        parameters = {"offset": Parameter(-10, 10, baseline=0)}
        return tune(Problem(compute_cost, parameters, recordings=recordings), max_calls=200)

    assert run_study(1).record.id == run_study(1).record.id != run_study(5).record.id


def test_plain_recordings_do_not_import_narwhals():
    script = """import pathlib, sys, numpy
from tuner.objective.recordings import select_copy_function, hash_recordings
from tuner.runtime.recordings import to_recording_list
recordings = to_recording_list([numpy.ones(3), [1.0], {"a": [2]}, "a.csv",
    pathlib.Path("a.csv"), (1, [2])])
hash_recordings(recordings), list(map(select_copy_function, recordings))
to_recording_list(numpy.ones((2, 3))), to_recording_list(range(2))
sys.exit("narwhals" in sys.modules)"""
    assert subprocess.call([sys.executable, "-c", script]) == 0
