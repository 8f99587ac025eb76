"""Validation of the `recordings` argument, and recognition of data frames."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
lazy import narwhals as nw

from tuner.runtime.errors import InputError


def to_recording_list(recordings: Any) -> list[Any]:
    """Return `recordings` as a list. Reject a dict, string or frame, which iterate over labels."""
    wrapped = wrap_frame(recordings)
    is_series = wrapped is not None and isinstance(wrapped, nw.Series)
    is_invalid = isinstance(recordings, str | bytes | Mapping) or (
        wrapped is not None and not is_series
    )
    if is_invalid or not hasattr(recordings, "__iter__"):
        raise InputError(
            f"recordings is a {type(recordings).__name__}. Give a list, with one entry for each run"
        )
    if not (items := wrapped.to_list() if is_series else list(recordings)):
        raise InputError("recordings is empty")
    return items


def wrap_frame(value: Any) -> Any:
    """Return `value` as a narwhals frame or series, or None if it is neither.

    Arrays and built-in types return None without importing narwhals.
    """
    if isinstance(value, np.ndarray | np.generic | Mapping | PurePath) or is_dataclass(value):
        return None
    if type(value).__module__ == "builtins" or isinstance(value, tuple):
        return None
    if (pyarrow := nw.dependencies.get_pyarrow()) is not None:
        if isinstance(value, pyarrow.RecordBatch):
            value = pyarrow.table(value)
        elif isinstance(value, pyarrow.Array):
            value = pyarrow.chunked_array([value])
    if nw.dependencies.is_pandas_like_dataframe(value) and not value.columns.is_unique:
        value = value.set_axis(list(map(str, enumerate(value.columns))), axis="columns")
    wrapped = nw.from_native(value, pass_through=True, allow_series=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None
