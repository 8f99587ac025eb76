"""A filter's innovations, and their Gaussian likelihood.

Within a step, each channel is predicted from the past and from the channels before it. The
likelihood of a series is then a product of scalar Gaussian densities, one for each measurement:
the prediction error decomposition.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.array_validation import stack_steps, to_step_matrix
from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.errors import InputError
from tuner.statespace.anomalies import Anomaly
from tuner.statespace.diagnostics import (
    DiagnosticContext,
    Diagnostics,
    Outlier,
    compute_diagnostics,
    generate_channel_names,
)

LOG_2PI = math.log(2 * math.pi)
MEASUREMENTS_PER_PARAMETER, MIN_STEP_COUNT = 5, 10
CHUNK_ENTRIES = 2**16  # Candidates times measurements. It keeps a chunk in the CPU cache.
MAX_LISTED_OUTLIERS = 1_000


class InnovationChunk(NamedTuple):
    """Consecutive steps of several filters on one series, as [filter, step, channel].

    A missing measurement has the error 0 and the variance 1, which add nothing to any sum.
    """

    errors: FloatArray
    variances: FloatArray
    observed: NDArray[np.bool_]  # [step, channel], for the first filter.

    @np.errstate(all="ignore")
    def compute_step_costs(self) -> FloatArray:
        """Return the negative log likelihood as [filter, step], or NaN where a filter failed."""
        deviances = (
            self.errors**2 / self.variances + np.log(self.variances) + LOG_2PI * self.observed
        )
        return deviances @ np.full(self.observed.shape[1], 0.5)


class StandardizedInnovations(NamedTuple):
    """Innovations over their standard deviations, as [step, channel], with NaN where missing."""

    marginal: FloatArray
    decorrelated: FloatArray  # Each conditioned on the channels before it.
    log_likelihood: float


class PlotSeries(NamedTuple):
    """Some steps for a figure, as [step, channel]. A user's filter has only its residuals."""

    measurements: FloatArray
    estimates: FloatArray | None = None
    times: FloatArray | None = None
    has_dates: bool = False


class Innovations:
    """A filter's prediction errors, and their covariances.

    If a `Problem`'s function returns one, its cost is the negative log likelihood.

    Parameters
    ----------
    residuals
        Each step's measurement minus its prediction, which is FilterPy's `kf.y`. A missing one is
        None, NaN or masked.
    covariances
        Each step's HPHᵀ + R, before the update. That is `kf.S` after `update` in FilterPy's Kalman
        filters, but not in its `InformationFilter` or after `update_sequential`. Compute both
        arguments yourself there.

    Raises
    ------
    InputError
        If the arguments are not numbers, or their shapes do not match.

    Examples
    --------
    >>> innovations = Innovations([0.5, None, -1.0], [1.0, None, 4.0])
    >>> round(innovations.log_likelihood, 3), innovations.readings
    (-2.781, 2)
    """

    # [step, channel]: residuals passed as NaN, not as None or masked. None if no tail is suspect.
    unmarked_nans: NDArray[np.bool_] | None = None
    recording: int | None = None  # The series' index, if it is known to be one of several.
    can_be_robust = False

    def __init__(self, residuals: Any, covariances: Any) -> None:
        y = to_step_matrix("residuals", residuals)
        self._arrays = y, _expand_covariances(stack_steps("covariances", covariances), *y.shape)
        self.steps, self.channels = y.shape
        if np.isnan(y[-1:]).any():
            self.unmarked_nans = _find_unmarked_nans(residuals, y)
            self.unmarked_nans[_find_stale_steps(covariances, self.steps)] = False
        self.available_measurement_count = self.readings  # Whether or not they were predicted.

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.steps:,} steps, {self.readings:,} measurements, "
            f"log likelihood {self.log_likelihood:.6g})"
        )

    @property
    def residuals(self) -> FloatArray:
        """The innovations, as [step, channel], with NaN where there is no measurement."""
        return self._arrays[0]

    @property
    def residual_covariances(self) -> FloatArray:
        """Their covariances, as [step, channel, channel]."""
        return self._arrays[1]

    @property
    def readings(self) -> int:
        """The number of measurements in the likelihood."""
        return int(np.count_nonzero(~np.isnan(self.residuals)))

    @cached_property
    def log_likelihood(self) -> float:
        """The Gaussian log likelihood, with its constant. It is -inf if the filter failed."""
        cost = sum(float(chunk.compute_step_costs().sum()) for chunk in self.iter_chunks([self]))
        return -cost if math.isfinite(cost) else -math.inf

    @property
    def diagnostics(self) -> Diagnostics:
        """The NIS, whiteness, mean, kurtosis and cross-correlation tests."""
        if (standardized := self.standardize()).log_likelihood == -math.inf:
            raise InputError("the filter failed: a covariance is not positive, or it overflowed")
        return diagnose_runs([self], standardized)

    @property
    def anomalies(self) -> list[Anomaly]:
        """The logging artifacts in the measurements, if those are known."""
        return []

    @property
    def names(self) -> list[str]:
        """The channels' names."""
        return generate_channel_names(self.channels)

    def list_outliers(self, max_count: int) -> tuple[list[Outlier], int] | None:
        """Return a robust filter's largest outliers and the number of all, or else None."""
        return None

    @np.errstate(all="ignore")
    def standardize(self) -> StandardizedInnovations:
        """Return what the diagnostics test."""
        (marginal, decorrelated), cost = np.empty((2, self.steps, self.channels)), 0.0
        for steps, chunk, residuals, covariances in self._iter_residuals():
            marginal[steps] = residuals / np.sqrt(covariances.diagonal(0, 1, 2))
            whitened = chunk.errors[0] / np.sqrt(chunk.variances[0])
            decorrelated[steps] = np.where(chunk.observed, whitened, np.nan)
            cost += float(chunk.compute_step_costs().sum())
        log_likelihood = -cost if math.isfinite(cost) else -math.inf
        return StandardizedInnovations(marginal, decorrelated, log_likelihood)

    def get_plot_series(self, steps: IntArray) -> PlotSeries:
        """Return what a figure can show of `steps`."""
        return PlotSeries(self.residuals[steps])

    def compute_measures(self) -> dict[str, FloatArray]:
        """Return other quantities to report in validation, with a value for each step."""
        return {}

    def _iter_residuals(self) -> Iterator[tuple[slice, InnovationChunk, FloatArray, FloatArray]]:
        """Yield each chunk with its steps, `residuals` and `residual_covariances`."""
        stop = 0
        for chunk in self.iter_chunks([self]):
            steps = slice(stop, stop := stop + len(chunk.observed))
            yield steps, chunk, self.residuals[steps], self.residual_covariances[steps]

    @classmethod
    def iter_chunks(
        cls, runs: Sequence[Self], stop: int | None = None
    ) -> Iterator[InnovationChunk]:
        """Yield the steps before `stop` of several filters on one series."""
        stop = runs[0].steps if stop is None else min(stop, runs[0].steps)
        length = compute_chunk_length(len(runs), runs[0].channels)
        for start in range(0, stop, length):
            steps = slice(start, min(start + length, stop))
            residuals = np.array([run.residuals[steps] for run in runs])
            covariances = np.array([run.residual_covariances[steps] for run in runs])
            yield decorrelate_innovations(residuals, covariances)


def diagnose_runs(
    runs: Sequence[Innovations],
    standardized: StandardizedInnovations,
    *,
    is_fitted: bool = False,
    constrained_covariances: Sequence[str] = (),
) -> Diagnostics:
    """Test the `standardized` innovations of `runs`, end to end, and list their outliers."""
    starts = accumulate((run.steps for run in runs), initial=0)
    segments = [(start, run.recording) for start, run in zip(starts, runs, strict=False)]
    context = DiagnosticContext(is_fitted, constrained_covariances, runs[0].can_be_robust, segments)
    diagnostics = compute_diagnostics(*standardized[:2], runs[0].names, context)
    details: dict[str, Any] = {"anomalies": [one for run in runs for one in run.anomalies]}
    if lists := list(filter(None, (run.list_outliers(MAX_LISTED_OUTLIERS) for run in runs))):
        outliers = [outlier for listed, _ in lists for outlier in listed]
        outliers.sort(key=lambda outlier: -np.nan_to_num(abs(outlier.innovation), nan=math.inf))
        details["outliers"] = outliers[:MAX_LISTED_OUTLIERS]
        details["outlier_count"] = sum(count for _, count in lists)
    return diagnostics.model_copy(update=details)


def check_measurement_count(count: int, step_count: int, parameter_count: int) -> None:
    """Raise `InputError` if `count` measurements are too few to fit `parameter_count` values."""
    required = max(MEASUREMENTS_PER_PARAMETER * parameter_count, MIN_STEP_COUNT)
    if count < required or step_count < MIN_STEP_COUNT:
        raise InputError(
            f"the series is too short: it has {count} measurements to predict, in {step_count} "
            f"steps. Tuning {parameter_count} numbers needs {required} measurements, in "
            f"{MIN_STEP_COUNT} steps or more"
        )


def compute_chunk_length(filter_count: int, channel_count: int) -> int:
    """Return the number of steps in a chunk."""
    return max(256, CHUNK_ENTRIES // (filter_count * channel_count))


@np.errstate(all="ignore")
def decorrelate_innovations(errors: FloatArray, S: FloatArray) -> InnovationChunk:
    """Condition each channel on those before it, which is S = LDLᵀ. It overwrites both."""
    is_missing = np.isnan(errors)
    errors[is_missing] = 0
    S[is_missing[..., :, None] | is_missing[..., None, :]] = 0
    variances = np.ones_like(errors)
    for j in range(errors.shape[-1]):
        variances[..., j] = np.where(is_missing[..., j], 1, S[..., j, j])
        covariances = (S[..., j + 1 :, j] + S[..., j, j + 1 :]) / 2
        gains = covariances / variances[..., j, None]
        errors[..., j + 1 :] -= gains * errors[..., j, None]
        S[..., j + 1 :, j + 1 :] -= gains[..., :, None] * covariances[..., None, :]
    return InnovationChunk(errors, variances, ~is_missing[0])


def _find_stale_steps(covariances: Any, step_count: int) -> list[int]:
    """A skipped update leaves the previous covariance object, where an update makes a new one."""
    if not isinstance(covariances, list | tuple) or len(covariances) != step_count:
        return []
    return [
        step
        for step in range(1, step_count)
        if covariances[step] is covariances[step - 1] and covariances[step] is not covariances[0]
    ]


def _find_unmarked_nans(residuals: Any, y: FloatArray) -> NDArray[np.bool_]:
    """Return which entries of `y` are NaN without being None or masked in `residuals`."""
    unmarked = np.isnan(y)
    if np.ma.isMaskedArray(residuals):
        return unmarked & ~np.ma.getmaskarray(residuals).reshape(y.shape)
    if isinstance(residuals, list | tuple):
        for step in np.flatnonzero(unmarked.any(axis=1)):
            entries = np.ma.asarray(residuals[step], object).filled(0).ravel()
            unmarked[step] &= entries != entries  # Only NaN differs from itself.
    return unmarked


def _expand_covariances(S: FloatArray, steps: int, channels: int) -> FloatArray:
    """Return [step, channel, channel] from that, from [step, channel] or from one matrix."""
    shape = steps, channels, channels
    if S.shape[:1] == (steps,) and S.size == math.prod(shape):
        return S.reshape(shape)
    if S.shape == (steps, channels):
        return np.where(np.eye(channels, dtype=bool), S[:, :, None], 0)
    if S.shape == shape[1:] or S.size == channels == 1:
        return np.broadcast_to(S, shape)
    raise InputError(
        f"covariances has shape {S.shape}, but residuals has {steps:,} steps of {channels} "
        f"channels, so it must be {shape}. Each is HPHᵀ + R, which the S of FilterPy's "
        "InformationFilter is not"
    )
