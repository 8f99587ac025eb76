"""The Kalman filter's public interface."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.statespace.anomalies import Anomaly
from tuner.statespace.arguments import (
    FilterArguments,
    build_system,
    expand_arguments,
    gather_parameters,
)
from tuner.statespace.chunks import Records, check_chunk, iter_filter_chunks
from tuner.statespace.diagnostics import Outlier
from tuner.statespace.estimates import Estimates, MomentChunk, join_moments, mark_infinite_variances
from tuner.statespace.forecast import Forecast, extend_system
from tuner.statespace.innovations import (
    InnovationChunk,
    Innovations,
    PlotSeries,
    StandardizedInnovations,
    compute_chunk_length,
    decorrelate_innovations,
)
from tuner.statespace.outliers import OutlierAnalysis, classify_outliers, find_outliers
from tuner.statespace.smoother import SmoothedStates
from tuner.statespace.system import FilterParameters, LinearSystem

RMS_ERROR, NEES = "RMS error", "NEES"


class FilterRun(Innovations, Estimates):
    """A Kalman filter on one series. Each attribute is computed on first use.

    `states` and `covariances` are after each step's update. The measurements that determine a
    diffuse start cannot be predicted, so they have no residual.
    """

    def __init__(self, system: LinearSystem, parameters: FilterParameters) -> None:
        self.system, self.parameters = system, parameters
        self.steps, self.channels = system.z.shape
        self.available_measurement_count = system.series.count
        self.recording, self.can_be_robust = system.recording, not system.model.is_robust

    @property
    def names(self) -> list[str]:
        """The channels' names: a frame's column names, if it had any."""
        return self.system.series.names

    @property
    def anomalies(self) -> list[Anomaly]:
        """The held values that count as missing, and the channels that wrap like angles."""
        return self.system.anomalies

    @property
    def notes(self) -> list[str]:
        """A sentence for each of f and h that could not be compiled, with the reason."""
        return describe_fallbacks(self.system)

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.notes])

    @cached_property
    def log_likelihood(self) -> float:
        """The Gaussian log likelihood, or with a diffuse start Durbin and Koopman's, as in KFAS."""
        return super().log_likelihood + self.system.diffuse_start.log_likelihood

    @property
    def outlier_probabilities(self) -> FloatArray:
        """The probability that each measurement is an outlier, as [step, channel].

        It is NaN for a missing measurement, and 0 unless the filter is robust.
        """
        return self._outlier_analysis.probabilities

    def list_outliers(self, max_count: int) -> tuple[list[Outlier], int] | None:
        """Return a robust filter's largest outliers and the number of all, or else None."""
        if not self.system.model.is_robust:
            return None
        steps, channels = np.nonzero(self.outlier_probabilities > 0.5)
        # An initial outlier has no innovation, and sorts first.
        innovations = super().standardize().marginal[steps, channels]
        largest = np.argsort(np.abs(innovations))[::-1][:max_count]
        outliers = [
            Outlier(
                step=steps[k],
                channel=self.names[channels[k]],
                innovation=innovations[k],
                probability=self.outlier_probabilities[steps[k], channels[k]],
                recording=self.recording,
            )
            for k in largest
        ]
        return outliers, len(steps)

    @cached_property
    def _outlier_analysis(self) -> OutlierAnalysis:
        if self.system.model.is_robust:
            return classify_outliers(self.system, self.parameters)
        return OutlierAnalysis(self.system, 0 * np.abs(self.system.z))

    def standardize(self) -> StandardizedInnovations:
        """Return the standardized innovations, with the diffuse log likelihood."""
        result = super().standardize()
        diffuse_term = self.system.diffuse_start.log_likelihood
        if self.system.model.is_robust:  # The tests are of the inliers.
            is_outlier = find_outliers(self.system, self.parameters)
            result.marginal[is_outlier] = result.decorrelated[is_outlier] = np.nan
        return result._replace(log_likelihood=result.log_likelihood + diffuse_term)

    def smooth(self) -> SmoothedStates:
        """Estimate each state from the whole series, by a fixed-interval smoother.

        Returns
        -------
        SmoothedStates
            With `states`, `covariances` and `frame()`. It is exact through a diffuse start.
        """
        return SmoothedStates(self._outlier_analysis.system, self.parameters)

    def forecast(
        self,
        steps: int | None = None,
        *,
        times: Any = None,
        u: Any = None,
        F: Any = None,
        H: Any = None,
        B: Any = None,
        measurement_std: Any = None,
    ) -> Forecast:
        """Predict the states and the measurements after the last step.

        Parameters
        ----------
        steps
            The number of steps, each of the series' median length.
        times
            The times to predict at, instead of `steps`.
        u, F, H, B
            Their values at the future steps. A model needs those that it has, and that vary. As
            in the series, entry k of `u`, `F` and `B` acts from step k to the next.
        measurement_std
            At the future steps. The default is each channel's median.

        Returns
        -------
        Forecast
            With `states`, `covariances`, `measurements`, `measurement_covariances` and `frame()`.

        Raises
        ------
        InputError
            If a future value is missing or has the wrong shape.
        """
        future = {"u": u, "F": F, "H": H, "B": B, "measurement_std": measurement_std}
        system, steps = extend_system(self.system, steps, times, **future)
        return Forecast(system, self.parameters, steps)

    @classmethod
    def iter_chunks(
        cls, runs: Sequence[Self], stop: int | None = None
    ) -> Iterator[InnovationChunk]:
        """Yield the runs' innovations. Runs of one system share the kernel's lanes."""
        system = runs[0].system
        if all(run.system is system for run in runs):
            for _, chunk, _ in iter_filter_chunks(system, [run.parameters for run in runs], stop):
                yield chunk
            return
        length = compute_chunk_length(len(runs), runs[0].channels)
        iterators = [iter_filter_chunks(run.system, [run.parameters], stop, length) for run in runs]
        for parts in zip(*iterators, strict=True):
            errors, variances, is_scored = zip(*(chunk for _, chunk, _ in parts), strict=True)
            yield InnovationChunk(np.concatenate(errors), np.concatenate(variances), is_scored[0])

    def iter_estimates(self) -> Iterator[MomentChunk]:
        """Yield the chunks from first to last."""
        is_infinite = self.system.diffuse_start.is_infinite[:, : len(self.state_names)]
        for steps, x, P in self._iter_finite_estimates():
            yield steps, x, mark_infinite_variances(P, is_infinite[steps])

    def get_plot_series(self, steps: IntArray) -> PlotSeries:
        """Return the measurements at the sorted `steps`, and their filtered estimates."""
        series, estimates = self.system.series, []
        for chunk_steps, x, P in self._iter_finite_estimates():
            rows = steps[(steps >= chunk_steps.start) & (steps < chunk_steps.stop)]
            offsets = rows - chunk_steps.start
            estimates.append(self._project_estimates(rows, x[offsets], P[:0])[0])
        times = None if series.times is None else series.times[steps]
        values = np.concatenate(estimates)
        for channel, period in enumerate(self.system.model.periods):
            if period and not np.isnan(series.z[:, channel]).all():
                # Wrap the estimates into the range of the measurements.
                low = np.nanmin(series.z[:, channel])
                low -= max(period - (np.nanmax(series.z[:, channel]) - low), 0) / 2
                values[:, channel] = (values[:, channel] - low) % period + low
        return PlotSeries(series.z[steps], values, times, series.is_dated)

    def compute_measures(self) -> dict[str, FloatArray]:
        """Return each step's mean squared error and NEES against `truth`, for one entry."""
        truth = self.system.series.truth
        if truth is None or self.log_likelihood == -math.inf:
            return {}
        values = np.empty((2, self.steps))
        is_of_states = truth.shape[1] == len(self.state_names)
        for steps, x, P in self._iter_finite_estimates():
            rows = np.arange(steps.start, steps.stop)
            if is_of_states:
                x = np.where(self._find_infinite_variances(rows)[:, : x.shape[1]], np.nan, x)
            else:
                x, P = self._project_estimates(rows, x, P)
            errors = x - truth[steps]
            periods = self.system.state_periods if is_of_states else self.system.model.periods
            errors -= periods * np.rint(errors / np.where(periods, periods, np.inf))
            with np.errstate(all="ignore"):
                squares, chunk = (
                    np.nansum(errors**2, axis=1),
                    decorrelate_innovations(errors[None], P[None].copy()),
                )
                nees = np.sum(chunk.errors[0] ** 2 / chunk.variances[0], axis=1)
                values[:, steps] = [squares, nees] / chunk.observed.sum(axis=1)
        return {RMS_ERROR: values[0], NEES: values[1]}

    def _iter_finite_estimates(self) -> Iterator[MomentChunk]:
        """Yield the estimates, with only the finite part of each covariance."""
        chunks = iter_filter_chunks(self.system, [self.parameters], records=Records.ESTIMATES)
        for steps, chunk, output in chunks:
            check_chunk(steps, output)
            yield (
                steps,
                output.states[: len(chunk.observed)],
                output.covariances[: len(chunk.observed)],
            )

    def _find_infinite_variances(self, steps: IntArray) -> np.ndarray:
        """Return a mask of [step, state or channel]."""
        mask = self.system.diffuse_start.is_infinite
        is_infinite = np.zeros((len(steps), mask.shape[1]), bool)
        is_infinite[steps < len(mask)] = mask[steps[steps < len(mask)]]
        return is_infinite

    def _project_estimates(
        self, steps: IntArray, x: FloatArray, P: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return Hx and HPHᵀ, with NaN where a channel is not yet determined."""
        y, S = self.system.project_estimates(steps, x, P, self.parameters)
        is_infinite = self._find_infinite_variances(steps)[:, x.shape[1] :]
        return np.where(is_infinite, np.nan, y), S

    @cached_property
    def _arrays(self) -> tuple[FloatArray, FloatArray]:  # type: ignore[override]
        chunks = ((steps, y, S) for steps, _, y, S in self._iter_residuals())
        return join_moments(chunks, self.steps, self.channels)

    def _iter_residuals(self) -> Iterator[tuple[slice, InnovationChunk, FloatArray, FloatArray]]:
        diffuse_steps = self.system.diffuse_start.indices // self.channels
        chunks = iter_filter_chunks(self.system, [self.parameters], records=Records.RESIDUALS)
        for steps, chunk, output in chunks:
            count = len(chunk.observed)
            y, S = output.residuals[:count], output.residual_covariances[:count]
            # In a step with a diffuse measurement, the others are predicted only given that one.
            for row in diffuse_steps - steps.start:
                if 0 <= row < count:
                    y[row] = np.where(chunk.observed[row], chunk.errors[0, row], np.nan)
                    S[row] = np.diag(chunk.variances[0, row])
            yield steps, chunk, y, S


def describe_fallbacks(system: LinearSystem) -> list[str]:
    """Return a sentence for each of f and h that has run in Python, with the reason."""
    return [
        f"{name} could not be compiled, and runs more slowly in Python: {reason}."
        for name, reason in system.fallback_reasons.items()
    ]


@expand_arguments
def kalman_filter(
    z: Any,
    *,
    Q: Any,
    R: Any,
    outlier_fraction: float | None = None,
    outlier_scale: float | None = None,
    **arguments: Unpack[FilterArguments],
) -> FilterRun:
    """Run a Kalman filter, with its covariance in UD-factored form (Bierman and Thornton).

    Give the dynamics as `F` and `H`, as `A` and `H`, or as `model`. The functions `f` and `h`
    may replace either matrix, which gives an extended or an unscented filter.

    Parameters
    ----------
    z
        The measurements: [step, channel], one sequence of numbers, or a pandas, polars or Arrow
        frame. One that is NaN, None or masked is missing.
    Q, R
        The process and measurement noise covariances. A scalar multiplies the identity.
    F, H
        x ← Fx + Bu + noise of covariance Q, and z = Hx + noise of covariance R. Either may have a
        leading step axis. `F[k]` acts from step k to the next.
    A
        dx/dt = Ax + Bu + white noise of spectral density Q, measured at any `times`.
    model
        "level", "constant-velocity" or "constant-acceleration" on each channel, at any `times`.
        Q is a spectral density, with a row for each channel.
    f, h
        x ← f(x, dt) + noise of covariance Q·dt, and z = h(x) + noise of covariance R. Each may also
        declare `u`, the step's inputs, and `p`, a dict of `parameters`. They need `x0` and `P0`.
    algorithm
        "ekf" (the default) or "ukf".
    sigma_points
        The UKF's (alpha, beta, kappa), or FilterPy's `MerweScaledSigmaPoints`. The default is
        (1, 2, 0).
    parameters
        The numbers in `p`, by name. Each may also be passed as a keyword of its own.
    state_angles
        Maps the index of a state that `f` wraps to its period.
    times
        Numbers, or dates or durations, which count in seconds. The default is one unit a row.
    B, u
        Known inputs. `u[k]` acts from step k to the next, and `B` may have a leading step axis.
    x0, P0
        The state at step 0, before its measurement. An infinite variance makes a state diffuse,
        and by default every state is.
    measurement_std
        [step] or [step, channel]. Step k has the noise DRD, where D = diag(measurement_std[k]).
    angles
        Maps a channel's name or index to its period. Its innovations wrap to half a period.
    robust, outlier_fraction, outlier_scale
        With any of these, a fraction of the measurements (default 0.01) are outliers, whose noise
        has `outlier_scale` (default 10) times the standard deviation.
    keep_repeats
        By default, the repeated values of a stuck or sample-and-hold channel are missing.
    truth
        The true states or channels, for the RMS error and the NEES.

    Returns
    -------
    FilterRun
        With `states`, `covariances`, `residuals`, `residual_covariances`, `log_likelihood`,
        `diagnostics`, `smooth()`, `forecast()` and `frame()`. It is an `Innovations`, so the
        function of a `Problem` can return it.

    Raises
    ------
    InputError
        If an argument is invalid, or `f` or `h` fails. The message has the step and the state.

    References
    ----------
    Bierman (1977), Factorization Methods for Discrete Sequential Estimation. Wan and van der Merwe
    (2000), The Unscented Kalman Filter for Nonlinear Estimation.

    Examples
    --------
    >>> run = kalman_filter([1.0, 3.0, None, 2.0], model="level", Q=1, R=2)
    >>> run.states[:, 0].round(2).tolist(), round(run.log_likelihood, 3)
    ([1.0, 2.2, 2.2, 2.08], -3.871)
    """
    outliers = {"outlier_fraction": outlier_fraction, "outlier_scale": outlier_scale}
    outliers = {name: value for name, value in outliers.items() if value is not None}
    model = gather_parameters({"robust": bool(outliers), **arguments})
    system = build_system(z, model)
    parameters = system.read_parameters({"Q": Q, "R": R, **outliers, **(model["parameters"] or {})})
    system.check_filter(parameters)
    return FilterRun(system, parameters)
