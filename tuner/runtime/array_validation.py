"""Validation of numeric and time arguments, and their conversion to new arrays."""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError

MAX_MAGNITUDE = 1e100  # Above this, or below its inverse, a variance would overflow or underflow.
MAX_COVARIANCE_SIZE = 100
CORRELATION_TOLERANCE = 1e-9


def to_float_array(name: str, values: Any) -> FloatArray:
    """Return a float copy of `values`. Masked entries, None and pandas' NA become NaN."""
    try:
        array = _fill_masked(values)
        if array.dtype.kind in "cmM":  # numpy would drop the imaginary part, or the time unit.
            raise InputError(f"{name} must be real numbers, not {array.dtype}")
        return np.array(array, float, order="C")
    except InputError:
        raise
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be numbers, in rows of equal length") from None


def stack_steps(name: str, steps: Any) -> FloatArray:
    """Like `to_float_array`, but a step may be None, and steps may differ in nesting."""
    if isinstance(steps, Iterator):
        steps = list(steps)
    try:
        return to_float_array(name, steps)
    except InputError:
        if not (isinstance(steps, list | tuple) or getattr(steps, "dtype", None) == "O"):
            raise
    entries = [to_float_array(f"{name}[{k}]", entry) for k, entry in enumerate(steps)]
    present = {
        k: entry for k, entry in enumerate(entries) if entry.size != 1 or not np.isnan(entry).all()
    }
    shape = next((entry.shape for entry in present.values()), ())
    array = np.full((len(entries), *shape), np.nan)
    for k, entry in present.items():
        if entry.size != math.prod(shape):
            raise InputError(
                f"{name}[{k}] has shape {entry.shape}, but the first step has {shape}. Each "
                "step must have every channel, with NaN for any that is missing"
            )
        array[k] = entry.reshape(shape)
    return array


def to_step_matrix(name: str, steps: Any) -> FloatArray:
    """Convert scalars, rows or column vectors to `[step, column]`. A step may be None."""
    values = stack_steps(name, steps)
    if values.ndim == 1 or (values.ndim == 3 and 1 in values.shape[1:]):
        values = values.reshape(len(values), values.size // max(len(values), 1))
    if values.ndim != 2 or not values.size:
        raise InputError(f"{name} has shape {values.shape}, and must have a row for each step")
    return values


def to_finite_array(name: str, values: ArrayLike, ignored_rows: Any = False) -> FloatArray:
    """Return a float copy of `values`, which must be finite outside the mask `ignored_rows`."""
    array = to_float_array(name, values)
    _check_entries(name, array, (np.abs(array) < MAX_MAGNITUDE) | ignored_rows)
    return array


def check_no_infinity(name: str, array: FloatArray) -> FloatArray:
    """Return `array`, or raise `InputError` if a magnitude reaches `MAX_MAGNITUDE`. NaN passes."""
    _check_entries(name, array, ~(np.abs(array) >= MAX_MAGNITUDE))
    return array


def to_finite_float(name: str, value: ArrayLike) -> float:
    """Return `value` as a finite float."""
    array = to_finite_array(name, value)
    if array.size != 1:
        raise InputError(f"{name} has shape {array.shape}, and must be one number")
    return array.item()


def to_positive_float(name: str, value: ArrayLike) -> float:
    """Return `value` as a finite, positive float."""
    if not (number := to_finite_float(name, value)) > 1 / MAX_MAGNITUDE:
        raise InputError(f"{name} is {number:g}, and must be a finite number above 0")
    return number


def to_covariance_matrix(
    name: str,
    value: Any,
    size: int | None = None,
    row_name: str | None = None,
    *,
    definite: bool = False,
) -> FloatArray:
    """Return a symmetric positive semidefinite copy of a matrix, a diagonal or a scalar variance.

    If `size` is set, the result is `size` x `size`, and a scalar multiplies the identity.
    `row_name` says what a row represents, for the error message. With `definite`, a singular
    matrix is rejected too.
    """
    matrix = _to_square_matrix(name, value, size, row_name)
    # Channels may differ widely in scale, so the tolerance applies to the correlations.
    sigmas = np.sqrt(np.abs(matrix.diagonal()))
    is_asymmetric = np.abs(matrix - matrix.T) > CORRELATION_TOLERANCE * sigmas * sigmas[:, None]
    if is_asymmetric.any():
        row, column = np.argwhere(is_asymmetric)[0].tolist()
        raise InputError(
            f"{name} must be symmetric; [{row},{column}] is {matrix[row, column]:.12g}, "
            f"but [{column},{row}] is {matrix[column, row]:.12g}"
        )
    matrix = (matrix + matrix.T) / 2
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if definite or not _is_semidefinite(matrix):
            raise InputError(
                f"{name} must be positive {'definite' if definite else 'semidefinite'}; its "
                f"smallest eigenvalue is {np.linalg.eigvalsh(matrix)[0]:.3g}. Check that no "
                f"variance is {'zero or ' if definite else ''}negative, and that the correlations "
                "are between -1 and 1"
            ) from None
    return matrix


def compute_correlations(covariance: FloatArray) -> FloatArray:
    """Return the correlation matrix of `covariance`. A zero variance is treated as 1."""
    sigmas = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    correlations = covariance / np.outer(sigmas, sigmas)
    np.fill_diagonal(correlations, 1)
    return correlations


def check_max_length(max_length: int, name: str, values: Any, unit: str) -> None:
    """Raise `InputError` if `values` has more than `max_length` rows, without reading them."""
    shape = getattr(values, "shape", None)
    if shape is None:
        shape = (len(values),) if hasattr(values, "__len__") else ()
    if shape and shape[0] > max_length:
        raise InputError(f"{name} has {shape[0]:,} {unit}, and the limit is {max_length:,}")


def to_seconds(name: str, times: Any) -> tuple[FloatArray, bool]:
    """Convert numbers, durations or dates to finite seconds. Return `(seconds, has_dates)`.

    Dates are measured from the first entry.
    """
    try:
        array = times if isinstance(times, np.ndarray) else np.asarray(times)
    except ValueError:
        return to_finite_array(name, times), False
    first = array.flat[0] if array.size and array.dtype == object else None
    has_dates = array.dtype.kind == "M" or isinstance(first, date)
    if not (has_dates or array.dtype.kind == "m" or isinstance(first, timedelta)):
        return to_finite_array(name, times), False
    try:
        if isinstance(first, date):
            array = np.array([_to_naive_utc(item) for item in array.flat], "M8[us]").reshape(
                array.shape
            )
        elif first is not None:
            array = array.astype("m8[us]")
        elif has_dates:  # Months and years have no fixed length, but their first days do.
            array = array.astype(np.promote_types(array.dtype, "M8[s]"))
        elapsed = (array - array.ravel()[:1] if has_dates else array) / np.timedelta64(1, "s")
    except TypeError, ValueError:
        raise InputError(f"{name} must be seconds, or durations of a fixed length") from None
    return to_finite_array(name, elapsed), has_dates


def check_nondecreasing(name: str, times: FloatArray, unit: str = "") -> None:
    """Raise `InputError` if `times` decreases. Equal times are allowed."""
    if (is_decreasing := times[1:] < times[:-1]).any():
        k = int(is_decreasing.argmax()) + 1
        raise InputError(
            f"{name}[{k}] goes backwards, from {times[k - 1]:.12g}{unit} to {times[k]:.12g}{unit}"
        )


def _to_square_matrix(name: str, value: Any, size: int | None, row_name: str | None) -> FloatArray:
    try:
        array = _fill_masked(value)
        if array.dtype.kind not in "fiuO":
            raise TypeError
        array = np.asarray(array, float)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be a matrix of numbers; it is {value!r:.60}") from None
    shape = array.shape
    if not array.size or max(shape, default=1) > MAX_COVARIANCE_SIZE:
        raise InputError(f"{name} must have 1 to {MAX_COVARIANCE_SIZE} rows; its shape is {shape}")
    if shape[1:] not in ((), shape[:1]):
        raise InputError(f"{name} must be square; its shape is {shape}")
    if size and shape[:1] not in ((), (size,)):
        layout = f": a row for each {row_name}" if row_name else ""
        raise InputError(f"{name} has shape {shape}, and must be {size} x {size}{layout}")
    _check_entries(name, array, np.isfinite(array))
    return array if array.ndim == 2 else np.diag(np.broadcast_to(array, shape or size or 1))


def _is_semidefinite(matrix: FloatArray) -> bool:
    variances = matrix.diagonal()
    if variances.min() < 0 or matrix[variances == 0].any():
        return False
    return bool(np.linalg.eigvalsh(compute_correlations(matrix))[0] >= -CORRELATION_TOLERANCE)


def _fill_masked(values: Any) -> np.ndarray:
    """Convert `values` to an array, with NaN for masked entries and pandas' NA."""
    if hasattr(values, "to_numpy") and hasattr(values, "isna"):
        array = np.asarray(values)
        return np.where(values.isna(), np.nan, array) if array.dtype == object else array
    item_types = set(map(type, values)) if isinstance(values, list | tuple) else {type(values)}
    if not any(issubclass(item_type, np.ma.MaskedArray) for item_type in item_types):
        return np.asarray(values)
    if isinstance(values, list | tuple):
        return np.array([_fill_masked(item) for item in values])
    return values if values.dtype.kind in "cmM" else np.ma.filled(values.astype(float), np.nan)


def _check_entries(name: str, array: FloatArray, is_valid: Any) -> None:
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0].tolist()
        value = array[tuple(index)]
        reason = "too large" if math.isfinite(value) else "not a finite number"
        raise InputError(f"{name}{index or ''} is {value}, {reason}")


def _to_naive_utc(timestamp: Any) -> Any:
    """Convert to naive UTC: subtraction within one time zone ignores daylight saving changes."""
    if timestamp != timestamp:  # pandas' NaT.
        return None
    if isinstance(timestamp, datetime) and timestamp.tzinfo:
        return timestamp.astimezone(UTC).replace(tzinfo=None)
    return timestamp
