"""Search over discrete coordinates, where adjacent values need not have similar costs."""

import itertools
import math

import numpy as np

from tuner.methods.frugal.evaluator import BudgetedEvaluator, Stage, compute_mean_costs
from tuner.methods.frugal.local_search import (
    DeterministicCost,
    Minimum,
    minimize_bfgs,
    minimize_with_scans,
)
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

MAX_ENUMERATED_LEVELS = 32  # Of an integer beside other parameters. More are treated as ordered.
MAX_ENUMERATED_POINTS = 10_000  # The same, for combinations that include an integer.
TYPICAL_DESCENT_GRADIENTS = 10
CONFIRMING_RESTARTS = 3  # Consecutive restarts that must end at the incumbent's cost.


def count_combinations(space: SearchSpace, mask: np.ndarray) -> int:
    """Return the number of value combinations of the discrete coordinates in `mask`."""
    return math.prod(space.levels[mask].tolist())


def is_enumerable(space: SearchSpace, max_points: int) -> bool:
    """Return whether `space` is entirely discrete and small enough to search exhaustively."""
    if not space.is_categorical.all():
        max_points = min(max_points, MAX_ENUMERATED_POINTS)
    return (
        bool(space.is_integer.all()) and count_combinations(space, space.is_integer) <= max_points
    )


def enumerate_combinations(point: FloatArray, space: SearchSpace, mask: np.ndarray) -> FloatArray:
    """Return a copy of `point` for each value combination of the discrete coordinates in `mask`."""
    offsets = np.array(list(itertools.product(*map(range, space.levels[mask]))))
    rows = np.tile(space.low, (len(offsets), 1))
    rows[:, mask] += offsets
    return np.where(mask, space.to_unit_cube(rows), point)


def search_exhaustively(
    cost: DeterministicCost, baseline: FloatArray, space: SearchSpace
) -> Stage[Minimum]:
    """Return the global minimum of an entirely discrete space. The baseline wins a tie."""
    points = enumerate_combinations(baseline, space, space.is_integer)
    points = points[np.argsort(np.abs(points - baseline).sum(axis=1), kind="stable")]
    costs = yield from cost.evaluate(points)
    return Minimum(points[costs.argmin()], costs.min(), converged=True)


def search_combinations(
    cost: DeterministicCost, best: Minimum, space: SearchSpace, rng: np.random.Generator
) -> Stage[tuple[Minimum, bool]]:
    """Minimize over the other coordinates for each combination of choices and small integers.

    A coordinate scan holds the other coordinates at the incumbent's values, so it misses an option
    that is better only at its own optimum. Return the best minimum, and whether the search was
    complete within the budget.
    """
    mask = space.is_categorical | space.is_integer & (space.levels <= MAX_ENUMERATED_LEVELS)
    max_descents = cost.remaining_points // (2 * TYPICAL_DESCENT_GRADIENTS * (len(mask) + 1))
    if count_combinations(space, mask) > min(max_descents, MAX_ENUMERATED_POINTS):
        mask = space.is_categorical
    if not mask.any():
        return best, True
    if count_combinations(space, mask) > cost.remaining_points:
        return (yield from _restart_coordinate_search(cost, best, space, rng))
    points = enumerate_combinations(best.point, space, mask)
    costs = yield from cost.evaluate(points)
    minima = []
    for index in np.argsort(costs, kind="stable"):
        minima.append((yield from minimize_bfgs(cost, Minimum(points[index], costs[index]), space)))
    if (space.is_integer & ~mask).any():  # A descent does not move the remaining integers.
        for index in np.argsort([minimum.cost for minimum in minima], kind="stable"):
            minima[index] = yield from minimize_with_scans(
                cost, minima[index], space, rng, fix_choices=True
            )
    is_complete = cost.remaining_points > len(mask) or bool(mask.all())
    lowest = min(minima, key=lambda minimum: minimum.cost)
    if lowest.cost < best.cost - cost.compute_tolerance(best.cost):
        best = yield from minimize_with_scans(cost, lowest, space, rng)
    return best, is_complete


def _restart_coordinate_search(
    cost: DeterministicCost, best: Minimum, space: SearchSpace, rng: np.random.Generator
) -> Stage[tuple[Minimum, bool]]:
    """Restart from random points until consecutive restarts agree or the budget is exhausted."""
    agreement_count, has_disagreed = 0, False
    while cost.remaining_points and agreement_count < CONFIRMING_RESTARTS:
        start = rng.random(len(best.point))
        (start_cost,) = yield from cost.evaluate(start[None])
        minimum = yield from minimize_bfgs(cost, Minimum(start, start_cost), space)
        minimum = yield from minimize_with_scans(cost, minimum, space, rng)
        if cost.is_tied(minimum.cost, best.cost):
            agreement_count += 1
        elif minimum.converged or minimum.cost < best.cost:
            agreement_count, has_disagreed = 0, True
            best = min(best, minimum, key=lambda candidate: candidate.cost)
    return best, agreement_count >= (CONFIRMING_RESTARTS if has_disagreed else 1)


def select_option(
    point: FloatArray, index: int, calls: int, space: SearchSpace, evaluator: BudgetedEvaluator
) -> Stage[FloatArray | None]:
    """Return `point` with the best option of the choice at `index`, by successive halving.

    The incumbent option is never eliminated early. Return None if `calls` cannot evaluate every
    option once.
    """
    points = enumerate_combinations(point, space, np.arange(len(point)) == index)
    if calls < len(points):
        return None
    incumbent = int(space.from_unit_cube(point)[index])
    active, costs = np.arange(len(points)), np.empty((len(points), 0))
    for remaining_rounds in range(math.ceil(math.log2(len(points))), 0, -1):
        if calls < len(active):
            break
        run_count = max(1, calls // (remaining_rounds * len(active)))
        new_costs = yield from evaluator.evaluate_new_runs(points[active], run_count)
        costs, calls = np.hstack([costs, new_costs]), calls - new_costs.size
        order = np.lexsort((active != incumbent, compute_mean_costs(costs)))
        keep = (np.arange(len(order)) < len(order) / 2) | (active[order] == incumbent)
        active, costs = active[order[keep]], costs[order[keep]]
    return points[active[0]]
