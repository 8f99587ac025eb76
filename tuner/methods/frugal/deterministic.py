"""The frugal search for a deterministic cost, or for the exact mean of a few recordings."""

import numpy as np

from tuner.methods.context import SearchOutcome
from tuner.methods.frugal.discrete import search_combinations
from tuner.methods.frugal.evaluator import BudgetedEvaluator, Stage
from tuner.methods.frugal.exploration import CmaRun, InitialDesign, compute_interior_start
from tuner.methods.frugal.local_search import (
    TIE_TOLERANCE_FACTOR,
    DeterministicCost,
    Minimum,
    minimize_bfgs,
    minimize_with_scans,
)
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

MIN_RESTARTS, MAX_RESTARTS = 6, 40
RESTART_FRACTION = 0.7  # Of the budget after the first descent. CMA-ES gets the rest.
MAX_STALLED_GENERATIONS = 5


def search_deterministic(
    design: InitialDesign,
    space: SearchSpace,
    rng: np.random.Generator,
    evaluator: BudgetedEvaluator,
) -> Stage[SearchOutcome]:
    """Run multistart BFGS. Add restarts and CMA-ES if the minima differ in cost."""
    cost = DeterministicCost(evaluator, range(evaluator.available), design.scale)
    best = yield from minimize_bfgs(cost, Minimum(design.points[0], design.costs[0]), space)
    best = yield from minimize_with_scans(cost, best, space, rng)
    best, is_complete = yield from search_combinations(cost, best, space, rng)
    dimension = len(best.point)
    starts = [compute_interior_start(space), *design.select_starts(space, MIN_RESTARTS)[1:]]
    starts += list(rng.random((MAX_RESTARTS - len(starts), dimension)))
    minima = [best]
    reserved_points = (1 - RESTART_FRACTION) * cost.remaining_points
    are_all_tied = True
    for restart_index, start in enumerate(starts):
        if cost.remaining_points <= reserved_points + dimension or (
            are_all_tied and restart_index == MIN_RESTARTS
        ):
            break
        (start_cost,) = yield from cost.evaluate(start[None])
        minimum = yield from minimize_bfgs(cost, Minimum(start, start_cost), space, tuple(minima))
        minima.append(minimum)
        are_all_tied = are_all_tied and cost.is_tied(minimum.cost, best.cost)
        best = yield from _update_incumbent(cost, best, minimum, space, rng)
    if not are_all_tied:
        best = yield from _minimize_cma_es(cost, best, space, rng)
    return SearchOutcome(best.converged and is_complete, [best.point], skip_selection=True)


def refine_on_all_runs(
    points: FloatArray,
    hessian: FloatArray | None,
    scale: float,
    space: SearchSpace,
    rng: np.random.Generator,
    evaluator: BudgetedEvaluator,
) -> Stage[Minimum]:
    """Minimize the mean over all runs, starting from the best of `points`."""
    cost = DeterministicCost(evaluator, range(evaluator.available), scale)
    costs = yield from cost.evaluate(points)
    start = Minimum(points[costs.argmin()], costs.min())
    best = yield from minimize_bfgs(cost, start, space, hessian=hessian)
    best = yield from minimize_with_scans(cost, best, space, rng)
    best, is_complete = yield from search_combinations(cost, best, space, rng)
    best = yield from _minimize_cma_es(cost, best, space, rng)
    return best._replace(converged=best.converged and is_complete)


def _update_incumbent(
    cost: DeterministicCost,
    best: Minimum,
    other: Minimum,
    space: SearchSpace,
    rng: np.random.Generator,
) -> Stage[Minimum]:
    if other.cost < best.cost and not cost.is_tied(other.cost, best.cost):
        return (yield from minimize_with_scans(cost, other, space, rng))
    if other.cost < best.cost:
        return other._replace(converged=other.converged or best.converged)
    return best


def _minimize_cma_es(
    cost: DeterministicCost, best: Minimum, space: SearchSpace, rng: np.random.Generator
) -> Stage[Minimum]:
    """Run CMA-ES from `best`, for costs with steps or small local minima."""
    run, incumbent, stall_count = CmaRun(best.point, 2 * (4 + len(best.point) // 2), space), best, 0
    reserved_points = min(cost.remaining_points // 4, 30 * (len(best.point) + 1))
    while (
        cost.remaining_points - reserved_points >= run.strategy.lambda_
        and stall_count < MAX_STALLED_GENERATIONS
    ):
        points = run.ask(rng).clip(0, 1)
        costs = yield from cost.evaluate(points)
        run.tell(costs, 1)
        if costs.min() < incumbent.cost:
            incumbent = Minimum(points[costs.argmin()], costs.min())
        tolerance = TIE_TOLERANCE_FACTOR * cost.compute_tolerance(incumbent.cost)
        is_flat = np.median(costs) - costs.min() <= tolerance
        stall_count = stall_count + 1 if is_flat or run.is_collapsed else 0
    if incumbent is best:
        return best
    incumbent = yield from minimize_bfgs(cost, incumbent, space)
    return (yield from _update_incumbent(cost, best, incumbent, space, rng))
