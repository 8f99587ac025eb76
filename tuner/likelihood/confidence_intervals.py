"""95% confidence intervals for maximum-likelihood estimates.

The inverse information gives an estimate's variance if the noise is Gaussian and the model correct.
The sandwich estimator, from the scores of blocks of steps, gives it in any case. For a poorly
determined variance, the log likelihood is far from quadratic, so the bounds come from an
approximate profile likelihood. Using the wider of the first two, the degrees of freedom and
skewness corrections, and profiling along the information's path are this project's own heuristics.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from tuner.likelihood.coordinates import ContinuousCoordinates
from tuner.likelihood.derivatives import LikelihoodDerivatives
from tuner.likelihood.indeterminacy import Indeterminacy, Reason
from tuner.likelihood.outlier_parameters import OUTLIER_PARAMETERS
from tuner.likelihood.quadratic_program import solve_bounded_quadratic
from tuner.runtime.arrays import FloatArray
from tuner.space.covariance import Covariance
from tuner.space.search_space import SearchSpace
from tuner.statistics.confidence_intervals import TAIL_PROBABILITY

NORMAL_QUANTILE = 1.959964  # For 95%.
SIDES = np.array([[-1.0], [1.0]])
MAX_RELATIVE_ERROR = 0.3  # A variance with a larger relative standard error is profiled.
MIN_EIGENVALUE = 1e-6  # Of the information, scaled to a unit diagonal. Smaller ones are error.
MAX_PREDICTED_GAIN = 0.5  # In log likelihood. An interval about a worse point would mislead.
MIN_BLOCKS = 5
MAX_CLEAN_FRACTION = 0.05  # An outlier fraction that is not significant is reported above this.
MAX_PASSES, MAX_ROUNDS = 4, 7
MIN_FRACTION, MAX_STANDARD_ERRORS = 1e-7, 1e9  # The limits of a profile.


class LikelihoodFunctions(NamedTuple):
    """The likelihood of the fitted data. Each function returns None once the budget is spent."""

    compute_derivatives: Callable[[FloatArray], LikelihoodDerivatives | None]  # With block scores.
    compute_costs: Callable[[FloatArray], FloatArray | None]


class ParameterIntervals(NamedTuple):
    """(low, high) for each parameter, shaped like its value, with NaN for an unknown bound."""

    bounds: dict[str, tuple[Any, Any]]
    indeterminacies: dict[str, Indeterminacy]
    is_suboptimal: bool = False  # Whether the derivatives predict a much higher likelihood.


def compute_block_length(step_count: int) -> int:
    """Return a length at which blocks are nearly independent, and still numerous."""
    return math.ceil(math.sqrt(step_count) / 2)


def compute_parameter_intervals(
    space: SearchSpace,
    row: FloatArray,
    likelihood: LikelihoodFunctions,
    steps: FloatArray | None = None,
) -> ParameterIntervals:
    """Return the intervals about the estimate `row`. `steps` are its difference steps, if known."""
    axes = ContinuousCoordinates(space, row)
    values, names = axes.from_candidate(row), [space.names[k] for k in axes.free]
    result = _compute_accurate_derivatives(axes, values, likelihood, steps) if names else None
    if result is None:
        return _build_missing_intervals(space, axes, Reason.TOO_FEW_DATA)
    derivatives, steps = result
    gradient, information = derivatives.scale_to_units(steps)
    step = solve_bounded_quadratic(gradient, information, axes.low - values, axes.high - values)
    if -step @ (gradient + information @ step / 2) > MAX_PREDICTED_GAIN:
        return _build_missing_intervals(space, axes, Reason.NOT_AT_MAXIMUM)
    inverse, reasons = _invert_information(information, axes, names)
    is_identified = np.array([name not in reasons for name in names])
    influences = np.nan_to_num(derivatives.scores / steps) @ inverse
    sigmas = np.sqrt(inverse.diagonal())
    margins = np.where(is_identified, _compute_margins(influences, sigmas), math.nan)
    low, high = _compute_wald_bounds(axes, values, margins)
    is_nonnegative = (axes.low >= 0) & is_identified
    profiled = np.flatnonzero(
        is_nonnegative & ((sigmas > MAX_RELATIVE_ERROR * values) | (margins[0] >= values))
    ).tolist()
    profile = _Profile(axes, values, information, sigmas, margins)
    for (k, side), end in profile.find_bounds(profiled, derivatives.cost, likelihood).items():
        (high if side > 0 else low)[k] = end
    for k in np.flatnonzero(is_identified).tolist():
        if reason := _classify_interval(axes, k, low[k], high[k]):
            reasons[names[k]] = Indeterminacy(reason=reason)
    is_unbounded = (low <= axes.low) & ~(high < axes.high)
    if axes.is_outlier.any():
        fraction, scale = np.flatnonzero(axes.is_outlier)
        # Data without outliers are no fault, and say nothing about the scale of outliers.
        if not low[fraction] > axes.low[fraction] and values[fraction] < MAX_CLEAN_FRACTION:
            is_unbounded[scale] = True
            reasons = {name: reasons[name] for name in reasons.keys() - OUTLIER_PARAMETERS.keys()}
    low[is_unbounded] = high[is_unbounded] = math.nan
    bounds = _convert_to_parameters(space, axes, values, (low, high), influences, inverse)
    return ParameterIntervals(bounds, {name: reasons[name] for name in names if name in reasons})


def _build_missing_intervals(
    space: SearchSpace, axes: ContinuousCoordinates, reason: Reason
) -> ParameterIntervals:
    names = [space.names[k] for k in axes.free]
    bounds = {
        name: (np.full(np.shape(value), math.nan),) * 2 if np.ndim(value) else (math.nan, math.nan)
        for name, value in space.decode_candidate(space.baseline).items()
        if set(space.names[space.columns[name]]) & set(names)
    }
    return ParameterIntervals(
        bounds, dict.fromkeys(names, Indeterminacy(reason=reason)), reason is Reason.NOT_AT_MAXIMUM
    )


def _compute_accurate_derivatives(
    axes: ContinuousCoordinates,
    values: FloatArray,
    likelihood: LikelihoodFunctions,
    steps: FloatArray | None,
) -> tuple[LikelihoodDerivatives, FloatArray] | None:
    next_steps, result = axes.compute_initial_steps(values) if steps is None else steps, None
    for _ in range(MAX_PASSES):
        derivatives = likelihood.compute_derivatives(axes.build_stencil(values, next_steps))
        if (
            derivatives is None
            or derivatives.cost == math.inf
            or len(derivatives.scores) < MIN_BLOCKS
        ):
            break
        result = derivatives, next_steps
        next_steps, is_accurate = axes.update_steps(values, next_steps, derivatives)
        if is_accurate:
            break
    return result


def _invert_information(
    information: FloatArray, axes: ContinuousCoordinates, names: list[str]
) -> tuple[FloatArray, dict[str, Indeterminacy]]:
    """Return the pseudo-inverse of `information`, and the coordinates that it leaves open."""
    scales = np.sqrt(information.diagonal())
    has_effect = scales * (axes.high - axes.low) > 0.1
    reasons = {
        names[k]: Indeterminacy(reason=Reason.NO_EFFECT) for k in np.flatnonzero(~has_effect)
    }
    weights = np.divide(1, scales, out=np.zeros(len(scales)), where=has_effect)
    eigenvalues, eigenvectors = np.linalg.eigh(
        information * weights * weights[:, None] + np.diag(~has_effect)
    )
    null_space, range_space = (
        eigenvectors[:, eigenvalues < MIN_EIGENVALUE],
        eigenvectors[:, eigenvalues >= MIN_EIGENVALUE],
    )
    is_confounded = np.abs(null_space @ null_space.T) > 1e-3
    for k in np.flatnonzero(is_confounded.diagonal()):
        others = [names[other] for other in np.flatnonzero(is_confounded[k]) if other != k]
        reasons[names[k]] = Indeterminacy(reason=Reason.CONFOUNDED, confounded_with=others)
    return (
        range_space / eigenvalues[eigenvalues >= MIN_EIGENVALUE]
    ) @ range_space.T * weights * weights[:, None], reasons


@np.errstate(invalid="ignore", divide="ignore")
def _compute_margins(influences: FloatArray, sigmas: FloatArray) -> FloatArray:
    """Return the lower and upper margins, from each block's influence on the estimate.

    If a few blocks dominate the sandwich variance, it has few degrees of freedom (Satterthwaite).
    If they lie on one side, that side is widened by the first Cornish-Fisher term.
    """
    block_count = len(influences)
    deviations = (influences.mean(axis=0) - influences) / sigmas
    squares = deviations**2
    degrees_of_freedom = np.fmin(
        2 * block_count * squares.mean(axis=0) ** 2 / squares.var(axis=0), block_count - 1
    )
    sandwich_error = np.sqrt(squares.sum(axis=0) * block_count / (block_count - 1))
    skew = (
        np.sum(squares * deviations, axis=0) / sandwich_error**3 * (2 * NORMAL_QUANTILE**2 + 1) / 6
    )
    quantiles = stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY) + np.maximum(SIDES * skew, 0)
    return sigmas * np.fmax(NORMAL_QUANTILE, quantiles * sandwich_error)


@np.errstate(all="ignore")
def _compute_wald_bounds(
    axes: ContinuousCoordinates, values: FloatArray, margins: FloatArray
) -> FloatArray:
    """Return Wald bounds, in log for a variance's upper one and in atanh for a correlation."""
    bounds = values + SIDES * margins
    bounds[1] = np.where(axes.is_scalable(values), values * np.exp(margins[1] / values), bounds[1])
    correlation_bounds = np.tanh(np.arctanh(values) + SIDES * margins / (1 - values**2))
    return np.where(axes.is_correlation, correlation_bounds, bounds).clip(axes.low, axes.high)


class _Profile(NamedTuple):
    """The cost along one coordinate, with the others at their optimum under the information."""

    axes: ContinuousCoordinates
    values: FloatArray
    information: FloatArray
    sigmas: FloatArray
    margins: FloatArray

    def find_bounds(
        self, profiled: list[int], min_cost: float, likelihood: LikelihoodFunctions
    ) -> dict[tuple[int, int], float]:
        """Return the values on each side at which the cost rises as a quadratic's at the margin."""
        bounds = {(k, -1): float(self.axes.low[k]) for k in profiled} | {
            (k, 1): math.nan for k in profiled
        }
        searches = {
            (k, side): _RootSearch(self.margins[int(side > 0), k] / self.sigmas[k])
            for k, side in bounds
            if side > 0 or self.values[k] > MAX_RELATIVE_ERROR * self.sigmas[k]
        }
        for _ in range(MAX_ROUNDS):
            trials = {key: self._get_value(*key, search.next) for key, search in searches.items()}
            rows = [self._build_path_point(k, value) for (k, _), value in trials.items()]
            if (
                not rows
                or (costs := likelihood.compute_costs(self.axes.to_candidates(np.array(rows))))
                is None
            ):
                break
            for ((k, side), value), cost in zip(trials.items(), costs.tolist(), strict=True):
                search = searches[k, side]
                is_exhausted = (
                    search.next > MAX_STANDARD_ERRORS or value <= MIN_FRACTION * self.values[k]
                )
                search.update(math.sqrt(2 * max(cost - min_cost, 1e-9)))
                if search.end < math.inf:
                    bounds[k, side] = self._get_value(k, side, search.end)
                elif value == self.axes.high[k] and not self.axes.is_log_scale[k]:
                    bounds[k, side] = value
                at_limit = is_exhausted or value in (self.axes.low[k], self.axes.high[k])
                if search.done or (at_limit and search.end == math.inf):
                    del searches[k, side]
        return bounds

    def _get_value(self, k: int, side: int, sigmas: float) -> float:
        value, distance = self.values[k], sigmas * self.sigmas[k]
        moved = value + distance if side > 0 else value * math.exp(-distance / value)
        return float(min(max(moved, self.axes.low[k]), self.axes.high[k]))

    def _build_path_point(self, k: int, value: float) -> FloatArray:
        axes, values = self.axes, self.values
        low = np.maximum(axes.low, np.where(axes.is_scalable(values), values / 20, -math.inf))
        low = np.where(axes.is_correlation, np.minimum(values, (values - 1) / 2), low)
        high = np.where(axes.is_correlation, np.maximum(values, (values + 1) / 2), axes.high)
        low[k] = high[k] = values[k]
        gradient = self.information[k] * (value - values[k])
        moved = values + solve_bounded_quadratic(
            gradient, self.information, low - values, high - values
        )
        moved = moved.clip(low, high)
        moved[k] = value
        return moved


class _RootSearch:
    """Finds where an increasing curve reaches `height`, by the secant method in logarithms.

    Until the search is `done`, `end` is the nearest position known to be beyond the root.
    """

    def __init__(self, height: float) -> None:
        self.next, self.end, self.done = height, math.inf, False
        self._height, self._inside = height, 0.0
        self._last: tuple[float, float] | None = None

    def update(self, height: float) -> None:
        """Record the curve's `height` at `next`."""
        position, log_ratio = self.next, math.log(self._height / min(height, 1e9))
        slope = 1.0
        if self._last:
            slope = min(
                max((self._last[1] - log_ratio) / math.log(position / self._last[0]), 0.1), 4
            )
        if log_ratio > 0:
            self._inside = position
        else:
            self.end = position
        self._last, self.next = (
            (position, log_ratio),
            position * math.exp(min(log_ratio / slope, 5)),
        )
        if abs(log_ratio) < 0.05:
            self.end, self.done = self.next, True
        elif not self._inside < self.next < self.end:
            self.next = math.sqrt(self._inside * self.end) or self.end / 10


def _classify_interval(
    axes: ContinuousCoordinates, k: int, low: float, high: float
) -> Reason | None:
    if low <= axes.low[k] and not high < axes.high[k]:
        return Reason.FLAT_LIKELIHOOD
    if math.isnan(high):
        return Reason.NO_UPPER_BOUND
    if low <= axes.low[k] and (axes.is_log_scale[k] or low == 0):
        return Reason.INCLUDES_ZERO
    if not axes.is_correlation[k] and (low <= axes.low[k] or high >= axes.high[k]):
        return Reason.REACHES_BOUND
    return None


def _convert_to_parameters(
    space: SearchSpace,
    axes: ContinuousCoordinates,
    values: FloatArray,
    bounds: tuple[FloatArray, FloatArray],
    influences: FloatArray,
    inverse: FloatArray,
) -> dict[str, tuple[Any, Any]]:
    """Convert the coordinates' bounds to the parameters'. Fixed and discrete ones have none."""
    intervals: dict[str, tuple[Any, Any]] = {}
    for name, columns in space.columns.items():
        parameter = space.parameters[name]
        indices = np.flatnonzero(axes.select_columns(columns))
        if not len(indices):
            continue
        if not isinstance(parameter, Covariance):
            intervals[name] = float(bounds[0][indices[0]]), float(bounds[1][indices[0]])
            continue
        scales = np.zeros((2, len(parameter.matrix)))
        for k, rows in zip(indices, parameter.blocks, strict=False):
            low = 0 if bounds[0][k] <= axes.low[k] else bounds[0][k]
            scales[:, rows] = np.array([[low], [bounds[1][k]]]) / values[k]
        matrix = parameter.decode_values(axes.to_candidates(values[None])[:, columns])[0]
        low, high = np.where(matrix == 0, 0, scales[:, :, None] * matrix)
        low, high = np.where(matrix < 0, [high, low], [low, high])
        if len(indices) > len(parameter.blocks):
            steps = axes.compute_initial_steps(values)
            moved = parameter.decode_values(axes.build_stencil(values, steps)[1:][indices, columns])
            jacobian = (moved - matrix).reshape(len(indices), -1) / steps[indices, None]
            sigmas = np.sqrt(np.sum(jacobian * (inverse[indices][:, indices] @ jacobian), axis=0))
            margins = _compute_margins(influences[:, indices] @ jacobian, sigmas).reshape(
                2, *matrix.shape
            )
            is_unknown = np.isnan(bounds[0][indices] + bounds[1][indices])
            margins[:, (moved[is_unknown] != matrix).any(axis=0)] = math.nan
            limits = np.sqrt(np.outer(high.diagonal(), high.diagonal()))
            is_off_diagonal = ~np.eye(len(matrix), dtype=bool)
            low[is_off_diagonal] = np.maximum(matrix - margins[0], -limits)[is_off_diagonal]
            high[is_off_diagonal] = np.minimum(matrix + margins[1], limits)[is_off_diagonal]
        intervals[name] = low, high
    return intervals
