"""Local refinement with increasing sample sizes, and detection of outlier runs."""

import math
from typing import NamedTuple

import numpy as np

from tuner.methods.frugal.evaluator import (
    BudgetedEvaluator,
    Stage,
    compute_mean_costs,
    drop_failed_runs,
)
from tuner.methods.frugal.exploration import POPULATION_SIZE, CmaRun, InitialDesign
from tuner.methods.frugal.newton import NewtonRun
from tuner.methods.frugal.outliers import OutlierRuns
from tuner.methods.frugal.stratified_sampling import (
    MIN_STRATIFIED_STENCILS,
    StratifiedSampler,
    is_heavy_tailed,
)
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

MIN_NEWTON_GENERATIONS, MAX_NEWTON_GENERATIONS = 10, 20
CMA_GENERATIONS = 15  # Multiplies the square root of the dimension.
MAX_NEWTON_RUNS, MAX_CMA_RUNS = 2_000, 64  # Per generation.
MAX_DISCONTINUITIES = 3
DISCONTINUITY_SIGMA = 0.04
SELECTION_CALLS = 60  # Reserved for `_select_by_weighted_cost` if there are outlier runs.
RELATIVE_TOLERANCE = 1e-7  # Relative to the cost, or to the design's scale if smaller.
LOOSE_TOLERANCE_FACTOR = 1_000


class StageResult(NamedTuple):
    """The point at which a stage ended, and its convergence status."""

    point: FloatArray
    converged: bool = False
    hessian: FloatArray | None = None
    beats_baseline: bool = False  # With statistical significance.


class Refiner:
    """Uses Newton steps, or CMA-ES for discrete coordinates, discontinuities and outliers."""

    def __init__(
        self,
        space: SearchSpace,
        design: InitialDesign,
        rng: np.random.Generator,
        evaluator: BudgetedEvaluator,
    ) -> None:
        self.space, self.design, self.rng, self.evaluator = space, design, rng, evaluator
        self.baseline = space.to_unit_cube(space.baseline)
        self.outliers, self.has_heavy_tails = OutlierRuns(), False

    def screen_tail(self, point: FloatArray, count: int) -> Stage[CmaRun | None]:
        """Evaluate `point` on `count` runs, and return a restart if it has avoidable outliers."""
        (costs,) = yield from self.evaluator.evaluate_new_runs(point[None], count)
        # With few recordings, stratified sampling would only repeat the same runs.
        self.has_heavy_tails = (
            is_heavy_tailed(costs) and self.evaluator.available > self.evaluator.remaining_calls
        )
        return (yield from self._restart_on_outliers(point, costs))

    def refine_with_newton(self, start: FloatArray, width: float) -> Stage[StageResult]:
        """Optimize the continuous coordinates, with an initial stencil of `width`."""
        evaluator, free = self.evaluator, ~self.space.is_integer
        run, sampler = NewtonRun(start[free], self.baseline[free], width), StratifiedSampler()

        def embed_continuous(continuous_points: FloatArray) -> FloatArray:
            points = np.tile(start, (len(continuous_points), 1))
            points[:, free] = continuous_points
            return points

        stencil_count, count, stall_count = evaluator.remaining_calls / run.point_count, 1, 0
        tolerance = 0.0
        while (affordable_runs := evaluator.remaining_calls // run.point_count) and stall_count < 2:
            count = min(_plan_run_count(run, stencil_count), 2 * count + 2, MAX_NEWTON_RUNS)
            if affordable_runs < 1.5 * count:
                count = affordable_runs
            points = embed_continuous(run.ask(self.rng))
            if self.has_heavy_tails and sampler.is_effective and count >= MIN_STRATIFIED_STENCILS:
                centre_costs, costs = yield from sampler.evaluate(points, count, evaluator)
            else:
                costs = yield from evaluator.evaluate_new_runs(points, count)
                centre_costs = costs[0]
            evaluator.record_incumbent(points[0])
            if restart := (yield from self._restart_on_outliers(points[0], centre_costs)):
                return (yield from self.refine_with_cma_es(restart))
            if not (costs := drop_failed_runs(costs)).size:
                continue
            run.tell(costs)
            if (
                run.discontinuity_count >= MAX_DISCONTINUITIES
                and evaluator.remaining_calls > 10 * POPULATION_SIZE
            ):
                best = points[costs.mean(axis=1).argmin()]
                restart = CmaRun(best, POPULATION_SIZE, self.space, DISCONTINUITY_SIGMA)
                return (yield from self.refine_with_cma_es(restart))
            tolerance = self._compute_tolerance(costs[0])
            stall_count = stall_count + 1 if run.expected_regret <= tolerance else 0
        if not run.iterates:
            return StageResult(start)
        converged = run.expected_regret <= LOOSE_TOLERANCE_FACTOR * tolerance or run.has_converged()
        # With heavy tails, the final selection has too few runs to confirm even a large gain.
        beats_baseline = converged and (
            self.has_heavy_tails or run.is_significantly_worse(self.baseline[free])
        )
        point = embed_continuous(run.estimate_minimum()[None])[0]
        return StageResult(point, converged, run.hessian, beats_baseline)

    def refine_with_cma_es(self, run: CmaRun) -> Stage[StageResult]:
        """Continue `run` until it stalls or exhausts the budget, and average its centroids."""
        evaluator = self.evaluator
        outliers = self.outliers
        population_size = run.strategy.lambda_
        stall_count = 0
        restart = None
        with evaluator.reserve(SELECTION_CALLS if outliers.retained_runs else 0):
            total = evaluator.remaining_calls
            generations = CMA_GENERATIONS * math.sqrt(run.strategy.dim)
            typical = min(total / (population_size * generations), MAX_CMA_RUNS)
            while (
                not restart
                and stall_count < 3
                and (affordable_runs := evaluator.remaining_calls // population_size)
                > len(outliers.retained_runs)
            ):
                growth = 0.4 + 1.2 * (1 - evaluator.remaining_calls / total)
                count = max(
                    1, min(round(typical * growth), affordable_runs) - len(outliers.retained_runs)
                )
                points = run.ask(self.rng)
                if outliers.retained_runs:
                    costs = yield from outliers.estimate_weighted_costs(points, count, evaluator)
                else:
                    run_costs = yield from evaluator.evaluate_new_runs(points, count)
                    costs = compute_mean_costs(run_costs)
                    restart = yield from self._restart_on_outliers(
                        run.path[-1], np.median(run_costs, axis=0)
                    )
                run.tell(costs, count)
                evaluator.record_incumbent(run.path[-1])
                is_flat = (
                    0 < np.ptp(costs) <= LOOSE_TOLERANCE_FACTOR * self._compute_tolerance(costs)
                )
                stall_count = stall_count + 1 if is_flat or run.is_collapsed else 0
        if restart:
            return (yield from self.refine_with_cma_es(restart))
        point = run.average_centroid(0 if run.is_collapsed else 0.5).clip(0, 1)
        if outliers.retained_runs:
            point = yield from self._select_by_weighted_cost(run, point)
        return StageResult(point, stall_count == 3 or run.is_stationary)

    def _restart_on_outliers(self, point: FloatArray, costs: FloatArray) -> Stage[CmaRun | None]:
        """Return a CMA-ES restart if avoidable outliers dominate the mean cost at `point`."""
        if not self.outliers.detect(costs, self.evaluator.runs):
            return None
        start = yield from self.outliers.find_safe_point(
            point, self.design, self.rng, self.evaluator
        )
        return None if start is None else CmaRun(start, POPULATION_SIZE, self.space)

    def _select_by_weighted_cost(self, run: CmaRun, mean: FloatArray) -> Stage[FloatArray]:
        """Return the candidate with the lowest stratified mean, including the retained runs."""
        points = [mean, run.path[-1], run.path[0], self.baseline]
        count = self.evaluator.remaining_calls // len(points) - len(self.outliers.retained_runs)
        if count < 1:
            return run.path[0]
        costs = yield from self.outliers.estimate_weighted_costs(
            np.array(points), count, self.evaluator
        )
        return points[costs.argmin()]

    def _compute_tolerance(self, costs: FloatArray) -> float:
        return RELATIVE_TOLERANCE * min(self.design.scale or math.inf, float(np.abs(costs).mean()))


def _plan_run_count(run: NewtonRun, stencil_count: float) -> int:
    """Return a run count that grows linearly, and sums to `stencil_count` over the stage."""
    generations = min(MAX_NEWTON_GENERATIONS, max(MIN_NEWTON_GENERATIONS, stencil_count / 3))
    runs = 2 * stencil_count / (generations * (generations + 1)) * (1 + len(run.iterates))
    min_runs = 2 if stencil_count >= 2 * MIN_NEWTON_GENERATIONS else 1
    return max(round(runs * (1.5 if run.is_one_sided else 1)), min_runs)
