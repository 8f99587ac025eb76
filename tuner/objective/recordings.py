"""Defensive copies and content digests of a user's recordings."""

import copy
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from numbers import Integral, Number
from typing import Any

import numpy as np
lazy import narwhals as nw

from tuner.runtime.recordings import wrap_frame

IMMUTABLE_TYPES = frozenset(
    {bool, int, float, complex, str, bytes, type(None), np.float64, np.int64}
)
MIN_INTEGER_MEASUREMENTS = 8  # Fewer integers are more likely to be keys or offsets than data.


def select_copy_function(recording: Any) -> Callable[[Any], Any]:
    """Return the fastest function that copies `recording` so that it is safe to mutate."""
    if _is_immutable(recording):
        return _get_original
    if type(recording) is list and all(map(_is_immutable, recording)):
        return list.copy
    if isinstance(recording, np.ndarray) and not recording.dtype.hasobject:
        return copy.copy
    wrapped = wrap_frame(recording)
    if wrapped is not None and wrapped.implementation.is_pyarrow():  # Arrow data is immutable.
        return _get_original
    try:
        copy.deepcopy(recording)
    except Exception:  # An open file or a connection cannot be copied.
        return _get_original
    return copy.deepcopy


def hash_recordings(recordings: Sequence[Any]) -> tuple[str, bool]:
    """Return a digest of `recordings`, and whether it covers all their data.

    It does not if a recording is a path, key or opaque object that may refer to external data.
    """
    digest, covers_all_data = hashlib.sha256(), True
    for recording in recordings:
        parts = list(_iterate_parts(recording))
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        has_measurements = any(
            a.dtype.kind not in "iu" or a.size >= MIN_INTEGER_MEASUREMENTS for a in arrays
        )
        covers_all_data = (
            covers_all_data and has_measurements and all(part is not None for part in parts)
        )
        for part in parts:
            if isinstance(part, np.ndarray):
                digest.update(f"{part.dtype}{part.shape}".encode())
                digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
            else:
                digest.update(f"{part!a};".encode())
    return digest.hexdigest()[:16], covers_all_data


def _iterate_parts(value: Any) -> Iterator[np.ndarray | str | None]:
    """Yield the arrays and labels in `value`, and None for anything that may be a reference."""
    if np.ma.isMaskedArray(value):
        yield from (*_iterate_parts(value.data), *_iterate_parts(np.ma.getmaskarray(value)))
    elif isinstance(value, np.ndarray) and (value.dtype.hasobject or value.dtype.kind in "SU"):
        yield from _iterate_parts(value.tolist())
    elif isinstance(value, np.ndarray | np.generic | Number) and not isinstance(value, str):
        array = np.asarray(value)
        yield repr(value) if array.dtype.hasobject else array
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield str(name)
            yield from _iterate_parts(item)
    elif isinstance(value, list | tuple):
        item_types = set(map(type, value))
        if len(item_types) == 1 and issubclass(item_types.pop(), float | Integral):
            yield from _iterate_column(value)
        else:
            yield f"{len(value)} items"
            for item in value:
                yield from _iterate_parts(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _iterate_parts(
            {field.name: getattr(value, field.name, None) for field in fields(value)}
        )
    elif value is None:
        yield "None"
    elif (wrapped := wrap_frame(value)) is not None and not isinstance(wrapped, nw.LazyFrame):
        yield from _iterate_frame_parts(wrapped)
    else:
        yield from (value if isinstance(value, str) else type(value).__name__, None)


def _iterate_frame_parts(frame: Any) -> Iterator[np.ndarray | str]:
    """Yield the index, if there is one, and then each column of a narwhals frame or series."""
    is_series = isinstance(frame, nw.Series)
    if (index := nw.maybe_get_index(frame)) is not None:
        yield from [] if is_series else ["index"]
        yield from _iterate_column(index)
    for series in [frame] if is_series else frame.iter_columns():
        yield from [] if is_series else [str(series.name)]
        yield from (
            _iterate_column(series.to_native()) if index is not None else _iterate_values(series)
        )


def _iterate_values(series: Any) -> Iterator[np.ndarray | str]:
    """Yield a polars or Arrow column exactly. NumPy alone would cast one with nulls to float."""
    dtype = series.dtype
    yield str(dtype)
    is_wide = dtype in (nw.Int128, nw.UInt128, nw.Decimal)
    if is_wide or not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Datetime, nw.Duration)):
        yield _format_exactly(series.to_list())
        return
    if series.null_count():
        yield series.is_null().to_numpy()
    yield series.drop_nulls().to_numpy()


def _iterate_column(column: Any) -> Iterator[np.ndarray | str]:
    values = np.asarray(column)
    yield _format_exactly(values.tolist()) if values.dtype.hasobject else values


def _format_exactly(values: list[Any]) -> str:
    """Return `repr(values)`, with any arrays in it neither rounded nor abbreviated."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(values)


def _is_immutable(value: Any) -> bool:
    return type(value) in IMMUTABLE_TYPES or (
        type(value) is tuple and all(map(_is_immutable, value))
    )


def _get_original(recording: Any) -> Any:
    return recording
