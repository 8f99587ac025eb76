"""Local minimization of a deterministic cost: bound-constrained BFGS and coordinate scans."""

import math
from typing import NamedTuple

import numpy as np

from tuner.methods.frugal.evaluator import COMPRESSION_THRESHOLD, BudgetedEvaluator, Stage
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

DIFFERENCE_STEP, FLOAT32_DIFFERENCE_STEP = 1e-7, 3e-4  # Forward differences.
INITIAL_STEP, MAX_STEP, MIN_STEP = 0.1, 0.3, 1e-7
RELATIVE_TOLERANCE = 1e-9  # Relative to the cost.
TIE_TOLERANCE_FACTOR = 1_000  # Multiplies the tolerance.
BASIN_RADIUS = 0.02  # A descent stops within this distance of a known, lower minimum.
SCAN_LEVELS = np.linspace(0, 1, 9)
SCAN_OFFSETS = -0.1, -0.01, 0.01, 0.1


class Minimum(NamedTuple):
    """The final point of a local search, its cost, and whether the search converged."""

    point: FloatArray
    cost: float
    converged: bool = False


class DeterministicCost:
    """The mean cost over fixed `runs`. `scale` is its range among the best design points."""

    def __init__(
        self,
        evaluator: BudgetedEvaluator,
        runs: range,
        scale: float,
        tolerance: float = RELATIVE_TOLERANCE,
    ) -> None:
        self.evaluator, self.runs, self.scale, self.tolerance = evaluator, runs, scale, tolerance

    def evaluate(self, points: FloatArray) -> Stage[FloatArray]:
        """Return the cost at each point."""
        return (yield from self.evaluator.evaluate(points, self.runs)).mean(axis=1)

    @property
    def remaining_points(self) -> int:
        """The number of points that the remaining budget can evaluate."""
        return self.evaluator.remaining_calls // len(self.runs)

    def compute_tolerance(self, cost: float) -> float:
        """Return the smallest significant decrease from `cost`, capped for large cost offsets."""
        magnitude = abs(cost)
        return max(
            self.tolerance * min(magnitude, 100 * self.scale), 1e-15 * magnitude, 1e-14 * self.scale
        )

    def is_tied(self, cost: float, reference: float) -> bool:
        """Return whether two descents that ended at these costs reached the same minimum value."""
        return abs(cost - reference) <= TIE_TOLERANCE_FACTOR * self.compute_tolerance(reference)


def minimize_bfgs(
    cost: DeterministicCost,
    start: Minimum,
    space: SearchSpace,
    known_minima: tuple[Minimum, ...] = (),
    hessian: FloatArray | None = None,
) -> Stage[Minimum]:
    """Run BFGS on the continuous coordinates, with an active set for the bounds."""
    point, current_cost = start.point, start.cost
    indices = np.flatnonzero(~space.is_integer)
    if not len(indices) or current_cost > COMPRESSION_THRESHOLD:
        return Minimum(point, current_cost, converged=not len(indices))
    previous, stall_count, gain = None, 0, math.inf
    while cost.remaining_points > len(indices):
        gradient = yield from _estimate_gradient(cost, point, current_cost, indices)
        position = point[indices]
        if previous is not None:
            hessian = _update_hessian(hessian, position - previous[0], gradient - previous[1])
        previous = position, gradient
        is_active = (position <= 0) & (gradient > 0) | (position >= 1) & (gradient < 0)
        free = ~is_active & (gradient != 0)
        if not free.any():
            return Minimum(point, current_cost, converged=True)
        step = np.zeros(len(point))
        step[indices[free]] = _compute_direction(hessian, gradient, free)
        slope = float(gradient @ step[indices])
        point, trial_cost = yield from _search_line(cost, point, current_cost, step, slope)
        gain, current_cost = current_cost - trial_cost, trial_cost
        stall_count = stall_count + 1 if gain <= cost.compute_tolerance(current_cost) else 0
        if stall_count == 2 or (not gain and hessian is None):
            return Minimum(point, current_cost, converged=cost.remaining_points > 0)
        if not gain:  # The Hessian approximation may have caused the failed step.
            hessian, previous = None, None
        for other in known_minima:
            if other.cost <= current_cost and np.abs(other.point - point).max() < BASIN_RADIUS:
                return other
    return Minimum(
        point, current_cost, converged=0 < gain <= 100 * cost.compute_tolerance(current_cost)
    )


def minimize_with_scans(
    cost: DeterministicCost,
    incumbent: Minimum,
    space: SearchSpace,
    rng: np.random.Generator,
    *,
    fix_choices: bool = False,
) -> Stage[Minimum]:
    """Alternate coordinate scans and BFGS until a scan finds no lower cost.

    Scans move the discrete coordinates, and recover a variance that has drifted towards zero, where
    a log scale has no gradient.
    """
    while cost.remaining_points:
        points = _build_scan_points(incumbent.point, space, rng)
        if fix_choices:
            points = points[
                np.all(np.isclose(points, incumbent.point)[:, space.is_categorical], axis=1)
            ]
        is_truncated = len(points) > cost.remaining_points and space.is_integer.any()
        costs = yield from cost.evaluate(points[: cost.remaining_points])
        best = Minimum(points[costs.argmin()], costs.min())
        if best.cost >= incumbent.cost - cost.compute_tolerance(incumbent.cost):
            lowest = min(incumbent, best, key=lambda minimum: minimum.cost)
            return lowest._replace(converged=incumbent.converged and not is_truncated)
        incumbent = yield from minimize_bfgs(cost, best, space)
    return incumbent._replace(converged=incumbent.converged and not space.is_integer.any())


def build_discrete_neighbors(
    point: FloatArray, space: SearchSpace, rng: np.random.Generator
) -> FloatArray:
    """Return the points that differ by 1 in one integer, or in the option of one choice."""
    row, rows = space.from_unit_cube(point), []
    for index in np.flatnonzero(space.is_integer):
        values = row[index] + np.array([-1, 1])
        if space.is_categorical[index]:
            values = rng.permutation(space.levels[index])
        for value in values:
            if space.low[index] <= value <= space.high[index] and value != row[index]:
                rows.append(np.where(np.arange(len(row)) == index, value, row))
    return np.where(space.is_integer, space.to_unit_cube(np.reshape(rows, (-1, len(row)))), point)


def _build_scan_points(
    point: FloatArray, space: SearchSpace, rng: np.random.Generator
) -> FloatArray:
    """Return points that differ from `point` in one coordinate, and cover each one's range."""
    baseline, lines = (
        space.to_unit_cube(space.baseline),
        [build_discrete_neighbors(point, space, rng)],
    )
    for index in np.flatnonzero(~space.is_categorical):
        perturbed = (point[index] + np.array(SCAN_OFFSETS)).clip(0, 1)
        levels = np.setdiff1d([*SCAN_LEVELS, *perturbed, baseline[index]], point[index])
        lines.append(np.tile(point, (len(levels), 1)))
        lines[-1][:, index] = levels
    return np.vstack(lines)


def _estimate_gradient(
    cost: DeterministicCost, point: FloatArray, current_cost: float, indices: np.ndarray
) -> Stage[FloatArray]:
    """Return forward differences, with 0 for a coordinate whose evaluation fails."""
    step = FLOAT32_DIFFERENCE_STEP if cost.evaluator.is_single_precision else DIFFERENCE_STEP
    steps = np.where(point[indices] + step > 1, -step, step)
    points = np.tile(point, (len(indices), 1))
    points[range(len(indices)), indices] += steps
    costs = yield from cost.evaluate(points)
    return np.where(costs > COMPRESSION_THRESHOLD, 0, (costs - current_cost) / steps)


def _compute_direction(
    hessian: FloatArray | None, gradient: FloatArray, free: np.ndarray
) -> FloatArray:
    """Return the quasi-Newton step in the `free` coordinates, or a steepest-descent step."""
    negative_gradient = -gradient[free]
    if hessian is not None:
        step = np.linalg.lstsq(hessian[np.ix_(free, free)], negative_gradient, rcond=1e-15)[0]
        if step @ negative_gradient > 0:
            return step * min(1, MAX_STEP / np.abs(step).max())
    return INITIAL_STEP * negative_gradient / np.abs(negative_gradient).max()


def _update_hessian(
    hessian: FloatArray | None, step: FloatArray, change: FloatArray
) -> FloatArray | None:
    """Apply a self-scaling BFGS update, so that high early curvature does not persist."""
    curvature = step @ change
    if not curvature > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
        return hessian
    if hessian is None:
        hessian = np.eye(len(step)) * curvature / (step @ step)
    predicted_change = hessian @ step
    if not (model_curvature := step @ predicted_change) > 0:
        return None
    downdated = hessian - np.outer(predicted_change, predicted_change / model_curvature)
    scaling = np.clip(curvature / model_curvature, 0.5, 1)
    return downdated * scaling + np.outer(change, change / curvature)


def _search_line(
    cost: DeterministicCost, point: FloatArray, current_cost: float, step: FloatArray, slope: float
) -> Stage[tuple[FloatArray, float]]:
    """Return the best point along `step` and its cost, or `point` if none is lower."""
    best, length, magnitude = (point, current_cost), 1.0, np.abs(step).max()
    while cost.remaining_points and length * magnitude > MIN_STEP / 100:
        trial = (point + length * step).clip(0, 1)
        (trial_cost,) = yield from cost.evaluate(trial[None])
        quadratic_term = trial_cost - current_cost - slope * length
        # Of the fitted parabola.
        vertex = -slope * length / (2 * quadratic_term) if quadratic_term > 0 else math.inf
        if trial_cost < best[1]:
            best = trial, trial_cost
            if length < 1 or vertex < 2 or length * magnitude >= MAX_STEP:
                break
            length = min(length * min(vertex, 4), MAX_STEP / magnitude)
        elif best[1] < current_cost or length * magnitude < MIN_STEP:
            break
        else:
            length *= np.clip(vertex, 0.1, 0.5)
    return best
