"""Damped Fisher scoring: Newton's method on a likelihood, with the information as its Hessian.

Steps are limited by a box-shaped trust region, and BFGS updates correct the information near a
maximum.
"""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.likelihood.coordinates import ContinuousCoordinates
from tuner.likelihood.evaluator import FisherFeedback
from tuner.likelihood.quadratic_program import solve_bounded_quadratic
from tuner.runtime.arrays import FloatArray

# In log likelihood. A rejected step that predicts less than the first is limited by rounding. On a
# rough cost, where every step fails, convergence needs a prediction below the second.
ROUNDING_TOLERANCE, ROUGH_TOLERANCE = 1e-3, 0.1
MAX_RETRIES = 4  # Of differences whose steps were too short or too long to be accurate.
MAX_REJECTIONS = 8  # Of steps that predict a gain over 1. The descent has then stalled.
# A restart is abandoned once a step predicts less than this fraction of its excess over a known
# maximum, or its target is within this many squared standard errors of one.
MIN_PREDICTED_FRACTION, BASIN_DISTANCE = 0.02, 1.0

# Lengths are in the logarithm of a positive value, the atanh of a correlation, or else a fraction
# of the range. Too large a variance costs little, so increases may be longer than decreases.
MAX_INCREASE, MAX_CORRELATION_STEP = 25.0, 0.7
INITIAL_DECREASE, MAX_DECREASE = 3.0, 8.0  # Between these, the limit is twice the last decrease.
SHRINK_FACTOR, GROWTH_FACTOR = 0.35, 3  # Of the radius, after a rejected or an accepted step.
MAX_SECANT_STEP = 0.25  # A longer step is not used for a BFGS update.
LONG_STEP, LARGE_GAIN = 1.0, 20  # Correlations are held fixed during such a step.
MAX_SECANTS = 6  # For BFGS updates.

Secants = list[tuple[FloatArray, FloatArray]]


class Point(NamedTuple):
    """Values, with the cost's gradient and information for each unit of them."""

    values: FloatArray
    cost: float
    gradient: FloatArray
    information: FloatArray
    max_decreases: FloatArray  # Of the next step.
    steps: FloatArray  # For the next differences.
    is_accurate: bool  # Whether the difference steps had a suitable size.
    is_chaotic: bool  # Whether no step size is suitable.


class Descent(NamedTuple):
    """The last point of a descent, whether it is a local maximum, and the number of passes."""

    point: Point
    converged: bool
    pass_count: int


def build_start_point(
    axes: ContinuousCoordinates, values: FloatArray, feedback: FisherFeedback
) -> Point:
    """Return the start of a descent, from a pass at `values` with the initial steps."""
    return _build_point(axes, values, axes.compute_initial_steps(values), feedback, 0 * values)


def run_fisher_scoring(
    axes: ContinuousCoordinates,
    current: Point,
    tolerance: float,
    max_passes: float,
    maxima: Sequence[Point],
    is_frozen: NDArray[np.bool_] | bool = False,
) -> Generator[FloatArray, list[FisherFeedback], Descent]:
    """Lower the cost until a step's predicted gain is less than `tolerance`.

    It stops early, unconverged, once it cannot be expected to improve on the known `maxima`.
    The coordinates of `is_frozen` do not move, and the result is then only approximate.
    """
    unlimited = np.where(is_frozen, 0, np.full(len(current.values), math.inf))
    radius, secants, retry_count, was_rejected = unlimited, Secants(), 0, False
    pass_count = rejection_count = 0
    while not current.is_chaotic:
        hessian = _apply_bfgs_updates(current.information, secants)
        values, predicted_gain = _compute_target(axes, current, hessian, radius)
        is_at_rounding = was_rejected and predicted_gain < ROUNDING_TOLERANCE
        if radius is not unlimited and (is_at_rounding or predicted_gain <= tolerance):
            radius = unlimited
            values, predicted_gain = _compute_target(axes, current, hessian, radius)
        is_finished = is_at_rounding or not predicted_gain > tolerance
        if is_finished and (current.is_accurate or retry_count == MAX_RETRIES or np.any(is_frozen)):
            is_at_limit = (axes.is_log_scale & (current.values >= axes.high)).any()
            converged = predicted_gain <= max(tolerance, ROUGH_TOLERANCE) and not is_at_limit
            return Descent(current, converged, pass_count)
        if pass_count >= max_passes:
            return Descent(
                current, current.is_accurate and predicted_gain < ROUNDING_TOLERANCE, pass_count
            )
        is_stalled = rejection_count >= MAX_REJECTIONS
        if is_stalled or (pass_count and _is_dominated(current, values, predicted_gain, maxima)):
            return Descent(current, False, pass_count)
        pass_count += 1
        if is_finished:
            (feedback,) = yield axes.build_stencil(current.values, current.steps)
            current = _build_point(
                axes, current.values, current.steps, feedback, -current.max_decreases
            )
            retry_count, was_rejected = retry_count + 1, False
            continue
        steps = axes.rescale_steps(current.steps, current.values, values)
        (feedback,) = yield axes.build_stencil(values, steps)
        moves = _compute_step_lengths(axes, current.values, values)
        lengths = np.abs(moves)
        if was_rejected := not feedback.derivatives.cost < current.cost:
            lengths = np.where(
                axes.is_correlation, np.minimum(lengths, MAX_CORRELATION_STEP), lengths
            )
            radius, secants = SHRINK_FACTOR * np.minimum(lengths, radius), []
            rejection_count += predicted_gain > 1
            continue
        accepted, step = _build_point(axes, values, steps, feedback, moves), values - current.values
        sigmas = np.abs(step) * np.sqrt(current.information.diagonal())
        if (
            np.minimum(lengths, sigmas).max() < MAX_SECANT_STEP
            and current.is_accurate
            and accepted.is_accurate
        ):
            secants = [*secants, (step, accepted.gradient - current.gradient)][-MAX_SECANTS:]
        else:
            secants = []
        current = accepted
        if radius is not unlimited:
            radius = np.minimum(np.maximum(GROWTH_FACTOR * radius, radius.max()), unlimited)
    return Descent(current, False, pass_count)


def _is_dominated(
    current: Point, target: FloatArray, predicted_gain: float, maxima: Sequence[Point]
) -> bool:
    """Return whether a descent approaches one of `maxima`, or a higher cost than theirs."""
    if not (maxima and current.is_accurate):
        return False
    if predicted_gain < MIN_PREDICTED_FRACTION * (
        current.cost - min(point.cost for point in maxima)
    ):
        return True
    for point in maxima:
        offset = target - point.values
        if current.cost > point.cost and offset @ point.information @ offset < BASIN_DISTANCE:
            return True
    return False


def _build_point(
    axes: ContinuousCoordinates,
    values: FloatArray,
    steps: FloatArray,
    feedback: FisherFeedback,
    moves: FloatArray,
) -> Point:
    """Return the point at `values`, which a step with the signed lengths `moves` led to."""
    next_steps, is_accurate = axes.update_steps(values, steps, feedback.derivatives)
    max_decreases = np.minimum(np.maximum(-2 * moves, INITIAL_DECREASE), MAX_DECREASE)
    gradient, information = feedback.derivatives.scale_to_units(steps)
    is_chaotic = axes.is_chaotic(values, steps, feedback.derivatives)
    return Point(
        values,
        feedback.derivatives.cost,
        gradient,
        information,
        max_decreases,
        next_steps,
        is_accurate,
        is_chaotic,
    )


def _compute_target(
    axes: ContinuousCoordinates, current: Point, hessian: FloatArray, radius: FloatArray
) -> tuple[FloatArray, float]:
    """Return the next values, and the predicted gain of the best step within `radius`."""
    values = current.values

    def solve_within(radius: FloatArray) -> tuple[FloatArray, float]:
        low, high = _compute_trust_region(axes, current, radius)
        step = solve_bounded_quadratic(current.gradient, hessian, low - values, high - values)
        predicted_gain = -step @ (current.gradient + hessian @ step / 2)
        return np.minimum(np.maximum(values + step, low), high), float(predicted_gain)

    target, predicted_gain = solve_within(radius)
    if predicted_gain > LARGE_GAIN and axes.is_correlation.any():
        moves, is_significant = (
            _compute_step_lengths(axes, values, target),
            values**2 * current.information.diagonal() > 1,
        )
        if (
            axes.is_scalable(values)
            & ((moves > LONG_STEP) | (is_significant & (moves < -LONG_STEP)))
        ).any():
            variances_only, gain = solve_within(np.where(axes.is_correlation, 0, radius))
            target = variances_only if gain > predicted_gain / 10 else target
    return axes.apply_ridge_correction(values, target), predicted_gain


def _compute_trust_region(
    axes: ContinuousCoordinates, current: Point, radius: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds of one step."""
    values = current.values
    span, is_scalable = np.minimum(radius, 1) * (axes.high - axes.low), axes.is_scalable(values)
    low = np.where(
        is_scalable, values * np.exp(-np.minimum(radius, current.max_decreases)), values - span
    )
    high = np.where(is_scalable, values * np.exp(np.minimum(radius, MAX_INCREASE)), values + span)
    if (is_correlation := axes.is_correlation).any():
        correlations, max_step = (
            values[is_correlation],
            np.minimum(radius[is_correlation], MAX_CORRELATION_STEP),
        )
        inward = correlations * (1 - max_step / 2)  # Near ±1, a step in atanh is too short.
        low[is_correlation] = np.minimum(np.tanh(np.arctanh(correlations) - max_step), inward)
        high[is_correlation] = np.maximum(np.tanh(np.arctanh(correlations) + max_step), inward)
    return np.maximum(low, axes.low), np.minimum(high, axes.high)


def _compute_step_lengths(
    axes: ContinuousCoordinates, start: FloatArray, end: FloatArray
) -> FloatArray:
    """Return the signed length of a step along each coordinate."""
    points = np.array([start, end])
    transformed = points / (axes.high - axes.low)
    np.log(points, out=transformed, where=axes.is_scalable(start))
    np.arctanh(points, out=transformed, where=axes.is_correlation)
    return transformed[1] - transformed[0]


def _apply_bfgs_updates(information: FloatArray, secants: Secants) -> FloatArray:
    """Return the Hessian estimate. The information equals it only if the model is correct."""
    hessian = information
    for step, change in secants:
        expected = hessian @ step
        curvature, expected_curvature = step @ change, step @ expected
        if 0 < expected_curvature < 20 * curvature:
            hessian = hessian + change[:, None] * (change / curvature)
            hessian -= expected[:, None] * (expected / expected_curvature)
    return hessian
