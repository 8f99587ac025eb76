"""Read a pandas, polars or Arrow frame or series, or any array, as [step, column] floats."""

from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from tuner.runtime.array_validation import to_step_matrix
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError


class NumericTable(NamedTuple):
    """A copy of the values, with NaN for a missing one, and any column names and pandas index."""

    values: FloatArray
    names: list[str] | None = None
    labels: Any = None


def read_table(name: str, data: Any) -> NumericTable:
    """Convert the argument called `name`. A column that is not numeric raises `InputError`."""
    if isinstance(data, np.ndarray | list | tuple):
        return NumericTable(to_step_matrix(name, data))
    try:
        frame = nw.from_native(data, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{name} has duplicate column names: {list(data.columns)}") from None
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"{name} is a lazy frame. Collect it first")
    if isinstance(frame, nw.Series):
        columns, labels = [frame], [getattr(data, "name", None)]
    elif isinstance(frame, nw.DataFrame) and frame.columns:
        columns, labels = list(frame.iter_columns()), list(frame.columns)
    else:
        return NumericTable(to_step_matrix(name, data))
    values = np.column_stack([_read_column(name, column) for column in columns])
    has_names = not all(label in (None, "") or isinstance(label, int) for label in labels)
    names = list(map(str, labels)) if has_names else None
    return NumericTable(to_step_matrix(name, values), names, nw.maybe_get_index(frame))


def _read_column(name: str, column: nw.Series[Any]) -> FloatArray:
    label = f"column {column.name!r} of {name}" if column.name else name
    if column.dtype.is_temporal():
        advice = ". Remove it, and pass it as times" if name == "z" else ""
        raise InputError(f"{label} has dates or durations, and must be numbers{advice}")
    if column.dtype.is_numeric():
        return np.asarray(column.cast(nw.Float64).fill_null(np.nan).to_numpy(), float)
    is_null = column.is_null().to_list()
    cells = [None if null else cell for cell, null in zip(column.to_list(), is_null, strict=True)]
    return to_step_matrix(label, cells)
