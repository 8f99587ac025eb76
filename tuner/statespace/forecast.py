"""Forecasts: the filter, continued over steps that have no measurements."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
lazy import pandas as pd

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.chunks import Records, check_chunk, iter_filter_chunks
from tuner.statespace.estimates import Estimates, MomentChunk, join_moments, mark_infinite_variances
from tuner.statespace.measurements import MAX_STEPS, Measurements, read_inputs, read_std, read_times
from tuner.statespace.model import (
    StateSpaceModel,
    read_input_matrix,
    read_measurement_matrix,
    read_transition,
)
from tuner.statespace.system import FilterParameters, LinearSystem, check_time_steps
lazy from tuner.statespace.kernels.workspace import ChunkOutput


class Forecast(Estimates):
    """What `forecast` returns: `states`, `covariances`, and the same of the `measurements`."""

    def __init__(self, system: LinearSystem, parameters: FilterParameters, steps: int) -> None:
        """`system` ends with the `steps` that are forecast."""
        self.system, self.parameters, self.steps = system, parameters, steps

    def __repr__(self) -> str:
        return f"Forecast({self.steps:,} steps, {len(self.state_names)} states)"

    @property
    def measurements(self) -> FloatArray:
        """The predicted measurements, as [step, channel]."""
        return self._measurement_moments[0]

    @property
    def measurement_covariances(self) -> FloatArray:
        """HPHᵀ + R, as [step, channel, channel]."""
        return self._measurement_moments[1]

    def iter_estimates(self) -> Iterator[MomentChunk]:
        """Yield the chunks from first to last."""
        n = len(self.state_names)
        for steps, rows, output, is_infinite in self._iter_chunks():
            P = mark_infinite_variances(output.covariances[rows], is_infinite[:, :n])
            yield steps, output.states[rows], P

    @cached_property
    def _measurement_moments(self) -> tuple[FloatArray, FloatArray]:
        n = len(self.state_names)
        chunks = (
            (
                steps,
                output.predictions[rows],
                mark_infinite_variances(output.residual_covariances[rows], is_infinite[:, n:]),
            )
            for steps, rows, output, is_infinite in self._iter_chunks()
        )
        return join_moments(chunks, self.steps, self.system.z.shape[1])

    def _iter_chunks(self) -> Iterator[tuple[slice, slice, ChunkOutput, np.ndarray]]:
        """Yield the forecast's steps in each chunk, their rows, and their infinite variances."""
        first, records = len(self.system.z) - self.steps, Records.ESTIMATES | Records.RESIDUALS
        for steps, _, output in iter_filter_chunks(self.system, [self.parameters], records=records):
            check_chunk(steps, output)
            if (start := max(first, steps.start)) < steps.stop:
                rows = slice(start - steps.start, steps.stop - steps.start)
                is_infinite = self.system.diffuse_start.is_infinite[start : steps.stop]
                yield slice(start - first, steps.stop - first), rows, output, is_infinite

    def _build_index(self) -> Any:
        """Continue the input's times, or else its index if that is regular."""
        series, first = self.system.series, len(self.system.z) - self.steps
        index, labels = series.index, series.time_labels
        if series.times is not None:
            elapsed = series.times[first:] - series.times[0]
            if series.is_dated or labels.dtype.kind == "m":
                is_zoned = getattr(index, "tz", None) is not None
                origin = pd.Index(labels[:1])[0]
                dates = origin + pd.to_timedelta(elapsed, "s").round("us")
                return dates.tz_convert(index.tz) if is_zoned and dates.tz else dates
            return series.times[first:]
        if isinstance(index, pd.PeriodIndex):
            return pd.period_range(index[-1] + 1, periods=self.steps, name=index.name)
        if isinstance(index, pd.DatetimeIndex) and (period := index.freq or index.inferred_freq):
            dates = pd.date_range(index[-1], periods=self.steps + 1, freq=period, name=index.name)
            return dates[1:]
        if index is not None and index.dtype.kind == "i":
            return pd.RangeIndex(index[-1] + 1, index[-1] + 1 + self.steps, name=index.name)
        return pd.RangeIndex(first, first + self.steps)


def extend_system(
    system: LinearSystem, steps: int | None, times: Any, **future: Any
) -> tuple[LinearSystem, int]:
    """Append the forecast's steps to `system`, and return it with their number."""
    if steps is None and times is not None:
        steps = int(np.size(times))
    if not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
        raise InputError(f"steps is {steps!r:.60}, and must be an integer from 1 to {MAX_STEPS:,}")
    for name, key in (("f", "B"), ("h", "H")):
        if future[key] is not None and getattr(getattr(system, "functions", None), name, None):
            raise InputError(f"the model's {name} replaces {key}, so the forecast takes no {key}")
    series = _extend_series(system.series, steps, times, future["u"], future["measurement_std"])
    model = _extend_model(system.model, series, steps, future)
    extended = replace(system, model=model, series=series)
    check_time_steps(extended)
    return extended, steps


def _extend_series(
    series: Measurements, steps: int, times: Any, u: Any, measurement_std: Any
) -> Measurements:
    z, elapsed = np.full((steps, series.z.shape[1]), np.nan), series.times
    if times is not None:
        labels = np.arange(len(series.z)) if elapsed is None else series.time_labels
        try:
            labels = np.concatenate([labels, np.ravel(np.asarray(times))])
        except TypeError:
            raise InputError(
                "the forecast's times must be of the same kind as the series'"
            ) from None
        elapsed = read_times(labels, len(series.z) + steps)[0]
    elif elapsed is not None:
        elapsed = np.append(elapsed, elapsed[-1] + series.time_steps[-1] * np.arange(1, steps + 1))
    inputs = read_inputs(u, steps)
    if inputs.shape[1] != series.u.shape[1]:
        raise InputError(
            f"the model has {series.u.shape[1]} inputs, so the forecast needs a u of shape "
            f"{(steps, series.u.shape[1])}, not {inputs.shape}"
        )
    std = series.std
    if measurement_std is not None:
        past = np.ones(series.z.shape) if std is None else std
        std = np.vstack([past, read_std(measurement_std, np.zeros(z.shape))])
    elif std is not None:  # Each channel's typical accuracy.
        medians = np.ma.median(np.ma.array(std, mask=np.isnan(series.z)), axis=0).filled(1)
        std = np.vstack([std, np.broadcast_to(medians, z.shape)])
    z, inputs = np.vstack([series.z, z]), np.vstack([series.u, inputs])
    labels = np.arange(1) if series.time_labels is None else series.time_labels
    return replace(series, z=z, u=inputs, std=std, truth=None, times=elapsed, time_labels=labels)


def _extend_model(
    model: StateSpaceModel, series: Measurements, steps: int, future: dict[str, Any]
) -> StateSpaceModel:
    n, past_count = len(model.x0), len(series.z) - steps
    readers: dict[str, Callable[[Any], FloatArray]] = {
        "F": lambda value: read_transition("F", value, steps),
        "H": lambda value: read_measurement_matrix(value, (steps, series.z.shape[1]), n, "F"),
        "B": lambda value: read_input_matrix(value, (steps, series.u.shape[1]), n),
    }
    changes: dict[str, Any] = {}
    for name, read_matrix in readers.items():
        past, value = getattr(model, name), future[name]
        if value is None:
            if past is not None and len(past) > 1:
                raise InputError(f"{name} varies in time, so the forecast needs its future values")
            continue
        matrices = read_matrix(value)
        if past is None or matrices.shape[1:] != past.shape[1:]:
            raise InputError(
                f"the forecast's {name} has shape {matrices.shape}, unlike the model's"
            )
        parts = zip((past, matrices), (past_count, steps), strict=True)
        changes[name] = np.concatenate([np.broadcast_to(M, (k, *M.shape[1:])) for M, k in parts])
    return replace(model, **changes)
